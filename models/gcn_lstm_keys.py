"""Where X-modaler's GCN-LSTM keeps each weight of one of our two graphs' models."""

from typing import Any

import torch

from bench.authors.keys import Keys, Theirs
from bench.authors.rules import attention_cell, cell, stacked


def sizes(theirs: Theirs) -> dict[str, Any]:
    return {
        "width": theirs.size("encoder.gcn_loop.weight", 1),
        "graph_dim": theirs.size("encoder.gcn_loop.weight", 0),
        "decoder_dim": theirs.size("predictor.logits.weight", 1),
        "attention_dim": theirs.size("decoder.p_att_feats.weight", 0),
    }


KEYS = Keys(
    markers=["encoder.gcn_loop.weight", "encoder.gcn_sub.weight"],
    table={
        "convolution.own": stacked("encoder.gcn_loop", "encoder.gcn_loop_gate"),
        "convolution.outgoing": stacked("encoder.gcn_sub", "encoder.gcn_sub_gate"),
        "convolution.incoming": stacked("encoder.gcn_obj", "encoder.gcn_obj_gate"),
        "convolution.label_bias": lambda wanted: torch.cat(
            [wanted.named("encoder.bias"), wanted.named("encoder.gate_bias")], 1
        ),
        "embed.0": "token_embed.embeddings",
        **attention_cell("decoder.lstm1", word_dim_of="token_embed.embeddings.weight"),
        "attentions.0.key": "decoder.p_att_feats",
        "attentions.0.query": "decoder.att.w_h",
        "attentions.0.score": "decoder.att.w_alpha",
        "language_lstm.gates": cell("decoder.lstm2"),
        "predict": "predictor.logits",
    },
    sizes=sizes,
    refusal="It has only a semantic graph, and our runs always have the spatial one too.",
)
