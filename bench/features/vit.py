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
from bench.features.extraction import Extracted
from bench.features.extractor import Features, Network, Normalise, half
from bench.features.registry import ENCODERS, Request
from bench.features.source import Source
from bench.features.weights import hub_file, timm_file
from bench.store.keys import file_checksum
from bench.store.revisions import REVISIONS

BASE = "vit_base_patch16_224"
_SUFFIX = ".safetensors"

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


class PatchEncoder(nn.Module):
    """Encodes uint8 pixels [B, 3, R, R] as patch tokens [B, N, width], with no class token."""

    def __init__(self, vit: Any, normalise: Normalise) -> None:
        super().__init__()
        self.vit = vit
        self.normalise = normalise
        self.width: int = vit.num_features

    def forward(self, pixels: Tensor) -> Tensor:
        tokens: Tensor = self.vit.forward_features(self.normalise(pixels))
        return tokens[:, self.vit.num_prefix_tokens :]

    def self_attention(self, pixels: Tensor, patch: int) -> dict[int, Tensor]:
        """Return the attention [heads, N] from one patch of one image to all its patches.

        It is given for the first, the middle and the last layer, which are numbered from 1.
        """
        depth = len(self.vit.blocks)
        first_patch = self.vit.num_prefix_tokens
        found: dict[int, Tensor] = {}

        # timm's fused attention returns no weights, so a hook computes them from the layer's input.
        def record(layer: int, attention: Any, arguments: tuple[Tensor, ...]) -> None:
            tokens = arguments[0][0]  # [tokens, width]
            qkv = attention.qkv(tokens).unflatten(1, (3, attention.num_heads, -1))
            query = attention.q_norm(qkv[first_patch + patch, 0])  # [heads, head width]
            keys = attention.k_norm(qkv[:, 1])  # [tokens, heads, head width]
            scores = torch.einsum("hd,nhd->hn", query, keys) * attention.scale
            found[layer] = scores.softmax(1)[:, first_patch:]

        with ExitStack() as hooks:
            for layer in {1, max(1, depth // 2), depth}:
                attention = self.vit.blocks[layer - 1].attn
                hook = attention.register_forward_pre_hook(partial(record, layer))
                hooks.enter_context(hook)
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

            name = self.settings.pretrain
            if not timm.is_model(name):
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
        is_path = Path(name).name != name or name.endswith(_SUFFIX)
        return name not in VIT_SOURCES and not is_path

    @property
    def _dropout(self) -> float:
        return 0.0 if self.settings.frozen else self.settings.dropout

    def weights_file(self) -> Path | None:
        """Return the file of pretrained weights, downloaded if need be. `scratch` has none."""
        name = self.settings.pretrain
        if name in VIT_SOURCES:
            repository = VIT_SOURCES[name]
            return hub_file(repository) if repository else None
        if self._is_timm_name:
            return timm_file(name)

        path = Path(name)
        if not path.exists():
            raise UserError(f"The ViT weights {name} do not exist.")
        return hub_file(name) if path.is_dir() else path

    def identity(self) -> dict[str, Any]:
        file = self.weights_file()
        return {
            "vit": self.settings.pretrain if self._is_timm_name else BASE,
            "revision": REVISIONS[self.REVISION],
            "weights": file_checksum(file) if file else None,
            **self.settings.keyed("pretrain", "frozen", "dropout"),
            **({"dropout": self._dropout} if self._dropout else {}),
        }

    def build(self, pretrained: bool = True) -> PatchEncoder:
        """Return the encoder. Unless `pretrained`, it is random, for a checkpoint to replace."""
        encoder = self._random_encoder()

        patch = encoder.vit.patch_embed.patch_size[0]
        if self.resolution % patch != 0:
            raise UserError(
                f"resolution {self.resolution} is not a multiple of the patch, {patch}."
            )

        file = self.weights_file() if pretrained else None
        if file is not None:
            _load_weights(encoder.vit, file)
        return encoder

    def _random_encoder(self) -> PatchEncoder:
        """Return the architecture at our resolution, with no pooling and no classifier."""
        import timm
        from timm.models.vision_transformer import VisionTransformer

        name = self.settings.pretrain
        options: dict[str, Any] = {"img_size": self.resolution, "num_classes": 0, "global_pool": ""}
        options |= {"pos_drop_rate": self._dropout, "proj_drop_rate": self._dropout}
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
        return PatchEncoder(vit, normalise)

    def frozen(self, device: torch.device) -> PatchEncoder:
        """Return the encoder for inference. Torch's random generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every seed of a frozen `scratch` run shares one random encoder
            return self.build().to(device).eval()

    def load(self, device: torch.device) -> Network:
        return _PatchNetwork(self.frozen(device))


class _PatchNetwork(nn.Module):
    def __init__(self, encoder: PatchEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels: Tensor) -> list[Features]:
        pixels = pixels.to(next(self.parameters()).device)
        patches = half(self.encoder(pixels))  # [images, patches, width]
        return [{"patches": tokens} for tokens in patches]


@ENCODERS.register_module("pixels")  # type: ignore[untyped-decorator]
def supply_pixels(request: Request) -> dict[str, Source | Vit]:
    """Supply a frozen ViT's stored patches, or else the ViT itself, to train with the model."""
    vit = Vit(request.required(request.settings.vit, "vit"))
    if vit.settings.frozen:
        return {"patches": Extracted("patches", vit, request.store, request.settings.precision)}
    return {"pixels": vit}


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
            f"{file} does not hold safetensors weights for this ViT: {error!r:.300}"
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
