"""Commands that score captions, here or on the COCO test server."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bench.cli.common import (
    Json,
    Mirror,
    Profile,
    Runs,
    Set,
    columns,
    estimate_lines,
    show,
)
from bench.errors import UserError

if TYPE_CHECKING:
    from bench.config.settings import SpiceSettings

System = Annotated[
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
PredImageColumn = Annotated[str | None, typer.Option(help="The predictions' column of images.")]
RefColumn = Annotated[str | None, typer.Option(help="The references' column.")]
RefImageColumn = Annotated[str | None, typer.Option(help="The references' column of images.")]
CoreNlp = Annotated[str | None, typer.Option(help="For SPICE: the folder of CoreNLP's jars.")]
Java = Annotated[str | None, typer.Option(help="For SPICE: a Java 11 executable.")]


def score(
    preds: System,
    refs: Refs = None,
    max_refs: MaxRefs = None,
    split: RunSplit = "test",
    pred_column: Annotated[str | None, typer.Option(help="The predictions' column.")] = None,
    pred_image_column: PredImageColumn = None,
    ref_column: RefColumn = None,
    ref_image_column: RefImageColumn = None,
    corenlp: CoreNlp = None,
    java: Java = None,
    profile: ScoringProfile = None,
    as_json: Json = False,
) -> None:
    """Score anyone's captions, with intervals."""
    from bench import api
    from bench.scoring.scores import coverage_note, missing_interval_note

    found = api.score(
        _seeds(preds),
        refs,
        max_refs=max_refs,
        split=split,
        spice=_spice(corenlp, java),
        profile=profile,
        pred_column=pred_column,
        pred_image_column=pred_image_column,
        ref_column=ref_column,
        ref_image_column=ref_image_column,
    )
    value = {"images": found.images, "scores": found.scores, "signature": found.signature}
    value["intervals"] = {metric: [e.low, e.high] for metric, e in found.estimates.items()}
    lines = [
        estimate_lines({"score": found.estimates}),
        found.signature,
        coverage_note(found.seeds),
    ]
    _note_missing_intervals(missing_interval_note(found.estimates.values()), lines, as_json)
    show(as_json, value, "\n".join(lines))


def compare(
    a: System,
    b: System,
    refs: Refs = None,
    max_refs: MaxRefs = None,
    split: RunSplit = "test",
    pred_column: Annotated[
        list[str] | None, typer.Option(help="The predictions' column. Twice: A's, then B's.")
    ] = None,
    pred_image_column: PredImageColumn = None,
    ref_column: RefColumn = None,
    ref_image_column: RefImageColumn = None,
    shared_images: Annotated[
        bool, typer.Option("--shared-images", help="Take only the images that both have.")
    ] = False,
    corenlp: CoreNlp = None,
    java: Java = None,
    profile: ScoringProfile = None,
    as_json: Json = False,
) -> None:
    """Test A minus B, paired over images."""
    from bench.runs.comparison import FileColumns, Scoring
    from bench.scoring.scores import coverage_note, missing_interval_note
    from bench.scoring.statistics import differences, estimates, resample

    named = FileColumns(pred_column, pred_image_column, ref_column, ref_image_column)
    scoring = Scoring(refs, max_refs, split, _spice(corenlp, java), profile=profile, columns=named)
    scored = scoring.score(_seeds(a), _seeds(b), shared_images=shared_images)
    first, second = map(resample, scored)
    found, ours, theirs = differences(first, second), estimates(first), estimates(second)
    rows = [
        {"metric": metric, "A": ours[metric], "B": theirs[metric], "A - B": d, "p": d.shown_p(d.p)}
        for metric, d in found.items()
    ]
    lines = [columns(rows), *(f"{n}: {s[0].signature}" for n, s in zip("AB", scored, strict=True))]
    lines += [
        coverage_note(*map(len, scored)),
        "The p-values are two-sided, each for its metric alone.",
    ]
    note = missing_interval_note([*found.values(), *ours.values(), *theirs.values()])
    _note_missing_intervals(note, lines, as_json)
    show(as_json, {metric: d.model_dump() for metric, d in found.items()}, "\n".join(lines))


def submit(
    run: Runs,
    coco: Annotated[Path, typer.Option(help="Has annotations/, val2014/, test2014/.")] = Path(
        "data/coco"
    ),
    name: Annotated[
        str | None, typer.Option(help="The method's name. Default: the model's.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The zip to write.")] = Path("results.zip"),
    settings: Set = None,
    profile: Profile = None,
) -> None:
    """Caption val2014 and test2014, and write the COCO test server's zip."""
    from bench.config.overrides import parse_assignments
    from bench.config.workspace import Workspace
    from bench.runs.records import find_ensemble

    workspace = Workspace.open(profile)
    runs, typed = find_ensemble(workspace.store, run), parse_assignments(settings or [])
    if out.exists():
        raise UserError(f"{out} exists. Remove it, or name another file with --out.")

    from bench import ranks
    from bench.runs import submitting
    from bench.runs.runner import Runner

    with ranks.joined(), Runner(workspace) as runner:
        name = name or runs[0].model.replace("_", "")
        counts = submitting.submit(runner, runs, coco, name, out, typed)
        if not ranks.leading():
            return
    sizes = " and ".join(f"{count:,} of {part}" for part, count in counts.items())
    print(f"Wrote and validated {out}, with captions for {sizes}.")


def import_scores(
    file: Annotated[Path, typer.Argument(help="The server's zip, or its test2014 scores.")],
    run: Runs,
    references: Annotated[
        Literal["c5", "c40"] | None, typer.Option(help="For a file that does not say which it has.")
    ] = None,
    profile: Profile = None,
) -> None:
    """Put the COCO test server's scores of a run into the online tables."""
    from bench.config.workspace import Workspace
    from bench.reporting.server import save_server_scores
    from bench.runs.records import find_ensemble
    from bench.scoring.submission import read_server_scores

    workspace = Workspace.open(profile)
    runs, scores = find_ensemble(workspace.store, run), read_server_scores(file, references)
    path = save_server_scores(workspace, runs, scores).relative_to(workspace.root)
    print(columns([{"references": label, **values} for label, values in scores.items()]))
    print(f"Saved as {path}. `dvc repro` or `bench report` shows it in profile {runs[0].profile}.")


def setup_spice(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where CoreNLP and Java go.")],
    java: Annotated[str | None, typer.Option(help="A Java 11. Default: from conda-forge.")] = None,
    mirror: Mirror = None,
) -> None:
    """Download what SPICE needs, check it, and print the setting that switches SPICE on."""
    from bench.scoring.spice_setup import set_up_spice

    settings = set_up_spice(folder, java, mirror)
    print(f"SPICE works. Add this line to params.yaml:\nspice: {json.dumps(settings.model_dump())}")


def _note_missing_intervals(note: str, lines: list[str], as_json: bool) -> None:
    """JSON has no place for the note, so there it goes to standard error."""
    from bench.progress import say

    if note and as_json:
        say(f"Warning: {note}")
    elif note:
        lines.append(note)


def _seeds(system: str) -> list[str]:
    return [system] if os.path.exists(system) else system.split(",")


def _spice(corenlp: str | None, java: str | None) -> "SpiceSettings | None":
    from bench.config.settings import SpiceSettings

    if java and not corenlp:
        raise UserError("--java is for SPICE, which needs --corenlp too.")
    return SpiceSettings(corenlp=corenlp, java=java or "java") if corenlp else None
