"""Bringing a stored study of an older version up to date."""

import re
from typing import Any

from bench.evidence.statistics import holm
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

    Only the store has the scores from which `judged_by_todays_rules` makes new verdicts. Until it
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
