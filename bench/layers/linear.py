"""A linear layer that is quicker at decoding on a CPU."""

import torch
from torch import Tensor, nn

_FEW_ROWS = 64
_MANY_WEIGHTS = 1 << 19


class Linear(nn.Linear):
    """For a few rows by a large matrix, oneDNN takes up to a quarter less time than MKL."""

    def forward(self, x: Tensor) -> Tensor:
        if (
            not torch.is_grad_enabled()
            and x.is_cpu
            and x.numel() <= _FEW_ROWS * self.in_features
            and self.weight.numel() >= _MANY_WEIGHTS
            and x.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and torch.backends.mkl.is_available()
            and torch.backends.mkldnn.is_available()
        ):
            # The operator that torch.compile emits. `to_mkldnn` would copy on the way in and out.
            y: Tensor = torch.ops.mkldnn._linear_pointwise(
                x, self.weight, self.bias, "none", [], ""
            )
            return y
        return super().forward(x)
