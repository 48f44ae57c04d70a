import numpy as np
import pytest
import torch
from bench.zoo.feature_augment import feature_augment
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from bench.features.inputs import collate
from bench.layers import Attention, Packing
from tests.helpers import tiny


def slow_fusion(grid, regions, t, rule):
    """docs/readings.md, one pair at a time."""

    def cosine(a, b):
        return min(1.0, a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12))

    tokens, used_cells, used_regions = [], set(), set()
    for i, cell in enumerate(grid):
        above = [j for j, region in enumerate(regions) if cosine(cell, region) > t]
        if rule == "best" and above:
            above = [max(above, key=lambda j: cosine(cell, regions[j]))]
        tokens += [cell + regions[j] for j in above]
        used_regions.update(above)
        if above:
            used_cells.add(i)
        elif rule == "best":
            tokens.append(cell)
    if rule == "pairs":
        tokens += [cell for i, cell in enumerate(grid) if i not in used_cells]
    tokens += [region for j, region in enumerate(regions) if j not in used_regions]
    return np.array(tokens), len(used_cells) / len(grid)


def fuse(images, t, rule="best"):
    inputs = collate([{"grid": grid, "regions": regions} for grid, regions in images])
    for values, mask in inputs.values():
        values[~mask] = torch.from_numpy(images[0][0][0])  # padding that would fuse if it could
    fused = feature_augment(inputs["grid"], inputs["regions"], t, rule)
    tokens = [values[mask].numpy() for values, mask in zip(*fused.tokens, strict=True)]
    return tokens, fused.share.tolist()


@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.tuples(st.integers(1, 9), st.integers(0, 6)), min_size=1, max_size=4),
    t=st.sampled_from([0.0, 0.2, 0.6, 0.9, 1.0]),
    rule=st.sampled_from(["best", "pairs"]),
)
def test_fusion_equals_the_slow_loop(seed, sizes, t, rule):
    rng = np.random.default_rng(seed)
    images = [[rng.standard_normal((n, 3), np.float32) for n in pair] for pair in sizes]
    for image, tokens, share in zip(images, *fuse(images, t, rule), strict=True):
        expected, expected_share = slow_fusion(*image, t, rule)
        np.testing.assert_array_equal(tokens, expected)
        assert share == pytest.approx(expected_share)


@pytest.mark.parametrize("rule", ["best", "pairs"])
def test_t_of_one_concatenates_even_identical_vectors(rule):
    grid = np.random.default_rng(0).random(
        (49, 2048), np.float32
    )  # some self-cosines round above 1
    (tokens,), (share,) = fuse([(grid, grid)], 1.0, rule)
    np.testing.assert_array_equal(tokens, np.concatenate([grid, grid]))
    assert share == 0


@pytest.mark.parametrize("rule", ["best", "pairs"])
def test_without_regions_the_grid_stays(rule):
    grid = np.eye(3, dtype=np.float32)
    (tokens,), _ = fuse([(grid, grid[:0])], 0.0, rule)
    np.testing.assert_array_equal(tokens, grid)


def test_a_cosine_equal_to_t_does_not_fuse():
    image = np.float32([[1, 0, 0, 0]]), np.float32([[1, 1, 1, 1]])
    assert fuse([image], 0.5)[1] == [0]
    assert fuse([image], 0.499)[1] == [1]


@pytest.mark.parametrize(
    ("decoders", "levels"), [(3, [1, 2, 3]), (1, [3]), (2, [2, 3]), (6, [1, 1, 2, 2, 3, 3])]
)
@pytest.mark.parametrize("parallel", [True, False])
def test_each_decoder_layer_reads_its_encoder_level(decoders, levels, parallel):
    model, names = tiny.build(
        "fpdt", encoder_layers=3, decoder_layers=decoders, parallel_input=parallel
    )
    outputs, read = [], []
    model.encoder.register_forward_hook(lambda _, __, output: outputs.extend(output))
    for layer in model.decoder.layers:
        layer.image.key_value.register_forward_pre_hook(lambda _, source: read.append(source[0]))
    model.encode(tiny.inputs(names, 2))
    expected = [torch.cat([outputs[0], outputs[n]], 1) if parallel else outputs[3] for n in levels]
    assert_close(read, expected, atol=0, rtol=0)


def test_attention_with_memory_slots_equals_torchs_on_extended_keys():
    torch.manual_seed(0)
    ours, x = Attention(8, 2, 8, slots=4), torch.randn(5, 8)
    packing = Packing(torch.ones(1, 5, dtype=torch.bool))
    keys, values = ours.key_value(x).chunk(2, 1)
    keys = torch.cat([keys, ours.slot_keys[0] * 4**0.5])
    values = torch.cat([values, ours.slot_values[0] * 4**0.5])
    heads = [
        (q @ k.T / 4**0.5).softmax(1) @ v
        for q, k, v in zip(
            *(part.chunk(2, 1) for part in (ours.query(x), keys, values)), strict=True
        )
    ]
    assert_close(ours(x, packing, ours.project(x, packing)), ours.output(torch.cat(heads, 1)))
