"""Reproduce and ablate the CPTR and FPDT image-captioning papers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench.errors import BenchError, UserError

if TYPE_CHECKING:
    from bench.api import compare, load_run, results, score
    from bench.api.experiments import ablate, search, train
    from bench.config.settings import SpiceSettings

__all__ = [
    "BenchError",
    "SpiceSettings",
    "UserError",
    "ablate",
    "compare",
    "load_run",
    "results",
    "score",
    "search",
    "train",
]


def __getattr__(name: str) -> Any:
    """Load the API on its first use, so that the command line starts quickly."""
    if name == "SpiceSettings":
        return import_module("bench.config.settings").SpiceSettings
    if name in ("train", "ablate", "search"):
        return getattr(import_module("bench.api.experiments"), name)
    if name in __all__:
        return getattr(import_module("bench.api"), name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
