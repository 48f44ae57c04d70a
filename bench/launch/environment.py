"""The machine and software that a result was made with."""

import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from bench.launch import ranks
from bench.launch.device import default_device

_PACKAGES = ("captionbench", "torch", "torchvision", "timm", "transformers", "numpy", "pillow")


def environment() -> dict[str, Any]:
    """Describe this process, for a run's record."""
    on_gpu = default_device().type == "cuda"
    commit = _git("rev-parse", "HEAD")
    is_dirty = bool(_git("status", "--porcelain", "--untracked-files=no")) if commit else None
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "packages": {name: _version(name) for name in _PACKAGES},
        "git_commit": commit,
        "git_dirty": is_dirty,
        "threads": torch.get_num_threads(),
        "ranks": ranks.count(),
    }


def _version(package: str) -> str | None:
    """Return a package's version, or None if it runs from a folder without being installed."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _git(*arguments: str) -> str | None:
    """Return what git prints, or None outside a repository or without git."""
    try:
        result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return result.stdout.strip()
