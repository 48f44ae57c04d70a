"""Small feature files, as the field has them."""

import base64
import json
from pathlib import Path

import h5py
import numpy as np

from bench.config.settings import RunSettings
from bench.features.sources import Sources
from bench.layers import ModelSettings

RNG = np.random.default_rng(0)


COUNTS = {11: 3, 12: 0, 13: 60, 14: 1}


REGIONS = {image: RNG.random((count, 8), np.float32) for image, count in COUNTS.items()}


BOXES = {image: RNG.random((count, 4), np.float32) for image, count in COUNTS.items()}


GRIDS = {image: RNG.random((49, 8), np.float32) for image in COUNTS}


PIXELS = np.float32([640, 480, 640, 480])


def write_hdf5(path, images=COUNTS):
    with h5py.File(path, "w") as file:
        for image in images:
            file[f"{image}_features"], file[f"{image}_grids"] = REGIONS[image], GRIDS[image]
            file[f"{image}_boxes"], file[f"{image}_size"] = BOXES[image] * PIXELS, [[480, 640]]
    return path


def write_tsv(path):
    def cell(array):
        return base64.b64encode(array.tobytes()).decode()

    rows = (
        f"{i}\t640\t480\t{n}\t{cell(BOXES[i] * PIXELS)}\t{cell(REGIONS[i])}"
        for i, n in COUNTS.items()
    )
    path.write_bytes("\r\n".join(rows).encode())
    return path


def write_captions(path):
    splits = zip(COUNTS, ["train", "train", "val", "test"], strict=True)
    path.write_text(
        json.dumps([{"image_id": i, "caption": f"a {i}", "split": s} for i, s in splits])
    )
    return path


class Reading(ModelSettings):
    """The settings of a model that only names its inputs."""

    names: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def inputs(self):
        return self.names

    def optional_inputs(self):
        return self.optional


def sources_of(names, store, root=Path(), optional=(), **sections):
    settings = RunSettings(
        stage="xe",
        data={"path": "demo"},
        phases={"xe": {"objective": "xe", "epochs": 1, "lr": 0.1, "batch_captions": 5}},
        decode={"beam": 1},
        **sections,
    )
    return Sources(Reading(names=names, optional=optional), settings, store, root=root)
