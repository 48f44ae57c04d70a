"""Options and output that the commands share."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from bench.progress import notes_so_far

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
AsIs = Annotated[
    bool, typer.Option("--as-is", help="Go on in spite of a doubt, and mark the result.")
]
Mirror = Annotated[str | None, typer.Option(help="An address with the archives, by their names.")]


def show(as_json: bool, value: Any, text: str) -> None:
    """Print a command's result, as text or as one JSON value whose objects have its notes."""
    notes = {"notes": notes_so_far()}
    if isinstance(value, list):
        value = [each | notes | each for each in value]
    else:
        value = value | notes | value
    print(json.dumps(value, allow_nan=False) if as_json else text)


def check_workspace(profile: str | None) -> None:
    """Refuse a wrong folder or profile at once, before the seconds that torch takes to import."""
    from bench.store.workspace import Workspace

    Workspace.open(profile)


def check_profile(profile: str | None) -> None:
    """Refuse a misspelt profile, in a command whose result no profile changes."""
    if profile is not None:
        from bench.config.params import BUNDLED
        from bench.store.workspace import Workspace

        Workspace.open(profile, None if Path("params.yaml").is_file() else BUNDLED)
