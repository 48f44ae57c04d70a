"""Step 1, `expand`: from a study, a grid and typed settings to an `Experiment`.

It checks every setting, reads the dataset and names every run by its keys. It stores no
caption. It does import torch, because a model's file is what declares that model's settings.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from bench.config.folding import Layer, Origin
from bench.config.overrides import RecipeFile
from bench.config.schema import replaced
from bench.config.settings import DataSettings, RunSettings, Split
from bench.data.manifest import Dataset
from bench.doubts import settle
from bench.errors import UserError, unknown
from bench.experiment.expand.columns import (
    check_judged,
    described,
    metric_columns,
    name_elsewhere,
    other_datasets,
    slices_of,
)
from bench.experiment.expand.ignored import warn_of_ignored
from bench.experiment.expand.naming import (
    HELD_OUT,
    name_captioning,
    name_hub_captioning,
    name_run,
    own_captioning,
    read_file,
)
from bench.experiment.expand.rows import (
    Grid,
    ResolvedRow,
    data_values,
    ensemble_size,
    first_runs,
    resolve_rows,
    with_controls,
)
from bench.experiment.expand.seeds import with_ensembles_seeds, with_own_seeds
from bench.experiment.expand.settings import (
    Resolved,
    Values,
    resolve,
    warn_of_unscaled_copies,
)
from bench.experiment.resources import Resources
from bench.experiment.study import Study, load_study
from bench.experiment.table import (
    ALL_REFERENCES,
    AuthorsWeights,
    Budget,
    DataSummary,
    Epochs,
    Files,
    HubCaptioner,
    ResultRow,
    RowSource,
    SplitSize,
    StudyResult,
    Trained,
)
from bench.experiment.values import AnyCaptioning, Captioning, Experiment, FileCaptioning
from bench.readers.listing import SPLITS
from bench.store.privacy import restored
from bench.store.records import find_ensemble


def expand(
    name: str,
    study: Study,
    resources: Resources,
    grid: Grid | None = None,
    typed: Values | None = None,
    added: Mapping[int, int] | None = None,
) -> Experiment:
    """Return the study's table, crossed with `grid`, with the captions of each row named.

    `added` gives some rows, by their places, another number of seeds.
    """
    workspace = resources.workspace
    check_judged(study, resources)
    typed = dict(typed or {})
    if _scores_files_and_trains_nothing(study):
        typed.setdefault("data.default_split", study.split)  # nothing needs images to be held out
    rows = resolve_rows(study, grid or {}, typed, resources)
    if name in workspace.studies and not grid:
        rows = with_ensembles_seeds(rows, study, resources)
    rows = with_own_seeds(rows, workspace.profile_name, added or {})
    warn_of_ignored(first_runs(rows), typed)
    warn_of_unscaled_copies([run.model for run in first_runs(rows)], resources)

    # Other sources are scored as the first run is, or else as a run of this profile would be.
    resolved = first_runs(rows) + [member for row in rows for member in row.members]
    resolved = resolved or [resolve("cptr", resources, typed=data_values(study, typed) | typed)]
    shared = resolved[0].settings
    dataset = _shared_dataset([each.settings for each in resolved], resources)
    if not dataset.rows(study.split):
        raise UserError(f"{name} needs a {study.split} split, which the dataset lacks.")

    only_files = all(row.declared.files or not row.result.seeds for row in rows)
    named = [_named_row(row, study, shared, only_files, resources) for row in rows]
    files = [each for _, seeds in named for each in seeds if isinstance(each, FileCaptioning)]
    if len({tuple(file.captions) for file in files}) > 1:
        raise UserError(
            "A table's predictions must cover the same images. Add the missing captions, or take "
            "the images that two files have with `bench compare --shared-images`."
        )

    references: dict[str, int | None] = {f"c{count}": count for count in study.references}
    references = references or {ALL_REFERENCES: shared.score.max_refs}
    images = [dataset.ids[row] for row in dataset.captioned_rows(study.split)]
    images = list(files[0].captions) if files else images
    metrics = metric_columns(study, shared.data, resources)
    others = other_datasets(study)

    lines = []
    elsewhere: dict[int, list[AnyCaptioning]] = defaultdict(list)
    for place, (row, (line, own)) in enumerate(zip(rows, named, strict=True)):
        for label, other in others.items():
            more, doubts = name_elsewhere(row.declared, own, label, other, shared, resources)
            elsewhere[place] += more
            keys = {label: [each.key for each in more]} if more else {}
            line = replaced(line, elsewhere=line.elsewhere | keys, doubts=line.doubts + doubts)
        lines.append(line)

    outline = StudyResult(
        name=name,
        study=name,
        arguments=[name],
        title=study.title,
        note=study.note,
        profile=workspace.profile_name,
        profile_description=workspace.profile.description,
        data=_data_summary(dataset, shared.data, rows),
        data_settings=shared.data,
        split=study.split,
        published=study.published,
        metrics=metrics,
        metric=study.metric,
        spice="SPICE" in metrics and workspace.params.spice is not None,
        references=references,
        slices=slices_of(study, images, shared.data, next(iter(references.values())), resources),
        datasets={
            label: described(label, each, study, resources) for label, each in others.items()
        },
        is_ranked=study.ranking,
        rows=with_controls(lines, [row.declared for row in rows]),
        claims=study.claims,
        finding=study.finding,
        wants_figures=study.figures,
        photos=workspace.params.photos,
    ).with_traits(resources.scorer.known)
    for metric in resources.scorer.further_metrics(outline.computed_on(ALL_REFERENCES)).values():
        metric.check_images(images)
    for claim in study.claims:
        outline.rows_of(claim)  # refuses a claim about rows that the table lacks
    outline.check_finding()

    seeds = [own for _, own in named]
    for line, own in zip(outline.rows, seeds, strict=True):
        if study.figures and line.is_base and line.runs:
            own[0] = replaced(own[0], illustrated=True)
    return Experiment(
        outline=outline,
        seeds=seeds,
        elsewhere=elsewhere,
        data=shared.data,
        diagnostics=study.diagnostics,
    )


def resolve_recipe(name: str, typed: Values, resources: Resources) -> Resolved:
    """Return the settings of `bench train`, for a model or for a recipe that a search wrote."""
    recipe = RecipeFile.named(name)
    written = Layer(Origin("typed", name), restored(recipe.set, resources.workspace))
    resolved = resolve(recipe.model, resources, given=[written], typed=typed)
    warn_of_ignored([resolved], typed)
    warn_of_unscaled_copies([recipe.model], resources)
    settle(resolved.doubts, resources.as_is)
    return resolved


def expand_recipe(name: str, typed: Values, resources: Resources) -> list[Captioning]:
    """Return the single run that `bench train` makes, once for each split that it decodes."""
    run = name_run(resolve_recipe(name, typed, resources), resources)
    dataset = resources.dataset(run.settings.data)
    return [own_captioning(run, split) for split in HELD_OUT if dataset.rows(split)]


def resolve_in_study(
    model: str, name: str, row: str | None, typed: Values, resources: Resources
) -> tuple[ResultRow, Resolved]:
    """Return one of a model's rows in a study: the one named, the base row, or else the first."""
    study = load_study(resources.workspace.ablations, name)
    own = [each for each in study.rows if (each.model or study.model) == model]
    own = [each for each in own if not (each.files or each.runs or each.captioner)]
    if study.rows and not own:
        raise UserError(f"The study {name} has no row of the model {model!r}.")
    study = replaced(study, rows=own, model=study.model if own else model)
    rows = [each for each in resolve_rows(study, {}, typed, resources) if each.first_run]
    if not rows:
        raise UserError(f"In this profile, the study {name} trains no row of {model}.")
    chosen = [each for each in rows if each.result.is_base] or rows
    if row is not None:
        chosen = [each for each in rows if row in (each.result.id, each.result.name)]
    if not chosen:
        raise unknown("row", str(row), [each.result.id or each.result.name for each in rows])
    warn_of_ignored(first_runs(chosen[:1]), typed)
    return chosen[0].result, chosen[0].members[0]


def needed_runs(
    model: str | None, typed: Values, resources: Resources
) -> list[tuple[Resolved, Split]]:
    """Return a model's run, or else the runs of all studies, each with a split that it decodes.

    No data is read. Seeds share their features, so each row's first seed stands for all of them.
    """
    workspace = resources.workspace
    needed: list[tuple[Resolved, Split]] = []
    if model:
        run = resolve(model, resources, typed=typed)
        settle(run.doubts, resources.as_is)
        needed += [(run, split) for split in HELD_OUT]
    else:
        for name in workspace.studies:
            study = load_study(workspace.ablations, name)
            rows = resolve_rows(study, {}, typed, resources)
            needed += [(run, study.split) for run in first_runs(rows)]
    warn_of_ignored([run for run, _ in needed], typed)
    return needed


def _shared_dataset(settings: Sequence[RunSettings], resources: Resources) -> Dataset:
    """Return the rows' dataset. Numbers from different data must never share a column."""
    used = {(resources.dataset(each.data).key, each.score) for each in settings}
    if len(used) > 1:
        raise UserError(
            "A table's rows must share data and references. Sweep each on its own, or score them "
            "on further data with a study's `datasets`."
        )
    return resources.dataset(settings[0].data)


def _named_row(
    row: ResolvedRow, study: Study, shared: RunSettings, only_files: bool, resources: Resources
) -> tuple[ResultRow, list[AnyCaptioning]]:
    """Return a row with its source and its keys, and a captioning for each of its seeds."""
    declared = row.declared
    dataset = resources.dataset(shared.data)
    doubts = list(row.result.doubts)
    seeds: list[AnyCaptioning] = []
    source: RowSource | None = None

    if declared.captioner:
        request = name_hub_captioning(declared, shared, study.split, resources)
        seeds.append(request)
        source = HubCaptioner(model=request.settings.model)
    elif declared.files:
        for path in map(Path, declared.files):
            file, own = read_file(path, declared, dataset, study.split, resources, not only_files)
            seeds.append(file)
            doubts += own
        declared.settle(doubts, resources.as_is)
        source = Files(paths=declared.files)
    elif declared.runs:
        seeds.append(name_captioning(row.members, study.split, resources))
        source = AuthorsWeights(
            model=row.members[0].model,
            imported=[run.id for run in find_ensemble(resources.store, declared.runs)],
            runs=[run.id for run in seeds[0].runs],
        )
    elif row.first_run:
        settings = row.first_run.settings
        size = ensemble_size(study, resources.workspace.profile)
        for place in range(row.result.seeds):  # the members of ensembles take consecutive seeds
            start = settings.seed + place * size
            members = [row.first_run.with_seed(start + each) for each in range(size)]
            seeds.append(name_captioning(members, study.split, resources))
        doubts += [each for each in seeds[0].runs[0].doubts if each.kind == "seen_images"]
        source = Trained(
            model=row.first_run.model,
            stage=settings.stage,
            runs=[run.id for captioning in seeds for run in captioning.runs],
            budget=_budget(settings, dataset),
        )

    keys = [captioning.key for captioning in seeds]
    return replaced(row.result, source=source, captions=keys, doubts=doubts), seeds


def _budget(settings: RunSettings, dataset: Dataset) -> Budget:
    epochs = []
    for name, phase in settings.phases_to_run().items():
        fewest = None if phase.patience else phase.epochs
        epochs.append(Epochs(phase=name, fewest=fewest, most=phase.epochs))
    images = settings.data.train_images or len(dataset.captioned_rows("train"))
    return Budget(images=images, epochs=tuple(epochs))


def _data_summary(
    dataset: Dataset, settings: DataSettings, rows: Sequence[ResolvedRow]
) -> DataSummary:
    images: dict[str, int] = {split: len(dataset.rows(split)) for split in SPLITS}
    limits = [run.settings.data.train_images or 0 for run in first_runs(rows)]
    if limits and all(limits):
        images["train"] = max(limits)
    whole = {}
    for split in SPLITS:
        texts = list(chain(*dataset.references(dataset.rows(split))))
        words = sum(text.count(" ") + 1 for text in texts)
        whole[split] = SplitSize(images=len(dataset.rows(split)), captions=len(texts), words=words)
    summary = DataSummary.of(dataset.key, settings)
    return replaced(summary, images=images, whole=whole, doubts=dataset.doubts)


def _scores_files_and_trains_nothing(study: Study) -> bool:
    others = [row for row in study.rows if not (row.files or row.runs or row.captioner)]
    trains = any(row.model or study.model for row in others)
    return any(row.files for row in study.rows) and not trains
