"""Finding the settings that a run accepts and then never reads.

A table that varies one would show a single result several times, as if it had been a comparison.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bench.config.overrides import short_name
from bench.config.settings import DEMO, PassSettings, RunSettings
from bench.errors import UserError
from bench.progress import say
from bench.runs.departures import detected_inputs
from bench.runs.spec import Spec

_HOW_NOT_WHAT = {*PassSettings.model_fields, "decode.batch_images"}
_WHICH_BOXES = ("detector.min_score", "detector.min_regions", "detector.max_regions")
_READ_FOR = {
    "vit": "pixels",
    "cnns": "cnns",
    "attributes": "attributes",
    "graphs.images": "relations",
    "graphs.predicates": "relations",
    "graphs.captions": "caption_graphs",
}


def refuse_ignored(specs: Sequence[Spec], names: Iterable[str]) -> None:
    """Refuse to sweep or search a setting that none of these runs reads."""
    for name in names if specs else []:
        dotted = specs[0].dotted(name)
        if dotted in _HOW_NOT_WHAT:
            raise UserError(f"{name} changes how a run is computed, not its result. Use --set.")
        reasons = [why_ignored(spec, dotted) for spec in specs]
        if all(reasons):
            raise UserError(f"{name} has no effect: {reasons[0]}.")


def warn_of_ignored(specs: Sequence[Spec], typed: Mapping[str, Any]) -> None:
    """Warn of each typed setting that none of these runs reads."""
    for name in typed if specs else []:
        dotted = specs[0].dotted(name)
        reasons = [why_ignored(spec, dotted) for spec in specs]
        if all(reasons):
            say(f"Warning: {short_name(name)} has no effect: {reasons[0]}.")


def why_ignored(spec: Spec, dotted: str) -> str | None:
    """Return why a run's captions do not depend on a setting, or None if they may."""
    settings = spec.settings
    section, _, name = dotted.partition(".")
    if section == "phases":
        phase = name.partition(".")[0]
        if phase not in settings.phases_to_run():
            return f"the run ends before that phase. Add --set stage={phase}"
    model = spec.model_settings
    has_graphs = bool(settings.graphs and settings.graphs.images)
    inputs = (*model.inputs(), *model.optional_inputs())
    supplied = [each for each in inputs if each != "relations" or has_graphs]
    if section == "model" and name in model.unused_settings(supplied):
        return f"with its other settings, {spec.model} does not use it"
    if section in ("imported", "detector"):
        return _why_features_ignore(spec, dotted)
    if dotted == "data.demo_images" and settings.data.path != DEMO:
        return "the data are not the demo's"
    if dotted in ("data.images", "data.skip_bad_images") and settings.data.without_images:
        return "data.without_images is set"

    needed = _READ_FOR.get(section) or _READ_FOR.get(dotted)
    if needed is not None and needed not in inputs:
        return f"{spec.model} does not read {needed}"
    if dotted == "graphs.predicates" and not has_graphs:
        return "graphs.images names no file"
    return None


def _why_features_ignore(spec: Spec, dotted: str) -> str | None:
    imported = spec.settings.imported
    read = set(detected_inputs(spec.settings, spec.model_settings))
    if not read:
        return f"{spec.model} reads no grid, regions or boxes"
    from_files = {name for name in read if imported.source(name)}
    from_detector = read - from_files
    reads = f"{spec.model} reads {' and '.join(sorted(read))}"

    if dotted.startswith("detector."):
        if not from_detector:
            return f"{reads} from imported files"
        if dotted in _WHICH_BOXES and from_detector == {"grid"}:
            return f"{spec.model} takes only the grid from the detector"
    elif dotted == "imported.max_regions":
        if not from_files - {"grid"}:
            return f"{spec.model} reads no imported regions"
    elif not _moves_an_input(spec.settings, dotted.removeprefix("imported."), read):
        return f"{reads}, which would not come from there"
    return None


def _moves_an_input(settings: RunSettings, name: str, read: set[str]) -> bool:
    """Tell whether another path in this `imported` setting would be read for one of the inputs."""
    changed = settings.imported.model_copy(update={name: "another file"})
    return any(changed.source(each) != settings.imported.source(each) for each in read)
