"""The input `pixels`: the vision Transformer that `vit.pretrain` names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from bench.config.settings import VIT_SOURCES, VitSettings
from bench.errors import UserError, unknown
from bench.features.extraction import Extracted, Network, half
from bench.features.hub import CONFIG, WEIGHTS_FILE, hub_file, model_folder, weight_files
from bench.features.patch_encoder import PatchEncoder
from bench.features.source import Request, Source, Supplier
from bench.features.store import Features
from bench.features.vit_origins import (
    GOOGLE_VIT,
    GoogleVit,
    TimmVit,
    TransformersVit,
    is_google_vit,
)
from bench.store.files import read_json
from bench.store.revisions import revision

VitOrigin = GoogleVit | TimmVit | TransformersVit


class VitFacts(NamedTuple):
    """The ways in which an encoder runs otherwise than its settings suggest."""

    bare_weights: bool = False
    """Its weights have no configuration, so they are read as Google's ViT-B/16, with its scale."""
    other_resolution: int | None = None
    """The pixels at which it runs, if `vit.resolution` is no multiple of its patch size."""
    ignores_dropout: bool = False
    """It is trained with `vit.dropout` set, but takes no dropout on its tokens."""


@dataclass(frozen=True)
class Vit:
    """A paper's source, a timm name, a hub id, a model's folder, or a file of ViT-B/16 weights."""

    REVISION: ClassVar[str] = "vit"
    settings: VitSettings
    was_google_vit: bool = False
    """Whether a finished run read it so, as the first release read the weights of any path."""
    lacked_late_norm: bool = False
    """Whether a finished run saw its tokens without a final norm that follows the pooling."""

    @property
    def label(self) -> str:
        start = "random " if self.settings.random else ""
        return f"{start}ViT {self.settings.pretrain} at {self.resolution}"

    @property
    def resolution(self) -> int:
        """The whole number of patches that is nearest to the settings' resolution, in pixels."""
        if self._is_papers:  # the settings have checked it
            return self.settings.resolution
        patch = self._origin.patch
        return patch * max(1, (self.settings.resolution + patch // 2) // patch)

    def facts(self) -> VitFacts:
        """Return how the encoder departs from its settings, as far as its files can be read."""
        if self._is_papers:
            return VitFacts()
        try:
            origin = self._origin
        except UserError:
            # No run gets a key without its weights, so naming the run raises this again. Until
            # then, `bench doctor` can go on to the run's other inputs.
            return VitFacts()
        is_as_set = self.resolution == self.settings.resolution
        return VitFacts(
            bare_weights=isinstance(origin, GoogleVit) and origin.is_bare,
            other_resolution=None if is_as_set else self.resolution,
            ignores_dropout=bool(self._dropout) and not origin.has_dropout,
        )

    def identity(self) -> dict[str, Any]:
        return {
            **self._origin.identity(),
            "revision": revision(self.REVISION),
            "resolution": self.resolution,
            **({"random": True} if self.settings.random else {}),
            **({"dropout": self._dropout} if self._dropout else {}),
            **({"late_norm": True} if self._late_norm else {}),
        }

    def build(self, pretrained: bool = True) -> PatchEncoder:
        """Return the encoder. Unless `pretrained`, it is random, for a checkpoint to replace."""
        pretrained = pretrained and not self.settings.random
        origin = self._origin if pretrained or not self._is_papers else GoogleVit(None)
        if isinstance(origin, GoogleVit):
            return origin.build(self.resolution, self._dropout, pretrained)
        return origin.build(self.resolution, self._dropout, pretrained, self._late_norm)

    def frozen(self, device: torch.device) -> PatchEncoder:
        """Return the encoder for inference. Torch's random generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # every seed of a frozen `scratch` run shares one random encoder
            return self.build().to(device).eval()

    def load(self, device: torch.device) -> Network:
        return _PatchNetwork(self.frozen(device))

    @property
    def _is_papers(self) -> bool:
        return self.settings.pretrain in VIT_SOURCES

    @property
    def _dropout(self) -> float:
        return 0.0 if self.settings.frozen else self.settings.dropout

    @property
    def _late_norm(self) -> bool:
        """Whether each token gets the final norm that its library gives to the pooled one alone."""
        if self._is_papers or self.lacked_late_norm or isinstance(self._origin, GoogleVit):
            return False
        return self._origin.norms_after_pooling

    @cached_property
    def _origin(self) -> VitOrigin:
        """What builds the encoder. Finding that out downloads whatever is not cached."""
        name = self.settings.pretrain
        if self._is_papers:
            repository = VIT_SOURCES[name]
            return GoogleVit(hub_file(repository) if repository else None)

        path = Path(name)
        is_file_name = name.endswith(".safetensors")
        if path.name == name and not is_file_name and not (path / CONFIG).is_file():
            return _timm_origin(name)
        if path.exists():
            return self._local_origin(path)
        if is_file_name or name.count("/") != 1 or name.startswith((".", "/", "~")):
            raise UserError(f"The ViT weights {name} do not exist.")
        if name.startswith("timm/"):
            return _timm_origin(name.removeprefix("timm/"))
        return _origin_in(model_folder(name), name)

    def _local_origin(self, path: Path) -> VitOrigin:
        file = path / WEIGHTS_FILE if path.is_dir() else path
        has_configuration = file.name == WEIGHTS_FILE and file.with_name(CONFIG).is_file()
        if self.was_google_vit or not has_configuration:
            return GoogleVit(hub_file(str(path)) if path.is_dir() else path, is_bare=True)
        return _origin_in(model_folder(str(file.parent)), str(path))


def _timm_origin(name: str) -> TimmVit:
    import timm

    if not timm.is_model(name):
        raise unknown("pretraining source or timm model", name, VIT_SOURCES)
    return TimmVit(name)


def _origin_in(folder: Path, name: str) -> VitOrigin:
    """Return what builds the model in a folder, which its configuration tells."""
    config = read_json(folder / CONFIG)
    if "architecture" in config:
        return TimmVit(name, folder)

    processor_file = folder / "preprocessor_config.json"
    processor = read_json(processor_file) if processor_file.is_file() else {}
    if is_google_vit(config, processor) and weight_files(folder) == [folder / WEIGHTS_FILE]:
        return GoogleVit(folder / WEIGHTS_FILE, is_bare=not processor)
    return TransformersVit(name, folder)


class _PatchNetwork(nn.Module):
    def __init__(self, encoder: PatchEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, pixels: Tensor) -> list[Features]:
        pixels = pixels.to(next(self.parameters()).device)
        patches = half(self.encoder(pixels))  # [images, patches, width]
        return [{"patches": tokens} for tokens in patches]


class PixelsInput(Supplier):
    name = "pixels"

    @classmethod
    def supply(cls, request: Request) -> dict[str, Source | Vit]:
        """Supply a frozen ViT's stored patches, or else the ViT itself, to train with the model."""
        recorded = (request.recorded or {}).values()
        was_google_vit = any(identity.get("vit") == GOOGLE_VIT for identity in recorded)
        lacked_late_norm = bool(recorded) and not any("late_norm" in each for each in recorded)
        vit = Vit(request.required(request.settings.vit, "vit"), was_google_vit, lacked_late_norm)
        if vit.settings.frozen:
            return {"patches": Extracted("patches", vit, request.store, request.settings.precision)}
        return {"pixels": vit}
