"""Show and Tell (Vinyals et al., 2015): an LSTM that sees the image once, before any word."""

from typing import Literal

from torch import Tensor, nn

from bench.layers import Context, Count, Inputs, Lstm, RecurrentCaptioner, RecurrentSettings, State


class ShowTellSettings(RecurrentSettings):
    features: Literal["grid", "regions"]
    word_dim: Count | None = None
    """The width of the word embeddings, if it is not `decoder_dim`."""

    def inputs(self) -> tuple[str, ...]:
        return (self.features,)


class ShowTell(RecurrentCaptioner[State]):
    Settings = ShowTellSettings

    def __init__(self, settings: ShowTellSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, rectify=False, word_dim=settings.word_dim)
        self.features = settings.features
        self.image = nn.Linear(context.widths[self.features], self.word_dim)
        self.lstm = Lstm(self.word_dim, self.dim, bias=False)

    def encode(self, inputs: Inputs) -> State:
        """The memory is just the state that the image leaves behind."""
        image = self.image(inputs[self.features].mean())  # [B, 1, D]
        state: State = self.lstm([image], self.zeros(len(image), 2))
        return state

    def init_state(self, memory: State) -> State:
        return memory

    def advance(self, memory: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        state = self.lstm([word], state)
        return state[0], state
