"""A vision Transformer that transformers loads, alone or as the image tower of a larger model."""

import inspect
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench.errors import UserError, first_few
from bench.features.extractor import Normalise
from bench.features.hub import encoder_checksum, load_pretrained
from bench.features.patch_encoder import PatchEncoder, bears_dropout


@dataclass(frozen=True)
class TransformersVit:
    name: str
    folder: Path
    remark: str = ""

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
