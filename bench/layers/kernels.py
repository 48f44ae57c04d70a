"""Quicker forms of torch's linear layer and dropout on a CPU, which every model is given."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

_FEW_ROWS = 64
_MANY_WEIGHTS = 1 << 19
_LEVELS = 1 << 16


def use_quick_kernels(model: nn.Module) -> None:
    """Give a model's plain layers the classes below. Its weights and their names stay."""
    quicker = {nn.Linear: Linear, nn.Dropout: Dropout}
    for module in model.modules():
        module.__class__ = quicker.get(type(module), type(module))


def _is_eager_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def dropped(x: Tensor, share: float) -> Tensor:
    """Return `x` after dropout. On a CPU, one random number of 64 bits decides four elements.

    torch draws one for each, which takes seven times as long. The share is rounded to 1/65,536.
    """
    lost = round(share * _LEVELS)
    if not (_is_eager_on_cpu(x) and 0 < lost < _LEVELS):
        return nn.functional.dropout(x, share)
    numbers = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    levels = numbers.view(torch.int16)[: x.numel()].view(x.shape)
    is_kept = levels.numpy() >= lost - _LEVELS // 2  # torch's own comparison is far slower
    kept = torch.as_tensor(is_kept).view(torch.uint8).to(x.dtype)
    return x * kept.mul_(_LEVELS / (_LEVELS - lost))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if self.inplace or not self.training:
            return super().forward(input)
        return dropped(input, self.p)


class _Bf16Product(torch.autograd.Function):
    """A linear layer in bf16, whose weight's gradient is summed over a round number of rows.

    oneDNN compiles a kernel for each new number, which takes longer than a narrow layer's product.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = weight.bfloat16()
        context.save_for_backward(x, weight)
        return linear(x, weight, None if bias is None else bias.bfloat16())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_x, needs_weight, needs_bias = context.needs_input_grad
        of_x = gradient @ weight if needs_x else None
        rows = gradient.reshape(-1, gradient.shape[-1])
        of_bias = rows.sum(0) if needs_bias else None
        if not needs_weight:
            return of_x, None, of_bias

        x = x.reshape(-1, x.shape[-1])
        # A power of two that is at most a quarter of the rows wastes little, and leaves few sizes.
        step = 1 << max(0, len(rows).bit_length() - 4)
        zeros = (0, 0, 0, -len(rows) % step)
        if zeros[-1]:
            rows, x = pad(rows, zeros), pad(x, zeros)
        return of_x, rows.T @ x, of_bias


class Linear(nn.Linear):
    """An `nn.Linear` that is quicker on a CPU, in two cases.

    It trains in bf16 without compiling for each batch. And it multiplies a few rows by a large
    matrix with oneDNN, which takes up to a quarter less time than MKL, torch's default.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not _is_eager_on_cpu(input):
            return super().forward(input)
        is_bf16 = torch.is_autocast_enabled("cpu")
        has_few_rows = input.numel() <= _FEW_ROWS * self.in_features
        if torch.is_grad_enabled() and is_bf16 and self.weight.requires_grad and not has_few_rows:
            return cast(Tensor, _Bf16Product.apply(input.bfloat16(), self.weight, self.bias))

        use_onednn = (
            not torch.is_grad_enabled()
            and has_few_rows
            and self.weight.numel() >= _MANY_WEIGHTS
            and input.dtype == torch.float32
            and not is_bf16
            and torch.backends.mkl.is_available()
            and torch.backends.mkldnn.is_available()
        )
        if not use_onednn:
            return super().forward(input)

        # This is the operator that torch.compile emits. `to_mkldnn` would copy in and out.
        y = torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return cast(Tensor, y)
