"""Plain tables for the terminal. They do without pandas, whose import would slow quick commands."""

from collections.abc import Mapping, Sequence
from typing import Any


def columns(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the rows under a header of their keys, with each column aligned on the left."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names]
    for row in rows:
        lines.append([_cell(row.get(name)) for name in names])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def by_metric(systems: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a table with a line for each metric, and a column for each system."""
    rows: dict[str, dict[str, Any]] = {}
    for system, scores in systems.items():
        for metric, score in scores.items():
            rows.setdefault(metric, {"": metric})[system] = score
    return columns(list(rows.values()))


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else str(value)
