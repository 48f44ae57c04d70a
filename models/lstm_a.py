"""LSTM-A (Yao et al., 2017): Show and Tell, boosted with the probabilities of attribute words."""

from typing import Literal, NamedTuple

from torch import Tensor, nn

from bench.layers import Context, Inputs, Lstm, RecurrentCaptioner, State

from .lstm import ShowTellSettings

# What the LSTM is fed before the first word, in order, and what is added to every word.
_VARIANTS: dict[str, tuple[tuple[str, ...], str | None]] = {
    "A2": (("image", "attributes"), None),
    "A3": (("attributes", "image"), None),
    "A4": (("attributes",), "image"),
    "A5": (("image",), "attributes"),
}


class LstmASettings(ShowTellSettings):
    variant: Literal["A2", "A3", "A4", "A5"]
    rectified_words: bool = False
    """The word embeddings pass through ReLU and dropout."""

    def inputs(self) -> tuple[str, ...]:
        return (self.features, "attributes")


class Primed(NamedTuple):
    state: State
    added: Tensor | None


class LstmA(RecurrentCaptioner[Primed]):
    Settings = LstmASettings

    def __init__(self, settings: LstmASettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, settings.rectified_words, settings.word_dim)
        self.settings = settings
        self.image = nn.Linear(context.widths[settings.features], self.word_dim)
        self.attributes = nn.Linear(context.widths["attributes"], self.word_dim)
        self.lstm = Lstm(self.word_dim, self.dim)

    def encode(self, inputs: Inputs) -> Primed:
        vectors = {  # each [B, 1, D]
            "image": self.image(inputs[self.settings.features].mean()),
            "attributes": self.attributes(inputs["attributes"].mean()),
        }
        first, added = _VARIANTS[self.settings.variant]
        state = self.zeros(len(vectors["image"]), 2)
        for name in first:
            state = self.lstm([vectors[name]], state)
        return Primed(state, vectors[added] if added else None)

    def init_state(self, memory: Primed) -> State:
        return memory.state

    def advance(self, memory: Primed, state: State, word: Tensor) -> tuple[Tensor, State]:
        state = self.lstm([word if memory.added is None else word + memory.added], state)
        return state[0], state
