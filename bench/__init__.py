"""Reproduce and ablate the CPTR and FPDT image-captioning papers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench.errors import BenchError, UserError

if TYPE_CHECKING:
    from bench.api import compare, load_run, results, score
    from bench.config.settings import SpiceSettings

__all__ = ["BenchError", "SpiceSettings", "UserError", "compare", "load_run", "results", "score"]


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that the command line starts quickly."""
    if name in __all__:
        return getattr(import_module("bench.api"), name)
    raise AttributeError(f"module 'bench' has no attribute {name!r}")
