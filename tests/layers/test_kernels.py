"""The quicker CPU kernels compute what torch's own do."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from bench.layers import KeysValues
from bench.layers.attention import attend
from bench.layers.kernels import dropped, use_quick_kernels


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    x = torch.ones(1001, 403, requires_grad=True)
    y = dropped(x, share)
    lost = (y == 0).flatten().float()
    assert lost.mean() == pytest.approx(share, abs=0.003)
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    for gap in (1, 2, 3, 4):  # four neighbours come from one number
        assert abs(torch.corrcoef(torch.stack([lost[gap:], lost[:-gap]]))[0, 1]) < 0.006
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)

    assert not torch.equal(dropped(x, share), y)
    torch.manual_seed(0)
    assert torch.equal(dropped(x, share), y)


@pytest.mark.parametrize("shape", [(5, 7), (3, 67, 7), (531, 7), (0, 7)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_has_torchs_gradients_in_bf16(shape, bias):
    torch.manual_seed(0)
    layer = nn.Linear(7, 9, bias)
    x = torch.randn(shape, requires_grad=True)

    def results():
        with torch.autocast("cpu", torch.bfloat16):
            y = layer(x)
        return [y, *torch.autograd.grad(y.float().square().sum(), [x, *layer.parameters()])]

    expected = results()
    use_quick_kernels(layer)
    assert type(layer) is not nn.Linear
    assert_close(results(), expected, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("kind", ["none", "bool", "float", "causal"])
def test_attention_by_plain_products_is_the_fused_one(kind):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 2, 4, 6, 8, requires_grad=True)
    masks = {"bool": torch.arange(6) < torch.tensor([3, 6])[:, None, None, None]}
    mask = (masks | {"float": torch.randn(2, 4, 6, 6)}).get(kind)
    expected = scaled_dot_product_attention(queries, keys, values, mask, is_causal=kind == "causal")
    found = attend(queries, KeysValues(keys, values, mask), 1e-12, kind == "causal")
    assert_close(found, expected)
    halves = KeysValues(keys.bfloat16(), values.bfloat16(), mask)
    found = attend(queries.bfloat16(), halves, 0.0, kind == "causal")
    assert_close(found.float(), expected, atol=0.05, rtol=0)
