"""GCN-LSTM (Yao et al., 2018): Up-Down over regions that a gated graph convolution has refined."""

from collections.abc import Collection
from math import log
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bench.layers import Batch, Captioner, Context, Count, Inputs, Share, State, Tokens

from .region_graphs import SPATIAL_LABELS, semantic_graph, spatial_graph
from .updown import OverRegions, Seen, UpDownSettings


class GcnLstmSettings(UpDownSettings):
    graph_dim: Count
    semantic_weight: Annotated[Share, Field(gt=0, lt=1)]
    """Of the semantic model's word probabilities, when there is a semantic graph."""
    projections: bool = True
    """The graph's output passes through Up-Down's two projections to the decoder's width."""

    def inputs(self) -> tuple[str, ...]:
        return ("regions", "boxes")

    def optional_inputs(self) -> tuple[str, ...]:
        return ("relations",)

    def unused_settings(self, inputs: Collection[str]) -> tuple[str, ...]:
        unused = super().unused_settings(inputs)
        return unused if "relations" in inputs else (*unused, "semantic_weight")


class GraphConvolution(nn.Module):
    def __init__(self, dim: int, labels: int, dropout: float) -> None:
        super().__init__()
        self.own = nn.Linear(dim, dim + 1)  # each map gives a message and, last, its gate
        self.outgoing = nn.Linear(dim, dim + 1, bias=False)
        self.incoming = nn.Linear(dim, dim + 1, bias=False)
        self.label_bias = nn.Parameter(torch.zeros(labels, dim + 1))
        self.dropout = nn.Dropout(dropout)

    def forward(self, nodes: Tokens, graph: Tensor) -> Tokens:
        own = nodes.map(self.own).values
        total = nodes.values + own[..., -1:].sigmoid() * own[..., :-1]
        for direction, edges in ((self.outgoing, graph), (self.incoming, graph.transpose(1, 2))):
            sent = nodes.map(direction).values  # [B, N, D + 1]
            gates = edges * (sent[:, None, :, -1:] + self.label_bias[:, -1]).sigmoid()
            total = total + gates.sum(3) @ sent[..., :-1] + gates.sum(2) @ self.label_bias[:, :-1]
        return Tokens(self.dropout(total.relu()), nodes.mask)


class OneGraph(OverRegions):
    def __init__(self, settings: GcnLstmSettings, context: Context, semantic: bool) -> None:
        width, dim = context.widths["regions"], settings.graph_dim
        super().__init__(settings, context.vocabulary, dim, project=settings.projections)
        self.semantic = semantic
        self.labels = context.widths["relations"] if semantic else SPATIAL_LABELS
        self.resize = nn.Identity() if width == dim else nn.Linear(width, dim)
        self.convolution = GraphConvolution(dim, self.labels, settings.dropout)

    def encode(self, inputs: Inputs) -> Seen:
        regions = inputs["regions"].map(self.resize)
        if self.semantic:
            graph = semantic_graph(inputs["relations"], regions.mask.shape[1], self.labels)
        else:
            graph = spatial_graph(inputs["boxes"])
        return super().encode({"regions": self.convolution(regions, graph)})


class GcnLstm(Captioner[list[Seen]]):
    """A model for each graph. They share no weight, and meet only in the word probabilities."""

    Settings = GcnLstmSettings

    def __init__(self, settings: GcnLstmSettings, context: Context) -> None:
        super().__init__()
        self.semantic_weight = settings.semantic_weight
        kinds = (False, True) if "relations" in context.widths else (False,)
        self._models = [OneGraph(settings, context, semantic) for semantic in kinds]
        self.models = nn.ModuleList(self._models)

    def encode(self, inputs: Inputs) -> list[Seen]:
        return [model.encode(inputs) for model in self._models]

    def log_probs(self, memory: list[Seen], captions: Tensor) -> Tensor:
        return self._mix([m.log_probs(memory[i], captions) for i, m in enumerate(self._models)])

    def init_state(self, memory: list[Seen]) -> State:
        return [part for i, m in enumerate(self._models) for part in m.init_state(memory[i])]

    def step(self, memory: list[Seen], state: State, words: Tensor) -> tuple[Tensor, State]:
        size = len(state) // len(self._models)
        steps = [
            model.step(memory[i], state[i * size : (i + 1) * size], words)
            for i, model in enumerate(self._models)
        ]
        return self._mix([step[0] for step in steps]), [part for _, own in steps for part in own]

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        return {
            "semantic" if model.semantic else "xe": model.loss(batch, phase, progress)["xe"]
            for model in self._models
        }

    def _mix(self, each: list[Tensor]) -> Tensor:
        if len(each) == 1:
            return each[0]
        weight = self.semantic_weight
        return torch.logaddexp(each[0] + log(1 - weight), each[1] + log(weight))
