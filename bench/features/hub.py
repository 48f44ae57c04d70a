"""Finding and loading a pretrained model's files, in a folder or on the Hugging Face hub."""

import re
from pathlib import Path
from typing import Any

from bench.errors import UserError, first_few
from bench.progress import say
from bench.store.files import read_json
from bench.store.keys import digest, file_checksum

CONFIG = "config.json"
WEIGHTS_FILE = "model.safetensors"
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In the order in which transformers prefers them. It reads the second without running code."""


def model_folder(name: str) -> Path:
    """Return a model's folder, or its copy in the hub's cache. A whole copy needs no network."""
    if Path(name).is_dir():
        if not (Path(name, CONFIG).is_file() and weight_files(Path(name))):
            raise UserError(f"The model folder {name} needs a {CONFIG} and all its weights.")
        return Path(name)

    from huggingface_hub import snapshot_download

    repository, revision = _repository_and_revision(name)
    try:
        config = cached_copy(name, CONFIG)
        if config and _is_whole(config.parent):
            return config.parent
        say(f"Downloading {name}.")
        snapshot_download(repository, revision=revision, allow_patterns=_SMALL_FILES)
        for pattern in _WEIGHTS:
            folder = Path(
                snapshot_download(repository, revision=revision, allow_patterns=[pattern])
            )
            if weight_files(folder) and (folder / CONFIG).is_file():
                return folder
    except Exception as error:  # the client raises its own, its HTTP library's and OS errors
        raise UserError(
            f"{name} is no folder here, and the hub does not give it: {error}\nCheck the name. On "
            "a machine without network, share the HF_HOME of one that has downloaded it."
        ) from error
    raise UserError(f"The hub's {name} lacks a {CONFIG} or weights that transformers or timm read.")


def hub_file(name: str, file: str = WEIGHTS_FILE) -> Path:
    """Return one file of a model's folder or hub repository. A cached copy needs no network."""
    if Path(name).is_dir():
        if not Path(name, file).is_file():
            raise UserError(f"The model folder {name} has no {file}.")
        return Path(name, file)

    from huggingface_hub import hf_hub_download

    repository, revision = _repository_and_revision(name)
    try:
        cached = cached_copy(name, file)
        if cached:
            return cached
        say(f"Downloading {file} of {name}.")
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the client raises its own, its HTTP library's and OS errors
        raise UserError(
            f"Cannot get {file} of {name}: {error}\nOn a machine with network, run "
            "`bench features --weights-only` with the same settings and share its HF_HOME."
        ) from error


def cached_copy(name: str, file: str) -> Path | None:
    """Return the copy of a repository's file in the hub's cache, if a whole one is there."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _repository_and_revision(name)
    found = try_to_load_from_cache(repository, file, revision=revision)
    return Path(found) if isinstance(found, str) and _keep_if_whole(Path(found)) else None


def commit_of(folder: Path) -> str | None:
    """Return the hub's commit that a folder in its cache is a copy of."""
    return folder.name if folder.parent.name == "snapshots" else None


def _repository_and_revision(name: str) -> tuple[str, str | None]:
    """Part `org/model@COMMIT`. A branch or a tag may stand for the commit."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


def _keep_if_whole(cached: Path) -> bool:
    """Delete a large file of the hub's cache unless it has the SHA-256 that is its name."""
    if not cached.is_symlink():
        return True
    # The blob may be a link itself, to a file that is named by another kind of hash.
    blob = cached.parent / cached.readlink()
    if not re.fullmatch("[0-9a-f]{64}", blob.name) or file_checksum(cached) == blob.name:
        return True
    say(f"The cached {cached} is damaged, and is downloaded again.")
    for path in (cached.resolve(), blob, cached):
        path.unlink(missing_ok=True)
    return False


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


def encoder_checksum(folder: Path) -> str:
    """Return a checksum of all that an image encoder is read from: weights and configurations."""
    configurations = sorted(folder.glob("*config.json"))
    return digest([file_checksum(file) for file in [*weight_files(folder), *configurations]])


def model_checksum(folder: Path) -> str:
    """Return a checksum of every file that a model, its tokenizer and its processor may read."""
    small = {file for pattern in _SMALL_FILES for file in folder.rglob(pattern)}
    names = sorted(file.relative_to(folder).as_posix() for file in {*weight_files(folder), *small})
    return digest({name: file_checksum(folder / name) for name in names if name[0] != "."})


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
    are_whole = [_keep_if_whole(file) for file in weight_files(folder)]
    if not are_whole or not all(are_whole):
        return False
    is_of_timm = "architecture" in read_json(folder / CONFIG)
    return is_of_timm or any(folder.glob("*processor_config.json"))


def timm_file(name: str) -> Path:
    """The pretrained weights of a timm model name such as `resnet50.a1_in1k`."""
    if re.fullmatch(r"\w+\.\w+", name) and (cached := cached_copy(f"timm/{name}", WEIGHTS_FILE)):
        return cached  # every plan asks, and importing timm takes seconds
    import timm

    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"{name!r} is not a pretrained timm model: {error}") from error
    if config is None or not config.hf_hub_id:
        raise UserError(f"timm has no pretrained weights for {name!r}.")
    return hub_file(config.hf_hub_id)


def timm_overlay(name: str) -> dict[str, object]:
    """Return the `pretrained_cfg_overlay` with which timm loads a model from `timm_file`."""
    # Some configurations would have an older timm read the file as Google's .npz.
    return {"file": str(timm_file(name)), "custom_load": False}
