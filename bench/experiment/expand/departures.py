"""What a run reads: how it differs from its paper, and which settings have no effect on it."""

from pathlib import Path
from typing import Any

from bench.authors.keys import keys_of
from bench.config.overrides import short_name
from bench.config.settings import GraphSettings, PassSettings, RunSettings, VitSettings
from bench.departures import Departure, Remark, RemarkKind, Variant
from bench.doubts import Doubt
from bench.features.vit import Vit
from bench.layers.interface import ModelSettings
from bench.store.records import RunSpec
from bench.workspace.models import ModelEntry

_DETECTED = ("grid", "regions", "boxes", "labels", "scores")


def possible_inputs(model: ModelSettings) -> list[str]:
    """Return the inputs that a model needs, and then those that it reads if they are supplied."""
    return [*model.inputs(), *model.optional_inputs()]


def detected_inputs(settings: RunSettings, model: ModelSettings) -> list[str]:
    """Return the inputs that come from the detector, or from the files that replace it."""
    inputs = possible_inputs(model)
    if "attributes" in inputs and settings.attributes:
        inputs.append(settings.attributes.instances)
    if "relations" in inputs:
        inputs.append("regions")
    return [name for name in dict.fromkeys(inputs) if name in _DETECTED]


def feature_doubts(settings: RunSettings, model: ModelSettings) -> list[Doubt]:
    """Return the doubt about a model that reads a grid and regions from different sources."""
    files = [settings.imported.source(name) for name in ("grid", "regions")]
    if not {"grid", "regions"} <= set(possible_inputs(model)) or files[0] == files[1]:
        return []
    names = [Path(file).name if file else "the detector" for file in files]
    return [Doubt("mixed_features", examples=tuple(names))]


def import_doubts(run: RunSpec) -> list[Doubt]:
    """Return the doubt about authors' weights that an earlier version imported otherwise."""
    pads_regions = run.settings.authors and keys_of(run.model).pads_regions
    if pads_regions and "padded_regions" not in run.settings.model:
        return [Doubt("older_import", run.id, examples=("its padding",))]
    return []


def used_settings(settings: RunSettings, model: ModelSettings) -> dict[str, Any]:
    """Return the settings by dotted name, without idle phases and encoders that are not read."""
    unread = {name for name, value in settings if value is None} - set(PassSettings.model_fields)
    if "pixels" not in possible_inputs(model):
        unread.add("vit")
    if not detected_inputs(settings, model):
        unread.add("detector")
    return {
        name: value for name, value in settings.used().items() if name.split(".")[0] not in unread
    }


def model_departures(entry: ModelEntry, settings: RunSettings) -> list[Departure]:
    """Return how a model departs from its original, and each variant from the model before it."""
    values = settings.flat()
    departures: list[Departure] = []
    for each in entry.lineage:
        if len(each.lineage) > 1:
            own = {
                short_name(name): values.get(name, value)
                for name, value in each.own_changes.items()
            }
            parent = each.lineage[-2].name
            departures.append(
                Variant(
                    name=each.name, parent=parent, values=own, has_code=each.code_file.is_file()
                )
            )
        departures += [Remark(kind="quoted", subject=text) for text in each.about.departures]
    return departures


def input_departures(settings: RunSettings, model: ModelSettings) -> list[Departure]:
    """Return where the inputs come from, wherever that is a stand-in or the user's own file."""
    inputs = possible_inputs(model)
    found: list[Departure] = []
    if settings.vit and "pixels" in inputs:
        found += _of_the_vit(settings.vit)

    files = {name: settings.imported.source(name) for name in detected_inputs(settings, model)}
    for name, file in files.items():
        if file:
            found.append(Remark(kind="imported_input", subject=name, detail=Path(file).name))
    if settings.detector and None in files.values():
        weights = settings.detector.weights
        kind: RemarkKind = (
            "coco_detector" if weights.startswith("facebook/detr") else "own_detector"
        )
        found.append(Remark(kind=kind, subject=Path(weights).name))

    graphs = settings.graphs or GraphSettings()
    if "relations" in inputs:
        kind = "image_graphs" if graphs.images else "no_image_graphs"
        found.append(Remark(kind=kind, subject=Path(graphs.images or "").name))
    if "caption_graphs" in inputs:
        kind = "caption_graphs" if graphs.captions else "parsed_graphs"
        found.append(Remark(kind=kind, subject=Path(graphs.captions or "").name))
    return found


def _of_the_vit(settings: VitSettings) -> list[Remark]:
    facts = Vit(settings).facts()
    found = []
    if facts.bare_weights:
        found.append(Remark(kind="bare_weights"))
    if facts.other_resolution:
        run, asked = str(facts.other_resolution), str(settings.resolution)
        found.append(Remark(kind="other_resolution", subject=run, detail=asked))
    if facts.ignores_dropout:
        found.append(Remark(kind="unused_dropout"))
    if settings.frozen:
        found.append(Remark(kind="frozen_vit"))
    if settings.frozen and settings.is_random:
        found.append(Remark(kind="frozen_at_random"))
    return found
