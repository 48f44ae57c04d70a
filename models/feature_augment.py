"""FPDT's Feature Augment module (Eq. 1 and 2), which has no parameters.

Shapes: B images, each with G grid cells and R regions of width D, which fuse into N tokens.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from bench.layers import Tokens

Rule = Literal["best", "pairs"]


class Fused(NamedTuple):
    """The fused tokens, and an account of what was fused."""

    tokens: Tokens
    """[B, N, D]: the P of Eq. 2."""
    share: Tensor
    """[B]: the share of grid cells that were added to a region."""
    partners: Tensor | None = None
    """[B, G]: the most similar region that each cell was added to, or -1."""


class _Candidates(NamedTuple):
    """C tokens that an image may get. Each is the sum of two rows of the image's feature table."""

    cell_row: Tensor
    """[C] or [B, C]"""
    region_row: Tensor
    """[C] or [B, C]"""
    kept: Tensor
    """[B, C], true where the image does get the token."""


def feature_augment(
    grid: Tokens, regions: Tokens, threshold: float, rule: Rule, trim: bool = True
) -> Fused:
    """Sum grid cells [B, G, D] and regions [B, R, D] whose cosine exceeds the threshold.

    The rule decides which tokens result, and in which order:

    - `best`: each cell adds its most similar region or stays as it is. Then come the regions that
      no cell added.
    - `pairs`: a sum for each pair above the threshold. Then come the cells and the regions that
      are in no such pair.

    Without `trim`, the result is padded to the most tokens possible, which needs no count of them.
    """
    images, cell_count, width = grid.values.shape
    region_count = regions.mask.shape[1]

    # Eq. 1. A cosine that equals the threshold does not fuse.
    cosine = _cosine(grid, regions)  # [B, G, R]
    joined = cosine > threshold  # [B, G, R]
    cell_is_fused = joined.any(2)  # [B, G]
    best_region = cosine.argmax(2)  # [B, G]

    # Eq. 2. All G R sums at full width would not fit in memory, so a token is first only named,
    # by two rows of this table. A token that stays as it is adds the last row, which is zero.
    zeros = grid.values.new_zeros(images, 1, width)
    table = torch.cat([grid.values, regions.values, zeros], 1)  # [B, G + R + 1, D]
    rows = torch.arange(table.shape[1], device=table.device)
    cell_rows, region_rows, zero_row = rows.split([cell_count, region_count, 1])

    if rule == "best":
        best_row = cell_count + best_region  # [B, G]
        joined &= best_row[:, :, None] == region_rows
        added_row = torch.where(cell_is_fused, best_row, zero_row)
        groups = [_Candidates(cell_rows, added_row, kept=grid.mask)]
    else:
        pairs = _Candidates(
            cell_rows.repeat_interleave(region_count),
            region_rows.repeat(cell_count),
            kept=joined.flatten(1),
        )
        cell_is_alone = grid.mask & ~cell_is_fused
        groups = [pairs, _Candidates(cell_rows, zero_row.expand(cell_count), kept=cell_is_alone)]
    region_is_alone = regions.mask & ~joined.any(1)  # [B, R]
    groups.append(_Candidates(zero_row.expand(region_count), region_rows, kept=region_is_alone))

    return Fused(
        tokens=_build_tokens(table, groups, trim),
        share=cell_is_fused.sum(1) / grid.mask.sum(1),
        partners=torch.where(cell_is_fused, best_region, -1),
    )


def _cosine(grid: Tokens, regions: Tokens) -> Tensor:
    """Return the cosine [B, G, R] of each cell and region, and minus infinity at padding."""
    # Autocast is off, because bf16 would move cosines across the threshold.
    with torch.autocast("cuda" if grid.mask.is_cuda else "cpu", enabled=False):
        cell_norms = grid.values.norm(dim=2)[:, :, None]
        region_norms = regions.values.norm(dim=2)[:, None, :]
        dots = grid.values @ regions.values.mT
        cosine: Tensor = dots / (cell_norms * region_norms).clamp(min=1e-12)

    # Rounding can give a cosine above 1, and at a threshold of 1 nothing may fuse.
    cosine = cosine.clamp(max=1)
    both_are_real = grid.mask[:, :, None] & regions.mask[:, None, :]
    return cosine.masked_fill(~both_are_real, -torch.inf)


def _build_tokens(table: Tensor, groups: list[_Candidates], trim: bool) -> Tokens:
    """Sum the two rows of `table` [B, rows, D] for each kept candidate, in the groups' order."""
    images, table_rows, _ = table.shape
    cell_row = torch.cat([group.cell_row.expand(images, -1) for group in groups], 1)  # [B, C]
    region_row = torch.cat([group.region_row.expand(images, -1) for group in groups], 1)
    kept = torch.cat([group.kept for group in groups], 1)

    # A stable sort brings each image's kept candidates to the front. The rest become padding.
    order = kept.byte().argsort(dim=1, descending=True, stable=True)
    if trim:
        most_tokens = int(kept.sum(1).max())
        order = order[:, :most_tokens]  # [B, N]

    # All images' tables are laid end to end.
    table_starts = torch.arange(images, device=table.device)[:, None] * table_rows
    cells = (cell_row.gather(1, order) + table_starts).flatten()
    regions = (region_row.gather(1, order) + table_starts).flatten()
    rows = table.flatten(0, 1)
    sums = rows.index_select(0, cells).add_(rows.index_select(0, regions))  # [B N, D]
    return Tokens(torch.unflatten(sums, 0, order.shape), kept.gather(1, order))
