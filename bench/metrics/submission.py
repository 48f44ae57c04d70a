"""The COCO test server's files: the zip that it takes, and the scores that it returns."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.config.text import decoded, numbered_lines, parse_json, read_text
from bench.errors import UserError, first_few, unknown
from bench.store.files import atomic, opened_zip
from bench.store.records import OFFICIAL_COLUMNS

LISTS = {"val2014": "captions_val2014.json", "test2014": "image_info_test2014.json"}
MAX_ANSWER_BYTES = 2**20
CLOSED = "The COCO test server closed at the end of 2025, so it takes no more uploads."

_MAX_DEPTH = 4
_REFERENCES = re.compile(r"c(5|40)(?![0-9])")


def _letters_and_digits(name: str) -> str:
    """Return a name in lower case and without punctuation, so that `Bleu_1` matches `BLEU-1`."""
    return re.sub("[^a-z0-9]", "", name.lower())


_METRIC_NAMES = {_letters_and_digits(metric): metric for metric in OFFICIAL_COLUMNS}
_METRIC_NAMES |= {"ciderd": "CIDEr", "rouge": "ROUGE-L"}


def check_name(name: str) -> None:
    """Refuse a name that the server would not take in the names of a submission's files."""
    if not re.fullmatch("[A-Za-z0-9]+", name):
        raise UserError(f"The server takes only letters and digits in a name, not {name!r}.")


def write_submission(
    path: Path,
    name: str,
    captions: Mapping[str, Mapping[str, str]],
    expected: Mapping[str, Collection[str]],
) -> None:
    """Write the zip that the server takes. It appears only if it is valid.

    For each part in `LISTS`, `captions` has the captions by image id, and `expected` has the ids
    that the server asks for.
    """
    with atomic(path) as temporary:
        with zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
            for part, texts in captions.items():
                items = []
                for image in sorted(texts, key=int):
                    items.append({"image_id": int(image), "caption": texts[image]})
                archive.writestr(_results_name(part, name), json.dumps(items))
        validate_submission(temporary, name, expected)


def validate_submission(path: Path, name: str, expected: Mapping[str, Collection[str]]) -> None:
    """Read the zip back as the server would, and refuse it unless each image has one caption."""
    members = {part: _results_name(part, name) for part in LISTS}
    with zipfile.ZipFile(path) as archive:
        if sorted(archive.namelist()) != sorted(members.values()):
            raise UserError(f"The zip must hold just {' and '.join(members.values())}.")

        for part, member in members.items():
            items = json.loads(archive.read(member))
            for item in items:
                types = {key: type(value) for key, value in item.items()}
                if types != {"image_id": int, "caption": str}:
                    raise UserError(
                        f"{member} must list an integer image_id and a caption each time."
                    )

            ids = {str(item["image_id"]) for item in items}
            unmatched = sorted(ids.symmetric_difference(expected[part]))
            if unmatched:
                raise UserError(f"{member} and {LISTS[part]} differ in: {first_few(unmatched)}.")
            if len(ids) < len(items):
                raise UserError(f"{member} has several captions for one image.")


def _results_name(part: str, name: str) -> str:
    return f"captions_{part}_{name}_results.json"


def read_server_scores(path: Path, references: Sequence[str] = ()) -> dict[str, dict[str, float]]:
    """Return the scores in the server's zip, or in a file from it, on the papers' scale.

    They are grouped under "c5" and "c40". `references` labels, in the order of the file, the
    sets of scores that name neither.
    """
    for label in set(references) - {"c5", "c40"}:
        raise unknown("references", label, ["c5", "c40"])
    if "val2014" in path.name:
        raise UserError("Karpathy training covers most of val2014. Import the test2014 scores.")
    content = _read_answer(path)

    found: dict[str, dict[str, float]] = {}
    unlabelled = list(references)
    for name, value in _leaves(content, ""):
        metric_name = _letters_and_digits(_REFERENCES.sub("", name))
        if metric_name not in _METRIC_NAMES:
            continue
        metric = _METRIC_NAMES[metric_name]

        named_label = _REFERENCES.search(name)
        if not named_label and unlabelled and metric in found.get(unlabelled[0], {}):
            del unlabelled[0]  # a metric that comes again begins the next set
        if not named_label and not unlabelled:
            raise UserError(
                f"{path} does not say if its scores are c5 or c40. Give --references once for "
                "each set of scores, in the order of the file."
            )
        label = named_label[0] if named_label else unlabelled[0]

        scores = found.setdefault(label, {})
        if metric in scores:
            raise UserError(f"{path} has {metric} {label} twice.")
        scores[metric] = _parse_score(value, f"{path}, {metric}")

    if not found:
        raise UserError(f"{path} has no scores. Expected lines such as `CIDEr c5: 1.254`.")
    return {label: _on_papers_scale(scores, f"{path}, {label}") for label, scores in found.items()}


def _read_answer(path: Path) -> Any:
    """Return the server's answer, parsed from JSON or from `name: value` lines."""
    text = _unzip_answer(path) if zipfile.is_zipfile(path) else read_text(path, MAX_ANSWER_BYTES)
    if text.lstrip().startswith(("[", "{")):
        return parse_json(text, str(path))

    # One mapping for each line keeps a repeated name, so that it can be reported.
    entries = []
    for _, line in numbered_lines(text):
        name, _, value = line.rpartition(":")
        entries.append({name: value})
    return entries


def _unzip_answer(path: Path) -> str:
    """Return the text of the test2014 scores in the server's zip."""
    pattern = r"(.*/)?captions_test2014_.*_eval\.json"
    with opened_zip(path) as archive:
        answers = [info for info in archive.infolist() if re.fullmatch(pattern, info.filename)]
        if len(answers) != 1 or answers[0].file_size > MAX_ANSWER_BYTES:
            raise UserError(
                f"{path} must hold one captions_test2014_*_eval.json, of 1 MiB at most."
            )
        return decoded(archive.read(answers[0]), str(path))


def _leaves(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each innermost value, named by the keys that lead to it, in lower case."""
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        for key, child in value.items():
            yield from _leaves(child, f"{name} {key.lower()}", depth + 1)
    elif isinstance(value, list) and depth < _MAX_DEPTH:
        for child in value:
            yield from _leaves(child, name, depth + 1)
    else:
        yield name, value


def _parse_score(value: Any, where: str) -> float:
    """Return a score as a number. Unlike `float`, this refuses signs, NaN and infinity."""
    if not re.fullmatch(r"\s*[0-9]*\.?[0-9]+([eE]-[0-9]+)?\s*", str(value)):
        raise UserError(f"{where}: {value!r:.60} is not a score.")
    return float(value)


def _on_papers_scale(scores: dict[str, float], where: str) -> dict[str, float]:
    """Return all the metrics multiplied by 100, as papers give them, unless they already are."""
    missing = [metric for metric in OFFICIAL_COLUMNS if metric not in scores]
    if missing:
        raise UserError(f"{where} lacks {', '.join(missing)}.")

    # The server gives fractions. CIDEr alone can exceed 1, so the other metrics show the scale.
    others = [value for metric, value in scores.items() if metric != "CIDEr"]
    if max(others) <= 1 and scores["CIDEr"] <= 10:
        factor = 100
    elif min(others) > 1:
        factor = 1
    else:
        raise UserError(f"{where} mixes fractions with scores that are multiplied by 100.")
    return {metric: scores[metric] * factor for metric in OFFICIAL_COLUMNS}
