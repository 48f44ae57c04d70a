"""Each command's options. It calls the function of its name in `bench.api`, which does the rest."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bench import api
from bench.cli.options import (
    AsIs,
    Code,
    CoreNlp,
    DryRun,
    Ensemble,
    Images,
    Java,
    Jobs,
    Json,
    LauncherOption,
    MaxRefs,
    MetricOption,
    MetricsOption,
    Mirror,
    ModelName,
    Objects,
    PredColumns,
    PredImageColumn,
    ProfileOption,
    RefColumn,
    RefImageColumn,
    Refs,
    RefSeparator,
    RunSplit,
    ScoringProfile,
    Set,
    Slices,
    StudyName,
    SweptModel,
    Synonyms,
    SystemName,
    WithMeteor,
    listed,
    named_system,
    seeds_of,
    show,
    slice_rules,
    spice_settings,
    typed_settings,
)
from bench.errors import UserError

app = typer.Typer(
    help="Reproduce and ablate the CPTR and FPDT image-captioning papers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    renew: Annotated[
        bool, Option("--renew", help="Give an older workspace today's dvc.yaml.")
    ] = False,
    profile: ProfileOption = None,
) -> None:
    """Make a workspace, ready for `dvc repro`."""
    show(api.init(folder, profile=profile, renew=renew))


@app.command()
def data(
    path: Annotated[Path, Argument(help="A caption file, a dataset's folder, or `download`.")],
    name: Annotated[str | None, Argument(help="After `download`: coco, flickr8k or chair.")] = None,
    images: Annotated[Path | None, Option(help="The folder of the images.")] = None,
    image_column: Annotated[str | None, Option(help="A table's column of images.")] = None,
    caption_column: Annotated[str | None, Option(help="Its column of captions.")] = None,
    split_column: Annotated[
        str | None, Option(help="Its column of splits, or `none` for a seeded split.")
    ] = None,
    caption_separator: Annotated[
        str | None, Option(help="The text between captions that share a cell.")
    ] = None,
    to: Annotated[Path | None, Option(help="Download here. Default: data/NAME.")] = None,
    mirror: Mirror = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Detect a dataset's format and check it, or download one and check that."""
    is_download = str(path) == "download" and name is not None
    if not is_download and (
        name or to or mirror or (str(path) == "download" and not path.exists())
    ):
        raise UserError("Use `bench data PATH`, or `bench data download coco` or `flickr8k`.")
    found = api.data(
        to if is_download else path,
        download=name,
        mirror=mirror,
        images=images,
        image_column=image_column,
        caption_column=caption_column,
        split_column=split_column,
        caption_separator=caption_separator,
        as_is=as_is,
        profile=profile,
    )
    show(found, as_json)


@app.command()
def doctor(
    studies: Annotated[
        list[str] | None, Argument(help="Default: the studies of params.yaml.")
    ] = None,
    settings: Set = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Check all that a profile needs, and project its time and disk."""
    typed = typed_settings(settings, profile)
    show(api.doctor(studies or (), settings=typed, as_is=as_is, profile=profile), as_json)


@app.command()
def models(as_json: Json = False) -> None:
    """List the models, with their sizes at each published recipe."""
    show(api.models(), as_json)


@app.command()
def settings(
    model: ModelName,
    study: Annotated[
        str | None, Option(help="As in this study. `base` is that of a plain sweep.")
    ] = None,
    row: Annotated[str | None, Option(help="Its id or label. Default: the control row.")] = None,
    settings: Set = None,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Print every value that a run would use, and where it comes from."""
    typed = typed_settings(settings, profile)
    show(api.settings(model, study=study, row=row, settings=typed, profile=profile), as_json)


@app.command()
def features(
    model: Annotated[str | None, Argument(help="Default: all that the studies need.")] = None,
    weights_only: Annotated[
        bool, Option("--weights-only", help="Only download the pretrained weights.")
    ] = False,
    settings: Set = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
) -> None:
    """Extract or import features ahead of training, or fetch weights for an offline node."""
    typed = typed_settings(settings, profile)
    show(
        api.features(model, weights_only=weights_only, settings=typed, as_is=as_is, profile=profile)
    )


@app.command()
def train(
    model: ModelName,
    settings: Set = None,
    dry_run: DryRun = False,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Train one run, then decode and score the validation and test splits."""
    typed = typed_settings(settings, profile)
    show(api.train(model, settings=typed, dry_run=dry_run, as_is=as_is, profile=profile), as_json)


@app.command()
def import_run(
    path: Annotated[Path, Argument(help="A released checkpoint: its file or its folder.")],
    vocabulary: Annotated[
        Path | None, Option(help="Its vocabulary, if that is not beside the weights.")
    ] = None,
    settings: Set = None,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Turn a checkpoint of Luo's toolkit, ORT, M2 or X-Transformer into a run."""
    typed = typed_settings(settings, profile)
    show(api.import_run(path, vocabulary=vocabulary, settings=typed, profile=profile), as_json)


@app.command()
def evaluate(
    run: Ensemble,
    split: Annotated[Literal["train", "val", "test"], Option()] = "test",
    settings: Set = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Decode and score again: another split, beam or dataset, or an ensemble."""
    typed = typed_settings(settings, profile)
    show(api.evaluate(run, split=split, settings=typed, as_is=as_is, profile=profile), as_json)


@app.command()
def ablate(
    study: StudyName = None,
    model: SweptModel = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B", help="Values to sweep. Several form a product."),
    ] = None,
    one_at_a_time: Annotated[
        bool, Option("--one-at-a-time", help="Vary each grid alone, around the base.")
    ] = False,
    seeds: Annotated[int | None, Option(min=1, help="Runs for each row.")] = None,
    metric: MetricOption = None,
    settings: Set = None,
    jobs: Jobs = None,
    launcher: LauncherOption = None,
    dry_run: DryRun = False,
    decide: Annotated[
        bool, Option("--decide", help="Add seeds to the rows of the study's open claims.")
    ] = False,
    budget: Annotated[
        str | None,
        Option(metavar="TIME", help="The most training that --decide adds: 2h by default."),
    ] = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Run a sweep, print its table and write its page."""
    from bench.config.overrides import parse_grid

    typed = typed_settings(settings, profile)
    axes = parse_grid(grid or [])
    sweep = api.ablate(
        study,
        model=model,
        grid=axes,
        one_at_a_time=one_at_a_time,
        seeds=seeds,
        metric=metric,
        settings=typed,
        jobs=jobs,
        launcher=launcher,
        dry_run=dry_run,
        decide=decide,
        budget=budget,
        as_is=as_is,
        profile=profile,
    )
    show(sweep, as_json)


@app.command()
def search(
    trials: Annotated[int, Option(min=1, help="In all, with those that the search has.")],
    study: StudyName = None,
    model: SweptModel = None,
    param: Annotated[
        list[str] | None,
        Option(metavar="NAME=SPACE", help="Choices A,B,C, or LOW:HIGH, or LOW:HIGH:log."),
    ] = None,
    seeds: Annotated[
        int, Option(min=2, max=100, help="Fresh seeds for the winner and the default.")
    ] = 3,
    metric: MetricOption = None,
    settings: Set = None,
    jobs: Jobs = None,
    launcher: LauncherOption = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Search settings with Optuna, then test the winner against the default on fresh seeds."""
    from bench.config.overrides import parse_assignments

    typed = typed_settings(settings, profile)
    params = parse_assignments(param or [], "--param")
    found = api.search(
        study,
        trials=trials,
        model=model,
        params=params,
        seeds=seeds,
        metric=metric,
        settings=typed,
        jobs=jobs,
        launcher=launcher,
        as_is=as_is,
        profile=profile,
    )
    show(found, as_json)


@app.command()
def score(
    preds: SystemName,
    refs: Refs = None,
    max_refs: MaxRefs = None,
    split: RunSplit = "test",
    pred_column: Annotated[str | None, Option(help="The predictions' column.")] = None,
    pred_image_column: PredImageColumn = None,
    ref_column: RefColumn = None,
    ref_image_column: RefImageColumn = None,
    ref_separator: RefSeparator = None,
    images: Images = None,
    metrics: MetricsOption = None,
    meteor: WithMeteor = True,
    objects: Objects = None,
    synonyms: Synonyms = None,
    slices: Slices = None,
    corenlp: CoreNlp = None,
    java: Java = None,
    as_is: AsIs = False,
    profile: ScoringProfile = None,
    as_json: Json = False,
) -> None:
    """Score anyone's captions, with intervals."""
    spice = spice_settings(corenlp, java)
    found = api.score(
        seeds_of(preds),
        refs,
        pred_column=pred_column,
        pred_image_column=pred_image_column,
        ref_column=ref_column,
        ref_image_column=ref_image_column,
        ref_separator=ref_separator,
        max_refs=max_refs,
        split=split,
        profile=profile,
        as_is=as_is,
        spice=spice,
        images=images,
        metrics=listed(metrics),
        meteor=meteor,
        objects=objects,
        synonyms=synonyms,
        slices=slice_rules(slices),
    )
    show(found, as_json)


@app.command()
def compare(
    systems: Annotated[
        list[str],
        Argument(
            metavar="A B [C]...",
            help="Predictions files or runs. Join seeds with commas, and name one with NAME=FILE.",
        ),
    ],
    refs: Refs = None,
    max_refs: MaxRefs = None,
    split: RunSplit = "test",
    pred_column: PredColumns = None,
    pred_image_column: PredImageColumn = None,
    ref_column: RefColumn = None,
    ref_image_column: RefImageColumn = None,
    ref_separator: RefSeparator = None,
    shared_images: Annotated[
        bool, Option("--shared-images", help="Take only the images that all have.")
    ] = False,
    metric: MetricOption = None,
    out: Annotated[
        Path | None, Option(help="Write a page and its exports into this folder.")
    ] = None,
    images: Images = None,
    metrics: MetricsOption = None,
    meteor: WithMeteor = True,
    objects: Objects = None,
    synonyms: Synonyms = None,
    slices: Slices = None,
    corenlp: CoreNlp = None,
    java: Java = None,
    as_is: AsIs = False,
    profile: ScoringProfile = None,
    as_json: Json = False,
) -> None:
    """Test A minus B, paired over images, or rank three or more systems."""
    spice = spice_settings(corenlp, java)
    names, seeds = zip(*map(named_system, systems), strict=True)
    judge = partial(api.compare, *seeds) if len(seeds) == 2 else partial(api.rank, seeds)
    found = judge(
        references=refs,
        names=names,
        metric=metric,
        out=out,
        pred_column=pred_column,
        pred_image_column=pred_image_column,
        ref_column=ref_column,
        ref_image_column=ref_image_column,
        ref_separator=ref_separator,
        max_refs=max_refs,
        split=split,
        profile=profile,
        as_is=as_is,
        spice=spice,
        images=images,
        metrics=listed(metrics),
        meteor=meteor,
        objects=objects,
        synonyms=synonyms,
        slices=slice_rules(slices),
        shared_images=shared_images,
    )
    show(found, as_json)


@app.command()
def power(
    a: Annotated[
        str, Argument(metavar="STUDY | A", help="A study or a sweep, or the first system.")
    ],
    b: Annotated[
        str | None, Argument(help="The second system. Join its pilot seeds with commas.")
    ] = None,
    effect: Annotated[
        float | None, Option(help="The CIDEr to detect. Default: the paper's margin, or 1.")
    ] = None,
    fixed: Annotated[
        bool, Option("--fixed", help="A side with one set of captions is a fixed system.")
    ] = False,
    refs: Refs = None,
    max_refs: MaxRefs = None,
    split: RunSplit = "test",
    pred_column: PredColumns = None,
    pred_image_column: PredImageColumn = None,
    ref_column: RefColumn = None,
    ref_image_column: RefImageColumn = None,
    ref_separator: RefSeparator = None,
    as_is: AsIs = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Say what a comparison could detect, and how many seeds it needs to detect less."""
    found = api.power(
        a if b is None else seeds_of(a),
        None if b is None else seeds_of(b),
        refs,
        effect=effect,
        fixed=fixed,
        pred_column=pred_column,
        pred_image_column=pred_image_column,
        ref_column=ref_column,
        ref_image_column=ref_image_column,
        ref_separator=ref_separator,
        max_refs=max_refs,
        split=split,
        profile=profile,
        as_is=as_is,
    )
    show(found, as_json)


@app.command()
def caption(
    source: Annotated[str, Argument(metavar="RUN", help="A run's id or its start, or an archive.")],
    image: Annotated[list[Path], Argument(help="Photos.")],
    attention: Annotated[
        bool, Option("--attention", help="Also write a page of attention or fusion maps.")
    ] = False,
    patch: Annotated[
        tuple[float, float] | None,
        Option(metavar="X Y", help="The encoder's patch, in fractions from left and top."),
    ] = None,
    run: Annotated[
        str | None, Option(help="Which of an archive's runs, if it has several.")
    ] = None,
    code: Code = False,
    as_json: Json = False,
) -> None:
    """Caption new photos."""
    show(api.caption(source, image, attention=attention, patch=patch, run=run, code=code), as_json)


@app.command()
def submit(
    run: Ensemble,
    coco: Annotated[Path, Option(help="Has annotations/, val2014/, test2014/.")] = Path(
        "data/coco"
    ),
    name: Annotated[str | None, Option(help="The method's name. Default: the model's.")] = None,
    out: Annotated[Path, Option(help="The zip to write.")] = Path("results.zip"),
    settings: Set = None,
    as_is: AsIs = False,
) -> None:
    """The COCO test server has closed. Caption val2014 and test2014, and write the zip it took."""
    typed = typed_settings(settings, None)
    show(api.submit(run, coco=coco, name=name, out=out, settings=typed, as_is=as_is))


@app.command()
def import_scores(
    file: Annotated[Path, Argument(help="The server's zip, or its test2014 scores.")],
    run: Ensemble,
    references: Annotated[
        list[str] | None,
        Option(metavar="c5|c40", help="Once for each set of scores that has no label."),
    ] = None,
) -> None:
    """Put the COCO test server's scores of a run into the online tables."""
    show(api.import_scores(file, run, references=references or ()))


@app.command()
def setup_spice(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where CoreNLP and Java go.")],
    java: Annotated[str | None, Option(help="A Java 11. Default: from conda-forge.")] = None,
    mirror: Mirror = None,
) -> None:
    """Download what SPICE needs, check it, and print the setting that switches SPICE on."""
    show(api.setup_spice(folder, java=java, mirror=mirror))


@app.command()
def spice_graphs(
    out: Annotated[Path, Argument(metavar="FILE", help="The JSON Lines file to write.")],
    profile: ProfileOption = None,
) -> None:
    """Parse the training captions with SPICE, into a file for SGAE's graphs.captions."""
    show(api.spice_graphs(out, profile=profile))


@app.command()
def runs(
    run: Annotated[list[str] | None, Argument(help="Only these ids, or their starts.")] = None,
    unused: Annotated[
        bool, Option("--unused", help="Only those that no table, sweep or search uses.")
    ] = False,
    remove: Annotated[bool, Option("--remove", help="Delete the chosen runs.")] = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """List the runs, failed and unfinished ones too, or remove some."""
    show(api.runs(run or (), unused=unused, remove=remove, profile=profile), as_json)


@app.command()
def export(
    run: Annotated[list[str], Argument(help="Runs' ids, sweeps' folders or pages, or studies.")],
    out: Annotated[Path, Option(help="The zip to write.")] = Path("runs.zip"),
    weights: Annotated[
        bool, Option(help="Without them, the runs' captions and scores still count.")
    ] = True,
    profile: Annotated[
        str | None, Option(help="That of the studies, instead of params.yaml's.")
    ] = None,
) -> None:
    """Pack runs into one file, which a colleague takes in with `bench import`."""
    show(api.export(run, out=out, weights=weights, profile=profile))


@app.command("import")
def import_(
    file: Annotated[Path, Argument(help="An export, or a snapshot's folder or data.")],
    code: Code = False,
) -> None:
    """Take an archive's runs into the store. Only damaged files in it are replaced."""
    show(api.import_(file, code=code))


@app.command()
def report(
    snapshot: Annotated[
        bool, Option("--snapshot", help="Keep the report in reports/snapshots/, to commit.")
    ] = False,
    from_snapshot: Annotated[
        bool, Option("--from-snapshot", help="Render the snapshot again from its own data.")
    ] = False,
    profile: ProfileOption = None,
    as_json: Json = False,
) -> None:
    """Render the HTML again from stored results. --json prints their claims."""
    show(api.report(snapshot=snapshot, from_snapshot=from_snapshot, profile=profile), as_json)


# An older dvc.yaml gives further arguments, and must get as far as its refusal.
@app.command(hidden=True, context_settings={"allow_extra_args": True})
def stage(name: str, profile: ProfileOption = None) -> None:
    """Run one stage of dvc.yaml."""
    show(api.stage(name, profile=profile))
