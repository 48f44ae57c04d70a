"""Where X-modaler's LSTM-A keeps each of our weights."""

from typing import Any

from bench.authors.keys import Keys, Theirs
from bench.authors.rules import cell


def sizes(theirs: Theirs) -> dict[str, Any]:
    return {
        "width": theirs.size("decoder.vfeat_fc.weight", 1),
        "features": "regions",
        "decoder_dim": theirs.size("predictor.logits.weight", 1),
    }


KEYS = Keys(
    markers=["decoder.attribute_fc.weight", "decoder.vfeat_fc.weight"],
    table={
        "embed.0": "token_embed.embeddings",
        "image": "decoder.vfeat_fc",
        "attributes": "decoder.attribute_fc",
        "lstm.gates": cell("decoder.lstm"),
        "predict": "predictor.logits",
    },
    sizes=sizes,
    refusal="It reads X-modaler's own attribute probabilities, which we cannot import.",
)
