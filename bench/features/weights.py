"""Finding pretrained weights, on disk or on the Hugging Face hub."""

import re
from pathlib import Path

from bench.errors import UserError
from bench.progress import say

WEIGHTS_FILE = "model.safetensors"


def hub_file(repository: str, name: str = WEIGHTS_FILE) -> Path:
    """A file of a model folder or hub repository. A cached copy is used without the network."""
    if Path(repository).is_dir():
        if not (path := Path(repository, name)).is_file():
            raise UserError(f"The model folder {repository} has no {name}.")
        return path
    from huggingface_hub import hf_hub_download

    try:
        if cached := _cached(repository, name):
            return cached
        say(f"Downloading {name} of {repository}.")
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the client raises its own, its HTTP library's and OS errors
        raise UserError(
            f"Cannot get {name} of {repository}: {error}\nOn a machine with network, run "
            "`bench features --weights-only` with the same settings and share its HF_HOME."
        ) from error


def _cached(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def timm_file(name: str) -> Path:
    """The pretrained weights of a timm model name such as `resnet50.a1_in1k`."""
    if re.fullmatch(r"\w+\.\w+", name) and (cached := _cached(f"timm/{name}", WEIGHTS_FILE)):
        return cached  # every plan asks, and importing timm takes seconds
    import timm

    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"{name!r} is not a pretrained timm model: {error}") from error
    if config is None or not config.hf_hub_id:
        raise UserError(f"timm has no pretrained weights for {name!r}.")
    return hub_file(config.hf_hub_id)
