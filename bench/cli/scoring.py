"""Commands that score captions, here or on the COCO test server."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bench.cli.common import AsIs, Json, Mirror, Profile, Runs, Set, show
from bench.errors import UserError
from bench.progress import note, warn
from bench.reporting.columns import by_metric, columns
from bench.reporting.wording import doubt_text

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
RefSeparator = Annotated[str | None, typer.Option(help="The text between references in one cell.")]
Images = Annotated[Path | None, typer.Option(help="The photos' folder, if a metric needs them.")]
Meteor = Annotated[bool, typer.Option(help="METEOR takes most of the time.")]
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
    ref_separator: RefSeparator = None,
    images: Images = None,
    meteor: Meteor = True,
    corenlp: CoreNlp = None,
    java: Java = None,
    as_is: AsIs = False,
    profile: ScoringProfile = None,
    as_json: Json = False,
) -> None:
    """Score anyone's captions, with intervals."""
    from bench import api
    from bench.evidence.estimates import coverage_note, missing_interval_note

    found = api.score(
        seeds_of(preds),
        refs,
        max_refs=max_refs,
        split=split,
        spice=_spice(corenlp, java),
        profile=profile,
        pred_column=pred_column,
        pred_image_column=pred_image_column,
        ref_column=ref_column,
        ref_image_column=ref_image_column,
        ref_separator=ref_separator,
        images=images,
        meteor=meteor,
        as_is=as_is,
    )
    intervals = {metric: [each.low, each.high] for metric, each in found.estimates.items()}
    value = {
        "images": found.images,
        "scores": found.scores,
        "signature": found.signature,
        "intervals": intervals,
    }
    lines = [by_metric({"score": found.estimates}), found.signature, coverage_note(found.seeds)]
    lines += found.doubts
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
    ref_separator: RefSeparator = None,
    shared_images: Annotated[
        bool, typer.Option("--shared-images", help="Take only the images that both have.")
    ] = False,
    images: Images = None,
    meteor: Meteor = True,
    corenlp: CoreNlp = None,
    java: Java = None,
    as_is: AsIs = False,
    profile: ScoringProfile = None,
    as_json: Json = False,
) -> None:
    """Test A minus B, paired over images."""
    from bench.evidence.estimates import coverage_note, missing_interval_note
    from bench.evidence.statistics import difference_spread, differences, estimates
    from bench.evidence.verdicts import reading
    from bench.experiment.measure.systems import FileColumns, Scoring

    named = FileColumns(pred_column, pred_image_column, ref_column, ref_image_column, ref_separator)
    scoring = Scoring(
        refs,
        max_refs,
        split,
        _spice(corenlp, java),
        profile=profile,
        columns=named,
        photos=images,
        meteor=meteor,
        as_is=as_is,
    )
    scored_a, scored_b = scoring.score(seeds_of(a), seeds_of(b), shared_images=shared_images)
    first = scored_a.resampled()
    second = scored_b.resampled()
    of_a = estimates(first)
    of_b = estimates(second)
    found = differences(first, second)

    rows = []
    for metric, difference in found.items():
        p = difference.shown_p(difference.p)
        rows.append(
            {"metric": metric, "A": of_a[metric], "B": of_b[metric], "A - B": difference, "p": p}
        )
    lines = [
        columns(rows),
        f"A: {scored_a.seeds[0].signature}",
        f"B: {scored_b.seeds[0].signature}",
        coverage_note(first.seeds, second.seeds),
        "The p-values are two-sided, each for its metric alone.",
    ]
    spread = difference_spread(first, second)
    if spread.paired:
        lines.append("The runs share their first checkpoints, so they are paired by seed.")
    cider = found["CIDEr"]
    if cider.has_interval:
        lines.append(
            f"In CIDEr, A against B is {reading(cider, cider.p < 0.05, spread.lone_seeds)}."
        )
    lines += map(doubt_text, dict.fromkeys([*scored_a.doubts, *scored_b.doubts]))
    missing = missing_interval_note([*found.values(), *of_a.values(), *of_b.values()])
    _note_missing_intervals(missing, lines, as_json)
    value = {metric: difference.model_dump() for metric, difference in found.items()}
    show(as_json, value, "\n".join(lines))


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
    as_is: AsIs = False,
    profile: Profile = None,
) -> None:
    """The COCO test server has closed. Caption val2014 and test2014, and write the zip it took."""
    from bench.config.overrides import parse_assignments
    from bench.metrics.submission import CLOSED
    from bench.store.records import find_ensemble
    from bench.store.workspace import Workspace

    note(CLOSED)
    workspace = Workspace.open(profile)
    runs = find_ensemble(workspace.store, run)
    typed = parse_assignments(settings or [])
    if out.exists():
        raise UserError(f"{out} exists. Remove it, or name another file with --out.")

    from bench.experiment.execute import submitting
    from bench.experiment.resources import Resources
    from bench.launch import ranks

    with ranks.joined(), Resources(workspace, as_is) as resources:
        name = name or runs[0].model.replace("_", "")
        counts = submitting.submit(runs, coco, name, out, typed, resources)
        if not ranks.leading():
            return
    sizes = " and ".join(f"{count:,} of {part}" for part, count in counts.items())
    print(f"Wrote and validated {out}, with captions for {sizes}.")


def import_scores(
    file: Annotated[Path, typer.Argument(help="The server's zip, or its test2014 scores.")],
    run: Runs,
    references: Annotated[
        list[str] | None,
        typer.Option(metavar="c5|c40", help="Once for each set of scores that has no label."),
    ] = None,
    profile: Profile = None,
) -> None:
    """Put the COCO test server's scores of a run into the online tables."""
    from bench.experiment.server import save_server_scores
    from bench.metrics.submission import read_server_scores
    from bench.store.records import find_ensemble
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    runs = find_ensemble(workspace.store, run)
    scores = read_server_scores(file, references or [])
    path = save_server_scores(workspace, runs, scores).relative_to(workspace.root)
    print(columns([{"references": label, **values} for label, values in scores.items()]))
    print(f"Saved as {path}. `dvc repro` or `bench report` shows it in profile {runs[0].profile}.")


def setup_spice(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where CoreNLP and Java go.")],
    java: Annotated[str | None, typer.Option(help="A Java 11. Default: from conda-forge.")] = None,
    mirror: Mirror = None,
) -> None:
    """Download what SPICE needs, check it, and print the setting that switches SPICE on."""
    from bench.metrics.spice_setup import set_up_spice

    settings = set_up_spice(folder, java, mirror)
    print(f"SPICE works. Add this line to params.yaml:\nspice: {json.dumps(settings.model_dump())}")


def spice_graphs(
    out: Annotated[Path, typer.Argument(metavar="FILE", help="The JSON Lines file to write.")],
    profile: Profile = None,
) -> None:
    """Parse the training captions with SPICE, into a file for SGAE's graphs.captions."""
    from bench.experiment.resources import Resources
    from bench.metrics.spice_graphs import write_caption_graphs
    from bench.store.workspace import Workspace

    workspace = Workspace.open(profile)
    if workspace.params.spice is None:
        raise UserError("SPICE is off. `bench setup-spice DIR` prints the line for params.yaml.")
    if out.exists():
        raise UserError(f"{out} exists. Name another file, or delete it.")

    with Resources(workspace) as resources:
        dataset = resources.dataset(workspace.profile.data)
    references = dataset.references(dataset.rows("train"))
    count = write_caption_graphs(references, workspace.params.spice, out)
    print(f"Wrote the graphs of {count:,} captions. Use them with --set graphs.captions={out}")


def _note_missing_intervals(text: str, lines: list[str], as_json: bool) -> None:
    if text and as_json:
        warn(text)
    elif text:
        lines.append(text)


def seeds_of(system: str) -> list[str]:
    """Return the seeds that commas join, unless a file has that very name."""
    return [system] if os.path.exists(system) else system.split(",")


def _spice(corenlp: str | None, java: str | None) -> "SpiceSettings | None":
    from bench.config.settings import SpiceSettings

    if java and not corenlp:
        raise UserError("--java is for SPICE, which needs --corenlp too.")
    return SpiceSettings(corenlp=corenlp, java=java or "java") if corenlp else None
