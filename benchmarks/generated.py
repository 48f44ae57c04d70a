"""Inputs of COCO's shape that need no download, no Java and no pretrained weights."""

from pathlib import Path

import numpy as np
from PIL import Image

from bench.data.manifest import Dataset
from bench.store.manifests import Manifest, ManifestImage

PHOTO_SIZE = (640, 480)
_DISTINCT_PHOTOS = 32
_WORDS = 9000


def generated_dataset(folder: Path, images: int = 2000) -> Dataset:
    """Return training images with five captions each. Their few JPEGs are written into `folder`."""
    rng = np.random.default_rng(0)
    photos = [_write_photo(folder / f"{number}.jpg", rng) for number in range(_DISTINCT_PHOTOS)]

    # Words follow Zipf's law, and COCO's captions have 10.5 of them on average.
    frequencies = 1 / np.arange(1, _WORDS + 1)
    words = iter(rng.choice(_WORDS, images * 5 * 20, p=frequencies / frequencies.sum()))
    listed = []
    for number in range(images):
        lengths = np.minimum(8 + rng.poisson(2.5, 5), 20)
        references = [" ".join(f"w{next(words)}" for _ in range(length)) for length in lengths]
        listed.append(
            ManifestImage(id=str(number), split="train", checksum="", references=references)
        )

    files = [photos[number % len(photos)] for number in range(images)]
    return Dataset("generated", Manifest(images=listed), files)


def _write_photo(path: Path, rng: np.random.Generator) -> Path:
    """Write blurred noise, which makes a JPEG of about the size of one of COCO's."""
    width, height = PHOTO_SIZE
    noise = rng.integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    Image.fromarray(noise).resize(PHOTO_SIZE).save(path, quality=90)
    return path


def random_detector(folder: Path) -> str:
    """Save a DETR of the published size with random weights, and return its folder."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig.from_dict({"out_features": ["stage4"]})  # ResNet-50
    DetrForObjectDetection(DetrConfig(backbone_config=backbone)).save_pretrained(folder / "detr")
    return str(folder / "detr")
