"""What a model file builds on: the model interface, and shared Transformer and LSTM layers."""

from bench.config.schema import Count, Positive, Share, Whole, check_multiple
from bench.data.vocabulary import END, PAD, SPECIAL, START
from bench.layers.attention import AddNorm, Attention, KeysValues, feed_forward
from bench.layers.decoder import (
    CausalAttention,
    Decoder,
    DecoderLayer,
    LayerSizes,
    TransformerCaptioner,
    sinusoids,
)
from bench.layers.encoder import Encoder, EncoderLayer
from bench.layers.interface import Batch, Captioner, Context, Inputs, ModelSettings, State, Tokens
from bench.layers.lstm import AdditiveAttention, Attendable, Lstm, rectified
from bench.layers.packing import Packing
from bench.layers.pre_norm import PreNormDecoderLayer, PreNormEncoderLayer
from bench.layers.pretrained import LanguageModel
from bench.layers.recurrent import RecurrentCaptioner, RecurrentSettings
from bench.layers.xavier import start_at_xavier

__all__ = [
    "END",
    "PAD",
    "SPECIAL",
    "START",
    "AddNorm",
    "AdditiveAttention",
    "Attendable",
    "Attention",
    "Batch",
    "Captioner",
    "CausalAttention",
    "Context",
    "Count",
    "Decoder",
    "DecoderLayer",
    "Encoder",
    "EncoderLayer",
    "Inputs",
    "KeysValues",
    "LanguageModel",
    "LayerSizes",
    "Lstm",
    "ModelSettings",
    "Packing",
    "Positive",
    "PreNormDecoderLayer",
    "PreNormEncoderLayer",
    "RecurrentCaptioner",
    "RecurrentSettings",
    "Share",
    "State",
    "Tokens",
    "TransformerCaptioner",
    "Whole",
    "check_multiple",
    "feed_forward",
    "rectified",
    "sinusoids",
    "start_at_xavier",
]
