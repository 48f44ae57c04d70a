"""A vision Transformer that timm builds and loads: by its name, or from a folder of timm's."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bench.errors import UserError
from bench.features.extractor import Normalise
from bench.features.hub import encoder_checksum, timm_file, timm_overlay
from bench.features.patch_encoder import PatchEncoder, bears_dropout
from bench.store.keys import file_checksum


@dataclass(frozen=True)
class TimmVit:
    name: str
    folder: Path | None = None
    remark: str = ""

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
        return {"vit": self.name, "weights": file_checksum(timm_file(self.name))}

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
