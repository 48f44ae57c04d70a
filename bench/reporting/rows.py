"""A table's rows as a reader gets them: what they are called, and what is said of each."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from bench.config.schema import replaced
from bench.departures import Changed, Departure, Remark
from bench.errors import DamagedError
from bench.experiment.table import AuthorsWeights, HubCaptioner, ResultRow, StudyResult, Trained
from bench.reporting.wording import departure_text, setback_text
from bench.store.listing import outdated_runs
from bench.store.records import RunRecord, load_record
from bench.store.store import Store
from bench.store.workspace import Workspace

PAPERS_ALIASES = {"SCST": "Att2in (the papers' SCST)"}
"""The papers name this baseline after its training method, which all their rows use."""


def shown_label(row: ResultRow) -> str:
    """Return a row's whole name, with all that would mislead if it were left out."""
    if isinstance(row.source, AuthorsWeights):
        return f"{row.name} (authors' weights)"
    if isinstance(row.source, HubCaptioner):
        return f"{row.name} (pretrained)"
    stand_ins = ", ".join(f"{name}={row.settings[name]}" for name in row.stands_for)
    label = row.alias or row.name
    return f"{label} (run at {stand_ins})" if stand_ins else label


def label_beside(row: ResultRow, other: Mapping[str, Any]) -> str:
    """Return a row's label or, if it has none, its settings that differ from another row's."""
    if not isinstance(row.source, Trained):
        return shown_label(row)
    if row.labelled:
        return row.alias or row.name
    return (
        _listed(row, [name for name in row.settings if row.settings[name] != other.get(name)])
        or "base"
    )


def distinct_label(row: ResultRow, result: StudyResult) -> str:
    """Return a row's label or, if it has none, the settings that tell it from the others."""
    if row.labelled:
        return shown_label(row)
    others = [other.settings for other in result.rows if other.is_base != row.is_base]
    names = []
    for name, value in row.settings.items():
        if any(other.get(name) != value for other in others):
            names.append(name)
    if row.is_base and len(names) > 2:
        return "the control row"
    return _listed(row, names) or shown_label(row)


def pair_label(first: ResultRow, second: ResultRow) -> str:
    return f"{label_beside(first, second.settings)} minus {label_beside(second, first.settings)}"


def shown_setting(row: ResultRow, name: str) -> str:
    stand_in = f" (for {row.stands_for[name]})" if name in row.stands_for else ""
    return f"{row.settings[name]}{stand_in}"


def _listed(row: ResultRow, names: Iterable[str]) -> str:
    return " ".join(f"{name}={shown_setting(row, name)}" for name in names)


def example_label(place: int, result: StudyResult) -> str:
    """Return what stands beside a row's caption of an example."""
    row = result.rows[place]
    if row.is_base and not row.labelled:
        return distinct_label(row, result)
    return label_beside(row, result.base_settings)


def changed_settings_of(row: ResultRow) -> list[str]:
    """Return the row's settings that are not its recipe's."""
    return [departure_text(each) for each in row.departures if isinstance(each, Changed)]


def remarks_on(row: ResultRow) -> list[str]:
    """Return its other departures: those of the model itself, and of its inputs."""
    return [departure_text(each) for each in row.departures if not isinstance(each, Changed)]


def is_reading(departure: Departure) -> bool:
    """Tell whether it only says how a model's paper was read."""
    return isinstance(departure, Remark) and departure.kind in ("quoted", "hub_commit")


def footnotes_on(row: ResultRow) -> list[str]:
    notes = remarks_on(row)
    notes += [f"In run {each.run[:8]}, {setback_text(each)}" for each in row.findings.setbacks]
    return notes


def with_aliases(result: StudyResult) -> StudyResult:
    """Return the result with plainer names for those of a paper's rows that need one."""
    aliases = PAPERS_ALIASES if result.published else {}
    return replaced(
        result, rows=[replaced(row, alias=aliases.get(row.name, "")) for row in result.rows]
    )


def for_readers(result: StudyResult, store: Store, workspace: Workspace) -> StudyResult:
    """Return the result with its rows' aliases, and with those of outdated runs marked."""
    outdated = outdated_runs(workspace, runs_of(result, store))
    rows = [replaced(row, is_outdated=not outdated.isdisjoint(row.runs)) for row in result.rows]
    result = with_aliases(replaced(result, rows=rows))
    return result if workspace.params.photos else result.without_photos()


def runs_of(result: StudyResult, store: Store) -> list[RunRecord]:
    """Return those of a table's runs whose records can be read."""
    records = []
    for run in dict.fromkeys(run for row in result.rows for run in row.runs):
        with suppress(DamagedError):  # it is pending, or its own page gives the warning
            records.append(load_record(store, run))
    return records
