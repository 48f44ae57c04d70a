"""The options that several commands share, and the one way in which an outcome is printed."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bench.errors import UserError

if TYPE_CHECKING:
    from bench.api.outcomes import Comparison, Outcome
    from bench.config.settings import SpiceSettings

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
ProfileOption = Annotated[
    str | None, typer.Option(help="A profile of params.yaml, instead of its own.")
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated."),
]
AsIs = Annotated[
    bool, typer.Option("--as-is", help="Go on in spite of a doubt, and mark the result.")
]
Mirror = Annotated[str | None, typer.Option(help="An address with the archives, by their names.")]
Code = Annotated[
    bool, typer.Option("--code", help="Trust the model's code that an archive carries.")
]

ModelName = Annotated[
    str, typer.Argument(help="A name that `bench models` lists, or a search's recipe.")
]
Ensemble = Annotated[
    list[str], typer.Argument(help="A run's id, or its start. Several: an ensemble.")
]
StudyName = Annotated[str | None, typer.Argument(help="A study in ablations/, or a file.")]
SweptModel = Annotated[
    str | None, typer.Option(help="Default: cptr, or fpdt for a setting that only it has.")
]
MetricOption = Annotated[str | None, typer.Option(help="Judge by this metric. Default: CIDEr.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Runs at a time, which share the cores or GPUs.")
]
LauncherOption = Annotated[
    Literal["local", "slurm"] | None, typer.Option(help="Instead of that in params.yaml.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only name the runs, with their time and disk.")
]

SystemName = Annotated[
    str, typer.Argument(help="A predictions file or a run. Join several seeds with commas.")
]
Refs = Annotated[
    Path | None, typer.Option(help="References, in any dataset format. A run has its own.")
]
MaxRefs = Annotated[int | None, typer.Option(min=1, help="Use each image's first N references.")]
RunSplit = Annotated[Literal["val", "test"], typer.Option(help="Of a run, or of a profile's data.")]
ScoringProfile = Annotated[
    str | None, typer.Option(help="Take this profile's references and its score.max_refs.")
]
PredColumns = Annotated[
    list[str] | None, typer.Option(help="The predictions' column. Or repeat it, for each system.")
]
PredImageColumn = Annotated[str | None, typer.Option(help="The predictions' column of images.")]
RefColumn = Annotated[str | None, typer.Option(help="The references' column.")]
RefImageColumn = Annotated[str | None, typer.Option(help="The references' column of images.")]
RefSeparator = Annotated[str | None, typer.Option(help="The text between references in one cell.")]
Images = Annotated[Path | None, typer.Option(help="The photos' folder, if a metric needs them.")]
WithMeteor = Annotated[bool, typer.Option(help="METEOR takes most of the time.")]
MetricsOption = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Compute only these metrics.")
]
Objects = Annotated[Path | None, typer.Option(help="For CHAIR: COCO's instances file.")]
Synonyms = Annotated[Path | None, typer.Option(help="For CHAIR: its authors' word list.")]
Slices = Annotated[
    list[str] | None,
    typer.Option(
        "--slice",
        metavar="[NAME=]RULE",
        help="Score a subset too: word:W, object:O, ids:FILE or column:C[=V]. May be repeated.",
    ),
]
CoreNlp = Annotated[str | None, typer.Option(help="For SPICE: the folder of CoreNLP's jars.")]
Java = Annotated[str | None, typer.Option(help="For SPICE: a Java 11 executable.")]


def show(outcome: "Outcome | Comparison", as_json: bool = False) -> None:
    """Print an outcome as text or as one JSON value, and then end with its error, if it has one."""
    if outcome.json is not None:
        print(json.dumps(outcome.json, allow_nan=False) if as_json else outcome.text)
    if outcome.error:
        raise outcome.error


def typed_settings(assignments: list[str] | None, profile: str | None) -> Mapping[str, str]:
    """Parse `--set`, and refuse a wrong folder or profile before torch takes seconds to import."""
    from bench.config.overrides import parse_assignments
    from bench.store.workspace import Workspace

    Workspace.open(profile)
    return parse_assignments(assignments or [])


def seeds_of(system: str) -> list[str]:
    """Return the seeds that commas join, unless a file has that very name."""
    return [system] if os.path.exists(system) else system.split(",")


def named_system(system: str) -> tuple[str | None, list[str]]:
    """Return the name in `NAME=FILE`, if there is one, and the seeds."""
    name, is_named, rest = system.partition("=")
    if is_named and not os.path.exists(seeds_of(system)[0]) and os.sep not in name:
        return name, seeds_of(rest)
    return None, seeds_of(system)


def listed(options: list[str] | None) -> list[str]:
    """Return the names that commas join, in an option that may also be repeated."""
    return [name.strip() for option in options or [] for name in option.split(",")]


def slice_rules(options: list[str] | None) -> dict[str, dict[str, Any]]:
    from bench.metrics.slices import parse_slices

    return parse_slices(options or [])


def spice_settings(corenlp: str | None, java: str | None) -> "SpiceSettings | None":
    from bench.config.settings import SpiceSettings

    if java and not corenlp:
        raise UserError("--java is for SPICE, which needs --corenlp too.")
    return SpiceSettings(corenlp=corenlp, java=java or "java") if corenlp else None
