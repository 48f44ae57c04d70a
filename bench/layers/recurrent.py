"""What all recurrent models share: teacher forcing, scheduled sampling and the word layers."""

from abc import abstractmethod
from collections.abc import Collection

import torch
from torch import Tensor, nn

from bench.config.schema import Count, Share
from bench.data.vocabulary import START
from bench.launch.device import to_device
from bench.layers.interface import Batch, Captioner, Memory, ModelSettings, State
from bench.layers.packing import Packing

SAMPLING_RISE = 0.05


class RecurrentSettings(ModelSettings):
    """The settings that every recurrent model has."""

    decoder_dim: Count
    """The width of the hidden states and, by default, of the word embeddings."""
    dropout: Share
    scheduled_sampling: Share
    """The highest chance that XE feeds the model its own last word (Bengio et al., 2015)."""
    sampling_every: Count
    """The chance starts at 0, and rises by 0.05 after every so many epochs."""

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        if self.scheduled_sampling:
            return ()
        return ("sampling_every",)


class RecurrentCaptioner(Captioner[Memory]):
    """The base of models that define `encode`, `init_state` and `advance`. It supplies the rest."""

    def __init__(
        self,
        settings: RecurrentSettings,
        vocabulary: int,
        rectify: bool,
        word_dim: int | None = None,
    ) -> None:
        """With `rectify`, the word embeddings pass through ReLU and dropout."""
        super().__init__()
        self.dim = settings.decoder_dim
        self.word_dim = word_dim or self.dim
        self._sampling = (settings.scheduled_sampling, settings.sampling_every)
        self.dropout = nn.Dropout(settings.dropout)
        self.embed = nn.Sequential(nn.Embedding(vocabulary, self.word_dim))
        if rectify:
            self.embed.append(nn.ReLU())
            self.embed.append(self.dropout)
        self.predict = nn.Linear(self.dim, vocabulary)

    @abstractmethod
    def advance(self, memory: Memory, state: State, word: Tensor) -> tuple[Tensor, State]:
        """Read one embedded word [B, K, D]. Return the input of `distribution`, and the state."""

    def zeros(self, images: int, count: int) -> State:
        """Return a state of `count` tensors of zeros, each [B, 1, D]."""
        zero = self.predict.weight.new_zeros(images, 1, self.dim)
        return [zero] * count

    def distribution(self, outputs: Tensor) -> Tensor:
        """Turn outputs of `advance` [..., D] into log-probabilities [..., V]."""
        logits: Tensor = self.predict(self.dropout(outputs))
        return logits.float().log_softmax(-1)

    def step(self, memory: Memory, state: State, words: Tensor) -> tuple[Tensor, State]:
        output, state = self.advance(memory, state, self.embed(words))
        return self.distribution(output), state

    def log_probs(self, memory: Memory, captions: Tensor) -> Tensor:
        outputs = self.unroll(memory, captions)
        return self.distribution(outputs)

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        memory = self.encode(batch.inputs)
        outputs = self.unroll(memory, batch.captions, progress)
        log_probs = self.distribution(outputs)
        return {"xe": batch.cross_entropy(log_probs)}

    def unroll(self, memory: Memory, captions: Tensor, progress: float = 0.0) -> Tensor:
        """Run `advance` over the captions, and return its packed outputs [words, D].

        It applies as much scheduled sampling as is due after `progress` epochs.
        """
        highest_chance, epochs_per_rise = self._sampling
        rises = progress // epochs_per_rise
        chance = min(highest_chance, SAMPLING_RISE * rises)

        # All captions of an image start from the same state.
        images, captions_per_image = captions.shape[:2]
        state = [part.expand(images, captions_per_image, -1) for part in self.init_state(memory)]

        # All words are looked up at once, as each look-up has a gradient as large as the table.
        previous_words = nn.functional.pad(captions[..., :-1], (1, 0), value=START)
        embedded = self.embed(previous_words)  # [B, K, T, D]

        outputs: list[Tensor] = []
        for word in embedded.unbind(2):
            if chance and outputs:
                word = self._sometimes_own(word, outputs[-1], chance)
            output, state = self.advance(memory, state, word)
            outputs.append(output)
        return Packing(captions).pack(torch.stack(outputs, 2))

    def _sometimes_own(self, word: Tensor, output: Tensor, chance: float) -> Tensor:
        """Replace each embedded word [B, K, D], by `chance`, with one drawn from `output`."""
        # The host chooses the places. If a GPU did, the host would have to wait for their number.
        is_replaced = torch.rand(word.shape[:2]) < chance
        places = to_device(is_replaced.nonzero(), word.device).unbind(1)
        with torch.no_grad():
            probabilities = self.distribution(output[places]).exp()
            sampled = probabilities.multinomial(1)[:, 0]
        return word.index_put(places, self.embed(sampled))
