"""Finding the settings that a run accepts and then never reads.

A table that varies one would show a single result several times, as if it had been a comparison.
"""

from collections.abc import Iterable, Sequence

from bench.config.overrides import short_name
from bench.config.schema import replaced
from bench.config.settings import DEMO, Role, RunSettings, ScstPhase, role_of, weighted
from bench.errors import UserError
from bench.experiment.expand.departures import detected_inputs, possible_inputs
from bench.experiment.expand.settings import Resolved
from bench.progress import warn

_WHICH_BOXES = ("detector.min_score", "detector.min_regions", "detector.max_regions")
_READ_FOR = {
    "vit": "pixels",
    "cnns": "cnns",
    "attributes": "attributes",
    "graphs.images": "relations",
    "graphs.predicates": "relations",
    "graphs.captions": "caption_graphs",
}


def refuse_ignored(runs: Sequence[Resolved], swept: Iterable[str]) -> None:
    """Refuse to sweep or search a setting that none of these runs reads."""
    if not runs:
        return
    for name in swept:
        if role_of(runs[0].dotted(name)) is Role.COMPUTATION:
            raise UserError(f"{name} changes how a run is computed, not its result. Use --set.")
        reason = _why_all_ignore(runs, name)
        if reason:
            raise UserError(f"{name} has no effect: {reason}.")


def warn_of_ignored(runs: Sequence[Resolved], typed: Iterable[str]) -> None:
    """Warn of typed settings that no run reads."""
    if not runs:
        return
    for name in typed:
        reason = _why_all_ignore(runs, name)
        if reason:
            warn(f"{short_name(name)} has no effect: {reason}.")


def _why_all_ignore(runs: Sequence[Resolved], name: str) -> str | None:
    dotted = runs[0].dotted(name)
    reasons = [why_ignored(run, dotted) for run in runs]
    return reasons[0] if all(reasons) else None


def why_ignored(run: Resolved, dotted: str) -> str | None:
    """Return why a run's captions do not depend on a setting, or None if they may."""
    settings = run.settings
    section, _, name = dotted.partition(".")
    if section == "phases":
        phase = name.partition(".")[0]
        if phase not in settings.phases_to_run():
            return f"the run ends before that phase. Add --set stage={phase}"
        own = settings.phases[phase]
        if name.endswith(".patience_after_decay") and not own.patience:
            return "the phase has no patience"
        reason = _why_phase_ignores(run, phase, name.split(".")[1])
        if reason:
            return reason
    if section == "decode":
        return settings.decode.unused().get(name)
    if dotted == "vocabulary.min_count" and (settings.vocabulary.tokenizer or settings.start_from):
        return "the vocabulary is not made from the training captions"
    has_graphs = bool(settings.graphs and settings.graphs.images)
    inputs = possible_inputs(run.model_settings)
    supplied = [each for each in inputs if each != "relations" or has_graphs]
    if section == "model" and name in run.model_settings.unused_settings(supplied):
        return f"with its other settings, {run.model} does not use it"
    if section in ("imported", "detector"):
        return _why_features_ignore(run, dotted)
    if dotted == "vit.dropout" and settings.vit and settings.vit.frozen:
        return "the ViT is frozen"
    if dotted == "data.demo_images" and settings.data.path != DEMO:
        return "the data are not the demo's"
    if dotted in ("data.images", "data.skip_bad_images") and settings.data.without_images:
        return "data.without_images is set"

    needed = _READ_FOR.get(section) or _READ_FOR.get(dotted)
    if needed is not None and needed not in inputs:
        return f"{run.model} does not read {needed}"
    if dotted == "graphs.predicates" and not has_graphs:
        return "graphs.images names no file"
    return None


def _why_phase_ignores(run: Resolved, phase: str, name: str) -> str | None:
    own = run.settings.phases[phase]
    vit = run.settings.vit
    if name in ("encoder_lr", "frozen_epochs", "augment"):
        if vit is None or "pixels" not in possible_inputs(run.model_settings):
            return f"{run.model} does not read pixels"
        if vit.frozen:
            return "the ViT is frozen, and its output stored. Add --set vit.frozen=false"
    if name in ("inverse_sqrt", "decay", "decay_every") and own.schedule == "cosine":
        return "the schedule is cosine"
    if name == "reward_end" and isinstance(own, ScstPhase) and "CIDEr" not in weighted(own.reward):
        return "the reward has no CIDEr"
    return None


def _why_features_ignore(run: Resolved, dotted: str) -> str | None:
    imported = run.settings.imported
    read = set(detected_inputs(run.settings, run.model_settings))
    if not read:
        return f"{run.model} reads no grid, regions or boxes"
    from_files = {name for name in read if imported.source(name)}
    from_detector = read - from_files
    reads = f"{run.model} reads {' and '.join(sorted(read))}"

    if dotted.startswith("detector."):
        if not from_detector:
            return f"{reads} from imported files"
        if dotted in _WHICH_BOXES and from_detector == {"grid"}:
            return f"{run.model} takes only the grid from the detector"
    elif dotted in ("imported.max_regions", "imported.unreadable"):
        if not from_files - {"grid"}:
            return f"{run.model} reads no imported regions"
    elif not _moves_an_input(run.settings, dotted.removeprefix("imported."), read):
        return f"{reads}, which would not come from there"
    return None


def _moves_an_input(settings: RunSettings, name: str, read: set[str]) -> bool:
    """Tell whether another path in this `imported` setting would be read for one of the inputs."""
    changed = replaced(settings.imported, **{name: "another file"})
    return any(changed.source(each) != settings.imported.source(each) for each in read)
