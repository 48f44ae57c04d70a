"""Drawing a described plot as SVG, once: matplotlib is slow, so the store keeps what it drew."""

import io
import warnings
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from bench.store.files import write_text
from bench.store.keys import digest, file_checksum

MOST_NAMED = 20
_MOST_NAMED_INSIDE = 10
_MARKERS = "osD^vPX"
_STYLE = {"svg.hashsalt": "bench", "svg.fonttype": "none", "text.parse_math": False, "font.size": 9}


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


def svg_file(plot: Plot, cache: Path) -> Path:
    """Return the cached SVG of a plot. It is drawn again when this file or matplotlib changes."""
    code = [file_checksum(Path(__file__)), version("matplotlib")]
    path = cache / f"{digest(plot.model_dump(), code)}.svg"
    if not path.exists():
        write_text(path, draw(plot))
    return path


def draw(plot: Plot) -> str:
    """Return a plot as SVG. The same plot gives the same bytes, under any matplotlibrc."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure((6.2, 3.8) if plot.wide else (3.8, 2.8), layout="constrained")
        axes = figure.subplots()
        handles = []
        for series, marker in zip(plot.series, cycle(_MARKERS), strict=False):
            handles.append(_add_series(axes, series, marker))
        _dress_axes(axes, plot)

        labels = [series.label for series in plot.series]
        if plot.wide and 1 < len(labels) <= MOST_NAMED and all(labels):
            figure.legend(handles, labels, fontsize=7, loc="outside right upper")
        elif not plot.wide and 1 < len(labels) <= _MOST_NAMED_INSIDE and all(labels):
            axes.legend(handles, labels, fontsize=7, loc="best")

        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _dress_axes(axes: Any, plot: Plot) -> None:
    """Give the axes their titles, ticks and dividers."""
    from matplotlib import ticker

    axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.12, y=0.12)
    if plot.logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    if plot.whole_x:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if plot.categories:
        is_crowded = sum(map(len, plot.categories)) > 36
        slant = {"rotation": 30, "ha": "right"} if is_crowded else {}
        axes.set_xticks(range(len(plot.categories)), plot.categories, **slant)
    for x, name in plot.dividers:
        axes.axvline(x, color="grey", linestyle="--", linewidth=1)
        axes.text(x, 0.03, f" {name}", transform=axes.get_xaxis_transform(), color="dimgrey")


def _add_series(axes: Any, series: Series, marker: str) -> Any:
    """Draw one series, and return its handle for the legend."""
    if series.style == "bars":
        return axes.bar(series.x, series.y)
    below = []
    above = []
    for y, (low, high) in zip(series.y, series.intervals, strict=False):
        below.append(y - low)
        above.append(high - y)
    errors = [below, above] if below else None
    look = f"{marker}-" if series.style == "line" else marker
    return axes.errorbar(series.x, series.y, errors, fmt=look, markersize=5, capsize=3, linewidth=1)
