"""An original's vocabulary, and moving its rows of weights to our numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from bench.authors.keys import Keys, Theirs
from bench.data.vocabulary import SPECIAL, Vocabulary
from bench.errors import UserError

_IMPOSSIBLE = -1e4
"""The logit of a token that the original does not have."""


@dataclass(frozen=True)
class Numbering:
    """Their words, in their order, and which of them are special."""

    words: Sequence[str]
    pad: int
    start: int
    end: int
    unknown: int | None

    @classmethod
    def from_one(cls, words: Sequence[str]) -> Self:
        """For toolkits whose words count from 1, and whose 0 begins, ends and pads a caption."""
        every = ["", *words]
        return cls(every, 0, 0, 0, every.index("UNK") if "UNK" in every else None)

    @classmethod
    def with_markers(cls, words: Sequence[str]) -> Self:
        markers = ("<pad>", "<bos>", "<eos>", "<unk>")
        for marker in markers:
            if marker not in words:
                raise UserError(f"The vocabulary has no {marker}.")
        pad, start, end, unknown = map(words.index, markers)
        return cls(words, pad, start, end, unknown)

    @property
    def rows(self) -> list[int]:
        """Their number of each of our tokens. An unknown word that they lack gets the end's."""
        special = [self.pad, self.start, self.end]
        special.append(self.end if self.unknown is None else self.unknown)
        return special + [row for row in range(len(self.words)) if row not in special]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary([*SPECIAL, *(self.words[row] for row in self.rows[len(SPECIAL) :])])

    def load(self, model: nn.Module, keys: Keys, theirs: Theirs) -> None:
        """Give a model that has our vocabulary the original's weights."""
        embeddings = []
        outputs = []
        for path, module in model.named_modules():
            if isinstance(module, nn.Embedding):
                embeddings.append(f"{path}.weight")
            elif path.rpartition(".")[2] == "predict":
                outputs += [f"{path}.{name}" for name, _ in module.named_parameters()]

        shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
        for name in embeddings + outputs:
            shapes[name] = torch.Size([len(self.words), *shapes[name][1:]])
        weights = keys.convert(theirs, shapes)

        for name in embeddings:
            weights[name] = weights[name][self.rows]
        for name in outputs:
            weights[name] = self._output_rows(weights[name])
        model.load_state_dict(weights)

    def _output_rows(self, tensor: Tensor) -> Tensor:
        """Where one of their tokens stands for several of ours, only the end is ever predicted."""
        rows = self.rows
        ours = tensor[rows]
        for number, token in enumerate(SPECIAL):
            if token != "<END>" and rows[number] == self.end:
                ours[number] = _IMPOSSIBLE if tensor.ndim == 1 else 0.0
        return ours
