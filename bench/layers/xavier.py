"""Xavier's initialisation (Glorot and Bengio, 2010), as code with separate projections gets it."""

from torch import nn

_JOINED = {"key_value": 2, "query_key_value": 3}
"""The layers that hold several projections. Each has the fan of one."""


def start_at_xavier(module: nn.Module) -> None:
    """Draw every weight that has more than one axis again. Biases and norms stay as they are."""
    for name, weight in module.named_parameters():
        if weight.ndim > 1:
            layer = name.removesuffix(".weight").rpartition(".")[2]
            for projection in weight.data.chunk(_JOINED.get(layer, 1)):
                nn.init.xavier_uniform_(projection)
