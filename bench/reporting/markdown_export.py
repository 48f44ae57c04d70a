"""A table as Markdown, in which the users' text stays text."""

import re
from collections.abc import Sequence

from bench.reporting.export_rows import shown_rows
from bench.reporting.layout import Table


def as_markdown(table: Table, caption: str, notes: Sequence[str]) -> str:
    """Return the caption, the table and its notes, in GitHub's Markdown."""
    header = [_markdown(name) for name in table.heads + table.names]
    rows = [header, [":--"] * len(table.heads) + ["--:"] * len(table.columns)]
    for row in shown_rows(table):
        if row.starts_group:
            rows.append([f"*{_markdown(row.group)}*"] + [""] * (len(header) - 1))
        cells = [_markdown(head) for head in row.heads]
        for cell in row.cells:
            value = f"**{cell.value}**" if cell.is_best else _markdown(cell.value)
            cells.append(value + _markdown(f"{cell.mark} {cell.interval}"))
        rows.append(cells)

    lines = [_markdown(caption), ""]
    lines += [f"| {' | '.join(cells)} |" for cells in rows]
    lines += ["", _markdown(" ".join(notes)), ""]
    lines += [f"{place}. {_markdown(note)}" for place, note in enumerate(table.footnotes, 1)]
    return "\n".join(lines).strip() + "\n"


def _markdown(text: str) -> str:
    one_line = re.sub(r"\s+", " ", text)
    return re.sub(r"([\\`*_\[\]|<>&#~$])", r"\\\1", one_line).rstrip()
