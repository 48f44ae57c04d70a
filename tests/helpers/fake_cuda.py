"""Tensors that tell Python they are on a GPU, and keep their values on the CPU.

They take our code's branches for a GPU, and refuse what CUDA refuses: an operation that mixes the
two devices, and `numpy()`. torch's own fake tensors have no values, which decoding and SCST need,
and their backward pass asks the driver for a stream.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
# A tensor on the GPU may be indexed from the host, or filled from it.
MAY_MIX = {"__getitem__", "__setitem__", "copy_"}


def is_on_gpu(tensor):
    return getattr(tensor, "on_fake_gpu", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def marked(result):
    for tensor in tensors_in(result):
        tensor.on_fake_gpu = True
    return result


def moved(tensor, *args, **kwargs):
    """`Tensor.to`, which copies when the device changes."""
    if args and isinstance(args[0], Tensor):
        to_gpu, dtype = is_on_gpu(args[0]), args[0].dtype
    else:
        device, dtype, _, _ = torch._C._nn._parse_to(*args, **kwargs)
        to_gpu = device.type == "cuda" if device else is_on_gpu(tensor)
    result = tensor.to(dtype or tensor.dtype, copy=to_gpu != is_on_gpu(tensor))
    return marked(result) if to_gpu else result


class _Mode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        if name in ("__get__", "__set__"):
            name = function.__self__.__name__
        tensors = tensors_in(args, kwargs)
        uses_gpu = any(map(is_on_gpu, tensors))

        if name in ("to", "cpu"):
            return moved(*args, **kwargs) if name == "to" else moved(args[0], "cpu")
        if name == "pin_memory" and not uses_gpu:
            return args[0]
        if uses_gpu and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if uses_gpu and name in ("numpy", "__array__", "pin_memory"):
            raise TypeError(f"{name} needs a tensor on the cpu.")
        if uses_gpu and name in ("data", "_has_compatible_shallow_copy_type") and len(args) == 2:
            marked(args[0])  # this is how a module moves its weights
            return function(*args)

        on_host = [tensor for tensor in tensors if tensor.ndim and not is_on_gpu(tensor)]
        may_mix = name in MAY_MIX and is_on_gpu(args[0])
        if uses_gpu and on_host and not may_mix:
            raise RuntimeError(f"{name} got tensors on cuda and on the cpu.")

        if kwargs.get("device") is not None:
            uses_gpu = torch.device(kwargs["device"]).type == "cuda"
            kwargs = kwargs | {"device": "cpu"}
        result = function(*args, **kwargs)
        return marked(result) if uses_gpu else result


@contextmanager
def fake_cuda():
    """Inside this block, tensors can be made on and moved to `CUDA`."""
    with mock.patch("torch.cuda.is_bf16_supported", return_value=False), _Mode():
        yield CUDA
