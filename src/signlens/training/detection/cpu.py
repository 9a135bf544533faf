"""Workarounds for what torch does slowly when it trains on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

# Parameters of mallopt, from glibc's malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


@contextmanager
def disable_malloc_trim() -> Iterator[None]:
    """Stop glibc from returning freed tensors to the kernel. The page faults cost a fifth of each step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def optimize_for_cpu(network: nn.Module) -> None:
    """Replace slow layers in place with equivalent ones. The state dict is unchanged."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1:
            layer.__class__ = _Float32Conv2d
        elif type(layer) is nn.Mish:
            layer.__class__ = _FastMish


class _Float32Conv2d(nn.Conv2d):
    """The backward pass of a depthwise convolution is up to 60 times slower in bf16."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


class _FastMish(nn.Mish):
    def forward(self, features: Tensor) -> Tensor:
        return _MishFunction.apply(features) if self.training else super().forward(features)


class _MishFunction(torch.autograd.Function):
    """Mish and its derivative from one sigmoid. Torch computes exp, log and tanh in each pass."""

    @staticmethod
    def forward(context: FunctionCtx, features: Tensor) -> Tensor:
        sigmoid = features.sigmoid()
        gate = (2 - sigmoid).mul_(sigmoid)
        gate /= 2 - gate  # equals tanh(softplus(features))
        context.save_for_backward(torch.addcmul(gate, sigmoid.mul_(features), 1 - gate * gate))
        return gate.mul_(features)

    @staticmethod
    def backward(context: FunctionCtx, *output_gradients: Tensor) -> Tensor:
        derivative: Tensor = context.saved_tensors[0]  # type: ignore[attr-defined]
        return output_gradients[0] * derivative
