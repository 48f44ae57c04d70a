"""Drawing a described plot as SVG, once: matplotlib is slow, so the store keeps what it drew."""

import io
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from bench.storage.files import write_text
from bench.storage.keys import digest, file_checksum

MOST_NAMED = 20
_MARKERS = "osD^vPX"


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
    code = [file_checksum(Path(__file__)), version("matplotlib")]
    if not (path := cache / f"{digest(plot.model_dump(), code)}.svg").exists():
        write_text(path, draw(plot))
    return path


def draw(plot: Plot) -> str:
    from matplotlib import style, ticker
    from matplotlib.figure import Figure

    fixed = {"svg.hashsalt": "bench", "svg.fonttype": "none", "text.parse_math": False}
    with style.context(["default", fixed | {"font.size": 9}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure((6.2, 3.8) if plot.wide else (3.8, 2.8), layout="constrained")
        axes = figure.subplots()
        handles = [_add(axes, series, _MARKERS[n % 7]) for n, series in enumerate(plot.series)]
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
            long = sum(map(len, plot.categories)) > 36
            slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if long else {}
            axes.set_xticks(range(len(plot.categories)), plot.categories, **slant)
        for x, name in plot.dividers:
            axes.axvline(x, color="grey", linestyle="--", linewidth=1)
            axes.text(x, 0.03, f" {name}", transform=axes.get_xaxis_transform(), color="dimgrey")
        if 1 < len(plot.series) <= (MOST_NAMED if plot.wide else 10) and all(
            series.label for series in plot.series
        ):
            place = "outside right upper" if plot.wide else "best"
            owner: Any = figure if plot.wide else axes
            owner.legend(handles, [series.label for series in plot.series], fontsize=7, loc=place)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _add(axes: Any, series: Series, marker: str) -> Any:
    if series.style == "bars":
        return axes.bar(series.x, series.y)
    pairs = list(zip(series.y, series.intervals, strict=False))
    errors = [[y - low for y, (low, _) in pairs], [high - y for y, (_, high) in pairs]]
    look = f"{marker}-" if series.style == "line" else marker
    return axes.errorbar(
        series.x,
        series.y,
        errors if pairs else None,
        fmt=look,
        markersize=5,
        capsize=3,
        linewidth=1,
    )
