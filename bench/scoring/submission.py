"""The COCO test server's files: the zip that it takes, and the scores that it returns."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.errors import UserError, first_few
from bench.scoring.scores import METRICS
from bench.storage.files import atomic
from bench.text import numbered_lines, parse_json, read_text

LISTS = {"val2014": "captions_val2014.json", "test2014": "image_info_test2014.json"}
MAX_ANSWER_BYTES = 2**20

_METRIC_NAMES = {re.sub("[^a-z0-9]", "", metric.lower()): metric for metric in METRICS}
_METRIC_NAMES |= {"ciderd": "CIDEr", "rouge": "ROUGE-L"}
_REFERENCES = re.compile(r"c(5|40)(?![0-9])")


def check_name(name: str) -> None:
    if not re.fullmatch("[A-Za-z0-9]+", name):
        raise UserError(f"The server takes only letters and digits in a name, not {name!r}.")


def write_submission(
    path: Path,
    name: str,
    captions: Mapping[str, Mapping[str, str]],
    expected: Mapping[str, Collection[str]],
) -> None:
    """Captions and image ids for each of `LISTS`. The zip appears only if it is valid."""
    with atomic(path) as temporary:
        with zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
            for part, texts in captions.items():
                items = [{"image_id": int(i), "caption": texts[i]} for i in sorted(texts, key=int)]
                archive.writestr(f"captions_{part}_{name}_results.json", json.dumps(items))
        validate_submission(temporary, name, expected)


def validate_submission(path: Path, name: str, expected: Mapping[str, Collection[str]]) -> None:
    """Read the zip back, as the server would."""
    members = {part: f"captions_{part}_{name}_results.json" for part in LISTS}
    with zipfile.ZipFile(path) as archive:
        if sorted(archive.namelist()) != sorted(members.values()):
            raise UserError(f"The zip must hold just {' and '.join(members.values())}.")
        for part, member in members.items():
            items = json.loads(archive.read(member))
            if any(
                {k: type(v) for k, v in i.items()} != {"image_id": int, "caption": str}
                for i in items
            ):
                raise UserError(f"{member} must list an integer image_id and a caption each time.")
            ids = {str(item["image_id"]) for item in items}
            if wrong := sorted(ids ^ set(expected[part])):
                raise UserError(f"{member} and {LISTS[part]} differ in: {first_few(wrong)}.")
            if len(ids) < len(items):
                raise UserError(f"{member} has several captions for one image.")


def read_server_scores(path: Path, references: str | None) -> dict[str, dict[str, float]]:
    """Scores on the papers' scale by "c5" and "c40", from the server's zip or a file of it."""
    if "val2014" in path.name:
        raise UserError("Karpathy training covers most of val2014. Import the test2014 scores.")
    text = _test_answer(path) if zipfile.is_zipfile(path) else read_text(path, MAX_ANSWER_BYTES)
    if re.match(r"\s*[\[{]", text):
        content = parse_json(text, str(path))
    else:
        content = [
            {name: value}
            for _, line in numbered_lines(text)
            for name, _, value in [line.rpartition(":")]
        ]
    found: dict[str, dict[str, float]] = {}
    for name, value in _leaves(_labelled(content), ""):
        label = match[0] if (match := _REFERENCES.search(name)) else references
        if (
            metric := _METRIC_NAMES.get(re.sub("[^a-z0-9]", "", _REFERENCES.sub("", name)))
        ) is None:
            continue
        if label is None:
            raise UserError(f"{path} does not say if its scores are c5 or c40. Give --references.")
        if metric in found.setdefault(label, {}):
            raise UserError(f"{path} has {metric} {label} twice.")
        found[label][metric] = _number(value, f"{path}, {metric}")
    if not found:
        raise UserError(f"{path} has no scores. Expected lines such as `CIDEr c5: 1.254`.")
    return {label: _on_papers_scale(scores, f"{path}, {label}") for label, scores in found.items()}


def _test_answer(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        pattern = r"(.*/)?captions_test2014_.*_eval\.json"
        members = [m for m in archive.infolist() if re.fullmatch(pattern, m.filename)]
        if len(members) != 1 or members[0].file_size > MAX_ANSWER_BYTES:
            raise UserError(
                f"{path} must hold one captions_test2014_*_eval.json, of 1 MiB at most."
            )
        return archive.read(members[0]).decode("utf-8-sig", errors="replace")


def _labelled(content: Any) -> Any:
    """Of two bare sets of scores, c40 is the one with the higher BLEU-1: it matches more words."""
    if (
        isinstance(content, list)
        and len(content) == 2
        and all(isinstance(c, dict) for c in content)
    ):
        bleus = [[v for k, v in part.items() if k.lower() == "bleu_1"] for part in content]
        if all(bleus):
            first, second = (_number(values[0], "BLEU-1") for values in bleus)
            if first != second:
                return dict(
                    zip(("c5", "c40") if first < second else ("c40", "c5"), content, strict=True)
                )
    return content


def _leaves(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and depth < 4:
        children = value.items() if isinstance(value, dict) else (("", item) for item in value)
        for key, child in children:
            yield from _leaves(child, f"{name} {key.lower()}", depth + 1)
    else:
        yield name, value


def _number(value: Any, where: str) -> float:
    if not re.fullmatch(r"\s*[0-9]*\.?[0-9]+([eE]-[0-9]+)?\s*", str(value)):
        raise UserError(f"{where}: {value!r:.60} is not a score.")
    return float(value)


def _on_papers_scale(scores: dict[str, float], where: str) -> dict[str, float]:
    """The server gives fractions. CIDEr alone can exceed 1, so the others show the scale."""
    if missing := [metric for metric in METRICS if metric not in scores]:
        raise UserError(f"{where} lacks {', '.join(missing)}.")
    fractions = {value <= 1 for metric, value in scores.items() if metric != "CIDEr"}
    if len(fractions) > 1 or (fractions == {True} and scores["CIDEr"] > 10):
        raise UserError(f"{where} mixes fractions with scores that are multiplied by 100.")
    return {metric: scores[metric] * (100 if fractions == {True} else 1) for metric in METRICS}
