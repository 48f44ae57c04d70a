"""Naming runs and captions: from resolved settings, a file or a captioner to all of their keys."""

from collections.abc import Sequence
from pathlib import Path

from bench.config.settings import DEMO, RunSettings, Split
from bench.data.manifest import Dataset
from bench.doubts import Doubt, settle
from bench.errors import UserError, first_few
from bench.experiment.captioners import captioner_settings, pretrained_key
from bench.experiment.expand.settings import Resolved
from bench.experiment.inputs import RunInputs, open_inputs, seen_images
from bench.experiment.resources import Resources
from bench.experiment.study import Row
from bench.experiment.values import Captioning, FileCaptioning, HubCaptioning
from bench.readers.columns import Wanted
from bench.readers.predictions import coverage_doubts, read_predictions
from bench.store.chain import (
    MemberIdentity,
    key_in_precision,
    outside_key,
    predictions_key,
    run_id,
    scores_key,
)
from bench.store.records import RunSpec
from bench.store.revisions import revision

HELD_OUT: tuple[Split, ...] = ("val", "test")


def name_captioning(members: Sequence[Resolved], split: Split, resources: Resources) -> Captioning:
    """Name the runs that decode a split together, and their captions. Nothing is computed."""
    inputs = [open_inputs(member.model, member.settings, resources) for member in members]
    runs = []
    for member, own_inputs in zip(members, inputs, strict=True):
        runs.append(_run_spec(member, own_inputs, resources))

    identities = [own_inputs.identity() for own_inputs in inputs]
    key = captions_key(identities, inputs[0], split)
    return Captioning(runs=runs, split=split, key=key)


def name_run(resolved: Resolved, resources: Resources) -> RunSpec:
    """Name one run. Nothing is computed."""
    inputs = open_inputs(resolved.model, resolved.settings, resources)
    return _run_spec(resolved, inputs, resources)


def own_captioning(run: RunSpec, split: Split) -> Captioning:
    """Return the request for a split's captions from this run alone."""
    return Captioning(runs=[run], split=split, key=run.predictions[split])


def _run_spec(resolved: Resolved, inputs: RunInputs, resources: Resources) -> RunSpec:
    settings = resolved.settings
    identity = inputs.identity()
    predictions = {}
    scores = {}
    for split in HELD_OUT:
        predictions[split] = captions_key([identity], inputs, split)
        scores[split] = scores_key(predictions[split], settings.score.max_refs)

    seen = []
    if inputs.start:
        for split in HELD_OUT:
            seen += seen_images(inputs.start, inputs.dataset, split, inputs.store)
    settle(seen, resources.as_is)

    return RunSpec(
        id=run_id(scores),
        model=resolved.model,
        profile=resources.workspace.profile_name,
        settings=settings,
        departures=resolved.departures,
        code=identity.code,
        revisions=_revisions(inputs),
        data=inputs.dataset.key,
        checkpoints=inputs.checkpoint_keys(),
        predictions=predictions,
        scores=scores,
        doubts=[*inputs.dataset.doubts, *resolved.doubts, *seen],
    )


def captions_key(members: Sequence[MemberIdentity], first: RunInputs, split: Split) -> str:
    key = predictions_key(members, first.dataset.key, split, first.settings.decode)
    asked = first.settings.precision
    checkpoints = [member.checkpoint for member in members]
    return key_in_precision(first.store, "predictions", key, asked, made_from=checkpoints)


def _revisions(inputs: RunInputs) -> dict[str, int | str]:
    """Return the revision of each part of our code that the run depends on."""
    used = {"data", "xe", "decode", "score"} | inputs.sources.revisions()
    for phase in inputs.settings.phases_to_run().values():
        used.add(phase.objective)
    if inputs.settings.data.path == DEMO:
        used.add("demo")
    return {name: revision(name) for name in sorted(used)}


def read_file(
    path: Path, row: Row, dataset: Dataset, split: Split, resources: Resources, whole: bool
) -> tuple[FileCaptioning, list[Doubt]]:
    """Read a file's captions of a split. It may cover more images, or unless `whole`, fewer."""
    known = [dataset.manifest.images[place] for place in dataset.captioned_rows(split)]
    given = read_predictions(
        path, Wanted("predictions", row.image_column, row.column), resources.workspace.root
    )
    texts = {image.id: image.references for image in dataset.manifest.images}
    by_image = given.by_image(dataset.index, texts, needed=[image.id for image in known])
    missing = [image.id for image in known if image.id not in by_image]
    if missing and (whole or len(missing) == len(known)):
        raise UserError(
            f"{path} lacks {len(missing):,} {split} images: {first_few(missing)}. Add their "
            "captions, or compare it on its own images with `bench compare --shared-images`."
        )

    images = [image for image in known if image.id in by_image]
    captions = {image.id: by_image[image.id] for image in images}
    references = [image.references for image in images]
    doubts = [*given.doubts, *coverage_doubts(given.name, captions, known)]
    doubts += resources.scorer.doubts(given.name, captions, references, given.stored)
    return FileCaptioning(key=outside_key(dataset.key, split, captions), captions=captions), doubts


def name_hub_captioning(
    row: Row, shared: RunSettings, split: Split, resources: Resources
) -> HubCaptioning:
    """Return the request for a pretrained captioner's captions, on the other rows' data."""
    settings = captioner_settings(row)
    data = resources.dataset(shared.data).key
    return HubCaptioning(
        key=pretrained_key(settings, data, split, shared.precision, resources.store),
        settings=settings,
        data=shared.data,
        split=split,
        precision=shared.precision,
        as_is=row.as_is,
    )
