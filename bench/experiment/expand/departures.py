"""Putting into words how a run differs from its paper."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.config.overrides import COLUMN_SETTINGS, flatten, short_name, shown
from bench.config.settings import GraphSettings, PassSettings, RunSettings
from bench.doubts import Doubt
from bench.features.vit import Vit
from bench.layers import ModelSettings

_DETECTED = ("grid", "regions", "boxes", "labels", "scores")

# These say where files are or how a result is computed, so they are no part of a paper's method.
_NOT_DEPARTURES = {
    "seed",
    "decode.batch_images",
    *PassSettings.model_fields,
    *COLUMN_SETTINGS,
    *("data.path", "data.images", "data.demo_images", "data.without_images"),
    *("data.default_split", "data.as_is"),
    *("imported.path", "imported.grid", "imported.regions", "imported.boxes"),
    *("graphs.images", "graphs.captions"),
}


def differences(paper: Mapping[str, Any], settings: RunSettings, model: ModelSettings) -> list[str]:
    """Describe each setting that is not the paper's. `paper` has its values by dotted name."""
    ours = settings.model_dump(mode="json")
    ours["phases"] = {name: ours["phases"][name] for name in settings.phases_to_run()}

    # An encoder that the model does not read is no part of the run.
    if not _reads_vit(model):
        del ours["vit"]
    if not detected_inputs(settings, model):
        del ours["detector"]

    found = []
    for name, value in flatten(ours).items():
        if value != paper[name] and name not in _NOT_DEPARTURES:
            found.append(f"{short_name(name)} = {shown(value)} (recipe: {shown(paper[name])})")
    return found


def input_remarks(settings: RunSettings, model: ModelSettings) -> list[str]:
    """Say where the inputs come from, wherever that is a stand-in or the user's own file."""
    return (
        _vit_remarks(settings, model)
        + _detector_remarks(settings, model)
        + _graph_remarks(settings, model)
    )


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


def _reads_vit(model: ModelSettings) -> bool:
    return "pixels" in possible_inputs(model)


def _vit_remarks(settings: RunSettings, model: ModelSettings) -> list[str]:
    if settings.vit is None or not _reads_vit(model):
        return []
    remarks = Vit(settings.vit).remarks()
    if settings.vit.frozen:
        remarks.append("The ViT is frozen, not trained end to end.")
        if settings.vit.pretrain == "scratch":
            remarks.append("`scratch` is a frozen random encoder, not one trained from scratch.")
    return remarks


def _detector_remarks(settings: RunSettings, model: ModelSettings) -> list[str]:
    files = {name: settings.imported.source(name) for name in detected_inputs(settings, model)}
    remarks = []
    for name, file in files.items():
        if file:
            remarks.append(f"The input {name} is imported from {Path(file).name}.")

    if settings.detector and None in files.values():
        weights = settings.detector.weights
        remark = f"The built-in detector, {Path(weights).name}, stands in for the paper's."
        if weights.startswith("facebook/detr"):
            remark += " It was trained on most of COCO's Karpathy validation and test images."
        remarks.append(remark)
    return remarks


def feature_doubts(settings: RunSettings, model: ModelSettings) -> list[Doubt]:
    """Return the doubt about a model that reads a grid and regions from different sources."""
    files = [settings.imported.source(name) for name in ("grid", "regions")]
    if not {"grid", "regions"} <= set(possible_inputs(model)) or files[0] == files[1]:
        return []
    names = [Path(file).name if file else "the detector" for file in files]
    return [Doubt("mixed_features", examples=tuple(names))]


def _graph_remarks(settings: RunSettings, model: ModelSettings) -> list[str]:
    graphs = settings.graphs or GraphSettings()
    inputs = possible_inputs(model)
    remarks = []
    if "relations" in inputs:
        remarks.append(
            f"The images' semantic graphs come from {Path(graphs.images).name}."
            if graphs.images
            else "It runs without the images' semantic graphs, which graphs.images would supply."
        )
    if "caption_graphs" in inputs:
        remarks.append(
            f"The captions' graphs come from {Path(graphs.captions).name}."
            if graphs.captions
            else "The captions' graphs come from a light rule-based parser, not from SPICE's."
        )
    return remarks
