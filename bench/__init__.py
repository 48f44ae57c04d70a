"""Reproduce and ablate the CPTR and FPDT image-captioning papers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench import started  # noqa: F401 (it notes the time)
from bench.errors import BenchError, UserError

if TYPE_CHECKING:
    from bench.api import (
        ablate,
        captions,
        compare,
        costs,
        curves,
        load_run,
        rank,
        results,
        score,
        search,
        train,
    )
    from bench.config.settings import SpiceSettings
    from bench.features.extractor import FeatureExtractor
    from bench.layers.objectives import Loss, Reward
    from bench.metrics.clipscore import ClipScore
    from bench.metrics.registry import Metric
    from bench.readers.reader import Reader
    from bench.training.loggers import Logger

__all__ = [
    "BenchError",
    "ClipScore",
    "FeatureExtractor",
    "Logger",
    "Loss",
    "Metric",
    "Reader",
    "Reward",
    "SpiceSettings",
    "UserError",
    "ablate",
    "captions",
    "compare",
    "costs",
    "curves",
    "load_run",
    "rank",
    "results",
    "score",
    "search",
    "train",
]

_MODULES = {
    "ClipScore": "bench.metrics.clipscore",
    "FeatureExtractor": "bench.features.extractor",
    "Reader": "bench.readers.reader",
    "Logger": "bench.training.loggers",
    "Loss": "bench.layers.objectives",
    "Reward": "bench.layers.objectives",
    "Metric": "bench.metrics.registry",
    "SpiceSettings": "bench.config.settings",
}


def __getattr__(name: str) -> Any:
    """Load the API on its first use, so that the command line starts quickly."""
    if name in __all__:
        return getattr(import_module(_MODULES.get(name, "bench.api")), name)
    if name == "api":
        return import_module("bench.api")
    raise AttributeError(f"module 'bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
