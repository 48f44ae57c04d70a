"""A table as CSV, Markdown and LaTeX. In each, the users' text stays text."""

import csv
import io
import re
from itertools import groupby
from typing import Any

from bench.reporting.layout import Table, TableRow, number, spans
from bench.scoring.scores import Estimate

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
    "`": r"\textasciigrave{}",
}
_LIGATURE = re.compile(r"([-',])(?=\1)")


def as_csv(table: Table, context: dict[str, str]) -> str:
    """A line for each row, in full precision. An estimate has columns for its interval."""
    lines = []
    for row in table.rows:
        line: dict[str, str | float | None] = {**context, "group": row.group}
        line |= dict(zip(table.heads, row.heads, strict=True))
        for name, cell in zip(table.names, row.cells, strict=True):
            line[name] = cell if isinstance(cell, str) else number(cell)
            if isinstance(cell, Estimate):
                low, high = (cell.low, cell.high) if cell.has_interval else (None, None)
                line |= {f"{name} low": low, f"{name} high": high}
                line |= {} if cell.deviation is None else {f"{name} sd": cell.deviation}
        lines.append(line | {"runs": " ".join(row.runs)})
    names = list(
        dict.fromkeys(name for line in sorted(lines, key=len, reverse=True) for name in line)
    )
    text = io.StringIO()
    rows: list[Any] = [names, *([line.get(name) for name in names] for line in lines)]
    csv.writer(text).writerows([map(_no_formula, row) for row in rows])
    return text.getvalue()


def _no_formula(value: str | float | None) -> str | float | None:
    """A spreadsheet runs text that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
    )


def as_markdown(table: Table, caption: str) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [_markdown(caption), "", line(list(map(_markdown, table.heads + table.names)))]
    lines.append(line([":--"] * len(table.heads) + ["--:"] * len(table.columns)))
    for group, rows in groupby(enumerate(table.rows), lambda pair: pair[1].group):
        lines += [line([f"*{_markdown(group)}*"] + [""] * (_width(table) - 1))] if group else []
        for place, row in rows:
            cells = [
                (f"**{value}**" if best else _markdown(value)) + _markdown(f"{mark} {interval}")
                for value, best, mark, interval in _parts(table, place)
            ]
            lines.append(line([*map(_markdown, _heads(row)), *cells]))
    notes = [f"{n}. {_markdown(note)}" for n, note in enumerate(table.footnotes, 1)]
    return "\n".join([*lines, "", _markdown(table.legend), "", *notes]).strip() + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|<>&#~$])", r"\\\1", re.sub(r"\s+", " ", text)).rstrip()


def as_latex(table: Table, caption: str) -> str:
    """A float that needs booktabs and graphicx."""
    heads, blanks = list(map(_latex, table.heads)), [""] * len(table.heads)
    metrics = spans([column.metric for column in table.columns])
    header = [[*heads, *(rf"\multicolumn{{{n}}}{{c}}{{{_latex(name)}}}" for name, n in metrics)]]
    if any(column.references for column in table.columns):
        header.append([*blanks, *(_latex(column.references) for column in table.columns)])
    body = []
    for group, rows in groupby(enumerate(table.rows), lambda pair: pair[1].group):
        body += [[rf"\multicolumn{{{_width(table)}}}{{l}}{{\emph{{{_latex(group)}}}}}"]] * bool(
            group
        )
        for place, row in rows:
            cells = [
                (rf"\textbf{{{value}}}" if best else _latex(value))
                + _latex(mark)
                + (rf" {{\scriptsize {_latex(interval)}}}" if interval else "")
                for value, best, mark, interval in _parts(table, place)
            ]
            body.append([*map(_latex, _heads(row)), *cells])
    notes = [table.legend, *(f"[{n}] {note}" for n, note in enumerate(table.footnotes, 1))]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}\centering",
            rf"\caption{{{_latex(caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(heads)}{'r' * len(table.columns)}}}",
            r"\toprule",
            *(" & ".join(cells) + r" \\" for cells in header),
            r"\midrule",
            *(" & ".join(cells) + r" \\" for cells in body),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip{{\footnotesize\raggedright {_latex(' '.join(notes))}\par}}",
            r"\end{table*}",
            "",
        ]
    )


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(char, char) for char in " ".join(text.split()))
    return _LIGATURE.sub(r"\1{\\kern0pt}", escaped)  # or `--` would become a dash


def _width(table: Table) -> int:
    return len(table.heads) + len(table.columns)


def _heads(row: TableRow) -> list[str]:
    marks = f" [{','.join(map(str, row.footnotes))}]" if row.footnotes else ""
    return [*row.heads[:-1], row.heads[-1] + marks]


def _parts(table: Table, place: int) -> list[tuple[str, bool, str, str]]:
    """Each cell's value, whether it is the best, its mark and its interval."""
    row, parts = table.rows[place], []
    for index, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True)):
        value, interval = (
            (f"{cell.score:.1f}", cell.spread)
            if isinstance(cell, Estimate)
            else (table.text(cell), "")
        )
        parts.append((value, (place, index) in table.best, row.marks.get(column, ""), interval))
    return parts
