"""Every registered model at a tiny size, and random inputs for it."""

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer

from bench.features.extraction import Normalise
from bench.features.inputs import collate
from bench.features.patch_encoder import PatchEncoder
from bench.layers import SPECIAL, Context, LanguageModel
from bench.layers.registry import build_model, model_settings
from bench.workspace.models import Models

MODELS = Models()
WIDTH = 24
ATTRIBUTES, LABELS, PREDICATES = 7, 9, 3
SMALL = {
    "decoder_dim": 32,
    "attention_dim": 16,
    "graph_dim": 20,
    "head_dim": 8,
    "heads": 4,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "memory_slots": 3,
    "review_steps": 2,
    "dictionary_size": 10,
    "attribute_words": 3,
    "mapping_layers": 1,
    "mapping_heads": 2,
    "prefix_length": 4,
}
WIDTHS = dict.fromkeys(["grid", "regions", "patches", "cnn0"], WIDTH)
WIDTHS |= {"cnn1": 10, "attributes": ATTRIBUTES, "caption_graphs": LABELS}

OLD_LAYERS = {"pre_norm": False, "attention_dropout": 0.0, "feature_dropout": None, "xavier": False}
AS_RELEASED = {
    "transformer": OLD_LAYERS,
    "ort": OLD_LAYERS | {"box_offset": 0.0},
    "m2": {"plain_embeddings": False, "output_bias": True, "xavier": False},
    "gcn_lstm": {"projections": True},
    "lstm_a": {"rectified_words": False},
}
"""The settings that the first release lacked, with the values that give its models."""


def build(name, vocabulary=12, frozen=False, relations=False, seed=0, decoder=None, **changes):
    """The model in evaluation mode and without dropout, and the names of its inputs."""
    recipe = MODELS.entry(name).recipe["model"]
    values = {key: 0.0 if "dropout" in key else SMALL.get(key, recipe[key]) for key in recipe}
    settings = model_settings(MODELS.entry(name), values | changes)
    renamed = {"pixels": ["patches" if frozen else "pixels"], "cnns": ["cnn0", "cnn1"]}
    renamed |= {"caption_graphs": [], "language_model": []}
    names = [new for old in settings.inputs() for new in renamed.get(old, [old])]
    names += ["relations"] * relations
    torch.manual_seed(seed)
    vit = None
    if "pixels" in names:
        network = VisionTransformer(
            32, embed_dim=WIDTH, depth=1, num_heads=2, num_classes=0, global_pool=""
        )
        vit = PatchEncoder(network, Normalise([0.5] * 3, [0.5] * 3))
    widths = WIDTHS | ({"relations": PREDICATES} if relations else {})
    if decoder is None and "language_model" in settings.inputs():
        decoder = LanguageModel(gpt2(vocabulary), range(1, vocabulary - len(SPECIAL) + 1))
    context = Context(vocabulary, widths, vit, language_model=decoder)
    return build_model(MODELS.entry(name), settings, context).eval(), names


def gpt2(pieces, width=64):
    """With weights so large that a prefix can steer it, as it can a pretrained one."""
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_embd": width, "n_layer": 2, "n_head": 4, "n_positions": 64, "vocab_size": pieces}
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    return GPT2LMHeadModel(GPT2Config(**sizes, **dropouts, **ends, initializer_range=0.2))


def images(names, count, seed=0):
    """Each image has another number of regions, and some resemble a grid cell enough to fuse."""
    rng, found = np.random.default_rng(seed), []
    for index in range(count):
        grid = rng.standard_normal((6, WIDTH), np.float32)
        regions = rng.standard_normal((1 + index % 4, WIDTH), np.float32)
        regions[0] = grid[index % 6] + 0.3 * regions[0]
        pixels = rng.integers(0, 256, (3, 32, 32), np.uint8)
        every = {"grid": grid, "regions": regions, "patches": grid, "pixels": pixels}
        every |= _baseline_inputs(len(regions), np.random.default_rng([seed, index]))
        found.append({name: every[name] for name in names})
    return found


def _baseline_inputs(regions, rng):
    corners = rng.random((regions, 2), np.float32) / 2
    return {
        "boxes": np.hstack([corners, corners + 0.05 + rng.random((regions, 2), np.float32) / 3]),
        "cnn0": rng.standard_normal((4, WIDTH), np.float32),
        "cnn1": rng.standard_normal((9, 10), np.float32),
        "attributes": rng.random((1, ATTRIBUTES), np.float32),
        "relations": np.array([[n - 1, n % PREDICATES, n] for n in range(1, regions)], int).reshape(
            -1, 3
        ),
    }


def caption_graphs(image):
    """For a `TrainingText` of one caption an image: two objects, an attribute and a relation."""
    return [np.array([[image, 0, 0], [1, 0, 0], [2, 1, 0], [3, 1, 2]])[: 2 + image % 3]]


def inputs(names, count, seed=0):
    return collate(images(names, count, seed))
