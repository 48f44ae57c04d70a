"""One function for each command, which has that command's name, and what else `bench` offers.

Each module loads on its first use. Only `sweeps.py` and `training.py` import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.api.frames import captions, costs, curves, results
    from bench.api.judging import compare, rank, score
    from bench.api.scoring import import_scores, power, setup_spice, spice_graphs
    from bench.api.stored import caption, export, import_, load_run, runs
    from bench.api.sweeps import ablate, search
    from bench.api.training import (
        doctor,
        evaluate,
        features,
        import_run,
        settings,
        submit,
        train,
    )
    from bench.api.workspaces import data, init, models, report, stage

_MODULES = {
    "frames": ("captions", "costs", "curves", "results"),
    "judging": ("compare", "rank", "score"),
    "scoring": ("import_scores", "power", "setup_spice", "spice_graphs"),
    "stored": ("caption", "export", "import_", "load_run", "runs"),
    "sweeps": ("ablate", "search"),
    "training": (
        *("doctor", "evaluate", "features", "import_run"),
        *("settings", "submit", "train"),
    ),
    "workspaces": ("data", "init", "models", "report", "stage"),
}

__all__ = [
    "ablate",
    "caption",
    "captions",
    "compare",
    "costs",
    "curves",
    "data",
    "doctor",
    "evaluate",
    "export",
    "features",
    "import_",
    "import_run",
    "import_scores",
    "init",
    "load_run",
    "models",
    "power",
    "rank",
    "report",
    "results",
    "runs",
    "score",
    "search",
    "settings",
    "setup_spice",
    "spice_graphs",
    "stage",
    "submit",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
