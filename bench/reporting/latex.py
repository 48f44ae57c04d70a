"""A table as LaTeX, in which the users' text stays text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import wrap

from bench.reporting.exports import ShownRow, shown_rows
from bench.reporting.layout import ShownTable, spans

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

# LaTeX never breaks a float, and what does not fit on its page is lost below the edge. These
# heights are in points, a little on the safe side for the article class at 10 and 11 points.
_PAGE = 540
_LINE = 14
_SMALL_LINE = 11
_HEADER = 4 * _LINE  # two lines of names, the rules, and the space around the caption

# These lengths are in characters.
_LINE_LENGTH = 65
_SMALL_LINE_LENGTH = 80
_LONGEST_PIECE = 2000


@dataclass
class _Float:
    """As much of a table as fits on one page."""

    height: float
    rows: list[ShownRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def as_latex(table: ShownTable, caption: str, notes: Sequence[str]) -> str:
    """Return one float, or several if it would be taller than a page.

    They need the packages booktabs and graphicx.
    """
    footnotes = [f"[{place}] {note}" for place, note in enumerate(table.footnotes, 1)]
    floats = _fill_floats(caption, shown_rows(table), [*notes, *footnotes])

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for place, part in enumerate(floats):
        lines.append(r"\begin{table*}\centering")
        if place == 0:
            lines.append(rf"\caption{{{_latex(caption)}}}")
        else:
            lines.append(r"\tablename~\thetable, continued\par\smallskip")
        if part.rows:
            lines += _tabular(table, part.rows)
        if part.notes:
            small_print = _latex(" ".join(part.notes))
            lines.append(rf"\par\smallskip{{\footnotesize\raggedright {small_print}\par}}")
        lines.append(r"\end{table*}")
    return "\n".join(lines) + "\n"


def _fill_floats(caption: str, rows: list[ShownRow], notes: list[str]) -> list[_Float]:
    """Deal the rows and then the notes into floats, starting a new one whenever one is full."""
    caption_lines = len(caption) // _LINE_LENGTH + 1
    floats = [_Float(height=_HEADER + caption_lines * _LINE)]

    def float_with_room(height: float) -> _Float:
        if floats[-1].height + height > _PAGE:
            floats.append(_Float(height=_HEADER + 2 * _LINE))  # "continued", and a group's name
        floats[-1].height += height
        return floats[-1]

    for row in rows:
        height = 2 * _LINE if row.starts_group else _LINE
        float_with_room(height).rows.append(row)
    for note in notes:
        # A note stays in one piece, unless it alone would fill half a page.
        for piece in wrap(note, _LONGEST_PIECE, break_long_words=False, break_on_hyphens=False):
            height_of_piece = _SMALL_LINE * len(piece) / _SMALL_LINE_LENGTH
            float_with_room(height_of_piece).notes.append(piece)
    return floats


def _tabular(table: ShownTable, rows: list[ShownRow]) -> list[str]:
    """Return the lines of a tabular with these rows, which shrinks to the text's width."""
    alignment = "l" * len(table.heads) + "r" * len(table.columns)
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *(" & ".join(cells) + r" \\" for cells in _header(table)),
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in _body(rows)),
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def _header(table: ShownTable) -> Iterator[list[str]]:
    """Yield the metrics' names, and below them the numbers of references if the table has any."""
    names = [_latex(head) for head in table.heads]
    for metric, span in spans([column.metric for column in table.columns]):
        names.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(metric)}}}")
    yield names
    if any(column.references for column in table.columns):
        yield [""] * len(table.heads) + [_latex(column.references) for column in table.columns]


def _body(rows: list[ShownRow]) -> Iterator[list[str]]:
    for place, row in enumerate(rows):
        cells = [_latex(head) for head in row.heads]
        for cell in row.cells:
            value = rf"\textbf{{{cell.value}}}" if cell.is_best else _latex(cell.value)
            interval = rf" {{\scriptsize {_latex(cell.interval)}}}" if cell.interval else ""
            cells.append(value + _latex(cell.mark) + interval)

        # A group that goes on in a new float is named again.
        if row.starts_group or (place == 0 and row.group):
            yield [rf"\multicolumn{{{len(cells)}}}{{l}}{{\emph{{{_latex(row.group)}}}}}"]
        yield cells


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(char, char) for char in " ".join(text.split()))
    return _LIGATURE.sub(r"\1{\\kern0pt}", escaped)  # or `--` would become a dash
