"""Finding and loading a pretrained model's files, in a folder or on the Hugging Face hub."""

from pathlib import Path
from typing import Any

from bench.errors import UserError, first_few
from bench.progress import say
from bench.store.files import read_json
from bench.store.keys import digest, file_checksum

CONFIG = "config.json"
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In the order in which transformers prefers them. It reads the second without running code."""


def model_folder(name: str) -> Path:
    """Return a model's folder, or its copy in the hub's cache. A whole copy needs no network."""
    if Path(name).is_dir():
        if not (Path(name, CONFIG).is_file() and weight_files(Path(name))):
            raise UserError(f"The model folder {name} needs a {CONFIG} and all its weights.")
        return Path(name)

    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, CONFIG)
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        say(f"Downloading {name}.")
        snapshot_download(name, allow_patterns=_SMALL_FILES)
        for pattern in _WEIGHTS:
            folder = Path(snapshot_download(name, allow_patterns=[pattern]))
            if weight_files(folder) and (folder / CONFIG).is_file():
                return folder
    except Exception as error:  # the client raises its own, its HTTP library's and OS errors
        raise UserError(
            f"{name} is no folder here, and the hub does not give it: {error}\nCheck the name. On "
            "a machine without network, share the HF_HOME of one that has downloaded it."
        ) from error
    raise UserError(f"The hub's {name} lacks a {CONFIG} or weights that transformers or timm read.")


def weight_files(folder: Path) -> list[Path]:
    """Return the files of a model's weights, or none if any is missing."""
    for pattern in _WEIGHTS:
        single = folder / pattern.replace("*", "")
        index = folder / f"{single.name}.index.json"
        if single.is_file():
            return [single]
        if index.is_file():
            shards = [
                folder / name for name in sorted(set(read_json(index)["weight_map"].values()))
            ]
            if all(shard.is_file() for shard in shards):
                return shards
    return []


def model_checksum(folder: Path) -> str:
    """Return a checksum of a model's weights, and of the configuration of it and its processors."""
    configurations = sorted(folder.glob("*config.json"))
    return digest([file_checksum(file) for file in [*weight_files(folder), *configurations]])


def load_pretrained(kind: Any, folder: Path, name: str, **options: Any) -> tuple[Any, list[str]]:
    """Return a network of a transformers class, and the names of the weights that its files lack.

    Weights that do not fit the configuration are refused. `name` is what the message calls it.
    """
    network, report = kind.from_pretrained(
        folder,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # transformers' own error would not name them
        **options,
    )

    misfits = sorted(key for key, *_ in report["mismatched_keys"])
    if misfits:
        raise UserError(f"The weights of {name} do not fit its {CONFIG}: {first_few(misfits, 3)}.")
    return network, sorted(report["missing_keys"])


def _is_whole(folder: Path) -> bool:
    """Tell whether a cached copy has more than the single files that other downloads leave."""
    if not weight_files(folder):
        return False
    is_of_timm = "architecture" in read_json(folder / CONFIG)
    return is_of_timm or any(folder.glob("*processor_config.json"))
