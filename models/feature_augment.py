"""FPDT's Feature Augment module (Eq. 1 and 2), which has no parameters."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from bench.layers import Tokens

Rule = Literal["best", "pairs"]


class Fused(NamedTuple):
    tokens: Tokens
    share: Tensor
    """[B]: the share of grid cells that were added to a region."""


def feature_augment(grid: Tokens, regions: Tokens, threshold: float, rule: Rule) -> Fused:
    """Sum grid cells [B, G, D] and regions [B, R, D] whose cosine exceeds the threshold.

    `best`: each cell adds its most similar region or stays as it is. Then come the regions that
    no cell added. `pairs`: a sum for each pair above the threshold, then the cells and the regions
    that are in no such pair.
    """
    (images, cells), count = grid.mask.shape, regions.mask.shape[1]
    device = grid.mask.device
    with torch.autocast(device.type, enabled=False):  # bf16 would move cosines across t
        cosine = normalize(grid.values, dim=-1) @ normalize(regions.values, dim=-1).mT
    real = grid.mask[:, :, None] & regions.mask[:, None, :]
    cosine = cosine.clamp(max=1).masked_fill(~real, -torch.inf)  # [B, G, R]
    joined = cosine > threshold
    fused = joined.any(2)

    # Each candidate token is (cell, region, kept). One past the last index stands for "none".
    cell, region = torch.arange(cells, device=device), torch.arange(count, device=device)
    no_cell, no_region = torch.full_like(region, cells), torch.full_like(cell, count)
    if rule == "best":
        best = cosine.argmax(2)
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
    order = kept.byte().argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
    values = _rows(grid.values, from_cell.gather(1, order))
    values += _rows(regions.values, from_region.gather(1, order))
    return Fused(Tokens(values, kept.gather(1, order)), fused.sum(1) / grid.mask.sum(1))


def _rows(values: Tensor, index: Tensor) -> Tensor:
    """values[b, index[b]] for each image b, with zeros for the index one past the end."""
    values = pad(values, (0, 0, 0, 1))
    starts = torch.arange(len(values), device=values.device)[:, None] * values.shape[1]
    rows = values.flatten(0, 1).index_select(0, (starts + index).flatten())
    return torch.unflatten(rows, 0, index.shape)
