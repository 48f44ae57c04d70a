"""The three ways to build a vision Transformer: as Google's ViT-B/16, by timm, or by transformers.

Google's is the papers' encoder. Stored checkpoints hold timm's names for it, so its weights are
renamed into timm's architecture, and this one model is not loaded by transformers.
"""

import inspect
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from bench.errors import UserError, first_few
from bench.features.extraction import Normalise
from bench.features.hub import encoder_checksum, load_pretrained, timm_file, timm_overlay
from bench.features.patch_encoder import PatchEncoder, bears_dropout
from bench.store.cache import kept_checksum

GOOGLE_VIT = "vit_base_patch16_224"
_GOOGLES_CONFIG = {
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
    """The papers' ViT-B/16."""

    file: Path | None
    """The weights. `scratch` has none."""
    is_bare: bool = False
    """Whether the weights came without a configuration, and are only taken to be Google's."""
    patch: int = 16
    has_dropout: bool = True

    def identity(self) -> dict[str, Any]:
        return {"vit": GOOGLE_VIT, "weights": kept_checksum(self.file) if self.file else None}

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
    return bool(has_scale) and _GOOGLES_CONFIG.items() <= config.items()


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


@dataclass(frozen=True)
class TimmVit:
    """One that timm builds and loads: by its name, or from a folder of timm's."""

    name: str
    folder: Path | None = None

    @property
    def has_dropout(self) -> bool:
        return bears_dropout(self.name)

    @property
    def patch(self) -> int:
        return int(self._outline.patch_embed.patch_size[0])

    @property
    def norms_after_pooling(self) -> bool:
        """Whether its only final norm follows the pooling, as in EVA-02 and BEiT v2."""
        norms = [getattr(self._outline, name, None) for name in ("norm", "fc_norm")]
        has_early, has_late = (not isinstance(norm, nn.Identity | None) for norm in norms)
        return has_late and not has_early

    @cached_property
    def _outline(self) -> Any:
        with torch.device("meta"):
            return self._create()

    def identity(self) -> dict[str, Any]:
        if self.folder:
            return {"vit": "timm", "weights": encoder_checksum(self.folder)}
        return {"vit": self.name, "weights": kept_checksum(timm_file(self.name))}

    def build(
        self, resolution: int, dropout: float, pretrained: bool, late_norm: bool
    ) -> PatchEncoder:
        dropout = dropout if self.has_dropout else 0.0
        options: dict[str, Any] = {"pos_drop_rate": dropout, "proj_drop_rate": dropout}
        if pretrained and not self.folder:
            options["pretrained_cfg_overlay"] = timm_overlay(self.name)
        vit = self._create(pretrained=pretrained, img_size=resolution, **options)

        if late_norm:
            vit.norm = vit.fc_norm
        # These only pool the tokens for a classifier.
        vit.attn_pool = None
        vit.fc_norm = nn.Identity()
        return PatchEncoder(vit, Normalise(vit.pretrained_cfg["mean"], vit.pretrained_cfg["std"]))

    def _create(self, **options: Any) -> Any:
        import timm

        source = f"local-dir:{self.folder}" if self.folder else self.name
        try:
            vit = timm.create_model(source, num_classes=0, **options)
        except (TypeError, AssertionError, RuntimeError) as error:
            raise UserError(f"timm cannot make an encoder of {self.name}: {error}") from error
        if not all(hasattr(vit, part) for part in ("patch_embed", "blocks", "num_prefix_tokens")):
            raise UserError(f"timm's {self.name} is not a plain ViT, with a token for each patch.")
        return vit


@dataclass(frozen=True)
class TransformersVit:
    """One that transformers loads, alone or as the image tower of a larger model."""

    name: str
    folder: Path

    @property
    def patch(self) -> int:
        return int(self._config.patch_size)

    @property
    def has_dropout(self) -> bool:
        config = self._config
        return hasattr(config, "hidden_dropout_prob") and bears_dropout(config.model_type)

    @property
    def norms_after_pooling(self) -> bool:
        """Whether transformers gives only the pooled token the final norm, as in CLIP and BEiT."""
        kind = self._config.model_type
        return kind.endswith("clip_vision_model") or getattr(
            self._config, "use_mean_pooling", False
        )

    def identity(self) -> dict[str, Any]:
        return {"vit": self._config.model_type, "weights": encoder_checksum(self.folder)}

    def build(
        self, resolution: int, dropout: float, pretrained: bool, late_norm: bool
    ) -> PatchEncoder:
        config = deepcopy(self._config)
        config.vision_use_head = False  # SigLIP's head only pools the tokens
        config.mask_ratio = 0.0  # MAE would drop three patches in four
        if self.has_dropout:
            config.hidden_dropout_prob = dropout

        vit = self._load(config, pretrained, late_norm)
        final_norm = _late_norm(vit) if late_norm else nn.Identity()
        vit.pooler = None
        patches = (resolution // self.patch) ** 2
        encoder = _TransformersEncoder(vit, self._normalise(), patches, final_norm)
        try:
            with torch.no_grad():
                encoder.eval()(torch.zeros(1, 3, resolution, resolution))
        except (RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"{self.name} gives no token for each patch at resolution {resolution}: {error}"
            ) from error
        return encoder

    @cached_property
    def _config(self) -> Any:
        from transformers import AutoConfig
        from transformers.utils import logging

        logging.set_verbosity_error()  # it warns of a text tower's settings, which are not used
        try:
            whole = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise UserError(f"transformers does not know {self.name}: {error!s:.300}") from error
        config = getattr(whole, "vision_config", whole)
        if not all(
            type(getattr(config, name, 0.0)) is int for name in ("patch_size", "hidden_size")
        ):
            raise UserError(f"{self.name} is not a plain ViT, with a token for each patch.")
        return config

    def _load(self, config: Any, pretrained: bool, with_pooler: bool) -> Any:
        """Return the network, and refuse one that lacks any weight that its tokens depend on."""
        from transformers import AutoModel
        from transformers.utils import logging

        logging.disable_progress_bar()
        options: dict[str, Any] = {"dtype": torch.float32}
        if with_pooler and config.model_type == "data2vec-vision":
            options["add_pooling_layer"] = True
        try:
            if not pretrained:
                return AutoModel.from_config(config, **options)
            vit, lacking = load_pretrained(
                AutoModel, self.folder, self.name, config=config, **options
            )
        except (ValueError, OSError, RuntimeError) as error:
            raise UserError(f"transformers cannot load {self.name}: {error!s:.300}") from error
        missing = [name for name in lacking if not name.startswith("pooler.")]
        if missing:
            raise UserError(f"{self.name} lacks weights of its encoder: {first_few(missing, 3)}.")
        return vit

    def _normalise(self) -> Normalise:
        from transformers import AutoImageProcessor

        try:
            processor = AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise UserError(
                f"{self.name} needs a preprocessor_config.json that says how its pixels are scaled."
            ) from error

        scale = 1 / processor.rescale_factor if processor.do_rescale else 1.0
        mean = processor.image_mean if processor.do_normalize else [0.0] * 3
        deviation = processor.image_std if processor.do_normalize else [1.0] * 3
        return _ProcessorsNormalise(mean, deviation, scale)


def _late_norm(vit: nn.Module) -> nn.Module:
    """Return the norm that follows a network's pooling."""
    names = ("post_layernorm", "pooler.layernorm")
    norm: nn.Module = next(part for name, part in vit.named_modules() if name.endswith(names))
    return norm


class _ProcessorsNormalise(Normalise):
    """Rounds as transformers' processors do. A last bit of a pixel can move a token by 2e-4."""

    def __init__(self, mean: list[float], deviation: list[float], scale: float) -> None:
        super().__init__(mean, deviation)
        self.scale = scale

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean * self.scale) / (self.deviation * self.scale)


class _TransformersEncoder(PatchEncoder):
    def __init__(self, vit: Any, normalise: Normalise, patches: int, final_norm: nn.Module) -> None:
        super().__init__(vit, normalise, vit.config.hidden_size)
        self.final_norm = final_norm
        self._patches = patches
        self._arguments = set(inspect.signature(vit.forward).parameters)

    def forward(self, pixels: Tensor) -> Tensor:
        options: dict[str, Any] = {}
        if "interpolate_pos_encoding" in self._arguments:
            options["interpolate_pos_encoding"] = pixels.shape[-1] != self.vit.config.image_size
        if "noise" in self._arguments:
            # MAE sorts the patches by this noise, so a rising one leaves them in their places.
            places = torch.arange(self._patches, device=pixels.device, dtype=torch.float32)
            options["noise"] = places.expand(len(pixels), -1)
        tokens: Tensor = self.vit(pixel_values=self.normalise(pixels), **options).last_hidden_state

        if tokens.ndim != 3 or tokens.shape[1] < self._patches:
            raise ValueError(f"its output has the shape {list(tokens.shape)}")
        # The class token and any registers come first.
        normed: Tensor = self.final_norm(tokens[:, -self._patches :])
        return normed

    @property
    def blocks(self) -> list[nn.Module]:
        from transformers.modeling_layers import GradientCheckpointingLayer

        return [part for part in self.vit.modules() if isinstance(part, GradientCheckpointingLayer)]
