"""RFNet (Jiang et al., 2018): two stages of review LSTMs fuse the features of several CNNs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import multilabel_margin_loss

from bench.layers import (
    PAD,
    SPECIAL,
    AdditiveAttention,
    Attendable,
    Batch,
    Context,
    Count,
    Inputs,
    Lstm,
    Packing,
    RecurrentCaptioner,
    RecurrentSettings,
    State,
    Tokens,
)


class RfNetSettings(RecurrentSettings):
    attention_dim: Count
    review_steps: Count
    """In each of the two stages."""
    common_words: Count
    """How many the auxiliary loss predicts."""

    def inputs(self) -> tuple[str, ...]:
        return ("cnns",)


class Review(nn.Module):
    """One step, with weights of its own. It is fed no word."""

    def __init__(self, settings: RfNetSettings, sources: Sequence[int], peers: int) -> None:
        super().__init__()
        dim = settings.decoder_dim
        self._attentions = [AdditiveAttention(dim, n, settings.attention_dim) for n in sources]
        self.attentions = nn.ModuleList(self._attentions)
        self.lstm = Lstm(sum(sources) + peers * dim, dim)

    def forward(self, state: State, sources: list[Tokens], peers: list[Tensor]) -> State:
        pairs = zip(self._attentions, sources, strict=True)
        attended = [attention(state[0], attention.project(tokens)) for attention, tokens in pairs]
        following: State = self.lstm([*attended, *peers], state)
        return following


class Reviewed(NamedTuple):
    source: Attendable
    state: State
    thoughts: list[Tokens]
    """[B, steps, D] of each CNN's stage I, then of stage II."""


class RfNet(RecurrentCaptioner[Reviewed]):
    Settings = RfNetSettings

    def __init__(self, settings: RfNetSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, rectify=False)
        self.cnns = [name for name in context.widths if name.startswith("cnn")]
        widths, dim = [context.widths[name] for name in self.cnns], self.dim
        count, self.steps = len(widths), settings.review_steps
        self.starts = nn.ModuleList(nn.Linear(width, dim) for width in widths)
        self.stage_one = nn.ModuleList(
            Review(settings, [width], count - 1) for _ in range(self.steps) for width in widths
        )
        self.stage_two = nn.ModuleList(
            Review(settings, [dim] * count, 0) for _ in range(self.steps)
        )
        self.words = min(settings.common_words, context.vocabulary - len(SPECIAL))
        self.guesses = nn.ModuleList(nn.Linear(dim, self.words) for _ in range(count + 1))
        self.attention = AdditiveAttention(dim, dim, settings.attention_dim)
        self.lstm = Lstm(2 * dim, dim)

    def encode(self, inputs: Inputs) -> Reviewed:
        grids, reviews = [inputs[name] for name in self.cnns], iter(self.stage_one)
        states = [[start(grid.mean())] * 2 for start, grid in zip(self.starts, grids, strict=True)]
        rounds = []
        for _ in range(self.steps):  # every branch hears all branches' last states
            last = [hidden for hidden, _ in states]
            states = [
                next(reviews)(state, [grid], last[:own] + last[own + 1 :])
                for own, (state, grid) in enumerate(zip(states, grids, strict=True))
            ]
            rounds.append([hidden for hidden, _ in states])
        thoughts = [_joined(branch) for branch in zip(*rounds, strict=True)]

        state, fused = [torch.stack(parts).mean(0) for parts in zip(*states, strict=True)], []
        for review in self.stage_two:
            state = review(state, thoughts, [])
            fused.append(state[0])
        thoughts.append(_joined(fused))
        return Reviewed(self.attention.project(thoughts[-1]), state, thoughts)

    def init_state(self, memory: Reviewed) -> State:
        return memory.state

    def advance(self, memory: Reviewed, state: State, word: Tensor) -> tuple[Tensor, State]:
        state = self.lstm([word, self.attention(state[0], memory.source)], state)
        return state[0], state

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        memory, captions = self.encode(batch.inputs), batch.captions
        log_probs = self.distribution(self.unroll(memory, captions, progress))
        # Words are numbered by frequency. A target lists its words, and is filled with -1.
        common = torch.arange(self.words, device=captions.device)
        present = (captions[..., None] == common + len(SPECIAL)).any(2).flatten(0, 1)
        targets = torch.where(present, common, -1).sort(descending=True).values
        margins = []
        for guess, thoughts in zip(self.guesses, memory.thoughts, strict=True):
            scores = guess(thoughts.values).amax(1).float().repeat_interleave(captions.shape[1], 0)
            margins.append(multilabel_margin_loss(scores, targets, reduction="sum"))
        auxiliary = torch.stack(margins).mean() / (captions != PAD).sum()
        return {"xe": batch.cross_entropy(log_probs), "words": auxiliary}


def _joined(vectors: Sequence[Tensor]) -> Tokens:
    values = torch.cat(list(vectors), 1)
    return Tokens(values, Packing.whole(values.shape[:2], values.device).mask)
