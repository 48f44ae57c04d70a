"""CPTR's encoder: timm's ViT, with Google's weights mapped into it."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from bench.config.settings import VIT_SOURCES, VitSettings
from bench.errors import UserError, unknown
from bench.features.extractor import Features, Network, Normalise, half
from bench.features.weights import hub_file, timm_file
from bench.revisions import REVISIONS
from bench.storage.keys import file_checksum

BASE = "vit_base_patch16_224"
_SUFFIX = ".safetensors"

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


class PatchEncoder(nn.Module):
    """uint8 pixels [B, 3, R, R] to patch tokens [B, N, width], without the class token."""

    def __init__(self, vit: Any, normalise: Normalise) -> None:
        super().__init__()
        self.vit, self.normalise = vit, normalise
        self.width: int = vit.num_features

    def forward(self, pixels: Tensor) -> Tensor:
        tokens: Tensor = self.vit.forward_features(self.normalise(pixels))
        return tokens[:, self.vit.num_prefix_tokens :]

    def self_attention(self, pixels: Tensor, patch: int) -> dict[int, Tensor]:
        """[heads, N] from one patch of one image, in the first, middle and last layer (from 1)."""
        depth, first = len(self.vit.blocks), self.vit.num_prefix_tokens
        found: dict[int, Tensor] = {}

        def record(layer: int, attention: Any, arguments: tuple[Tensor, ...]) -> None:
            parts = attention.qkv(arguments[0][0]).unflatten(1, (3, attention.num_heads, -1))
            query, keys = attention.q_norm(parts[first + patch, 0]), attention.k_norm(parts[:, 1])
            scores = torch.einsum("hd,nhd->hn", query, keys) * attention.scale
            found[layer] = scores.softmax(1)[:, first:]

        with ExitStack() as hooks:
            for layer in {1, max(1, depth // 2), depth}:
                attention = self.vit.blocks[layer - 1].attn
                hooks.enter_context(attention.register_forward_pre_hook(partial(record, layer)))
            self(pixels)
        return found


@dataclass(frozen=True)
class Vit:
    """The ViT that `vit.pretrain` names: a paper's source, a timm name, or ViT-B/16 weights."""

    REVISION: ClassVar[str] = "vit"
    settings: VitSettings

    def __post_init__(self) -> None:
        if self._is_timm_name:
            import timm

            if not timm.is_model(name := self.settings.pretrain):
                raise unknown("pretraining source or timm model", name, VIT_SOURCES)

    @property
    def label(self) -> str:
        return f"ViT {self.settings.pretrain} at {self.resolution}"

    @property
    def resolution(self) -> int:
        return self.settings.resolution

    @property
    def _is_timm_name(self) -> bool:
        name = self.settings.pretrain
        return not (name in VIT_SOURCES or Path(name).name != name or name.endswith(_SUFFIX))

    def weights_file(self) -> Path | None:
        name = self.settings.pretrain
        if name in VIT_SOURCES:
            return hub_file(repository) if (repository := VIT_SOURCES[name]) else None
        if not self._is_timm_name:
            if not Path(name).exists():
                raise UserError(f"The ViT weights {name} do not exist.")
            return hub_file(name) if Path(name).is_dir() else Path(name)
        return timm_file(name)

    def identity(self) -> dict[str, Any]:
        file = self.weights_file()
        return {
            "vit": self.settings.pretrain if self._is_timm_name else BASE,
            "revision": REVISIONS[self.REVISION],
            "weights": file_checksum(file) if file else None,
            **self.settings.keyed("pretrain", "frozen"),
        }

    def build(self, pretrained: bool = True) -> PatchEncoder:
        """The encoder. Without `pretrained` its weights are random, for a checkpoint to replace."""
        import timm
        from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

        name = self.settings.pretrain
        options: dict[str, Any] = {"img_size": self.resolution, "num_classes": 0, "global_pool": ""}
        if self._is_timm_name:
            try:
                vit = timm.create_model(name, **options, fc_norm=False)
            except (TypeError, AssertionError) as error:
                raise UserError(f"timm's {name} is not a plain ViT: {error}") from error
            if not isinstance(vit, VisionTransformer):
                raise UserError(f"timm's {name} is not a plain ViT.")
            config: Any = vit.pretrained_cfg
            normalise = Normalise(config["mean"], config["std"])
        else:
            # Google's checkpoints use this epsilon; timm's default is 1e-6.
            vit = VisionTransformer(**options, norm_layer=partial(nn.LayerNorm, eps=1e-12))
            normalise = Normalise([0.5] * 3, [0.5] * 3)
        if self.resolution % (patch := vit.patch_embed.patch_size[0]):
            raise UserError(
                f"resolution {self.resolution} is not a multiple of the patch, {patch}."
            )
        if pretrained and (file := self.weights_file()):
            try:
                # The filter resamples the position embeddings to our resolution.
                weights = checkpoint_filter_fn(_timm_names(load_file(file)), vit)
                vit.load_state_dict({name: weights[name] for name in vit.state_dict()})
            except (SafetensorError, KeyError, RuntimeError) as error:
                raise UserError(
                    f"{file} does not hold safetensors weights for this ViT: {error!r:.300}"
                ) from error
        return PatchEncoder(vit, normalise)

    def frozen(self, device: torch.device) -> PatchEncoder:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every seed of a frozen `scratch` run shares one random encoder
            return self.build().to(device).eval()

    def load(self, device: torch.device) -> Network:
        encoder = self.frozen(device)

        def extract(pixels: Tensor) -> list[Features]:
            return [{"patches": tokens} for tokens in half(encoder(pixels.to(device)))]

        return extract


def _timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a `transformers` ViT checkpoint. One in timm's layout passes through."""
    if "pos_embed" in weights:
        return weights
    theirs = {name.removeprefix("vit."): value for name, value in weights.items()}
    ours = {new: theirs[old] for new, old in _TOP.items()}
    depth = sum(name.endswith("layernorm_before.weight") for name in theirs)
    for kind in ("weight", "bias"):
        ours |= {f"{new}.{kind}": theirs[f"{old}.{kind}"] for new, old in _OUTER.items()}
        for index in range(depth):
            block, layer = f"blocks.{index}", f"encoder.layer.{index}"
            for new, old in _BLOCK.items():
                ours[f"{block}.{new}.{kind}"] = theirs[f"{layer}.{old}.{kind}"]
            parts = ("query", "key", "value")
            ours[f"{block}.attn.qkv.{kind}"] = torch.cat(
                [theirs[f"{layer}.attention.attention.{part}.{kind}"] for part in parts]
            )
    return ours
