"""The machine and software that a result was made with."""

import platform
import subprocess
from functools import cache
from importlib.metadata import version
from typing import Any

import torch

from bench import ranks
from bench.device import default_device

_PACKAGES = ("captionbench", "torch", "torchvision", "timm", "transformers", "numpy", "pillow")


def environment() -> dict[str, Any]:
    return _fixed() | {"threads": torch.get_num_threads(), "ranks": ranks.count()}


@cache
def _fixed() -> dict[str, Any]:
    cuda = default_device().type == "cuda"
    commit = _git("rev-parse", "HEAD")
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": torch.cuda.get_device_name() if cuda else "cpu",
        "packages": {name: version(name) for name in _PACKAGES},
        "git_commit": commit,
        "git_dirty": bool(_git("status", "--porcelain", "--untracked-files=no"))
        if commit
        else None,
    }


def _git(*arguments: str) -> str | None:
    """None outside a repository, or without git."""
    try:
        result = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return result.stdout.strip()
