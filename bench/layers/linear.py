"""A linear layer that is quicker at decoding on a CPU."""

import torch
from torch import Tensor, nn

_FEW_ROWS = 64
_MANY_WEIGHTS = 1 << 19


class Linear(nn.Linear):
    """An `nn.Linear` that multiplies a few rows by a large matrix with oneDNN.

    For such a product, oneDNN takes up to a quarter less time than MKL, which is torch's default.
    """

    def forward(self, x: Tensor) -> Tensor:
        use_onednn = (
            not torch.is_grad_enabled()
            and x.is_cpu
            and x.numel() <= _FEW_ROWS * self.in_features
            and self.weight.numel() >= _MANY_WEIGHTS
            and x.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and torch.backends.mkl.is_available()
            and torch.backends.mkldnn.is_available()
        )
        if not use_onednn:
            return super().forward(x)

        # This is the operator that torch.compile emits. `to_mkldnn` would copy in and out.
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return y
