"""SGAE (Yang et al., 2019): a dictionary that is learned by rebuilding each caption from its own
scene graph, and then re-encodes the nodes of images."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bench.layers import Batch, Context, Count, Inputs, Tokens, rectified

from .updown import Seen, TwoLstms, UpDownSettings

SENTENCES, DICTIONARY = "sentences", "dictionary"
"""The recipe's two phases that see no image."""


class SgaeSettings(UpDownSettings):
    dictionary_size: Count

    def inputs(self) -> tuple[str, ...]:
        return ("regions", "caption_graphs")

    def optional_inputs(self) -> tuple[str, ...]:
        return ("relations",)


class GraphEmbedding(nn.Module):
    def __init__(self, dim: int, dropout: float, attributes: bool) -> None:
        super().__init__()
        self.own = rectified(dim, dim, dropout)
        self.attribute = rectified(2 * dim, dim, dropout) if attributes else None
        self.triple = rectified(3 * dim, 3 * dim, dropout)  # for subject, relation and object

    def forward(self, nodes: Tokens, links: Tensor) -> Tokens:
        """`links` [B, N, 2] are the places, from 1, of each node's subject and object. An
        attribute has only the first, and an object neither."""
        images, count = nodes.mask.shape
        x, real = nodes.values.flatten(0, 1), nodes.mask.flatten()
        starts = torch.arange(images, device=x.device)[:, None, None] * count
        subjects, objects = (links - 1 + starts).flatten(0, 1).unbind(1)
        kinds = (links > 0).sum(2).flatten()
        things, attributes, relations = ((real & (kinds == k)).nonzero()[:, 0] for k in range(3))

        triples = torch.stack([subjects[relations], relations, objects[relations]], 1)
        places = [things, triples.flatten()]
        messages = [self.own(x[things]), self.triple(x[triples].flatten(1)).view(-1, x.shape[1])]
        if self.attribute is not None:
            places.append(attributes)
            messages.append(self.attribute(torch.cat([x[subjects[attributes]], x[attributes]], 1)))
        # Each node is the mean of its messages. Only an object can have several.
        to, sent = torch.cat(places), torch.cat(messages)
        sums = sent.new_zeros(x.shape).index_add(0, to, sent)
        means = sums / to.bincount(minlength=len(x)).clamp(min=1)[:, None]
        return Tokens(means.view(images, count, -1), nodes.mask)


class Sgae(TwoLstms):
    Settings = SgaeSettings

    def __init__(self, settings: SgaeSettings, context: Context) -> None:
        super().__init__(settings, context.vocabulary, sources=2)
        dim, dropout, widths = self.dim, settings.dropout, context.widths
        self.labels = nn.Embedding(widths["caption_graphs"], dim)
        self.caption_graph = GraphEmbedding(dim, dropout, attributes=True)
        self.dictionary = nn.Parameter(torch.randn(settings.dictionary_size, dim) * dim**-0.25)
        self.regions = rectified(widths["regions"], dim, dropout)
        if "relations" in widths:
            self.predicates = nn.Embedding(widths["relations"], dim)
            self.image_graph = GraphEmbedding(dim, dropout, attributes=False)

    def re_encode(self, nodes: Tokens) -> Tokens:
        return nodes.map(lambda x: (x @ self.dictionary.T).softmax(-1) @ self.dictionary)

    def encode(self, inputs: Inputs) -> Seen:
        nodes = inputs["regions"].map(self.regions)  # [B, N, D]
        if relations := inputs.get("relations"):  # rows of subject, predicate, object
            links = pad(relations.values[..., ::2] + 1, (0, 0, nodes.mask.shape[1], 0))
            values = torch.cat([nodes.values, self.predicates(relations.values[..., 1])], 1)
            mask = torch.cat([nodes.mask, relations.mask], 1)
            nodes = self.image_graph(Tokens(values, mask), links)
        return self.remember(nodes.mean(), nodes, self.re_encode(nodes))

    def loss(self, batch: Batch, phase: str, progress: float) -> dict[str, Tensor]:
        if phase not in (SENTENCES, DICTIONARY):
            return super().loss(batch, phase, progress)
        # Each caption is an image of its own: rows of label, subject, object.
        rows, mask = (part.flatten(0, 1) for part in batch.caption_inputs["caption_graphs"])
        nodes = self.caption_graph(Tokens(self.labels(rows[..., 0]), mask), rows[..., 1:])
        if phase == DICTIONARY:
            nodes = self.re_encode(nodes)
        memory = self.remember(nodes.mean(), nodes, nodes)
        outputs = self.unroll(memory, batch.captions.flatten(0, 1)[:, None], progress)
        return {"xe": batch.cross_entropy(self.distribution(outputs))}
