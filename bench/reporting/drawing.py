"""Drawing a described plot as SVG. matplotlib is slow, so a plot has a name to be kept under."""

import io
import warnings
from functools import cache
from importlib.metadata import version
from math import ceil, cos, dist, sin
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from bench.store.keys import digest, file_checksum

# No two of twenty series share a colour, or for grey print both their marker and its filling.
_COLOURS = (
    *("#1f77b4", "#e66100", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#555555"),
    *("#a5a614", "#17becf", "#393b79", "#637939", "#b8860b", "#ad494a", "#7b4173", "#008080"),
    *("#000000", "#6b8eff", "#ff1493", "#00c281"),
)
_MARKERS = "osD^vPX<>*"
_LINES = ("-", "--", "-.", ":")
MOST_NAMED = 60
"""More series than this are all drawn alike, without a legend."""
_MOST_UNNUMBERED = 8
"""More series than this are too many to tell by their looks, so each gets a number too."""
_STYLE = {
    "svg.hashsalt": "bench",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 11,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # every label of an SVG lists them all
}
_NUMBER_SIZE = 0.035  # of the axes
_INCHES_OF_A_LINE = 0.22
_LEGEND_CHARACTERS = {False: 42, True: 66}


class Series(BaseModel):
    x: list[float]
    y: list[float]
    label: str = ""
    intervals: list[tuple[float, float]] = []
    style: Literal["line", "points", "bars"] = "points"


class Plot(BaseModel):
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    categories: list[str] = []
    """The names of x = 0, 1, 2 and so on."""
    logarithmic: bool = False
    whole_x: bool = False
    dividers: list[tuple[float, str]] = []
    wide: bool = False


def svg_name(plot: Plot) -> str:
    """Return the name of a plot's file. It changes with this file and with matplotlib."""
    return f"{digest(plot.model_dump(), _code())}.svg"


@cache
def _code() -> list[str]:
    return [file_checksum(Path(__file__)), version("matplotlib")]


def draw(plot: Plot) -> str:
    """Return a plot as SVG. The same plot gives the same bytes, under any matplotlibrc."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        labels = [series.label for series in plot.series]
        is_named = 1 < len(labels) <= MOST_NAMED and all(labels)
        is_numbered = is_named and len(labels) > _MOST_UNNUMBERED
        if is_numbered:
            labels = [f"{number}  {label}" for number, label in enumerate(labels, 1)]
        columns = max(1, _LEGEND_CHARACTERS[plot.wide] // (max(map(len, labels), default=0) + 6))
        width, height = (6.0, 3.6) if plot.wide else (4.2, 3.0)
        if is_numbered:
            width, height = 8.0, 5.5
        if is_named:  # the legend goes below, and takes nothing from the axes
            height += _INCHES_OF_A_LINE * ceil(len(labels) / columns)
            width = max(width, 0.7 + max(map(len, labels)) / 12)

        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots()
        handles = []
        for place, series in enumerate(plot.series):
            handles.append(_add_series(axes, series, place if len(labels) <= MOST_NAMED else 0))
        _dress_axes(axes, plot)
        if is_numbered:
            _number_series(axes, plot.series)
        if is_named:
            options: Any = {"loc": "outside lower center", "frameon": False, "fontsize": 10}
            figure.legend(handles, labels, ncols=columns, **options)

        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _number_series(axes: Any, series: list[Series]) -> None:
    """Write each series' number at the nearest free place to its last point, with a line to it."""
    ends = [(each.x[-1], each.y[-1]) for each in series]
    axes.autoscale_view()
    points = (axes.transData + axes.transAxes.inverted()).transform(ends).tolist()
    taken = list(points)
    for place, (end, (x, y)) in enumerate(zip(ends, points, strict=True)):
        around = [
            (x + ring * _NUMBER_SIZE * cos(turn), y + ring * _NUMBER_SIZE * sin(turn))
            for ring in (1.1, 2.1, 3.1, 4.1)
            for turn in (0.6, 2.5, -0.6, -2.5, 0, 3.14, 1.1, -1.1, 2.0, -2.0)
        ]
        free = (at for at in around if min(dist(at, other) for other in taken) >= _NUMBER_SIZE)
        taken.append(next(free, around[0]))
        colour = _COLOURS[place % len(_COLOURS)]
        line = {"arrowstyle": "-", "color": colour, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 4}
        look = {"color": colour, "fontsize": 9, "ha": "center", "va": "center", "weight": "bold"}
        axes.annotate(
            place + 1, end, taken[-1], textcoords="axes fraction", arrowprops=line, **look
        )


def _dress_axes(axes: Any, plot: Plot) -> None:
    """Give the axes their titles, ticks and dividers."""
    from matplotlib import ticker

    axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.12, y=0.12)
    if plot.logarithmic:
        axes.set_xscale("log")
        axes.set_xlabel(f"{plot.x_label}, log scale")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if plot.whole_x:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if plot.categories:
        is_crowded = sum(map(len, plot.categories)) > 30
        slant = {"rotation": 30, "ha": "right"} if is_crowded else {}
        axes.set_xticks(range(len(plot.categories)), plot.categories, **slant)
    for x, name in plot.dividers:
        axes.axvline(x, color="grey", linestyle="--", linewidth=1)
        at_the_top = axes.get_xaxis_transform()
        axes.text(x, 0.99, f" {name}", transform=at_the_top, color="dimgrey", va="top")


def _add_series(axes: Any, series: Series, place: int) -> Any:
    """Draw a series in the look of its place, and return its handle for the legend."""
    if series.style == "bars":
        return axes.bar(series.x, series.y)
    below = []
    above = []
    for y, (low, high) in zip(series.y, series.intervals, strict=False):
        below.append(y - low)
        above.append(high - y)
    errors = [below, above] if below else None
    colour = _COLOURS[place % len(_COLOURS)]
    look = {
        "color": colour,
        "marker": _MARKERS[(place + place // len(_COLOURS)) % len(_MARKERS)],
        "markerfacecolor": "white" if place // len(_MARKERS) % 2 else colour,
        "linestyle": _LINES[place % len(_LINES)] if series.style == "line" else "none",
    }
    bars = {"ecolor": (colour, 0.45), "capsize": 3, "linewidth": 1.2}
    return axes.errorbar(series.x, series.y, errors, markersize=7, **bars, **look)
