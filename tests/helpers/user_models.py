"""Models as users write them."""

import re

from bench.config.params import BUNDLED

MANUAL = (BUNDLED / "docs/models.md").read_text()


MANUALS_FILES = re.findall(r"`(models/\S+)`:\n\n```\w+\n(.*?)```", MANUAL, re.DOTALL)


(_, USER_MODEL), (_, USER_RECIPE), *_ = MANUALS_FILES


FRAGILE = """
import os, signal
from bench.zoo.transformer import Transformer, TransformerSettings

class Own(TransformerSettings):
    fault: str

class Fragile(Transformer):
    Settings = Own

    def __init__(self, settings, context):
        super().__init__(settings, context)
        if settings.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        assert settings.fault != "bug", "a bug of mine"
"""


FRAGILE_RECIPE = """
stage: scst
detector: {}
model: {fault: none, features: grid, encoder_layers: 1, decoder_layers: 1, decoder_dim: 8, heads: 1,
  feed_forward_ratio: 1, dropout: 0.1}
phases:
  xe: {objective: xe, epochs: 1, lr: 1e-3, batch_captions: 10}
  scst: {objective: scst, epochs: 1, lr: 1e-3, batch_images: 8, baseline: greedy, samples: 1}
decode: {beam: 1}
"""
