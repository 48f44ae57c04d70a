"""What a model file builds on: the model interface, and shared Transformer and LSTM layers."""

from bench.config.schema import Count, Share, Whole
from bench.layers.attention import Attention, KeysValues
from bench.layers.decoder import Decoder, DecoderLayer, LayerSizes, TransformerCaptioner
from bench.layers.encoder import Encoder
from bench.layers.interface import Batch, Captioner, Context, Inputs, ModelSettings, State, Tokens
from bench.layers.lstm import AdditiveAttention, Attendable, Lstm, rectified
from bench.layers.packing import Packing
from bench.layers.recurrent import RecurrentCaptioner, RecurrentSettings

__all__ = [
    "AdditiveAttention",
    "Attendable",
    "Attention",
    "Batch",
    "Captioner",
    "Context",
    "Count",
    "Decoder",
    "DecoderLayer",
    "Encoder",
    "Inputs",
    "KeysValues",
    "LayerSizes",
    "Lstm",
    "ModelSettings",
    "Packing",
    "RecurrentCaptioner",
    "RecurrentSettings",
    "Share",
    "State",
    "Tokens",
    "TransformerCaptioner",
    "Whole",
    "rectified",
]
