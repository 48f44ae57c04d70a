"""All the metrics that a workspace has: the built-in ones, and those in its `metrics/` folder."""

from pathlib import Path

from bench.errors import UserError
from bench.metrics.registry import METRICS, Metric, Metrics, columns_of
from bench.store.user_code import python_files, subclasses_in


def metrics_of(root: Path | None) -> Metrics:
    """Return them by name, in the order of a table's columns. Outside a workspace, ours alone."""
    found: dict[str, type[Metric]] = METRICS.members()
    if root is not None and (root / "params.yaml").is_file():
        for file in python_files(root.absolute() / "metrics"):
            for metric in subclasses_in(file, Metric):
                name = metric.name or metric.__name__
                _refuse_taken_names(name, metric, found, file)
                found[name] = metric
    names = sorted(found, key=lambda name: (found[name].position, name))
    return {name: found[name] for name in names}


def _refuse_taken_names(name: str, metric: type[Metric], others: Metrics, file: Path) -> None:
    """A column that is called like another would be taken for it, in any letter case."""
    taken = set()
    for other_name, other in others.items():
        taken |= {each.casefold() for each in (other_name, *columns_of(other_name, other))}
    for own in (name, *columns_of(name, metric)):
        if own.casefold() in taken:
            raise UserError(f"{file} defines the metric {own}, but there is one of that name.")
