"""Finding the pretrained weights of a timm model."""

import re
from pathlib import Path

from bench.errors import UserError
from bench.store.hub import WEIGHTS_FILE, cached_copy, hub_file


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
