"""Every registered model at a tiny size, and random inputs for it."""

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer

from bench.features.extractor import Normalise
from bench.features.inputs import collate
from bench.features.vit import PatchEncoder
from bench.layers import Context
from bench.registry import Models

MODELS = Models()
WIDTH = 24
SMALL = {
    "decoder_dim": 32,
    "head_dim": 8,
    "heads": 4,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "memory_slots": 3,
    "dropout": 0.0,
}


def build(name, vocabulary=12, frozen=False, seed=0, **changes):
    """The model in evaluation mode, and the names of its inputs."""
    recipe = MODELS.entry(name).recipe["model"]
    values = recipe | {key: value for key, value in SMALL.items() if key in recipe} | changes
    settings = MODELS.settings(name, values)
    names = ["patches" if frozen and n == "pixels" else n for n in settings.inputs()]
    torch.manual_seed(seed)
    vit = None
    if "pixels" in names:
        network = VisionTransformer(
            32, embed_dim=WIDTH, depth=1, num_heads=2, num_classes=0, global_pool=""
        )
        vit = PatchEncoder(network, Normalise([0.5] * 3, [0.5] * 3))
    context = Context(vocabulary, dict.fromkeys(["grid", "regions", "patches"], WIDTH), vit)
    return MODELS.build(name, settings, context).eval(), names


def images(names, count, seed=0):
    """Each image has another number of regions, and some resemble a grid cell enough to fuse."""
    rng, found = np.random.default_rng(seed), []
    for index in range(count):
        grid = rng.standard_normal((6, WIDTH), np.float32)
        regions = rng.standard_normal((1 + index % 4, WIDTH), np.float32)
        regions[0] = grid[index % 6] + 0.3 * regions[0]
        pixels = rng.integers(0, 256, (3, 32, 32), np.uint8)
        every = {"grid": grid, "regions": regions, "patches": grid, "pixels": pixels}
        found.append({name: every[name] for name in names})
    return found


def inputs(names, count, seed=0):
    return collate(images(names, count, seed))
