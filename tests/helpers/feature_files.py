"""Small feature files, as the field has them."""

import base64
import json

import h5py
import numpy as np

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
