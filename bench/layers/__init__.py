"""What a model file builds on: the model interface and the shared Transformer layers."""

from bench.config.settings import Count, Share, Whole
from bench.layers.attention import Attention, KeysValues
from bench.layers.decoder import Decoder, TransformerCaptioner
from bench.layers.encoder import Encoder
from bench.layers.interface import Batch, Captioner, Context, Inputs, ModelSettings, State, Tokens
from bench.layers.packing import Packing

__all__ = [
    "Attention",
    "Batch",
    "Captioner",
    "Context",
    "Count",
    "Decoder",
    "Encoder",
    "Inputs",
    "KeysValues",
    "ModelSettings",
    "Packing",
    "Share",
    "State",
    "Tokens",
    "TransformerCaptioner",
    "Whole",
]
