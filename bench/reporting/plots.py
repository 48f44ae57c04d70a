"""Which plots a study, a search and a run get. `drawing.py` draws them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from bench.config.overrides import shown
from bench.evidence.facts import Estimate
from bench.experiment.table import ResultRow, SearchSummary, StudyResult
from bench.reporting.drawing import Plot, Series
from bench.reporting.rows import distinct_label, shown_setting
from bench.store.records import Checkpoint

Point = tuple[ResultRow, Estimate]
"""A row with its score."""

_CURVES = {"val_cider": "validation CIDEr", "xe": "training cross-entropy", "reward": "SCST reward"}


def axis_plots(result: StudyResult) -> Iterator[Plot]:
    """Yield, for each swept setting, lines through the rows that differ in nothing else."""
    points = _points(result)
    for name in dict.fromkeys(name for row, _ in points for name in row.settings):
        groups = defaultdict(list)
        for row, score in points:
            if name in row.settings:
                groups[_label_without(name, row)].append((row, score))
        lines = {label: group for label, group in groups.items() if len(group) > 1}
        if not lines:
            continue

        yield _axis_plot(name, lines, None, result)
        rows = _ordered_rows(name, lines)
        for diagnostic in rows[0].diagnostics:
            values = {row.diagnostics.get(diagnostic) for row in rows}
            # Over the fusion threshold, even a share of fused cells that never moves is news.
            is_of_interest = len(values) > 1 or name in ("t", "fusion_threshold")
            if None not in values and is_of_interest:
                yield _axis_plot(name, lines, diagnostic, result)


def cost_plots(result: StudyResult) -> Iterator[Plot]:
    """Yield the scores against the rows' sizes, and against their training times."""
    points = [(row, score) for row, score in _points(result) if row.parameters and row.seconds]
    millions = [(row.parameters or 0) / 1e6 for row, _ in points]
    minutes = [(row.seconds or 0) / 60 for row, _ in points]

    for title, x_label, xs in (
        ("size", "trained parameters (millions)", millions),
        ("cost", "measured training time (minutes)", minutes),
    ):
        if len(set(xs)) < 2:
            continue
        series = []
        for x, (row, score) in zip(xs, points, strict=True):
            series.append(_series([(x, score)], label=distinct_label(row, result)))
        yield Plot(
            title=f"{result.metric} against {title}",
            x_label=x_label,
            y_label=_score_label(result),
            series=series,
            logarithmic=max(xs) > 8 * min(xs),
            wide=True,
        )


def search_plots(search: SearchSummary, result: StudyResult) -> Iterator[Plot]:
    """Yield the history, the importances and a slice for each setting, from the complete trials."""
    trials = [trial for trial in search.trials if trial.value is not None]
    numbers = [float(trial.number) for trial in trials]
    scores = [trial.value or 0.0 for trial in trials]
    y_label = f"validation {result.metric}"
    best_of = min if result.metric in result.lower_is_better else max

    history = [
        Series(x=numbers, y=list(accumulate(scores, best_of)), label="best so far", style="line"),
        Series(x=numbers, y=scores, label="trial"),
    ]
    yield Plot(title="History", x_label="trial", y_label=y_label, series=history, whole_x=True)

    shares = search.importances
    if shares:
        yield Plot(
            title="Importances (PED-ANOVA)",
            x_label="",
            y_label="share",
            series=[Series(x=list(range(len(shares))), y=list(shares.values()), style="bars")],
            categories=list(shares),
        )

    for name in trials[0].settings:
        values = [trial.settings[name] for trial in trials]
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
    """Yield a run's curves. Epochs run on through the phases, and a line marks each switch."""
    epochs_before = list(accumulate((len(phase.history) for phase in phases), initial=0))
    starts = list(zip(epochs_before, phases, strict=False))
    switches = [(start + 0.5, phase.phase.upper()) for start, phase in starts[1:]]

    for name, title in _CURVES.items():
        series = []
        for start, phase in starts:
            if name in phase.history[0]:
                values = [epoch[name] for epoch in phase.history]
                points = list(enumerate(values, start + 1))
                series.append(_series(points, style="line"))

        # One validation score is worth showing. One loss is not.
        fewest_points = 1 if name == "val_cider" else 2
        if sum(len(each.x) for each in series) < fewest_points:
            continue
        first_epoch = series[0].x[0]
        last_epoch = series[-1].x[-1]
        yield Plot(
            title=title,
            x_label="epoch",
            y_label="",
            series=series,
            dividers=[(x, label) for x, label in switches if first_epoch - 1 < x < last_epoch],
            whole_x=True,
        )


def _label_without(name: str, row: ResultRow) -> str:
    """Return a row's label without one of its settings. Rows with the same one form a line."""
    words = [row.label] if row.label else []
    words += [f"{other}={shown(value)}" for other, value in row.settings.items() if other != name]
    return " ".join(words)


def _ordered_rows(name: str, lines: dict[str, list[Point]]) -> list[ResultRow]:
    """Return the rows of all lines, by the setting's value if that is a number."""
    rows = [row for points in lines.values() for row, _ in points]
    if all(_is_number(row.settings[name]) for row in rows):
        rows.sort(key=lambda row: row.settings[name])
    return rows


def _axis_plot(
    name: str, lines: dict[str, list[Point]], diagnostic: str | None, result: StudyResult
) -> Plot:
    """Return the score, or else a diagnostic, over one setting's values at even spaces."""
    rows = _ordered_rows(name, lines)
    ticks = list(dict.fromkeys(shown_setting(row, name) for row in rows))
    style = "line" if all(_is_number(row.settings[name]) for row in rows) else "points"

    series = []
    for label, points in lines.items():
        placed = []
        for row, score in points:
            y = row.diagnostics[diagnostic] if diagnostic else score
            placed.append((ticks.index(shown_setting(row, name)), y))
        placed.sort(key=lambda pair: pair[0])
        series.append(_series(placed, label=label, style=style))

    title = f"{diagnostic or result.metric} by {name}"
    y_label = diagnostic or _score_label(result)
    return Plot(title=title, x_label=name, y_label=y_label, series=series, categories=ticks)


def _series(points: Sequence[tuple[float, Estimate | float]], **options: Any) -> Series:
    xs = []
    ys = []
    intervals = []
    for x, y in points:
        xs.append(x)
        ys.append(y.score if isinstance(y, Estimate) else y)
        if isinstance(y, Estimate) and y.low is not None and y.high is not None:
            intervals.append((y.low, y.high))
    return Series(x=xs, y=ys, intervals=intervals, **options)


def _points(result: StudyResult) -> list[Point]:
    """Return the rows that have scores, against the table's first set of references."""
    points = []
    for row in result.rows:
        measured = row.measured.get(result.first_references)
        if measured and measured.scores:
            points.append((row, measured.scores[result.metric]))
    return points


def _score_label(result: StudyResult) -> str:
    return f"{result.split} {result.metric} {result.first_references}".strip() + ", 95% interval"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
