"""Directed, labelled graphs over regions, as adjacency [B, from, to, label]."""

from math import pi, sqrt

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from bench.layers import Tokens

COVERS, INSIDE, OVERLAPS, FIRST_DIRECTION = range(4)
SPATIAL_LABELS = FIRST_DIRECTION + 8


def spatial_graph(boxes: Tokens) -> Tensor:
    """GCN-LSTM's eleven relations, between boxes that are fractions of the image."""
    low, high = boxes.values[:, :, None].chunk(2, -1)  # [B, N, 1, 2]
    other_low, other_high = low.transpose(1, 2), high.transpose(1, 2)
    covers = ((low <= other_low) & (high >= other_high)).all(-1)
    inside = covers.mT
    shared = (high.minimum(other_high) - low.maximum(other_low)).clamp(min=0).prod(-1)
    area = (high - low).prod(-1)
    overlaps = (shared > 0) & (shared >= 0.5 * (area + area.mT - shared))
    offset = (other_low + other_high - low - high) / 2
    octant = (torch.atan2(offset[..., 1], offset[..., 0]) / (pi / 4)).floor().long() % 8

    labels = (FIRST_DIRECTION + octant).masked_fill(overlaps, OVERLAPS)
    labels = labels.masked_fill(covers & ~inside, COVERS).masked_fill(inside & ~covers, INSIDE)
    joined = covers | inside | overlaps | (offset.norm(dim=-1) <= sqrt(2) / 2)
    joined &= boxes.mask[:, :, None] & boxes.mask[:, None]
    joined &= ~torch.eye(joined.shape[1], dtype=torch.bool, device=joined.device)
    graph: Tensor = one_hot(labels, SPATIAL_LABELS) * joined[..., None]
    return graph.float()


def semantic_graph(relations: Tokens, regions: int, predicates: int) -> Tensor:
    """From rows of subject, predicate and object."""
    images, rows = relations.mask.nonzero(as_tuple=True)
    subjects, labels, objects = relations.values[images, rows].unbind(1)
    graph = torch.zeros(len(relations.mask), regions, regions, predicates, device=images.device)
    graph[images, subjects, objects, labels] = 1
    return graph
