"""The papers' encoder: Google's ViT-B/16, with its weights renamed into timm's architecture.

Stored checkpoints hold timm's names for it, so this one model is not loaded by transformers.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from bench.errors import UserError
from bench.features.extractor import Normalise
from bench.features.patch_encoder import PatchEncoder
from bench.store.keys import file_checksum

BASE = "vit_base_patch16_224"
_CONFIG = {
    "model_type": "vit",
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "patch_size": 16,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
}
_PIXEL_SCALE = [0.5, 0.5, 0.5]

# These map timm's name of a weight or a layer to its name in `transformers`.
_TOP = {
    "cls_token": "embeddings.cls_token",
    "pos_embed": "embeddings.position_embeddings",
}
_OUTER = {"patch_embed.proj": "embeddings.patch_embeddings.projection", "norm": "layernorm"}
_BLOCK = {
    "norm1": "layernorm_before",
    "attn.proj": "attention.output.dense",
    "norm2": "layernorm_after",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


@dataclass(frozen=True)
class GoogleVit:
    file: Path | None
    """The weights. `scratch` has none."""
    remark: str = ""
    patch: int = 16
    has_dropout: bool = True

    def identity(self) -> dict[str, Any]:
        return {"vit": BASE, "weights": file_checksum(self.file) if self.file else None}

    def build(self, resolution: int, dropout: float, pretrained: bool) -> PatchEncoder:
        from timm.models.vision_transformer import VisionTransformer

        vit = VisionTransformer(
            img_size=resolution,
            num_classes=0,
            global_pool="",
            pos_drop_rate=dropout,
            proj_drop_rate=dropout,
            norm_layer=partial(nn.LayerNorm, eps=1e-12),  # timm's default is 1e-6
        )
        if pretrained and self.file:
            _load_weights(vit, self.file)
        return PatchEncoder(vit, Normalise(_PIXEL_SCALE, _PIXEL_SCALE))


def is_google_vit(config: dict[str, Any], processor: dict[str, Any]) -> bool:
    """Tell whether a model's two configurations describe this very architecture and scale."""
    scales = [processor.get(name, _PIXEL_SCALE) for name in ("image_mean", "image_std")]
    has_scale = scales == [_PIXEL_SCALE] * 2 and processor.get("do_normalize", True)
    return bool(has_scale) and _CONFIG.items() <= config.items()


def _load_weights(vit: Any, file: Path) -> None:
    """Load a safetensors file, in the layout of timm or of `transformers`, into a timm ViT."""
    from timm.models.vision_transformer import checkpoint_filter_fn

    try:
        weights = _timm_names(load_file(file))
        # The filter resamples the position embeddings to our resolution.
        weights = checkpoint_filter_fn(weights, vit)
        vit.load_state_dict({name: weights[name] for name in vit.state_dict()})
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise UserError(
            f"{file} does not hold safetensors weights of a ViT-B/16: {error!r:.200}. For any "
            "other encoder, name its folder, which needs a config.json."
        ) from error


def _timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a `transformers` ViT checkpoint. One in timm's layout passes through."""
    if "pos_embed" in weights:
        return weights
    theirs = {name.removeprefix("vit."): value for name, value in weights.items()}
    depth = sum(name.endswith("layernorm_before.weight") for name in theirs)

    ours = {new: theirs[old] for new, old in _TOP.items()}
    for kind in ("weight", "bias"):
        for new, old in _OUTER.items():
            ours[f"{new}.{kind}"] = theirs[f"{old}.{kind}"]

        for index in range(depth):
            block = f"blocks.{index}"
            layer = f"encoder.layer.{index}"
            for new, old in _BLOCK.items():
                ours[f"{block}.{new}.{kind}"] = theirs[f"{layer}.{old}.{kind}"]

            # timm joins the three projections of the attention into one.
            query = theirs[f"{layer}.attention.attention.query.{kind}"]
            key = theirs[f"{layer}.attention.attention.key.{kind}"]
            value = theirs[f"{layer}.attention.attention.value.{kind}"]
            ours[f"{block}.attn.qkv.{kind}"] = torch.cat([query, key, value])
    return ours
