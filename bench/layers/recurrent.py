"""What all recurrent models share: teacher forcing, scheduled sampling and the word layers."""

from abc import abstractmethod
from collections.abc import Collection

import torch
from torch import Tensor, nn

from bench.config.schema import Count, Share
from bench.data.vocabulary import START
from bench.device import to_device
from bench.layers.interface import Batch, Captioner, Memory, ModelSettings, State
from bench.layers.packing import Packing

SAMPLING_RISE = 0.05


class RecurrentSettings(ModelSettings):
    decoder_dim: Count
    """Of the hidden states and the word embeddings."""
    dropout: Share
    scheduled_sampling: Share
    """The highest chance that XE feeds the model its own last word (Bengio et al., 2015)."""
    sampling_every: Count
    """The chance starts at 0, and rises by 0.05 after every so many epochs."""

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        return () if self.scheduled_sampling else ("sampling_every",)


class RecurrentCaptioner(Captioner[Memory]):
    """A model that supplies `encode`, `init_state` and `advance`. This supplies the rest."""

    def __init__(self, settings: RecurrentSettings, vocabulary: int, rectify: bool) -> None:
        """`rectify` puts ReLU and dropout on the word embeddings."""
        super().__init__()
        self.dim = dim = settings.decoder_dim
        self._sampling = settings.scheduled_sampling, settings.sampling_every
        self.dropout = nn.Dropout(settings.dropout)
        after = [nn.ReLU(), self.dropout] if rectify else []
        self.embed = nn.Sequential(nn.Embedding(vocabulary, dim), *after)
        self.predict = nn.Linear(dim, vocabulary)

    @abstractmethod
    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        """From the embedded word [B, K, D] to the output that `distribution` reads."""

    def zeros(self, images: int, count: int) -> State:
        return [self.predict.weight.new_zeros(images, 1, self.dim)] * count

    def distribution(self, outputs: Tensor) -> Tensor:
        logits: Tensor = self.predict(self.dropout(outputs))
        return logits.float().log_softmax(-1)

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        output, state = self.advance(memory, state, self.embed(words))
        return self.distribution(output), state

    def log_probs(self, memory: Memory, captions: Tensor) -> Tensor:
        return self.distribution(self.unroll(memory, captions))

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        outputs = self.unroll(self.encode(batch.inputs), batch.captions, progress)
        return {"xe": batch.cross_entropy(self.distribution(outputs))}

    def unroll(self, memory: Memory, captions: Tensor, progress: float = 0.0) -> Tensor:
        """Packed outputs, with as much scheduled sampling as is due after `progress` epochs."""
        most, every = self._sampling
        chance = min(most, SAMPLING_RISE * (progress // every))
        state = [part.expand(*captions.shape[:2], -1) for part in self.init_state(memory)]
        before = nn.functional.pad(captions[..., :-1], (1, 0), value=START)
        outputs: list[Tensor] = []
        # One look-up for all words: each has a gradient as large as the whole table.
        for word in self.embed(before).unbind(2):
            if chance and outputs:
                word = self._sometimes_own(word, outputs[-1], chance)
            output, state = self.advance(memory, state, word)
            outputs.append(output)
        return Packing(captions).pack(torch.stack(outputs, 2))

    def _sometimes_own(self, word: Tensor, output: Tensor, chance: float) -> Tensor:
        places = (torch.rand(word.shape[:2]) < chance).nonzero()  # on the host, which must count
        chosen = to_device(places, word.device).unbind(1)
        with torch.no_grad():
            own = self.distribution(output[chosen]).exp().multinomial(1)[:, 0]
        return word.index_put(chosen, self.embed(own))
