"""Look Back and Predict Forward (Qin et al., 2019), reconstructed on Up-Down."""

from math import log, log1p

import torch
from torch import Tensor

from bench.layers import Batch, Context, Positive, State

from .updown import OverRegions, Seen, UpDownSettings


class LbpfSettings(UpDownSettings):
    forward_weight: Positive
    """Lambda: the weight of the prediction that was made a step earlier."""


class Lbpf(OverRegions):
    """The state is Up-Down's, then the last attended vector, the language state that looked one
    word further, and a 1 once there is such a state."""

    Settings = LbpfSettings

    def __init__(self, settings: LbpfSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, context.widths["regions"], query_parts=2)
        self.forward_weight = settings.forward_weight

    def init_state(self, memory: Seen) -> State:
        *vectors, flag = self.zeros(len(memory.summary), 7)
        return [*vectors, flag[..., :1]]

    def advance(self, memory: Seen, state: State, word: Tensor) -> tuple[Tensor, State]:
        """The output joins both states that predict this position, and the flag."""
        last_attended, earlier, flag = state[4:]
        first = self.attention_lstm([state[2], word], state[:2], memory.summary)
        attended, second = self._speak(memory, first[0], last_attended, state[2:4])
        _, (ahead, _) = self._speak(memory, second[0], attended, second)  # not carried forward
        output = torch.cat([second[0], earlier, flag], -1)
        return output, [*first, *second, attended, ahead, torch.ones_like(flag)]

    def _speak(
        self, memory: Seen, hidden: Tensor, last_attended: Tensor, state: State
    ) -> tuple[Tensor, State]:
        (attended,) = self.attend(memory, torch.cat([hidden, last_attended], -1))  # look back
        return attended, self.language_lstm([attended, hidden], state)

    def predictions(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """This step's, the one from a step earlier, and where the latter exists."""
        now, earlier, flag = outputs.split(self.dim, -1)
        return super().distribution(now), super().distribution(earlier), flag > 0

    def distribution(self, outputs: Tensor) -> Tensor:
        now, earlier, exists = self.predictions(outputs)
        weight = self.forward_weight
        return torch.where(exists, now.logaddexp(earlier + log(weight)) - log1p(weight), now)

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        outputs = self.unroll(self.encode(batch.inputs), batch.captions, progress)
        now, earlier, exists = self.predictions(outputs)
        return {"xe": batch.cross_entropy(now), "ahead": batch.cross_entropy(earlier, exists[:, 0])}
