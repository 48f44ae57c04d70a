"""The models as `bench models` lists them."""

from pathlib import Path
from typing import Any

import torch

from bench.experiment.expand.departures import input_remarks
from bench.features.sources import Sources
from bench.layers.recipes import recipe_settings
from bench.layers.registry import build_model
from bench.store.store import Store
from bench.workspace.models import ModelEntry


def describe_model(entry: ModelEntry) -> dict[str, Any]:
    """Describe a model at its published recipe. No weights are downloaded or allocated."""
    settings, model_settings = recipe_settings(entry)
    sources = Sources(model_settings, settings, Store(Path()))  # the store stays unused
    widths = {name: source.usual_width() for name, source in sources.stored.items()}
    widths["caption_graphs"] = entry.about.vocabulary  # a label for each word

    with torch.device("meta"):
        context = sources.context(entry.about.vocabulary, widths, pretrained=False)
        model = build_model(entry, model_settings, context)
    return {
        "name": entry.name,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "inputs": list(model_settings.inputs()),
        "standing": entry.about.standing,
        "departures": entry.departures() + input_remarks(settings, model_settings),
    }
