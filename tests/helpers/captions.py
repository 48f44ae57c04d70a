"""Small caption files and datasets."""

import json

import numpy as np
from PIL import Image

from bench.readers.datasets import read_listing

REFERENCES = {
    1: ["A dog runs on the grass.", "A brown dog is running outside"],
    2: ["Two cats sleep on a bed.", "Cats are asleep"],
    3: ["A red bus in the street.", "The bus is red"],
}


CAPTIONS = {1: "a dog runs outside", 2: "two cats on a bed", 3: "a bus in the street"}


def write(folder, text, name="file.txt", encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def captions(path):
    return {key: image.captions for key, image in read_listing(path).images.items()}


PHOTOS = {
    "1.jpg": ("train", ["A dog's ball.", "The café, at night"]),
    "2.jpg": ("train", ["Two cats"]),
    "3.jpg": ("val", ["A red bus!"]),
}


def write_photos(folder, names=PHOTOS):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        noise = np.random.default_rng(int(name[0])).integers(0, 256, (40, 40, 3), np.uint8)
        Image.fromarray(noise).save(folder / name)


def write_karpathy(folder, photos=PHOTOS):
    write_photos(folder / "pictures", photos)
    images = [
        {
            "filepath": "pictures",
            "filename": name,
            "split": "restval" if name == "2.jpg" else split,
            "sentences": [{"raw": text} for text in texts],
        }
        for name, (split, texts) in photos.items()
    ]
    (folder / "dataset_x.json").write_text(json.dumps({"images": images}))
    return folder / "dataset_x.json"
