"""From a study and a grid to each row's settings. No data is read, so mistakes surface at once."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

from bench.config.folding import Layer, Origin
from bench.config.overrides import Typed
from bench.config.params import StudyScale, WholeProfile, shipped_profiles
from bench.config.schema import flatten, replaced
from bench.config.settings import role_of
from bench.errors import UserError, unknown
from bench.experiment.captioners import captioner_departures, captioner_settings
from bench.experiment.expand.departures import import_doubts
from bench.experiment.expand.ignored import refuse_ignored
from bench.experiment.expand.settings import (
    Resolved,
    Values,
    changed_settings,
    note_overridden,
    resolve,
    resolve_imported,
    setting_names,
    study_origin,
    study_settings,
)
from bench.experiment.resources import Resources
from bench.experiment.study import Row, Study
from bench.experiment.table import ResultRow
from bench.store.records import find_ensemble
from bench.store.workspace import Workspace
from bench.workspace.models import Models

MAX_RUNS = 1000

Grid = Mapping[str, list[Any]]


class ResolvedRow(NamedTuple):
    """One of a study's rows at one point of the grid."""

    declared: Row
    result: ResultRow
    """Its line of the table, which has no source and no keys yet."""
    members: tuple[Resolved, ...] = ()
    """The settings of its first seed's first run, or of each of the authors' weights."""

    @property
    def first_run(self) -> Resolved | None:
        """The first of its runs, if it is trained here."""
        return self.members[0] if self.members and not self.declared.runs else None


def resolve_rows(
    study: Study, grid: Grid, typed: Values, resources: Resources
) -> list[ResolvedRow]:
    """Return every row of the study at every point of its own grid and of the user's."""
    scale = resources.workspace.profile.scale
    # A grid's and a search's model is the one that the command asks for.
    only = resources.workspace.params.only if "rows" in study.written_in else None
    for name in [*study.models, *(scale.ensembles or []), *(only or [])]:
        resources.models.entry(name)  # refuses a misspelt name

    declared_rows = study.rows or [Row()]
    axes = _distinct_axes({**study.grid, **grid})
    _check_profiles(declared_rows, resources.workspace)
    _check_size(study, declared_rows, axes, resources.workspace)

    rows: dict[str, ResolvedRow] = {}
    for declared in declared_rows:
        model = _model_to_train(study, declared, scale)
        if model is None or (only is not None and model not in only):
            rows[repr(declared)] = _untrained_row(study, declared, typed, resources)
            continue
        for point in _points(axes, study.one_at_a_time):
            row = _trained_row(study, declared, model, axes, point, typed, resources)
            # Two spellings of one value, such as 1 and 1.0, are one row.
            rows.setdefault(repr((declared, row.members[0].settings)), row)

    refuse_ignored(first_runs(rows.values()), axes)
    note_overridden(first_runs(rows.values()), study)
    for row in rows.values():
        row.declared.settle(row.result.doubts, resources.as_is)
    return list(rows.values())


def ensemble_size(study: Study, profile: WholeProfile) -> int:
    """Return the runs in each of a study's ensembles, for which a profile may have a stand-in."""
    size = study.ensemble
    for each in profile.lineage.values() if study.scaled and size > 1 else []:
        size = each.stand_ins.get("ensemble", {}).get(study.ensemble, size)
    if type(size) is not int or not 1 <= size <= study.ensemble:
        raise UserError(f"The stand-in for an ensemble of {study.ensemble} cannot be {size!r}.")
    return size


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


def _check_profiles(rows: Sequence[Row], workspace: Workspace) -> None:
    """Refuse a misspelt profile in a row's seeds. One that ships may have been deleted here."""
    named = {name for row in rows if isinstance(row.seeds, dict) for name in row.seeds}
    for name in sorted(named - workspace.params.profiles.keys()):
        if name not in shipped_profiles():
            raise unknown("profile in a row's `seeds`:", name, workspace.params.profiles)


def _check_size(study: Study, rows: list[Row], axes: Grid, workspace: Workspace) -> None:
    sizes = [len(values) for values in axes.values()]
    points = 1 + sum(sizes) if study.one_at_a_time else prod(sizes)
    scale = workspace.profile.scale
    seeds = sum(
        row.seeds_in(workspace.profile_name) or _seed_count(study, row, scale) for row in rows
    )
    runs = points * seeds * study.ensemble
    if runs > MAX_RUNS:
        raise UserError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}.")


def _seed_count(study: Study, row: Row, scale: StudyScale) -> int:
    """Return the seeds that the study and the profile plan for a row. `seeds.py` may add some."""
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
    """Return None for a row with another source, and for one that is shown as not run."""
    if row.files or row.runs or row.captioner:
        return None
    model = row.model or study.model
    is_scaled_ensemble = study.scaled and study.ensemble > 1
    if is_scaled_ensemble and scale.ensembles is not None and model not in scale.ensembles:
        return None
    return model


def _line(row: Row, label: str, **more: Any) -> ResultRow:
    """Return a row's line of the table. `label` serves if the study gives it none."""
    declared = {"id": row.id, "group": row.group, "is_base": row.baseline, "fixed": row.fixed}
    return ResultRow(label=row.label or label, latex=row.latex, **declared | more)


def _untrained_row(study: Study, row: Row, typed: Values, resources: Resources) -> ResolvedRow:
    if row.captioner:
        settings = captioner_settings(row)
        departures = captioner_departures(settings)
        return ResolvedRow(
            row, _line(row, settings.model, fixed=True, seeds=1, departures=departures)
        )
    if row.runs:
        return _authors_row(study, row, typed, resources)
    label = row.label or ", ".join(row.files) or row.model or study.model
    if not label:
        raise UserError(f"The study {study.title!r} has a row with no model and no label.")
    return ResolvedRow(row, _line(row, label, seeds=len(row.files)))


def data_values(study: Study, typed: Values) -> dict[str, Any]:
    """Return what a study and the command line set for the data and their scoring."""
    values = {**flatten(study.set), **typed}
    return {name: value for name, value in values.items() if role_of(name).is_of_data}


def _authors_row(study: Study, row: Row, typed: Values, resources: Resources) -> ResolvedRow:
    """Return a row of the authors' weights, on the data that the study's other rows have."""
    runs = find_ensemble(resources.store, row.runs)
    members = []
    doubts = []
    for run in runs:
        if not run.settings.authors:
            raise UserError(f"Run {run.id} was trained here, so its row takes `model` and `set`.")
        on_data = data_values(study, typed)
        shared = resolve(run.model, resources, typed=on_data, scaled=study.scaled).settings
        data = replaced(shared.data, train_images=None)
        changes = setting_names(resources.models.entry(run.model)).expand(row.set)
        settings = replaced(run.settings, data=data, score=shared.score)
        settings = changed_settings(run.model, settings, changes)
        members.append(resolve_imported(run.model, settings, resources))
        doubts += import_doubts(run)

    departures = list(dict.fromkeys(each for member in members for each in member.departures))
    line = _line(row, runs[0].model, fixed=True, seeds=1, doubts=doubts, departures=departures)
    return ResolvedRow(row, line, tuple(members))


def _trained_row(
    study: Study,
    row: Row,
    model: str,
    axes: Grid,
    point: Values,
    typed: Values,
    resources: Resources,
) -> ResolvedRow:
    entry = resources.models.entry(model)
    names = setting_names(entry)
    for name in map(names.dotted, axes):
        if name in names.expand(typed):
            raise UserError(f"{name} is in both the grid and --set.")

    # What a study's file says is the paper's value, for which the profile may have a stand-in.
    # What the user typed is meant literally.
    given = study_settings(study, entry)
    own = {}
    for key, values in (("rows", flatten(row.set)), ("grid", point)):
        names.expand(values)  # refuses a setting that is given twice
        for name, value in values.items():
            is_typed = isinstance(value, Typed)
            origin = Origin("typed", "--grid") if is_typed else study_origin(study, key)
            own[names.dotted(name)] = Layer(origin, {name: value})
    given += own.values()
    resolved = resolve(model, resources, given=given, typed=typed, scaled=study.scaled)

    # The table shows the settings that tell its rows apart, and says where one is a stand-in.
    shown_names = list(axes) if row.label else [*flatten(row.set), *axes]
    actual = {name: resolved.value(name) for name in shown_names}
    stands_for = {}
    for name, value in actual.items():
        folded = resolved.folded_for(name)
        while folded.origin.kind == "stand-in" and folded.earlier:
            folded = folded.earlier
            if folded.origin.kind == "study" and folded.value != value:
                stands_for[name] = folded.value

    line = _line(
        row,
        "" if actual else model,
        settings=actual,
        stands_for=stands_for,
        labelled=bool(row.label) or not actual or model != study.model,
        seeds=_seed_count(study, row, resources.workspace.profile.scale),
        departures=resolved.departures,
        doubts=resolved.doubts,
    )
    changes = resolved.changes(_published_values(line, resolved, study, resources))
    size = ensemble_size(study, resources.workspace.profile)
    if size != study.ensemble:
        stands_for["ensemble"] = study.ensemble
        line = replaced(line, settings=actual | {"ensemble": size}, stands_for=stands_for)
    return ResolvedRow(row, replaced(line, unlike_paper=changes), (resolved,))


def _published_values(
    line: ResultRow, resolved: Resolved, study: Study, resources: Resources
) -> Values:
    """Return what the paper's table says of a row: its stage, and the settings in its name."""
    stage = resources.published_stages(study.published).get(line.name)
    if stage is None:
        return {}
    named = line.settings | line.stands_for
    return {"stage": stage} | {resolved.dotted(name): value for name, value in named.items()}


def with_controls(rows: Sequence[ResultRow], declared: Sequence[Row]) -> list[ResultRow]:
    """Mark the base row, and give each row that names a control row the place of that one.

    The base row is the study's choice, or else the first row that is measured.
    """
    candidates = []
    for place, row in enumerate(rows):
        if row.is_base and declared[place].against:
            raise UserError(f"The row {row.name!r} is the control row, so it takes no `against`.")
        if row.seeds and not declared[place].against:
            candidates.append(place)
    chosen = [place for place in candidates if rows[place].is_base] or candidates
    return [
        replaced(row, is_base=[place] == chosen[:1], against=_control(place, rows, declared))
        for place, row in enumerate(rows)
    ]


def _control(place: int, rows: Sequence[ResultRow], declared: Sequence[Row]) -> int | None:
    name = declared[place].against
    if not name:
        return None
    named = [number for number, row in enumerate(declared) if name in (row.id, row.label)]
    if not named:
        raise unknown("row in `against`:", name, [row.id or row.label or "" for row in declared])

    # A grid repeats every row, so a row's control is the one at the same point of the grid.
    own = rows[place].settings
    if len(named) > 1:
        named = [number for number in named if _agree(own, rows[number], declared[number])]
    if len(named) != 1 or named == [place]:
        raise UserError(f"The row {rows[place].name!r} must name one other row in `against`.")
    return named[0]


def _agree(settings: dict[str, object], other: ResultRow, declared: Row) -> bool:
    """Tell whether a row has these values in all its settings that come from the grid."""
    swept = [name for name in other.settings if name not in flatten(declared.set)]
    return all(settings.get(name) == other.settings[name] for name in swept)
