"""Which row of a table each other row is compared with."""

from collections.abc import Sequence

from bench.config.overrides import flatten
from bench.errors import UserError, unknown
from bench.experiment.results import ResultRow
from bench.experiment.study import Row


def with_controls(rows: Sequence[ResultRow], declared: Sequence[Row]) -> list[ResultRow]:
    """Mark the baseline row, and give each row that names a control row the place of that one.

    The baseline row is the study's choice, or else the first row that is measured.
    """
    candidates = []
    for place, row in enumerate(rows):
        if row.baseline and declared[place].against:
            raise UserError(f"The row {row.label!r} is the baseline row, so it takes no `against`.")
        if row.seeds and not declared[place].against:
            candidates.append(place)
    chosen = [place for place in candidates if rows[place].baseline] or candidates

    marked = []
    for place, row in enumerate(rows):
        update = {"baseline": [place] == chosen[:1], "against": _control(place, rows, declared)}
        marked.append(row.model_copy(update=update))
    return marked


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
        raise UserError(f"The row {rows[place].label!r} must name one other row in `against`.")
    return named[0]


def _agree(settings: dict[str, object], other: ResultRow, declared: Row) -> bool:
    """Tell whether a row has these values in all its settings that come from the grid."""
    swept = [name for name in other.settings if name not in flatten(declared.set)]
    return all(settings.get(name) == other.settings[name] for name in swept)
