"""The files behind `dvc metrics show`, `dvc plots show` and `dvc exp show`."""

import json
from collections.abc import Sequence
from typing import Any

from bench.config.overrides import shown
from bench.config.params import shipped_profiles
from bench.config.schema import diff, flatten
from bench.config.text import read_yaml
from bench.experiment.table import Measured, ResultRow, StudyResult
from bench.reporting.rows import shown_label
from bench.store.files import write_text
from bench.store.records import load_record, phases_of
from bench.store.workspace import Workspace

_HEADLINE_METRICS = ("BLEU-4", "CIDEr")
_CURVES = {"val_cider": "validation CIDEr", "xe": "cross-entropy", "reward": "reward"}

_Line = dict[str, Any]


def write_views(results: Sequence[StudyResult], workspace: Workspace) -> None:
    """Write the first study's scores and curves, the sweeps, and the settings that were changed."""
    rows = [row for first in results[:1] for row in first.rows if row.measured]
    views = {
        "scores": _scores(results[0], rows) if results else {},
        "changed": _changed_settings(workspace),
        "curves": [line for row in rows for line in _curves(row, workspace)],
        "sweeps": [line for result in results for line in _sweeps(result)],
    }
    for name, content in views.items():
        write_text(workspace.outputs / "views" / f"{name}.json", json.dumps(content, indent=1))


def _scores(result: StudyResult, rows: Sequence[ResultRow]) -> dict[str, Any]:
    """Return a few scores of each row, under the split that they were measured on."""
    by_row = {}
    for row in rows:
        scores = row.measured.get(result.first_references, Measured()).scores
        metrics = dict.fromkeys([*_HEADLINE_METRICS, result.metric])
        by_row[shown_label(row)] = {m: round(scores[m].score, 2) for m in metrics if m in scores}
    return {result.split: by_row}


def _changed_settings(workspace: Workspace) -> dict[str, Any]:
    """Return the profile's keys that differ from those which the package ships.

    Those of a profile that it extends have that one's name in front.
    """
    ours = read_yaml(workspace.root / "params.yaml")["profiles"]
    shipped = shipped_profiles()
    changed: dict[str, Any] = {}
    for name in workspace.profile.lineage:
        prefix = "" if name == workspace.profile_name else f"{name}."
        own = flatten(ours[name], prefix)
        theirs = flatten(shipped.get(name, {}), prefix)
        changed |= diff(dict.fromkeys(theirs) | own, dict.fromkeys(own) | theirs)
        changed.pop(f"{prefix}description", None)
    return changed


def _curves(row: ResultRow, workspace: Workspace) -> list[_Line]:
    """Return the epochs of a row's first run, which count on through its phases."""
    if not row.runs:
        return []
    store = workspace.store
    lines: list[_Line] = []
    for phase in phases_of(store, load_record(store, row.runs[0])):
        for figures in phase.history:
            line = {"row": shown_label(row), "phase": phase.phase, "epoch": len(lines) + 1}
            lines.append(line | {title: figures.get(name) for name, title in _CURVES.items()})
    return lines


def _sweeps(result: StudyResult) -> list[_Line]:
    """Return the rows that differ from the base row in one setting at most, by that setting."""
    base = next((row for row in result.rows if row.is_base), None)
    if base is None or not base.settings:
        return []
    lines = []
    for name in base.settings:
        title = f"{result.name}: {result.split} {result.metric} by {name}"
        points = []
        rows = [row for row in result.rows if name in row.settings]
        if all(isinstance(row.settings[name], int | float) for row in rows):
            rows.sort(key=lambda row: row.settings[name])
        for row in rows:
            measured = row.measured.get(result.first_references)
            is_on_axis = row.settings | {name: None} == base.settings | {name: None}
            if measured and measured.scores and is_on_axis:
                estimate = measured.scores[result.metric]
                point = {"sweep": title, "value": shown(row.settings[name])}
                points.append(point | estimate.model_dump(exclude={"deviation"}))
        if len({point["value"] for point in points}) > 1:
            lines += points
    return lines
