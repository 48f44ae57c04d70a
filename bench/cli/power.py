"""The command that says how many seeds or images a comparison needs."""

from math import isfinite
from typing import Annotated

import typer

from bench.cli.common import AsIs, Json, Profile, show
from bench.cli.scoring import (
    MaxRefs,
    PredImageColumn,
    RefColumn,
    RefImageColumn,
    Refs,
    RefSeparator,
    RunSplit,
    seeds_of,
)
from bench.errors import UserError
from bench.progress import notes_so_far


def power(
    a: Annotated[
        str, typer.Argument(metavar="STUDY | A", help="A study or a sweep, or the first system.")
    ],
    b: Annotated[
        str | None, typer.Argument(help="The second system. Join its pilot seeds with commas.")
    ] = None,
    effect: Annotated[
        float | None, typer.Option(help="The CIDEr to detect. Default: the paper's margin, or 1.")
    ] = None,
    fixed: Annotated[
        bool, typer.Option("--fixed", help="A side with one set of captions is a fixed system.")
    ] = False,
    refs: Refs = None,
    max_refs: MaxRefs = None,
    split: RunSplit = "test",
    pred_column: Annotated[
        list[str] | None, typer.Option(help="The predictions' column. Twice: A's, then B's.")
    ] = None,
    pred_image_column: PredImageColumn = None,
    ref_column: RefColumn = None,
    ref_image_column: RefImageColumn = None,
    ref_separator: RefSeparator = None,
    as_is: AsIs = False,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Say what a comparison could detect, and how many seeds it needs to detect less."""
    from bench.experiment.measure.pilots import forecast_study, forecast_systems
    from bench.experiment.measure.systems import FileColumns, Scoring
    from bench.store.workspace import Workspace

    if effect is not None and not (isfinite(effect) and effect >= 0.01):
        raise UserError(f"--effect is {effect}, and must be a CIDEr difference of 0.01 or more.")
    named = FileColumns(pred_column, pred_image_column, ref_column, ref_image_column, ref_separator)
    if b is not None:
        scoring = Scoring(
            refs, max_refs, split, None, profile=profile, columns=named, meteor=False, as_is=as_is
        )
        first, second = scoring.score(seeds_of(a), seeds_of(b))
        forecasts = [forecast_systems(first, second, effect, fixed)]
    elif fixed or refs or max_refs or any(named) or split != "test":
        raise UserError("These options are for two systems, A and B. A study has its own.")
    else:
        forecasts = forecast_study(a, effect, Workspace.open(profile))

    text = "\n\n".join(map(str, forecasts))
    value = [each.as_json() | {"notes": [*notes_so_far(), str(each)]} for each in forecasts]
    show(as_json, value, text)
