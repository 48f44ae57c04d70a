"""A table as Markdown and LaTeX. In both, the users' text stays text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.evidence.estimates import Estimate
from bench.reporting.layout import Table, TableRow, spans

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, this and the star would be read as its arguments
    "]": "{]}",
    "*": "{*}",
    '"': r"{\ttfamily\char34}",  # the text font has a closing quotation mark in its place
    "°": r"\textdegree{}",
    "`": r"\textasciigrave{}",
}
_LIGATURE = re.compile(r"([-',])(?=\1)")


class _ShownCell(NamedTuple):
    value: str
    is_best: bool
    mark: str
    interval: str


class _ShownRow(NamedTuple):
    new_group: str
    """The name of the group that starts with this row, if one does."""
    heads: list[str]
    cells: list[_ShownCell]


def as_markdown(table: Table, caption: str, notes: Sequence[str]) -> str:
    """Return the caption, the table and its notes, in GitHub's Markdown."""
    rows = [
        [_markdown(name) for name in table.heads + table.names],
        [":--"] * len(table.heads) + ["--:"] * len(table.columns),
    ]
    for row in _shown_rows(table):
        if row.new_group:
            rows.append([f"*{_markdown(row.new_group)}*"] + [""] * (_width(table) - 1))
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


def as_latex(table: Table, caption: str, notes: Sequence[str]) -> str:
    """Return a float that needs the packages booktabs and graphicx."""
    alignment = "l" * len(table.heads) + "r" * len(table.columns)
    footnotes = [f"[{place}] {note}" for place, note in enumerate(table.footnotes, 1)]
    small_print = _latex(" ".join([*notes, *footnotes]))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}\centering",
        rf"\caption{{{_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *(" & ".join(cells) + r" \\" for cells in _latex_header(table)),
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in _latex_body(table)),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\footnotesize\raggedright {small_print}\par}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _latex_header(table: Table) -> Iterator[list[str]]:
    """Yield the metrics' names, and below them the numbers of references if the table has any."""
    names = [_latex(head) for head in table.heads]
    for metric, span in spans([column.metric for column in table.columns]):
        names.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(metric)}}}")
    yield names
    if any(column.references for column in table.columns):
        yield [""] * len(table.heads) + [_latex(column.references) for column in table.columns]


def _latex_body(table: Table) -> Iterator[list[str]]:
    for row in _shown_rows(table):
        if row.new_group:
            yield [rf"\multicolumn{{{_width(table)}}}{{l}}{{\emph{{{_latex(row.new_group)}}}}}"]
        cells = [_latex(head) for head in row.heads]
        for cell in row.cells:
            value = rf"\textbf{{{cell.value}}}" if cell.is_best else _latex(cell.value)
            interval = rf" {{\scriptsize {_latex(cell.interval)}}}" if cell.interval else ""
            cells.append(value + _latex(cell.mark) + interval)
        yield cells


def _shown_rows(table: Table) -> Iterator[_ShownRow]:
    """Yield each row's text, before it is escaped for a format."""
    last_group = ""
    for line, row in enumerate(table.rows):
        cells = []
        for place, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True)):
            value = table.text(cell)
            interval = ""
            if isinstance(cell, Estimate):
                value = f"{cell.score:.1f}"
                interval = cell.spread
            is_best = (line, place) in table.best
            cells.append(_ShownCell(value, is_best, row.marks.get(column, ""), interval))
        yield _ShownRow(row.group if row.group != last_group else "", _heads(row), cells)
        last_group = row.group


def _heads(row: TableRow) -> list[str]:
    """Return a row's labels, with its tags and the numbers of its footnotes after the last."""
    tags = "".join(f" ({tag})" for tag in row.tags)
    numbers = f" [{','.join(map(str, row.footnotes))}]" if row.footnotes else ""
    return [*row.heads[:-1], row.heads[-1] + tags + numbers]


def _width(table: Table) -> int:
    return len(table.heads) + len(table.columns)


def _markdown(text: str) -> str:
    one_line = re.sub(r"\s+", " ", text)
    return re.sub(r"([\\`*_\[\]|<>&#~$])", r"\\\1", one_line).rstrip()


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(char, char) for char in " ".join(text.split()))
    return _LIGATURE.sub(r"\1{\\kern0pt}", escaped)  # or `--` would become a dash
