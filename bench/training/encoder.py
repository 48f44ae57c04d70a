"""What training does for a ViT alone: holding it frozen, varying its photos, and watching it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.config.settings import Augmentation
from bench.errors import BenchError
from bench.features.patch_encoder import PatchEncoder
from bench.layers import Inputs, Tokens
from bench.store.keys import derived_seed

WATCHED_PHOTOS = 8
COLLAPSED = 0.25
"""A ViT has collapsed once it keeps less than this share of the spread that it began with."""


def is_watched(step: int) -> bool:
    """Tell whether the ViT is checked after this step of a phase.

    A wrecked ViT can spread out again within 16 steps, so the first steps are watched more closely.
    """
    return step % (8 if step <= 128 else 32) == 0


def encoders_of(model: nn.Module) -> list[PatchEncoder]:
    return [module for module in model.modules() if isinstance(module, PatchEncoder)]


class TrainedEncoder:
    """The ViT of a model that trains one."""

    def __init__(self, encoder: PatchEncoder, photos: Tensor) -> None:
        """`photos` are the pixels of a few training images, which it is watched on."""
        self._encoder = encoder
        self._photos = photos
        self._weights = [weight for weight in encoder.parameters() if weight.requires_grad]

    def hold(self, is_frozen: bool) -> None:
        for weight in self._weights:
            weight.requires_grad_(not is_frozen)

    @torch.no_grad()
    def spread(self) -> float:
        """Return the share of the tokens' energy that differs between photos, from 0 to 1."""
        tokens = self._encoder.eval()(self._photos).float()  # [photos, N, width]
        return float(tokens.var(0, correction=0).mean() / tokens.square().mean())

    def check(self, at_first: float, where: str) -> None:
        """Raise if the tokens of different photos have become alike."""
        now = self.spread()
        if now < COLLAPSED * at_first:
            raise BenchError(
                f"{where}: the ViT has collapsed, and gives different photos nearly the same "
                f"tokens. Their spread has fallen from {at_first:.2f} to {now:.2f}. Lower the "
                "phase's encoder_lr, or give it frozen_epochs."
            )


def augmented(inputs: Inputs, names: Sequence[Augmentation], seed: int, first: int) -> Inputs:
    """Return a part of a batch with its photos varied. `first` is its first image's place there.

    Each photo has a seed of its own, so the way that a batch is split changes nothing.
    """
    pixels, mask = inputs["pixels"]  # uint8 [B, 3, R, R]
    transforms = [_transform(name, pixels.shape[-1]) for name in names]
    photos = []
    for place, photo in enumerate(pixels, first):
        torch.manual_seed(derived_seed(seed, "photo", place))
        for transform in transforms:
            photo = transform(photo)
        photos.append(photo)
    return {**inputs, "pixels": Tokens(torch.stack(photos), mask)}


def _transform(name: Augmentation, side: int) -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    # A caption names what is in the photo and its colours, so crops are mild, and hues stay.
    transforms: dict[Augmentation, Any] = {
        "crop": v2.RandomResizedCrop(side, scale=(0.5, 1.0)),
        "flip": v2.RandomHorizontalFlip(),
        "colour": v2.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.3),
        "randaugment": v2.RandAugment(num_ops=2, magnitude=5),
    }
    transform: Callable[[Tensor], Tensor] = transforms[name]
    return transform
