"""Up-Down (Anderson et al., 2018): one LSTM steers attention over regions, and another speaks."""

from typing import NamedTuple

from torch import Tensor, nn

from bench.layers import (
    AdditiveAttention,
    Attendable,
    Context,
    Count,
    Inputs,
    Lstm,
    RecurrentCaptioner,
    RecurrentSettings,
    State,
    Tokens,
    rectified,
)


class UpDownSettings(RecurrentSettings):
    attention_dim: Count
    word_dim: Count | None = None
    """The width of the word embeddings, if it is not `decoder_dim`."""

    def inputs(self) -> tuple[str, ...]:
        return ("regions",)


class Seen(NamedTuple):
    summary: Tensor
    """[B, 1, 4 D]: the mean token's share of the attention LSTM's gates."""
    sources: list[Attendable]


class TwoLstms(RecurrentCaptioner[Seen]):
    """Up-Down's decoder, with an attention for each of `sources` sets of tokens.

    The tokens are D wide, unless `source_dim` says otherwise.
    """

    def __init__(
        self,
        settings: UpDownSettings,
        vocabulary: int,
        sources: int = 1,
        query_parts: int = 1,
        source_dim: int | None = None,
    ) -> None:
        super().__init__(settings, vocabulary, rectify=True, word_dim=settings.word_dim)
        dim = self.dim
        source_dim = source_dim or dim
        self.summary = nn.Linear(source_dim, 4 * dim, bias=False)
        self.attention_lstm = Lstm(dim + self.word_dim, dim)
        self._attentions = [
            AdditiveAttention(query_parts * dim, source_dim, settings.attention_dim)
            for _ in range(sources)
        ]
        self.attentions = nn.ModuleList(self._attentions)
        self.language_lstm = Lstm(sources * source_dim + dim, dim)

    def remember(self, mean: Tensor, *sources: Tokens) -> Seen:
        pairs = zip(self._attentions, sources, strict=True)
        return Seen(self.summary(mean), [attention.project(tokens) for attention, tokens in pairs])

    def init_state(self, memory: Seen) -> State:
        return self.zeros(len(memory.summary), 4)

    def attend(self, memory: Seen, query: Tensor) -> list[Tensor]:
        pairs = zip(self._attentions, memory.sources, strict=True)
        return [attention(query, source) for attention, source in pairs]

    def advance(self, memory: Seen, state: State, word: Tensor) -> tuple[Tensor, State]:
        first = self.attention_lstm([state[2], word], state[:2], memory.summary)
        second = self.language_lstm([*self.attend(memory, first[0]), first[0]], state[2:])
        return second[0], first + second


class OverRegions(TwoLstms):
    """The mean region and the regions each get a projection of their own, if `project` is set."""

    def __init__(
        self,
        settings: UpDownSettings,
        vocabulary: int,
        width: int,
        query_parts: int = 1,
        project: bool = True,
    ) -> None:
        source_dim = None if project else width
        super().__init__(settings, vocabulary, query_parts=query_parts, source_dim=source_dim)
        self.mean = rectified(width, self.dim, settings.dropout) if project else nn.Identity()
        self.regions = rectified(width, self.dim, settings.dropout) if project else nn.Identity()

    def encode(self, inputs: Inputs) -> Seen:
        regions = inputs["regions"]  # [B, N, 2048]
        return self.remember(self.mean(regions.mean()), regions.map(self.regions))


class UpDown(OverRegions):
    Settings = UpDownSettings

    def __init__(self, settings: UpDownSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, context.widths["regions"])
