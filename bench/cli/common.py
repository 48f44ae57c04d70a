"""Options and output that the commands share."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Profile = Annotated[str | None, typer.Option(help="A profile of params.yaml, instead of its own.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated."),
]
Runs = Annotated[list[str], typer.Argument(help="A run's id, or its start. Several: an ensemble.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Runs at a time, which share the cores or GPUs.")
]
Launcher = Annotated[
    Literal["local", "slurm"] | None, typer.Option(help="Instead of that in params.yaml.")
]
Mirror = Annotated[str | None, typer.Option(help="An address with the archives, by their names.")]


def show(as_json: bool, value: Any, text: str) -> None:
    print(json.dumps(value, allow_nan=False) if as_json else text)


def check_profile(profile: str | None) -> None:
    """For a command whose result no profile changes: a misspelt one is still a mistake."""
    if profile is not None:
        from bench.config.workspace import BUNDLED, Workspace

        Workspace.open(profile, None if Path("params.yaml").is_file() else BUNDLED)


def columns(rows: Sequence[Mapping[str, Any]]) -> str:
    """A plain table. It does without pandas, whose import would double a quick command's time."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([_cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def estimate_lines(estimates: Mapping[str, Mapping[str, Any]]) -> str:
    """A line for each metric, and a column for each key of `estimates`."""
    metrics = dict.fromkeys(metric for each in estimates.values() for metric in each)
    return columns([{"": m} | {name: e.get(m) for name, e in estimates.items()} for m in metrics])


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
