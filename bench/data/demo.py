"""The demo dataset: generated scenes of coloured shapes, with varied captions."""

import json
import random
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image, ImageDraw

from bench.readers.listing import SPLITS
from bench.store.cache import cached_value
from bench.store.files import write_text
from bench.store.keys import derived_seed, digest
from bench.store.revisions import revision
from bench.store.store import Store

SIZE = 192
CAPTIONS = {"train": 5, "val": 5, "test": 40}

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 160, 60),
    "blue": (40, 80, 220),
    "yellow": (245, 210, 30),
    "purple": (150, 60, 190),
}
SHAPES = ("circle", "square", "triangle", "cross")
COUNTS = ("one", "two", "three")
PLACES = {
    "left": ("on the left", "on the left side", "to the left"),
    "right": ("on the right", "on the right side", "to the right"),
    "top": ("at the top", "near the top", "along the top edge"),
    "bottom": ("at the bottom", "near the bottom", "along the bottom edge"),
}
BACKGROUNDS = {"light": 235, "dark": 35}
TEMPLATES = (
    "{things} {place}",
    "{things} {place} of a {background} picture",
    "there {be} {things} {place}",
    "{things} on a {background} background",
    "a {background} picture with {things} {place}",
    "{place} there {be} {things}",
    "an image of {things}",
)


@dataclass(frozen=True)
class Scene:
    count: int
    colour: str
    shape: str
    place: str
    background: str

    def draw(self, rng: random.Random) -> Image.Image:
        grey = BACKGROUNDS[self.background] + rng.randint(-15, 15)
        image = Image.new("RGB", (SIZE, SIZE), (grey, grey, grey))
        pen = ImageDraw.Draw(image)
        fill = tuple(min(255, channel + rng.randint(-15, 15)) for channel in COLOURS[self.colour])
        across = SIZE * (0.2 if self.place in ("left", "top") else 0.8)
        for index in range(self.count):
            along = SIZE * (0.5 + (index - (self.count - 1) / 2) * 0.32)
            x, y = (across, along) if self.place in ("left", "right") else (along, across)
            x, y, r = x + rng.uniform(-4, 4), y + rng.uniform(-4, 4), rng.uniform(21, 26)
            if self.shape == "circle":
                pen.ellipse((x - r, y - r, x + r, y + r), fill)
            elif self.shape == "square":
                pen.rectangle((x - r, y - r, x + r, y + r), fill)
            elif self.shape == "triangle":
                pen.polygon([(x, y - r), (x + r, y + r), (x - r, y + r)], fill)
            else:
                pen.rectangle((x - r, y - r / 3, x + r, y + r / 3), fill)
                pen.rectangle((x - r / 3, y - r, x + r / 3, y + r), fill)
        return image

    def describe(self, rng: random.Random) -> str:
        single = self.count == 1
        number = rng.choice(("a", "a", "one")) if single else COUNTS[self.count - 1]
        noun = self.shape + ("" if single else "es" if self.shape == "cross" else "s")
        caption = rng.choice(TEMPLATES).format(
            things=f"{number} {self.colour} {noun}",
            place=rng.choice(PLACES[self.place]),
            background=self.background,
            be="is" if single else "are",
        )
        return caption.capitalize() + "."


def write_demo(sizes: tuple[int, int, int], store: Store) -> Path:
    """Draw the scenes unless they exist, and return their Karpathy-style JSON file."""
    key = digest("demo", revision("demo"), sizes)
    path = store.scratch("demo") / key / "dataset_demo.json"
    with store.lock("data", key):
        cached_value(
            path.with_name(".drawn.json"),
            partial(_draw, sizes, path),
            lambda names: [path.with_name(name) for name in names],
        )
    return path


def _draw(sizes: tuple[int, int, int], path: Path) -> list[str]:
    """Write the scenes and their listing, and return the names of all those files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = [path.name]
    records = []
    for split, size in zip(SPLITS, sizes, strict=True):
        for number in range(size):
            rng = random.Random(derived_seed("demo", split, number))
            scene = Scene(
                rng.randint(1, len(COUNTS)),
                *(rng.choice(list(kinds)) for kinds in (COLOURS, SHAPES, PLACES, BACKGROUNDS)),
            )
            name = f"{split}-{number:05}.png"
            scene.draw(rng).save(path.parent / name)
            sentences = [{"raw": scene.describe(rng)} for _ in range(CAPTIONS[split])]
            records.append({"filename": name, "split": split, "sentences": sentences})
            names.append(name)
    write_text(path, json.dumps({"images": records}))
    return names
