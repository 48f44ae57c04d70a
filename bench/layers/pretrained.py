"""A pretrained language model, as a captioner sees it."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from bench.data.vocabulary import NEVER_EMITTED, SPECIAL

_UNLIKELY = -20.0
"""Added to the logits of our words that it lacks. Label smoothing needs them to be finite."""


class LanguageModel(nn.Module):
    """A causal language model of transformers, which takes and predicts our word numbers.

    It comes frozen. Its frozen weights are left out of every checkpoint, whose key has their
    checksum instead. Any that a model sets to `requires_grad` are trained and stored.
    """

    ids: Tensor
    offsets: Tensor

    def __init__(self, network: Any, pieces: Sequence[int]) -> None:
        """`pieces` has the network's number of each word that follows our special ones."""
        super().__init__()
        self.network = network.requires_grad_(False)
        self.width: int = network.get_input_embeddings().embedding_dim

        # Its end of text stands for all our special words, so it also starts a caption.
        end = network.config.eos_token_id
        ids = [end[0] if isinstance(end, list) else end] * len(SPECIAL) + list(pieces)
        offsets = [_UNLIKELY * (word in NEVER_EMITTED) for word in range(len(ids))]
        self.register_buffer("ids", torch.tensor(ids), persistent=False)
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)
        self.register_state_dict_post_hook(_without_frozen)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_with_frozen)  # type: ignore[no-untyped-call]

    def embed(self, words: Tensor) -> Tensor:
        """Return its own embeddings [..., width] of word numbers [...]."""
        embedded: Tensor = self.network.get_input_embeddings()(self.ids[words])
        return embedded

    def predict(self, hidden: Tensor) -> Tensor:
        """Return its own head's log-probabilities [words, V] of final states [words, width]."""
        logits: Tensor = self.network.get_output_embeddings()(hidden).float()
        return (logits.index_select(-1, self.ids) + self.offsets).log_softmax(-1)

    def train(self, mode: bool = True) -> Self:
        """While it is frozen, it has no dropout."""
        return super().train(mode and any(weight.requires_grad for weight in self.parameters()))

    def frozen_weights(self, prefix: str) -> dict[str, Tensor]:
        named = self.named_parameters(remove_duplicate=False)
        return {prefix + name: weight for name, weight in named if not weight.requires_grad}


def _without_frozen(module: LanguageModel, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name in module.frozen_weights(prefix):
        del state[name]


def _with_frozen(module: LanguageModel, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, weight in module.frozen_weights(prefix).items():
        state.setdefault(name, weight)
