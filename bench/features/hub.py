"""Finding and loading a pretrained model's files, in a folder or on the Hugging Face hub.

A name is a folder, or a repository that may end in `@COMMIT`. The hub is asked only for what its
cache lacks, or holds damaged.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.errors import UserError, first_few
from bench.progress import say
from bench.store.cache import kept_checksum
from bench.store.files import read_json
from bench.store.keys import digest

CONFIG = "config.json"
WEIGHTS_FILE = "model.safetensors"
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
"""In the order in which transformers prefers them. It reads the second without running code."""


def hub_file(name: str, file: str = WEIGHTS_FILE) -> Path:
    """Return one file of a model: in its folder, or else in the hub's cache."""
    if Path(name).is_dir():
        if not Path(name, file).is_file():
            raise UserError(f"The model folder {name} has no {file}.")
        return Path(name, file)

    from huggingface_hub import hf_hub_download

    with _asking_hub(name, file) as (repository, revision):
        cached = _cached_copy(repository, revision, file)
        if cached:
            return cached
        say(f"Downloading {file} of {name}.")
        return Path(hf_hub_download(repository, file, revision=revision))


def model_folder(name: str) -> Path:
    """Return the folder of a model's configuration, once its weights and processor are in it."""
    folder = hub_file(name, CONFIG).parent
    if not Path(name).is_dir() and not _is_whole(folder):
        from huggingface_hub import snapshot_download

        say(f"Downloading {name}.")
        with _asking_hub(name, "the weights") as (repository, revision):
            # The weights come last, so that an interrupted download never looks whole.
            snapshot_download(repository, revision=revision, allow_patterns=_SMALL_FILES)
            for pattern in _WEIGHTS:
                found = snapshot_download(repository, revision=revision, allow_patterns=[pattern])
                folder = Path(found)
                if weight_files(folder):
                    break
    if not weight_files(folder):
        raise UserError(
            f"The model {name} needs all its weights, as transformers or timm saves them."
        )
    return folder


@contextmanager
def _asking_hub(name: str, wanted: str) -> Iterator[tuple[str, str | None]]:
    """Yield a name's repository and its commit, branch or tag. Explain an error of the hub's."""
    repository, _, revision = name.partition("@")
    try:
        yield repository, revision or None
    except Exception as error:  # the client raises its own, its HTTP library's and OS errors
        raise UserError(
            f"Cannot get {wanted} of {name}, which is no folder here: {error}\nCheck the name. On "
            "a machine without network, share the HF_HOME of one that has downloaded it, as "
            "`bench features --weights-only` does for a run's encoders."
        ) from error


def _cached_copy(repository: str, revision: str | None, file: str) -> Path | None:
    """Return the copy of a repository's file in the hub's cache, if a whole one is there."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, file, revision=revision)
    return Path(found) if isinstance(found, str) and _keep_if_whole(Path(found)) else None


def _is_whole(folder: Path) -> bool:
    """Tell whether a cached copy has more than the single files that `hub_file` leaves."""
    are_whole = [_keep_if_whole(file) for file in weight_files(folder)]
    if not are_whole or not all(are_whole):
        return False
    is_of_timm = "architecture" in read_json(folder / CONFIG)
    return is_of_timm or any([*folder.glob("*processor_config.json"), *folder.glob("tokenizer*")])


def commit_of(folder: Path) -> str | None:
    """Return the hub's commit that a folder in its cache is a copy of."""
    return folder.name if folder.parent.name == "snapshots" else None


def _keep_if_whole(cached: Path) -> bool:
    """Delete a large file of the hub's cache unless it has the SHA-256 that is its name."""
    if not cached.is_symlink():
        return True
    # The blob may be a link itself, to a file that is named by another kind of hash.
    blob = cached.parent / cached.readlink()
    if not re.fullmatch("[0-9a-f]{64}", blob.name) or kept_checksum(cached) == blob.name:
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
    return digest([kept_checksum(file) for file in [*weight_files(folder), *configurations]])


def model_checksum(folder: Path) -> str:
    """Return a checksum of every file that a model, its tokenizer and its processor may read."""
    small = {file for pattern in _SMALL_FILES for file in folder.rglob(pattern)}
    names = sorted(file.relative_to(folder).as_posix() for file in {*weight_files(folder), *small})
    return digest({name: kept_checksum(folder / name) for name in names if name[0] != "."})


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


def timm_file(name: str) -> Path:
    """Return the pretrained weights of a timm model name such as `resnet50.a1_in1k`."""
    # Every plan asks, and importing timm takes seconds, so its usual repository is tried first.
    if re.fullmatch(r"\w+\.\w+", name):
        cached = _cached_copy(f"timm/{name}", None, WEIGHTS_FILE)
        if cached:
            return cached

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
