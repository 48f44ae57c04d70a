"""Opening a stored safetensors file."""

from math import prod
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from bench.errors import DamagedError
from bench.store.formats import Format

Framework = Literal["numpy", "pt"]
WEIGHTS_FORMAT = Format("weights")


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
