"""The machine and software that a result was made with."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from bench.launch import ranks
from bench.launch.commits import own_commit, workspace_commit
from bench.launch.device import default_device

_PACKAGES = ("captionbench", "torch", "torchvision", "timm", "transformers", "numpy", "pillow")


def environment() -> dict[str, Any]:
    """Describe this process, for a run's record."""
    on_gpu = default_device().type == "cuda"
    ours = own_commit()
    workspace = workspace_commit()
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "packages": {name: _version(name) for name in _PACKAGES},
        "captionbench_commit": ours.name,
        "captionbench_dirty": ours.is_dirty,
        "git_commit": workspace.name,
        "git_dirty": workspace.is_dirty,
        "threads": torch.get_num_threads(),
        "ranks": ranks.count(),
    }


def _version(package: str) -> str | None:
    """Return a package's version, or None if it runs from a folder without being installed."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None
