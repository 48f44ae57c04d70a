"""Bringing a stored study of an older version up to date."""

from typing import Any

from bench.evidence.statistics import holm
from bench.store.formats import Content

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


def _has_no_width(figure: Any) -> bool:
    return figure["low"] is not None and figure["high"] - figure["low"] < _NO_WIDTH


def _without_test(difference: Any) -> bool:
    """Take the interval and the p-value from a difference that did not vary. Tell if it was one."""
    if difference is None or not _has_no_width(difference):
        return False
    difference.update(low=difference["difference"], high=difference["difference"], p=1.0)
    return True
