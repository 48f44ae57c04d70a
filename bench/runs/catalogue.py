"""The registry as `bench models` lists it."""

from pathlib import Path
from typing import Any

import torch

from bench.features.sources import Sources
from bench.registry import Models
from bench.runs.spec import recipe_settings
from bench.storage.store import Store

_PUBLISHED_WIDTHS = {"grid": 2048, "regions": 2048, "patches": 768, "boxes": 4}


def describe_model(models: Models, name: str) -> dict[str, Any]:
    """At the published recipe and vocabulary. No weights are downloaded or allocated."""
    about = models.entry(name).about
    settings, model_settings = recipe_settings(models, name)
    sources = Sources(model_settings.inputs(), settings, Store(Path()))  # which stays unused
    widths = {source: _PUBLISHED_WIDTHS.get(source, 1) for source in sources.stored}
    with torch.device("meta"):
        model = models.build(name, model_settings, sources.context(about.vocabulary, widths, False))
    return {
        "name": name,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "inputs": list(model_settings.inputs()),
        "departures": about.departures,
    }
