"""Opening a stored file of tensors. No code in it is ever run."""

import pickle
from math import prod
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from bench.errors import DamagedError, UserError
from bench.store.files import Format

Framework = Literal["numpy", "pt"]
WEIGHTS_FORMAT = Format("weights")
FEATURES_FORMAT = Format("features")
RESUME_FORMAT = Format("resume")


def open_tensors(path: Path, file_format: Format, framework: Framework) -> tuple[Any, int]:
    """Return the memory-mapped file and its version. A file that was cut short is refused."""
    try:
        file: Any = safe_open(path, framework)
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None
    except SafetensorError as error:
        raise DamagedError(path, str(error)) from error
    return file, file_format.version_of_tensors(file.metadata(), path)


def read_tensors(path: Path, file_format: Format, framework: Framework) -> dict[str, Any]:
    """Return all of a file's tensors by name, migrated to the current version."""
    file, version = open_tensors(path, file_format, framework)
    names = file.keys()
    return file_format.migrate({name: file.get_tensor(name) for name in names}, version)


def count_weights(path: Path) -> int:
    """Return the number of parameters in a checkpoint, from its header alone."""
    file, _ = open_tensors(path, WEIGHTS_FORMAT, "numpy")
    names = file.keys()
    return sum(prod(file.get_slice(name).get_shape()) for name in names)


def read_resume(path: Path, mmap: bool) -> Any:
    """Return the state of an unfinished phase. `mmap` spares reading its tensors."""
    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise UserError(
            f"{path} is damaged or holds more than tensors. Delete it to start the phase again."
        ) from error
    return RESUME_FORMAT.read(state, path)
