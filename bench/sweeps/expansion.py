"""From a study and the command line to the runs of each row. Every mistake surfaces here."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count as count_from
from itertools import product
from math import prod
from typing import Any

from bench.config.overrides import Typed, flatten, shown
from bench.data.columns import Wanted
from bench.errors import UserError
from bench.reporting.results import ResultRow
from bench.runs.ignored import refuse_ignored
from bench.runs.runner import Runner
from bench.runs.spec import Spec, setting_names
from bench.sweeps.study import Row, Study

MAX_RUNS = 1000

Grid = Mapping[str, list[Any]]


@dataclass(frozen=True)
class ExpandedRow:
    result: ResultRow
    """Without its measurements."""
    specs: list[list[Spec]]
    """For each seed, the members of its ensemble. Empty if the row has no model."""
    columns: Wanted = field(default_factory=partial(Wanted, "predictions"))
    """How its predictions files are read."""


def default_model(runner: Runner, grid: Iterable[str]) -> str:
    """CPTR, or FPDT when the grid names a setting that only FPDT has."""
    cptr, fpdt = (setting_names(runner.models, model) for model in ("cptr", "fpdt"))
    return "fpdt" if any(name in fpdt and name not in cptr for name in grid) else "cptr"


def expand(runner: Runner, study: Study, grid: Grid, typed: Mapping[str, Any]) -> list[ExpandedRow]:
    """Every row of the study at every point of its own grid and of the user's."""
    axes = {**study.grid, **grid}
    if empty := [name for name, values in axes.items() if not values]:
        raise UserError(f"The grid gives {empty[0]} no values.")
    rows = study.rows or [Row()]
    sizes = [len(set(map(str, values))) for values in axes.values()]
    points = 1 + sum(sizes) if study.one_at_a_time else prod(sizes)
    count = sum(_seeds(runner, study, row) for row in rows) * study.ensemble * points
    if count > MAX_RUNS:
        raise UserError(f"This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}.")
    for name in [*study.models, *(runner.workspace.profile.in_studies.ensembles or [])]:
        runner.models.entry(name)
    distinct = {name: list({str(v): v for v in values}.values()) for name, values in axes.items()}
    expanded: dict[str, ExpandedRow] = {}
    for row in rows:
        for one in _expand_row(runner, study, row, distinct, typed):
            settings = [spec.settings for ensemble in one.specs for spec in ensemble]
            expanded.setdefault(repr((row, settings)), one)  # 1 and 1.0 are one point
    found = list(expanded.values())
    firsts = [row.specs[0][0] for row in found if row.specs]
    refuse_ignored(firsts, axes)
    return found


def _seeds(runner: Runner, study: Study, row: Row) -> int:
    fewest = runner.workspace.profile.in_studies.main_seeds if row.main and study.scaled else 1
    return max(study.seeds, fewest)


def _points(axes: Grid, one_at_a_time: bool) -> list[dict[str, Any]]:
    if one_at_a_time:
        return [{}, *({name: value} for name in axes for value in axes[name])]
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def _expand_row(
    runner: Runner, study: Study, row: Row, axes: Grid, typed: Mapping[str, Any]
) -> Iterator[ExpandedRow]:
    files = [row.predictions] if isinstance(row.predictions, str) else row.predictions
    if files and (row.model or row.set):
        raise UserError(f"The row of {files[0]} has predictions, so it takes no model or settings.")
    model, ensembles = row.model or study.model, runner.workspace.profile.in_studies.ensembles
    left_out = (
        study.scaled and study.ensemble > 1 and ensembles is not None and model not in ensembles
    )
    if files or model is None or left_out:
        if not (label := row.label or ", ".join(files) or model):
            raise UserError(f"The study {study.title!r} has a row with no model and no label.")
        result = ResultRow(
            label=label, id=row.id, group=row.group, baseline=row.baseline, seeds=len(files)
        )
        yield ExpandedRow(
            result.model_copy(update={"files": files}),
            [],
            Wanted("predictions", row.image_column, row.column),
        )
        return
    names = setting_names(runner.models, model)
    if both := set(map(names.dotted, axes)) & set(names.expand(typed)):
        raise UserError(f"{both.pop()} is in both the grid and --set.")
    base = names.expand(study.set) | names.expand(study.models.get(model, {}))
    for point in _points(axes, study.one_at_a_time):
        values = names.expand(row.set) | names.expand(point)
        given = {names.dotted(name): v for name, v in (flatten(row.set) | point).items()}
        literal = {name: value for name, value in values.items() if isinstance(given[name], Typed)}
        paper = base | {name: value for name, value in values.items() if name not in literal}
        own = names.expand(typed) | literal
        spec = partial(runner.spec, model, paper, scaled=study.scaled)
        first = spec(own)
        seeds = count_from(first.settings.seed)
        specs = [
            [spec(own | {"seed": next(seeds)}) for _ in range(study.ensemble)]
            for _ in range(_seeds(runner, study, row))
        ]

        shown_names = [*([] if row.label else flatten(row.set)), *axes]
        actual = {name: first.value(name) for name in shown_names}
        stands_for = {
            name: paper[dotted]
            for name, value in actual.items()
            if (dotted := names.dotted(name)) not in own and paper.get(dotted, value) != value
        }
        described = [f"{name}={shown(value)}" for name, value in (actual | stands_for).items()]
        label = " ".join(filter(None, [row.label, *described])) or model
        result = ResultRow(
            label=label,
            id=row.id,
            group=row.group,
            model=model,
            settings=actual,
            stands_for=stands_for,
            labelled=bool(row.label) or not actual or model != study.model,
            baseline=row.baseline,
            seeds=len(specs),
            stage=first.settings.stage,
            departures=first.departures,
            notes=first.notes,
        )
        yield ExpandedRow(result, specs)
