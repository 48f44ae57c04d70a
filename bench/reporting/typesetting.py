"""Setting a table in LaTeX so that it fits a paper's page at its natural size. Text stays text.

Lengths are in points, and a little on the safe side for Computer Modern, which is wider than Times.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from textwrap import wrap
from typing import NamedTuple

from bench.reporting.layout import spans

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
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
}
_LIGATURE = re.compile(r"([-',])(?=\1)")

_COLUMN = 219  # ACL's, which is the narrowest of the usual two-column styles
_TEXT = 455
_GAP = 6
_NARROWEST_HEAD = 70
_WIDEST_HEAD = 150
_MOST_SQUEEZED = 0.55
"""A label wraps to fit one column only if it keeps this share of its width."""
_LONGEST_WORD = 10
"""A longer word of a label may break after so many characters."""

# LaTeX never breaks a float, and what does not fit on its page is lost below the edge.
_PAGE = 520
_LINE = 11
_CAPTION_LINE = 14
_HEADER = 4 * _LINE  # two lines of names, and the rules
_LONGEST_PIECE = 1000

_WIDTHS = {
    **dict.fromkeys(" .,:;![]'ijlI|", 3.1),
    **dict.fromkeys("()ftr-s", 3.6),
    **dict.fromkeys("0123456789*°/abcdeghknopquvxyz_", 4.7),
    **dict.fromkeys("mw+=%ABCDEFGHJKLNOPQRSTUVXYZ", 6.9),
}
"""At 8 points. Any other character is taken to be as wide as a W."""


class Text(NamedTuple):
    plain: str
    code: str = ""
    """Its LaTeX, if that is more than the plain text."""

    @property
    def width(self) -> float:
        return sum(_WIDTHS.get(char, 8.8) for char in self.plain)

    def __str__(self) -> str:
        return self.code or escaped(self.plain)


class Figure(NamedTuple):
    """A cell: a number or some words, and an interval beside or below it."""

    value: Text
    interval: str = ""


class Line(NamedTuple):
    group: str
    heads: list[Text]
    figures: list[Figure]
    absent: str = ""
    """What stands across all its columns instead."""


class Table(NamedTuple):
    heads: list[str]
    columns: list[tuple[Text, str]]
    """Each one's name, and what it is scored on."""
    lines: list[Line]


class _Layout(NamedTuple):
    is_wide: bool
    is_stacked: bool
    """Whether intervals stand below their numbers."""
    head_widths: list[float]
    parts: list[list[int]]
    """The columns of each tabular. There are several if one would be wider than the page."""

    @property
    def width(self) -> float:
        return _TEXT if self.is_wide else _COLUMN


def _layout(table: Table) -> _Layout:
    """Return the first layout that fits: in one column or across both, and stacked if it must."""
    natural = []
    for place, head in enumerate(table.heads):
        natural.append(max(Text(head).width, *(line.heads[place].width for line in table.lines)))
    places = list(range(len(table.columns)))

    for is_wide in (False, True):
        for share in (1.0, _MOST_SQUEEZED):
            for is_stacked in (False, True):
                figures = sum(_column_width(table, place, is_stacked) for place in places)
                room = (_TEXT if is_wide else _COLUMN) - figures - _GAP * (len(natural) - 1)
                widths = _squeezed(natural, room)
                least = [min(each, max(_NARROWEST_HEAD, share * each)) for each in natural]
                least = [min(each, _WIDEST_HEAD) if is_wide else each for each in least]
                if all(width >= each for width, each in zip(widths, least, strict=True)):
                    return _Layout(is_wide, is_stacked, widths, [places])

    widths = _squeezed([min(each, _WIDEST_HEAD) for each in natural], 0.6 * _TEXT)
    parts: list[list[int]] = []
    room = 0.0
    for place in places:
        width = _column_width(table, place, True)
        if width > room:
            parts.append([])
            room = _TEXT - sum(widths) - _GAP * (len(widths) - 1)
        parts[-1].append(place)
        room -= width
    return _Layout(True, True, widths, parts)


def _squeezed(widths: Sequence[float], room: float) -> list[float]:
    """Return the widths with the widest ones cut down alike, until all fit into the room."""
    left = room
    for place, width in enumerate(sorted(widths)):
        share = left / (len(widths) - place)
        if width > share:
            return [min(each, share) for each in widths]
        left -= width
    return list(widths)


def _column_width(table: Table, place: int, is_stacked: bool) -> float:
    name, label = table.columns[place]
    widths = [name.width, Text(label).width]
    for line in table.lines:
        if not line.absent:
            value, interval = line.figures[place]
            both = [value.width, Text(f" {interval}").width if interval else 0]
            widths.append(max(both) if is_stacked else sum(both))
    return max(widths) + _GAP


@dataclass
class _Float:
    """As much of a table as fits on one page."""

    height: float
    blocks: list[tuple[list[int], list[Line]]] = field(default_factory=list)
    """The columns and the lines of each of its tabulars."""
    notes: list[str] = field(default_factory=list)


def typeset(table: Table, caption: str, label: str, notes: Sequence[str]) -> str:
    """Return one float, or several if it would be taller than a page."""
    layout = _layout(table)
    environment = "table*" if layout.is_wide else "table"
    code = [r"% Needs \usepackage{booktabs,graphicx}"]
    for place, part in enumerate(_floats(table, layout, caption, notes)):
        code.append(rf"\begin{{{environment}}}\centering")
        if place == 0:
            name = re.sub(r"[^A-Za-z0-9_.-]+", "-", label)
            code += [rf"\caption{{{escaped(caption)}}}", rf"\label{{tab:{name}}}\smallskip"]
        else:
            code.append(r"\tablename~\thetable, continued\par\smallskip")
        code.append(rf"\footnotesize\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}")
        for places, lines in part.blocks:
            code += _tabular(table, layout, places, lines)
        if part.notes:
            code.append(rf"{{\raggedright {_breakable(' '.join(part.notes), 30)}\par}}")
        code.append(rf"\end{{{environment}}}")
    return "\n".join(code) + "\n"


def _floats(table: Table, layout: _Layout, caption: str, notes: Sequence[str]) -> list[_Float]:
    """Deal the lines and then the notes into floats, starting a new one whenever one is full."""
    width = min(layout.width, 345)  # that of the article class in one column
    floats = [_Float(_CAPTION_LINE * (2 + 1.4 * Text(caption).width / width))]

    def with_room(height: float) -> _Float:
        if floats[-1].height + height > _PAGE:
            floats.append(_Float(2 * _CAPTION_LINE))
        floats[-1].height += height
        return floats[-1]

    for places in layout.parts:
        group = None
        for line in table.lines:
            pairs = zip(line.heads, layout.head_widths, strict=True)
            rows = max(1 if h.width <= room else ceil(1.3 * h.width / room) for h, room in pairs)
            rows += layout.is_stacked + bool(line.group and line.group != group)
            part = with_room(_LINE * rows + _HEADER * (group is None))
            if not part.blocks or group is None:
                part.height += (_HEADER + _LINE) * (group is not None)
                part.blocks.append((places, []))
            part.blocks[-1][1].append(line)
            group = line.group
    for note in notes:
        # A note stays in one piece, unless it alone would fill half a page.
        for piece in wrap(note, _LONGEST_PIECE, break_long_words=False, break_on_hyphens=False):
            with_room(1.1 * _LINE * Text(piece).width / width).notes.append(piece)
    return floats


def _tabular(table: Table, layout: _Layout, places: list[int], lines: list[Line]) -> list[str]:
    """Return a tabular of these columns and lines. It shrinks only on a page that is narrower."""
    alignment = "l" * len(table.heads) + "r" * len(places)
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        *(" & ".join(cells) + r" \\" for cells in _header(table, layout, places)),
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in _body(lines, layout, places)),
        r"\bottomrule",
        r"\end{tabular}}\par\smallskip",
    ]


def _header(table: Table, layout: _Layout, places: list[int]) -> Iterator[list[str]]:
    """Yield the metrics' names, and below them what each is scored on, if that differs."""
    columns = [table.columns[place] for place in places]
    names = list(map(_head, map(Text, table.heads), layout.head_widths))
    for name, span in spans([name for name, _ in columns]):
        names.append(str(name) if span == 1 else rf"\multicolumn{{{span}}}{{c}}{{{name}}}")
    yield names
    if any(label for _, label in columns):
        yield [""] * len(table.heads) + [escaped(label) for _, label in columns]


def _body(lines: list[Line], layout: _Layout, places: list[int]) -> Iterator[list[str]]:
    count = len(layout.head_widths) + len(places)
    group = ""
    for line in lines:
        if line.group not in ("", group):
            name = Text(line.group, rf"\emph{{{_breakable(line.group)}}}")
            yield [rf"\multicolumn{{{count}}}{{@{{}}l}}{{{_head(name, 0.8 * layout.width)}}}"]
        group = line.group

        heads = list(map(_head, line.heads, layout.head_widths))
        if line.absent:
            yield [*heads, rf"\multicolumn{{{len(places)}}}{{c}}{{{escaped(line.absent)}}}"]
            continue
        cells = []
        for place in places:
            value, interval = line.figures[place]
            interval = signs(interval)
            if interval and layout.is_stacked:
                cells.append(
                    rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\{interval}\end{{tabular}}"
                )
            else:
                cells.append(f"{value} {interval}".strip())
        yield heads + cells


def _head(text: Text, width: float) -> str:
    if text.width <= width:
        return str(text)
    code = text.code or _breakable(text.plain)
    return rf"\parbox[t]{{{width:.0f}pt}}{{\raggedright\strut {code}\strut}}"


def signs(numbers: str) -> str:
    """Return numbers with true minus signs."""
    return escaped(numbers).replace("-", "$-$")


def escaped(text: str) -> str:
    code = "".join(_LATEX.get(char, char) for char in " ".join(text.split()))
    code = _LIGATURE.sub(r"\1{\\kern0pt}", code)  # or `--` would become a dash
    return code.replace("“", "``").replace("”", "''")


def _breakable(text: str, longest: int = _LONGEST_WORD) -> str:
    """Escape a text, and let its long words break after a sign, or else anywhere."""
    words = []
    for word in text.split():
        pieces = re.findall(rf"[^_/=,]{{1,{longest + 4}}}[_/=,]*|[_/=,]+", word)
        words.append(r"\allowbreak{}".join(map(escaped, pieces if word[longest:] else [word])))
    return " ".join(words)
