"""Bringing a stored study of an older version up to date.

Releases stored sentences and labels, so this is the one place that takes those apart.
"""

import re
from typing import Any

from bench.config.overrides import shown
from bench.departures import from_sentence
from bench.evidence.variance import holm
from bench.store.files import Content

_NO_WIDTH = 1e-4


def drop_tests_without_variance(study: Content) -> Content:
    """Version 1 to 2: a difference that did not vary had p = 0, and could decide a claim."""
    cells = [measured for row in study["rows"] for measured in row["measured"].values()]
    for measured in cells:
        for estimate in measured["scores"].values():
            if _has_no_width(estimate):
                estimate.update(low=estimate["score"], high=estimate["score"])
        _without_test(measured["against_shuffled"])

    compared = [measured for measured in cells if measured["against_baseline"]]
    changed = [measured for measured in compared if _without_test(measured["against_baseline"])]
    if changed:
        corrected = holm([measured["against_baseline"]["p"] for measured in compared])
        for measured, p in zip(compared, corrected, strict=True):
            measured["holm_p"] = p

    for verdict in study["verdicts"]:
        if _without_test(verdict["difference"]):
            verdict["verdict"] = "inconclusive"
    return study


def set_aside_older_verdicts(study: Content) -> Content:
    """Version 2 to 3: one seed or a stand-in could decide a claim.

    Only the store has the scores from which `up_to_date` makes new verdicts. Until it
    has, none of the old ones counts.
    """
    study["has_older_tests"] = True
    for verdict in study["verdicts"]:
        if verdict["verdict"] != "not run":
            verdict.update(verdict="inconclusive", showed="inconclusive", reason="older rules")

    # A sweep's name ends in a hash. Any other table is named after its study.
    is_sweep = re.fullmatch(r".+-[0-9a-f]{8}", study["name"])
    study["arguments"] = [] if is_sweep else [study["name"]]
    return study


def _has_no_width(figure: Any) -> bool:
    return figure["low"] is not None and figure["high"] - figure["low"] < _NO_WIDTH


def _without_test(difference: Any) -> bool:
    """Take the interval and the p-value from a difference that did not vary. Tell if it was one."""
    if difference is None or not _has_no_width(difference):
        return False
    difference.update(low=difference["difference"], high=difference["difference"], p=1.0)
    return True


def store_facts(study: Content) -> Content:
    """Version 3 to 4: sentences become facts, and a row gets one source.

    The analysis is kept for a table whose scores are lost. Any other is analysed again.
    """
    counts = {label: int(label[1:]) if label else None for label in study["references"]}
    is_sweep = re.fullmatch(r".+-[0-9a-f]{8}", study["name"])
    first_argument = next(iter(study["arguments"]), "")
    is_demo = study["data"]["name"] == "generated scenes"

    shown_rows = []
    for place, row in enumerate(study["rows"]):
        if row.get("predictions") and row["measured"].get("", {}).get("stored"):
            shown_rows.append(place)
    examples = []
    for example in study.get("examples", []):
        pairs = zip(shown_rows, example["captions"], strict=False)
        examples.append(example | {"captions": [(place, *rest) for place, (_, *rest) in pairs]})

    return study | {
        "study": "base" if is_sweep and first_argument.startswith("--") else first_argument,
        "note": "" if study.get("search") else study["note"],
        "data": study["data"] | {"is_demo": is_demo},
        "references": counts,
        "rows": list(map(_row, study["rows"])),
        "claims": [verdict["claim"] for verdict in study["verdicts"]],
        "examples": examples,
        "verdicts": list(map(_verdict, study["verdicts"])),
    }


def _row(row: Content) -> Content:
    values = row["settings"] | row["stands_for"]
    ending = " ".join(f"{name}={shown(value)}" for name, value in values.items())
    doubts = list(row.get("doubts", []))
    scorings = {}
    measured = {}
    for label, cell in row["measured"].items():
        keys = cell.get("stored", [])
        size = len(keys) // row["seeds"] if keys else 1
        missing = "few references" if cell["missing"].startswith("needs ") else cell["missing"]
        scorings[label] = {
            "by_seed": [keys[start : start + size] for start in range(0, len(keys), size)],
            "signature": cell["signature"],
            "missing": missing or None,
        }
        if cell["scores"]:
            measured[label] = cell | {"against_control": cell["against_baseline"]}
        doubts += [{"kind": "earlier", "subject": text} for text in cell.get("warnings", [])]

    findings = {
        "measured": measured,
        "setbacks": list(map(_setback, row.get("setbacks", []))),
        "precisions": row.get("precisions", []),
    }
    return row | {
        "label": row["label"].removesuffix(ending).strip(),
        "source": _source(row),
        "is_base": row["baseline"],
        "departures": list(map(from_sentence, row["departures"])),
        "doubts": doubts,
        "captions": row.get("predictions") or row.get("file_keys", []),
        "scorings": scorings,
        "findings": findings,
    }


def _source(row: Content) -> Content | None:
    if row.get("captioner"):
        return {"kind": "captioner", "model": row["captioner"]}
    if row["files"]:
        return {"kind": "files", "paths": row["files"]}
    if not row["runs"]:
        return None
    runs = {"model": row["model"], "runs": row["runs"]}
    if row.get("imported"):
        return runs | {"kind": "authors", "imported": row["imported"]}
    return runs | {"kind": "trained", "stage": row["stage"], "budget": _budget(row.get("budget"))}


def _budget(sentence: str | None) -> Content | None:
    found = re.fullmatch(r"Trained on ([\d,]+) images\. Epochs: (.*)\.", sentence or "")
    if found is None:
        return None
    epochs = []
    for may_stop, count, name in re.findall(r"(at most )?(\d+) of ([^,]+)", found[2]):
        phase = name.lower() if name in ("XE", "SCST") else name
        epochs.append({"phase": phase, "fewest": None if may_stop else count, "most": count})
    return {"images": found[1].replace(",", ""), "epochs": epochs}


def _setback(sentence: str) -> Content:
    run, rest = sentence.removeprefix("In run ").split(",", 1)
    start, end, *beams = re.findall(r"\d+(?:\.\d+)?", rest)
    return {"run": run, "start": start, "end": end, "beams": beams or None}


def _verdict(verdict: Content) -> Content:
    caveats = []
    if verdict.get("tested"):
        caveats.append({"kind": "stand_ins", "quoted": verdict["tested"]})
    for sentence in verdict.get("differences", []):
        kind = _CAVEATS.get(sentence.partition(":")[0], "earlier")
        caveats.append({"kind": kind, "quoted": sentence})
    return verdict | {"caveats": caveats}


_CAVEATS = {
    "The features differ": "features",
    "Validation CIDEr was still improving when training stopped": "still_improving",
}

STUDY_MIGRATIONS = (drop_tests_without_variance, set_aside_older_verdicts, store_facts)
