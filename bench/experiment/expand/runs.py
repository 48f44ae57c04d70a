"""Naming a run: from its resolved settings and its data to all of its keys."""

from collections.abc import Sequence

from bench.config.settings import DEMO, Split
from bench.experiment.expand.settings import Resolved
from bench.experiment.inputs import RunInputs, open_inputs
from bench.experiment.resources import Resources
from bench.experiment.values import Captioning
from bench.store.chain import MemberIdentity, key_in_precision, predictions_key, run_id, scores_key
from bench.store.records import RunSpec
from bench.store.revisions import revision

HELD_OUT: tuple[Split, ...] = ("val", "test")


def name_captioning(members: Sequence[Resolved], split: Split, resources: Resources) -> Captioning:
    """Name the runs that decode a split together, and their captions. Nothing is computed."""
    inputs = [open_inputs(member.model, member.settings, resources) for member in members]
    runs = []
    for member, own_inputs in zip(members, inputs, strict=True):
        runs.append(_run_spec(member, own_inputs, resources.workspace.profile_name))

    identities = [own_inputs.identity() for own_inputs in inputs]
    key = _captions_key(identities, inputs[0], split)
    return Captioning(runs=runs, split=split, key=key)


def name_run(resolved: Resolved, resources: Resources) -> RunSpec:
    """Name one run. Nothing is computed."""
    inputs = open_inputs(resolved.model, resolved.settings, resources)
    return _run_spec(resolved, inputs, resources.workspace.profile_name)


def own_captioning(run: RunSpec, split: Split) -> Captioning:
    """Return the request for a split's captions from this run alone."""
    return Captioning(runs=[run], split=split, key=run.predictions[split])


def _run_spec(resolved: Resolved, inputs: RunInputs, profile: str) -> RunSpec:
    settings = resolved.settings
    identity = inputs.identity()
    predictions = {}
    scores = {}
    for split in HELD_OUT:
        predictions[split] = _captions_key([identity], inputs, split)
        scores[split] = scores_key(predictions[split], settings.score.max_refs)

    return RunSpec(
        id=run_id(scores),
        model=resolved.model,
        profile=profile,
        settings=settings,
        departures=resolved.departures,
        code=identity.code,
        revisions=_revisions(inputs),
        data=inputs.dataset.key,
        checkpoints=inputs.checkpoint_keys(),
        predictions=predictions,
        scores=scores,
        doubts=[*inputs.dataset.doubts, *resolved.doubts],
    )


def _captions_key(members: Sequence[MemberIdentity], first: RunInputs, split: Split) -> str:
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
