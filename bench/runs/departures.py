"""Putting into words how a run differs from its paper."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.config.overrides import COLUMN_SETTINGS, flatten, short_name, shown
from bench.config.settings import GraphSettings, PassSettings, RunSettings

if TYPE_CHECKING:
    from bench.layers import ModelSettings

MIXED_EXTRACTORS = (
    "Grid and regions come from different sources. Unless one network's feature map gave both, "
    "their cosine means nothing, and neither does fusion."
)
_DETECTED = ("grid", "regions", "boxes", "labels", "scores")
_NOT_DEPARTURES = {"seed", "decode.batch_images", "graphs.images", "graphs.captions"}
_NOT_DEPARTURES |= {*PassSettings.model_fields, *COLUMN_SETTINGS}
_NOT_DEPARTURES |= {f"data.{name}" for name in ("path", "images", "demo_images", "without_images")}
_NOT_DEPARTURES |= {f"imported.{name}" for name in ("path", "grid", "regions", "boxes")}


def detected_inputs(settings: RunSettings, model: "ModelSettings") -> list[str]:
    """Return the inputs that come from the detector, or from the files that replace it."""
    inputs = [*model.inputs(), *model.optional_inputs()]
    if "attributes" in inputs and settings.attributes:
        inputs.append(settings.attributes.instances)
    if "relations" in inputs:
        inputs.append("regions")
    return [name for name in dict.fromkeys(inputs) if name in _DETECTED]


def input_remarks(settings: RunSettings, model: "ModelSettings") -> list[str]:
    """Where the inputs come from, wherever that is a stand-in or the user's own file."""
    inputs, remarks = [*model.inputs(), *model.optional_inputs()], []
    if settings.vit and settings.vit.frozen:
        remarks.append("The ViT is frozen, not trained end to end.")
        if settings.vit.pretrain == "scratch":
            remarks.append("`scratch` is a frozen random encoder, not one trained from scratch.")

    files = {name: settings.imported.source(name) for name in detected_inputs(settings, model)}
    remarks += [f"The input {n} is imported from {Path(f).name}." for n, f in files.items() if f]
    if settings.detector and None in files.values():
        weights = settings.detector.weights
        remarks.append(f"The built-in detector, {Path(weights).name}, stands in for the paper's.")
        if weights.startswith("facebook/detr"):
            remarks[-1] += " It was trained on most of COCO's Karpathy validation and test images."
    if {"grid", "regions"} <= set(inputs) and files["grid"] != files["regions"]:
        remarks.append(MIXED_EXTRACTORS)

    graphs = settings.graphs or GraphSettings()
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


def differences(paper: dict[str, Any], settings: RunSettings) -> list[str]:
    """The settings that are not the paper's, which are given by their dotted names."""
    ours = settings.model_dump(mode="json")
    ours["phases"] = {name: ours["phases"][name] for name in settings.phases_to_run()}
    return [
        f"{short_name(name)} = {shown(value)} (recipe: {shown(paper[name])})"
        for name, value in flatten(ours).items()
        if value != paper[name] and name not in _NOT_DEPARTURES
    ]
