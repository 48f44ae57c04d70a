"""From a study and a grid to each row's settings. No data is read, so mistakes surface at once."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from typing import Any, NamedTuple

from bench.config.overrides import Typed, flatten, shown
from bench.config.params import StudyScale
from bench.config.settings import AUTHORS
from bench.errors import UserError
from bench.experiment.expand.authors import as_resolved, changed_settings, import_doubts
from bench.experiment.expand.ignored import refuse_ignored
from bench.experiment.expand.pretrained import pretrained_row
from bench.experiment.expand.settings import Resolved, Values, resolve, setting_names, study_values
from bench.experiment.resources import Resources
from bench.experiment.results import ResultRow
from bench.experiment.study import Row, Study
from bench.store.records import find_ensemble
from bench.workspace.models import Models

MAX_RUNS = 1000
_DATA = ("data.", "score.")

Grid = Mapping[str, list[Any]]


class ResolvedRow(NamedTuple):
    """One of a study's rows at one point of the grid."""

    declared: Row
    result: ResultRow
    """Its line of the table, which names no runs yet."""
    first_run: Resolved | None
    """The settings of its first seed. None if the row is not trained."""
    imported: tuple[Resolved, ...] = ()
    """The authors' weights that it decodes with instead."""


def resolve_rows(
    study: Study, grid: Grid, typed: Values, resources: Resources
) -> list[ResolvedRow]:
    """Return every row of the study at every point of its own grid and of the user's."""
    scale = resources.workspace.profile.in_studies
    for name in [*study.models, *(scale.ensembles or [])]:
        resources.models.entry(name)  # refuses a misspelt name

    declared_rows = study.rows or [Row()]
    axes = _distinct_axes({**study.grid, **grid})
    _check_size(study, declared_rows, axes, scale)

    rows: dict[str, ResolvedRow] = {}
    for declared in declared_rows:
        if declared.captioner:
            if declared.model or declared.set or declared.files or declared.runs:
                raise UserError("A captioner's row takes no model, settings, predictions or run.")
            rows[repr(declared)] = ResolvedRow(declared, pretrained_row(declared), None)
            continue
        if declared.runs:
            rows[repr(declared)] = _imported_row(study, declared, typed, resources)
            continue
        model = _model_to_train(study, declared, scale)
        if model is None:
            rows[repr(declared)] = _untrained_row(study, declared)
            continue
        for point in _points(axes, study.one_at_a_time):
            row = _trained_row(study, declared, model, axes, point, typed, resources)
            # Two spellings of one value, such as 1 and 1.0, are one row.
            rows.setdefault(repr((declared, row.first_run)), row)

    refuse_ignored(first_runs(rows.values()), axes)
    for row in rows.values():
        row.declared.settle(row.result.doubts, resources.as_is)
    return list(rows.values())


def first_runs(rows: Iterable[ResolvedRow]) -> list[Resolved]:
    return [row.first_run for row in rows if row.first_run]


def default_model(swept: Iterable[str], models: Models) -> str:
    """Return CPTR, or FPDT if one of the swept settings is read by FPDT's recipe alone."""
    cptr = setting_names(models.entry("cptr"))
    fpdt = setting_names(models.entry("fpdt"))
    for name in swept:
        if name in fpdt and (name not in cptr or name.startswith("detector.")):
            return "fpdt"
    return "cptr"


def _distinct_axes(grid: Grid) -> Grid:
    axes = {}
    for name, values in grid.items():
        if not values:
            raise UserError(f"The grid gives {name} no values.")
        by_text = {str(value): value for value in values}
        axes[name] = list(by_text.values())
    return axes


def _check_size(study: Study, rows: list[Row], axes: Grid, scale: StudyScale) -> None:
    sizes = [len(values) for values in axes.values()]
    points = 1 + sum(sizes) if study.one_at_a_time else prod(sizes)
    seeds = sum(_seed_count(study, row, scale) for row in rows)
    runs = points * seeds * study.ensemble
    if runs > MAX_RUNS:
        raise UserError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}.")


def _seed_count(study: Study, row: Row, scale: StudyScale) -> int:
    if row.fixed or row.runs or row.captioner:
        return 1
    if not study.scaled:
        return study.seeds
    seeds = study.seeds if "seeds" in study.model_fields_set else scale.seeds
    return max(seeds, scale.main_seeds) if row.main else seeds


def _points(axes: Grid, one_at_a_time: bool) -> list[dict[str, Any]]:
    if not one_at_a_time:
        return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
    points: list[dict[str, Any]] = [{}]  # the base
    for name, values in axes.items():
        points += [{name: value} for value in values]
    return points


def _model_to_train(study: Study, row: Row, scale: StudyScale) -> str | None:
    """Return None for a row of predictions files, and for one that is shown as not run."""
    if row.files:
        if row.model or row.set:
            raise UserError(
                f"The row of {row.files[0]} has predictions, so it takes no model or settings."
            )
        if row.fixed and len(row.files) > 1:
            raise UserError(f"The row of {row.files[0]} is one fixed system, so it takes one file.")
        return None

    model = row.model or study.model
    is_scaled_ensemble = study.scaled and study.ensemble > 1
    if is_scaled_ensemble and scale.ensembles is not None and model not in scale.ensembles:
        return None
    return model


def _untrained_row(study: Study, row: Row) -> ResolvedRow:
    label = row.label or ", ".join(row.files) or row.model or study.model
    if not label:
        raise UserError(f"The study {study.title!r} has a row with no model and no label.")
    result = ResultRow(
        label=label,
        id=row.id,
        group=row.group,
        baseline=row.baseline,
        fixed=row.fixed,
        files=row.files,
        seeds=len(row.files),
    )
    return ResolvedRow(row, result, None)


def data_values(study: Study, typed: Values) -> dict[str, Any]:
    """Return what a study and the command line set for the data and their scoring."""
    values = {**flatten(study.set), **typed}
    return {name: value for name, value in values.items() if name.startswith(_DATA)}


def _imported_row(study: Study, row: Row, typed: Values, resources: Resources) -> ResolvedRow:
    """Return a row of the authors' weights, on the data that the study's other rows have."""
    if row.model or row.files:
        raise UserError(f"The row of run {row.runs[0]} takes no model and no predictions.")
    runs = find_ensemble(resources.store, row.runs)
    members = []
    doubts = []
    for run in runs:
        if not run.settings.authors:
            raise UserError(f"Run {run.id} was trained here, so its row takes `model` and `set`.")
        names = setting_names(resources.models.entry(run.model))
        on_data = data_values(study, typed)
        shared = resolve(run.model, resources, typed=on_data, scaled=study.scaled).settings
        data = shared.data.model_copy(update={"train_images": None})
        settings = run.settings.model_copy(update={"data": data, "score": shared.score})

        changes = names.expand(row.set)
        settings = changed_settings(run.model_copy(update={"settings": settings}), changes)
        members.append(as_resolved(run.model, settings, resources))
        doubts += import_doubts(run)

    notes = list(dict.fromkeys(note for member in members for note in member.notes))
    result = ResultRow(
        label=row.label or runs[0].model,
        id=row.id,
        group=row.group,
        model=runs[0].model,
        imported=[run.id for run in runs],
        baseline=row.baseline,
        fixed=True,
        seeds=1,
        stage=AUTHORS,
        doubts=doubts,
        departures=notes,
        notes=notes,
    )
    return ResolvedRow(row, result, None, tuple(members))


def _trained_row(
    study: Study,
    row: Row,
    model: str,
    axes: Grid,
    point: Values,
    typed: Values,
    resources: Resources,
) -> ResolvedRow:
    names = setting_names(resources.models.entry(model))
    literal = names.expand(typed)
    for name in map(names.dotted, axes):
        if name in literal:
            raise UserError(f"{name} is in both the grid and --set.")

    # What a study's file says is the paper's value, for which the profile may have a stand-in.
    # What the user typed is meant literally.
    paper = study_values(study, resources.models.entry(model))
    given = {names.dotted(name): value for name, value in {**flatten(row.set), **point}.items()}
    for name, value in (names.expand(row.set) | names.expand(point)).items():
        if isinstance(given[name], Typed):
            literal[name] = value
        else:
            paper[name] = value
    resolved = resolve(model, resources, paper=paper, typed=literal, scaled=study.scaled)

    # The table shows the settings that tell its rows apart, and says where one is a stand-in.
    shown_names = list(axes) if row.label else [*flatten(row.set), *axes]
    actual = {name: resolved.value(name) for name in shown_names}
    stands_for = {}
    for name, value in actual.items():
        dotted = names.dotted(name)
        if dotted not in literal and paper.get(dotted, value) != value:
            stands_for[name] = paper[dotted]

    words = [row.label] if row.label else []
    words += [f"{name}={shown(value)}" for name, value in (actual | stands_for).items()]
    result = ResultRow(
        label=" ".join(words) or model,
        id=row.id,
        group=row.group,
        model=model,
        settings=actual,
        stands_for=stands_for,
        labelled=bool(row.label) or not actual or model != study.model,
        baseline=row.baseline,
        fixed=row.fixed,
        seeds=_seed_count(study, row, resources.workspace.profile.in_studies),
        stage=resolved.settings.stage,
        departures=resolved.departures,
        notes=resolved.notes,
        doubts=resolved.doubts,
    )
    return ResolvedRow(row, result, resolved)
