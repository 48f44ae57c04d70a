"""Which plots a study, a search and a run get."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from bench.config.overrides import shown
from bench.reporting.drawing import Plot, Series
from bench.reporting.results import ResultRow, SearchResult, StudyResult
from bench.runs.records import Checkpoint
from bench.scoring.scores import Estimate

Point = tuple[ResultRow, Estimate]


def axis_plots(result: StudyResult) -> Iterator[Plot]:
    """For each swept setting, a line through the rows that differ in nothing else."""
    points = _points(result)
    for name in dict.fromkeys(name for row, _ in points for name in row.settings):
        groups: dict[str, list[Point]] = {}
        for row, cider in (point for point in points if name in point[0].settings):
            others = [f"{n}={shown(v)}" for n, v in row.settings.items() if n != name]
            own = row.label.partition(f"{next(iter(row.settings))}=")[0].split()
            groups.setdefault(" ".join(own + others), []).append((row, cider))
        lines = {label: group for label, group in groups.items() if group[1:]}
        if lines:
            yield from _axis_plots(name, lines, _cider_label(result))


def _axis_plots(name: str, lines: dict[str, list[Point]], y_label: str) -> Iterator[Plot]:
    rows = [row for group in lines.values() for row, _ in group]
    numeric = all(_is_number(row.settings[name]) for row in rows)
    rows = sorted(rows, key=lambda row: row.settings[name]) if numeric else rows
    ticks = list(dict.fromkeys(row.shown_setting(name) for row in rows))

    def plot(title: str, y_label: str, value: Callable[[Point], Estimate | float]) -> Plot:
        series = []
        for label, group in lines.items():
            placed = sorted(
                ((ticks.index(p[0].shown_setting(name)), value(p)) for p in group),
                key=lambda pair: pair[0],
            )
            series.append(_series(placed, label=label, style="line" if numeric else "points"))
        return Plot(title=title, x_label=name, y_label=y_label, series=series, categories=ticks)

    yield plot(f"CIDEr by {name}", y_label, lambda point: point[1])
    for figure in rows[0].diagnostics:
        values = {row.diagnostics.get(figure) for row in rows}
        if None not in values and (len(values) > 1 or name in ("t", "fusion_threshold")):
            yield plot(f"{figure} by {name}", figure, partial(_diagnostic, figure))


def _diagnostic(name: str, point: Point) -> float:
    return point[0].diagnostics[name]


def cost_plots(result: StudyResult) -> Iterator[Plot]:
    points = [(row, cider) for row, cider in _points(result) if row.parameters and row.seconds]
    base = next((row.settings for row in result.rows if row.baseline), {})
    costs = {
        ("size", "trained parameters (millions)"): [(r.parameters or 0) / 1e6 for r, _ in points],
        ("cost", "measured training time (minutes)"): [(r.seconds or 0) / 60 for r, _ in points],
    }
    for (title, x_label), xs in costs.items():
        if len(set(xs)) > 1:
            pairs = zip(xs, points, strict=True)
            series = [_series([(x, y)], label=row.short_label(base)) for x, (row, y) in pairs]
            yield Plot(
                title=f"CIDEr against {title}",
                x_label=x_label,
                y_label=_cider_label(result),
                series=series,
                logarithmic=max(xs) > 8 * min(xs),
                wide=True,
            )


def search_plots(search: SearchResult) -> Iterator[Plot]:
    """Only complete trials have a score."""
    trials = [(trial, trial.CIDEr) for trial in search.trials if trial.CIDEr is not None]
    numbers, scores = [float(trial.number) for trial, _ in trials], [cider for _, cider in trials]
    history = [
        Series(x=numbers, y=list(accumulate(scores, max)), label="best so far", style="line"),
        Series(x=numbers, y=scores, label="trial"),
    ]
    y_label = "validation CIDEr"
    yield Plot(title="History", x_label="trial", y_label=y_label, series=history, whole_x=True)
    if shares := search.importances:
        bars = Series(x=list(range(len(shares))), y=list(shares.values()), style="bars")
        yield Plot(
            title="Importances (PED-ANOVA)",
            x_label="",
            y_label="share",
            series=[bars],
            categories=list(shares),
        )
    for name in trials[0][0].settings:
        values = [trial.settings[name] for trial, _ in trials]
        ticks = [] if all(map(_is_number, values)) else sorted(set(map(shown, values)))
        xs = [ticks.index(shown(value)) for value in values] if ticks else values
        yield Plot(
            title=f"Slice: {name}",
            x_label=name,
            y_label=y_label,
            series=[Series(x=xs, y=scores)],
            categories=ticks,
            logarithmic=name in search.logarithmic,
            whole_x=all(isinstance(value, int) for value in values),
        )


def learning_curves(phases: Sequence[Checkpoint]) -> Iterator[Plot]:
    """Epochs run on through the phases, and a dashed line marks each switch."""
    starts = list(accumulate((len(phase.history) for phase in phases), initial=0))
    dividers = [(start + 0.5, p.phase.upper()) for start, p in zip(starts, phases, strict=False)]
    titles = {
        "val_cider": "validation CIDEr",
        "xe": "training cross-entropy",
        "reward": "SCST reward",
    }
    for figure, title in titles.items():
        series = [
            _series([(n, e[figure]) for n, e in enumerate(phase.history, start + 1)], style="line")
            for start, phase in zip(starts, phases, strict=False)
            if figure in phase.history[0]
        ]
        if sum(len(each.x) for each in series) > (figure != "val_cider"):
            shown_dividers = [
                d for d in dividers[1:] if series[0].x[0] - 1 < d[0] < series[-1].x[-1]
            ]
            yield Plot(
                title=title,
                x_label="epoch",
                y_label="",
                series=series,
                dividers=shown_dividers,
                whole_x=True,
            )


def _series(points: Sequence[tuple[float, Estimate | float]], **options: Any) -> Series:
    values = [
        y if isinstance(y, Estimate) else Estimate(score=y, low=None, high=None, deviation=None)
        for _, y in points
    ]
    intervals = [(y.low, y.high) for y in values if y.low is not None and y.high is not None]
    return Series(
        x=[x for x, _ in points], y=[y.score for y in values], intervals=intervals, **options
    )


def _points(result: StudyResult) -> list[Point]:
    cells = ((row, row.measured.get(result.references[0])) for row in result.rows)
    return [(row, cell.scores["CIDEr"]) for row, cell in cells if cell and cell.scores]


def _cider_label(result: StudyResult) -> str:
    return f"{result.split} CIDEr {result.references[0]}".strip() + ", 95% interval"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
