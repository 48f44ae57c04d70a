"""Step 1, `expand`: from a study, a grid and typed settings to an `Experiment`.

It checks every setting, reads the dataset and names every run by its keys. It trains nothing. It
does import torch, because a model's file is what declares that model's settings.
"""

from collections.abc import Sequence
from pathlib import Path

from bench.config.overrides import RecipeFile
from bench.config.settings import DEMO, RunSettings, Split
from bench.data.manifest import Dataset
from bench.doubts import settle
from bench.errors import UserError, unknown
from bench.evidence.verdicts import Verdict
from bench.experiment.expand.controls import with_controls
from bench.experiment.expand.ignored import warn_of_ignored
from bench.experiment.expand.outside import Outside, store_outside
from bench.experiment.expand.pretrained import captioner_settings, pretrained_key
from bench.experiment.expand.rows import Grid, ResolvedRow, data_values, first_runs, resolve_rows
from bench.experiment.expand.runs import HELD_OUT, name_captioning, name_run, own_captioning
from bench.experiment.expand.settings import Values, resolve, setting_names, unscaled_copy_warning
from bench.experiment.resources import Resources
from bench.experiment.results import ALL_REFERENCES, DEMO_DATA, DataSummary, StudyResult
from bench.experiment.study import Row, Study
from bench.experiment.values import Captioning, Experiment, PretrainedCaptioning
from bench.metrics.registry import by_column
from bench.progress import warn
from bench.readers.columns import Wanted
from bench.readers.listing import SPLITS
from bench.store.privacy import restored


def expand(
    name: str,
    study: Study,
    resources: Resources,
    grid: Grid | None = None,
    typed: Values | None = None,
) -> Experiment:
    """Return the study's table, crossed with `grid`, with the runs of each row."""
    workspace = resources.workspace
    metrics = metric_columns(study, resources)
    known = by_column(resources.scorer.known)
    typed = dict(typed or {})
    if _scores_files_and_trains_nothing(study):
        typed.setdefault("data.default_split", study.split)  # nothing needs images to be held out
    rows = resolve_rows(study, grid or {}, typed, resources)
    warn_of_ignored(first_runs(rows), typed)
    _warn_of_copies([run.model for run in first_runs(rows)], resources)

    # Predictions files are scored as the first run is, or else as a run of this profile would be.
    resolved = first_runs(rows) + [member for row in rows for member in row.imported]
    resolved = resolved or [resolve("cptr", resources, typed=data_values(study, typed) | typed)]
    settings = [each.settings for each in resolved]
    dataset = _shared_dataset(settings, resources)
    if not dataset.rows(study.split):
        raise UserError(f"{name} needs a {study.split} split, which the dataset lacks.")

    seeds = [_name_seeds(row, study, resources) for row in rows]
    outside = _outside_files(rows, dataset, study.split, resources)
    result_rows = []
    pretrained = []
    for row, own_seeds, files in zip(rows, seeds, outside, strict=True):
        file_keys = [file.key for file in files]
        if row.declared.captioner:
            pretrained.append(_request(row.declared, settings[0], study.split, resources))
            file_keys = [pretrained[-1].key]
        update = {
            "runs": [run.id for captioning in own_seeds for run in captioning.runs],
            "file_keys": file_keys,
            "budget": _budget(row.first_run.settings, dataset) if row.first_run else "",
            "doubts": [*row.result.doubts, *(doubt for file in files for doubt in file.doubts)],
        }
        result_rows.append(row.result.model_copy(update=update))

    reference_counts: dict[str, int | None] = {f"c{count}": count for count in study.references}
    if not reference_counts:
        reference_counts = {ALL_REFERENCES: settings[0].score.max_refs}

    outline = StudyResult(
        name=name,
        arguments=[name],
        title=study.title,
        note=study.note,
        profile=workspace.profile_name,
        profile_description=workspace.profile.description,
        data=_data_summary(dataset, settings[0].data.path, rows),
        data_settings=settings[0].data,
        split=study.split,
        published=study.published,
        metrics=metrics,
        metric=study.metric,
        lower_is_better=[name for name in metrics if not known[name].higher_is_better],
        spice="SPICE" in metrics and workspace.params.spice is not None,
        references=list(reference_counts),
        rows=with_controls(result_rows, [row.declared for row in rows]),
        verdicts=[Verdict(claim=claim) for claim in study.claims],
        photos=workspace.params.photos,
        illustrated=study.figures,
    )
    for claim in study.claims:
        outline.rows_of(claim)  # refuses a claim about rows that the table lacks
    return Experiment(
        outline=outline,
        seeds=seeds,
        split=study.split,
        data=settings[0].data,
        reference_counts=reference_counts,
        diagnostics=study.diagnostics,
        pretrained=pretrained,
    )


def expand_recipe(recipe: RecipeFile, typed: Values, resources: Resources) -> list[Captioning]:
    """Return the single run that `bench train` makes, once for each split that it decodes."""
    names = setting_names(resources.models.entry(recipe.model))
    literal = names.expand(restored(recipe.set, resources.workspace)) | names.expand(typed)
    resolved = resolve(recipe.model, resources, typed=literal)
    warn_of_ignored([resolved], typed)
    _warn_of_copies([recipe.model], resources)
    settle(resolved.doubts, resources.as_is)

    run = name_run(resolved, resources)
    dataset = resources.dataset(run.settings.data)
    return [own_captioning(run, split) for split in HELD_OUT if dataset.rows(split)]


def metric_columns(study: Study, resources: Resources) -> list[str]:
    """Return a study's columns: those that it lists, and any other that it judges rows by."""
    known = by_column(resources.scorer.known)
    judged = [study.metric, *(claim.metric for claim in study.claims)]
    for column in [*(study.metrics or []), *judged]:
        if column not in known:
            raise unknown("metric", column, known)
    if study.metric == "SPICE" and resources.workspace.params.spice is None:
        raise UserError("SPICE is off. `bench setup-spice DIR` prints the line for params.yaml.")

    columns = study.metrics or [name for name, metric in known.items() if not metric.needs_setup]
    # CIDEr is always computed, so a study that leaves out its column can still be judged by it.
    return list(dict.fromkeys([*columns, *(name for name in judged if name != "CIDEr")]))


def _warn_of_copies(models: Sequence[str], resources: Resources) -> None:
    for model in dict.fromkeys(models):
        warning = unscaled_copy_warning(model, resources)
        if warning:
            warn(warning)


def _shared_dataset(settings: Sequence[RunSettings], resources: Resources) -> Dataset:
    """Return the rows' dataset. Numbers from different data must never share a column."""
    used = {(resources.dataset(each.data).key, each.score) for each in settings}
    if len(used) > 1:
        raise UserError("A table's rows must share data and references. Sweep each on its own.")
    return resources.dataset(settings[0].data)


def _name_seeds(row: ResolvedRow, study: Study, resources: Resources) -> list[Captioning]:
    """Return a captioning for each seed. The members of ensembles take consecutive seeds."""
    if row.imported:
        return [name_captioning(row.imported, study.split, resources)]
    if row.first_run is None:
        return []
    captionings = []
    for place in range(row.result.seeds):
        start = row.first_run.settings.seed + place * study.ensemble
        members = [row.first_run.with_seed(start + member) for member in range(study.ensemble)]
        captionings.append(name_captioning(members, study.split, resources))
    return captionings


def _scores_files_and_trains_nothing(study: Study) -> bool:
    others = [row for row in study.rows if not (row.files or row.runs or row.captioner)]
    trains = any(row.model or study.model for row in others)
    return any(row.files for row in study.rows) and not trains


def _outside_files(
    rows: Sequence[ResolvedRow], dataset: Dataset, split: Split, resources: Resources
) -> list[list[Outside]]:
    """Take each row's predictions files into the store. Every row must have the same images."""
    whole = any(row.result.seeds and not row.result.files for row in rows)
    by_row = []
    for row in rows:
        columns = Wanted("predictions", row.declared.image_column, row.declared.column)
        paths = map(Path, row.result.files)
        files = [store_outside(path, columns, dataset, split, resources, whole) for path in paths]
        row.declared.settle((doubt for file in files for doubt in file.doubts), resources.as_is)
        by_row.append(files)
    if len({tuple(file.images) for files in by_row for file in files}) > 1:
        raise UserError(
            "A table's predictions must cover the same images. Add the missing captions, or take "
            "the images that two files have with `bench compare --shared-images`."
        )
    return by_row


def _request(
    row: Row, shared: RunSettings, split: Split, resources: Resources
) -> PretrainedCaptioning:
    """Return the request for the captions of a pretrained captioner's row."""
    settings = captioner_settings(row)
    data = resources.dataset(shared.data).key
    return PretrainedCaptioning(
        settings=settings,
        data=shared.data,
        split=split,
        precision=shared.precision,
        key=pretrained_key(settings, data, split, shared.precision, resources.store),
        as_is=row.as_is,
    )


def _budget(settings: RunSettings, dataset: Dataset) -> str:
    """Say how many images and epochs a run is trained with."""
    images = settings.data.train_images or len(dataset.captioned_rows("train"))
    return f"Trained on {images:,} images. Epochs: {settings.epochs_in_words()}."


def _data_summary(dataset: Dataset, path: str, rows: Sequence[ResolvedRow]) -> DataSummary:
    images: dict[str, int] = {split: len(dataset.rows(split)) for split in SPLITS}
    limits = [run.settings.data.train_images or 0 for run in first_runs(rows)]
    if limits and all(limits):
        images["train"] = max(limits)
    name = DEMO_DATA if path == DEMO else Path(path).absolute().name
    return DataSummary(key=dataset.key, name=name, images=images, doubts=dataset.doubts)
