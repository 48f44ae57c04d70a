"""FPDT's Feature Augment module (Eq. 1 and 2), which has no parameters."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from bench.layers import Tokens

Rule = Literal["best", "pairs"]


class Fused(NamedTuple):
    tokens: Tokens
    share: Tensor
    """[B]: the share of grid cells that were added to a region."""
    partners: Tensor | None = None
    """[B, G]: the most similar region that each cell was added to, or -1."""


def feature_augment(
    grid: Tokens, regions: Tokens, threshold: float, rule: Rule, trim: bool = True
) -> Fused:
    """Sum grid cells [B, G, D] and regions [B, R, D] whose cosine exceeds the threshold.

    `best`: each cell adds its most similar region or stays as it is. Then come the regions that
    no cell added. `pairs`: a sum for each pair above the threshold, then the cells and the regions
    that are in no such pair. Without `trim` the result is padded to the most tokens possible.
    """
    (images, cells), count = grid.mask.shape, regions.mask.shape[1]
    device = grid.mask.device
    # bf16 would move cosines across t.
    with torch.autocast("cuda" if grid.mask.is_cuda else "cpu", enabled=False):
        lengths = grid.values.norm(dim=2)[:, :, None] * regions.values.norm(dim=2)[:, None, :]
        cosine = grid.values @ regions.values.mT / lengths.clamp(min=1e-12)
    real = grid.mask[:, :, None] & regions.mask[:, None, :]
    cosine = cosine.clamp(max=1).masked_fill(~real, -torch.inf)  # [B, G, R]
    joined = cosine > threshold
    fused = joined.any(2)

    # A candidate token is (row, row, kept): the sum of two rows of the table, whose last is zero.
    zeros = grid.values.new_zeros(images, 1, grid.values.shape[2])
    table = torch.cat([grid.values, regions.values, zeros], 1)  # [B, G + R + 1, D]
    cell, region, nothing = torch.arange(table.shape[1], device=device).split([cells, count, 1])
    no_cell, no_region = nothing.expand(count), nothing.expand(cells)
    if rule == "best":
        best = cells + cosine.argmax(2)
        joined &= best[:, :, None] == region
        candidates = [(cell, torch.where(fused, best, no_region), grid.mask)]
    else:
        candidates = [
            (cell.repeat_interleave(count), region.repeat(cells), joined.flatten(1)),
            (cell, no_region, grid.mask & ~fused),
        ]
    candidates.append((no_cell, region, regions.mask & ~joined.any(1)))
    from_cell, from_region, kept = (
        torch.cat([part.expand(images, -1) for part in parts], 1)
        for parts in zip(*candidates, strict=True)
    )

    # Only the kept ones are ever built: all G x R pairs at full width would not fit in memory.
    order = kept.byte().argsort(dim=1, descending=True, stable=True)
    order = order[:, : int(kept.sum(1).max())] if trim else order
    rows = torch.stack([from_cell.gather(1, order), from_region.gather(1, order)], 2)
    rows += torch.arange(images, device=device)[:, None, None] * table.shape[1]
    values = embedding_bag(rows.flatten(0, 1), table.flatten(0, 1), mode="sum")
    tokens = Tokens(torch.unflatten(values, 0, order.shape), kept.gather(1, order))
    return Fused(tokens, fused.sum(1) / grid.mask.sum(1), torch.where(fused, cosine.argmax(2), -1))
