"""A table's columns: its metrics, its slices and the other datasets that it is scored on."""

from collections.abc import Sequence
from dataclasses import replace

from bench.config.schema import replaced
from bench.config.settings import DataSettings, RunSettings, Split
from bench.data.prepare import read_dataset
from bench.doubts import Doubt
from bench.errors import UserError
from bench.experiment.expand.naming import captions_key, name_hub_captioning
from bench.experiment.inputs import open_inputs, seen_images
from bench.experiment.resources import Resources
from bench.experiment.study import OtherDataset, Row, Study
from bench.experiment.table import DataSummary, OtherData
from bench.experiment.values import AnyCaptioning, Captioning
from bench.features.source import TrainingSet
from bench.features.sources import Sources
from bench.metrics.registry import named_columns
from bench.metrics.slices import Sliced, Slicer
from bench.store.records import RunSpec


def metric_columns(study: Study, data: DataSettings, resources: Resources) -> list[str]:
    """Return a study's columns: those that it lists, and any other that it judges rows by."""
    default = [name for name in resources.default_columns(data) if name != "SPICE"]
    return _columns(study.metrics or default, [*study.references, ""], study, resources)


def _columns(
    names: Sequence[str], labels: Sequence[object], study: Study, resources: Resources
) -> list[str]:
    """Return the named columns, with those in which rows are judged on these labels."""
    labels = [f"c{label}" if isinstance(label, int) else label for label in labels]
    judged = [study.metric, *(each.metric for each in study.claims if each.references in labels)]
    # CIDEr is always computed, so a study that leaves out its column can still be judged by it.
    columns = named_columns(
        [*names, *(name for name in judged if name != "CIDEr")], resources.scorer.known
    )
    resources.scorer.check_columns([name for name in columns if name != "SPICE"])
    return columns


def check_judged(study: Study, resources: Resources) -> None:
    """Refuse metrics that are unknown, or that cannot judge the rows."""
    named_columns(study.metrics or [], resources.scorer.known)
    for claim in study.claims:
        resources.scorer.check_judging(claim.metric, may_be_off=True)
    resources.scorer.check_judging(study.metric)
    labels = ["", *(f"c{count}" for count in study.references), *study.slices, *study.datasets]
    if len(set(labels)) < len(labels):
        raise UserError("Each of a study's slices and datasets needs a name of its own.")


def slices_of(
    study: Study,
    images: Sequence[str],
    data: DataSettings,
    max_refs: int | None,
    resources: Resources,
) -> dict[str, Sliced]:
    """Return the study's slices of these images."""
    dataset = resources.dataset(data)
    references = {image.id: image.references[:max_refs] for image in dataset.manifest.images}
    slicer = Slicer(
        images=images,
        references=[references[image] for image in images],
        index=dataset.index,
        objects=resources.scorer.objects,
        with_column=lambda column: read_dataset(data, resources.store, group=column).images,
    )
    found = slicer.sliced(study.slices, lambda rule: rule.metrics or [study.metric])
    for label in found.keys() & {*study.datasets, *(f"c{count}" for count in study.references)}:
        raise UserError(f"{label} names both a slice and other columns. Rename one.")
    return {
        label: replaced(each, metrics=_columns(each.metrics, [label], study, resources))
        for label, each in found.items()
    }


def other_datasets(study: Study) -> dict[str, OtherDataset]:
    """Return the study's other datasets. One that has no splits is scored whole."""
    found = {}
    for label, other in study.datasets.items():
        split = other.split or study.split
        data = replaced(other.data, default_split=other.data.default_split or split)
        found[label] = replaced(other, split=split, data=data)
    return found


def described(label: str, other: OtherDataset, study: Study, resources: Resources) -> OtherData:
    """Read another dataset, and return what the table keeps of it."""
    dataset = resources.dataset(other.data)
    split = _split(other)
    rows = dataset.captioned_rows(split)
    if not rows:
        raise UserError(f"The dataset {label} has no captioned {split} images. Give it a `split`.")
    metrics = _columns(other.metrics or [study.metric], [label], study, resources)
    for metric in resources.scorer.further_metrics(metrics).values():
        metric.check_images([dataset.ids[row] for row in rows])
    summary = DataSummary.of(dataset.key, other.data)
    return OtherData(
        data=replaced(summary, images={split: len(rows)}, doubts=dataset.doubts),
        settings=other.data,
        split=split,
        max_refs=other.max_refs,
        metrics=metrics,
    )


def name_elsewhere(
    row: Row,
    seeds: Sequence[AnyCaptioning],
    label: str,
    other: OtherDataset,
    shared: RunSettings,
    resources: Resources,
) -> tuple[list[AnyCaptioning], list[Doubt]]:
    """Name each seed's captions of another dataset. Someone's file has none."""
    split = _split(other)
    if row.captioner:
        return [name_hub_captioning(row, replaced(shared, data=other.data), split, resources)], []

    dataset = resources.dataset(other.data)
    named: list[AnyCaptioning] = []
    for seed in seeds:
        if isinstance(seed, Captioning):
            key = _key_elsewhere(seed.runs, label, other, resources)
            named.append(Captioning(key=key, runs=seed.runs, split=split, elsewhere=other))
    doubts = []
    for seed in named[:1]:
        doubts += seen_images(seed.runs[0], dataset, split, resources.store)
    row.settle(doubts, resources.as_is)
    return named, doubts


def _key_elsewhere(
    runs: Sequence[RunSpec], label: str, other: OtherDataset, resources: Resources
) -> str:
    identities = []
    for run in runs:
        inputs = open_inputs(run.model, run.settings, resources)
        identity = inputs.identity()
        # Such files go by ids, which mean other images in another dataset.
        if any("imported" in each for each in identity.features.values()) and not other.imported:
            raise UserError(
                f"{run.model} reads feature files, so {label} needs its own `imported`."
            )
        if run.settings.graphs and run.settings.graphs.images and not other.graphs:
            raise UserError(f"{run.model} reads graphs.images, so {label} needs its own `graphs`.")

        training = TrainingSet(inputs.dataset, inputs.train_rows)
        settings = other.applied_to(run.settings)
        root = resources.workspace.root
        sources = Sources(inputs.model_settings, settings, inputs.store, training, root=root)
        identities.append(identity._replace(features=sources.stored_identities()))
    inputs = replace(inputs, dataset=resources.dataset(other.data))
    return captions_key(identities, inputs, _split(other))


def _split(other: OtherDataset) -> Split:
    assert other.split is not None
    return other.split
