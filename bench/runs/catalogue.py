"""The registry as `bench models` lists it."""

from pathlib import Path
from typing import Any

import torch

from bench.features.sources import Sources
from bench.registry import Models
from bench.runs.departures import input_remarks
from bench.runs.spec import recipe_settings
from bench.storage.store import Store


def describe_model(models: Models, name: str) -> dict[str, Any]:
    """At the published recipe and vocabulary. No weights are downloaded or allocated."""
    about = models.entry(name).about
    settings, model_settings = recipe_settings(models, name)
    sources = Sources(model_settings, settings, Store(Path()))  # which stays unused
    widths = {input_name: source.usual_width() for input_name, source in sources.stored.items()}
    widths["caption_graphs"] = about.vocabulary  # a label for each word
    with torch.device("meta"):
        model = models.build(name, model_settings, sources.context(about.vocabulary, widths, False))
    return {
        "name": name,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "inputs": list(model_settings.inputs()),
        "departures": about.departures + input_remarks(settings, model_settings),
    }
