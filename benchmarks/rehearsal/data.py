"""COCO's real captions, with generated photos and a generated feature file."""

import json
import random
import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from bench.data.tokenizer import jar

HELD_OUT = 5000
PHOTO_SIDE = 32
REGIONS, CELLS, WIDTH = 10, 49, 8


def write_coco(folder: Path, share: float) -> None:
    """Write this share of COCO as the `paper` profile expects it, unless that was done."""
    listing = folder / "dataset_coco.json"
    if listing.exists():
        return
    images = _karpathy_images(share)
    rng = np.random.default_rng(0)
    for part in ("train2014", "val2014"):
        (folder / part).mkdir(parents=True, exist_ok=True)

    with h5py.File(folder / "coco_all_align.hdf5", "w") as file:
        for image in images:
            pixels = rng.integers(0, 256, (PHOTO_SIDE, PHOTO_SIDE, 3), np.uint8)
            Image.fromarray(pixels).save(folder / image["filepath"] / image["filename"])

            number = image["cocoid"]
            corners = rng.random((REGIONS, 2), np.float32) * PHOTO_SIDE / 2
            file[f"{number}_features"] = rng.random((REGIONS, WIDTH), np.float32)
            file[f"{number}_grids"] = rng.random((CELLS, WIDTH), np.float32)
            file[f"{number}_boxes"] = np.hstack([corners, corners + PHOTO_SIDE / 3])
            file[f"{number}_size"] = [[PHOTO_SIDE, PHOTO_SIDE]]
    listing.write_text(json.dumps({"images": images, "dataset": "coco"}))


def _karpathy_images(share: float) -> list[dict[str, Any]]:
    """Return the records of a Karpathy file. The splits have his sizes, but not his images."""
    images = []
    for part in ("train2014", "val2014"):
        with zipfile.ZipFile(jar("spice/spice-1.0.jar")) as archive:
            coco = json.loads(archive.read(f"coco/annotations/captions_{part}.json"))

        by_id = {}
        for image in coco["images"]:
            by_id[image["id"]] = {
                "filepath": part,
                "filename": image["file_name"],
                "cocoid": image["id"],
                "split": "train" if part == "train2014" else "restval",
                "sentences": [],
            }
        for caption in coco["annotations"]:
            text = caption["caption"]
            sentence = {"tokens": text.lower().split(), "raw": text, "sentid": caption["id"]}
            by_id[caption["image_id"]]["sentences"].append(sentence)
        images += random.Random(0).sample(list(by_id.values()), round(share * len(by_id)))

    held_out = round(share * HELD_OUT)
    for place, image in enumerate(images[-2 * held_out :]):
        image["split"] = "val" if place < held_out else "test"
    return images
