"""Device selection, bf16 support and the process layout of distributed training."""

import os
from typing import TypeVar

import numpy as np
import torch
from accelerate.utils import recursively_apply
from torch import Tensor

from signlens.core.cpu import is_bf16_disabled
from signlens.core.errors import SettingError

Batch = TypeVar("Batch")


def get_process_count() -> int:
    """Return the number of processes that `torchrun` or `accelerate launch` started, or 1."""
    return int(os.environ.get("WORLD_SIZE", 1))


def get_process_index() -> int:
    return int(os.environ.get("RANK", 0))


def select_device(name: str = "auto") -> torch.device:
    """Resolve `name`: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`. `auto` prefers an accelerator.

    In distributed training, a name without an index is the device of this process's local rank.
    Raises SettingError if the device is not available.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "cpu" or (name == "auto" and accelerator is None):
        return torch.device("cpu")
    available = ["auto", "cpu"]
    if accelerator is not None:
        available.append(accelerator.type)
        available += [f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())]
    if accelerator is None or name not in available:
        hint = ""
        if name.startswith("cuda") and not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
            hint = ". This build of torch has no CUDA support: install one from pytorch.org"
        raise SettingError(f"device={name} is not available; expected one of {', '.join(available)}{hint}")
    if ":" in name:
        return torch.device(name)
    return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", 0)))


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bf16 instructions. Emulated bf16 is slower than f32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return not is_bf16_disabled() and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return False


def move_batch(batch: Batch, device: torch.device) -> Batch:
    """Move the arrays and tensors in nested tuples, lists and dicts to `device`, as tensors."""

    def move_tensor(values: np.ndarray | Tensor) -> Tensor:
        tensor = torch.as_tensor(values)
        if device.type == "cuda" and tensor.is_cpu:
            # A copy from pageable memory would wait for the kernels that are already queued.
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    moved: Batch = recursively_apply(
        move_tensor, batch, test_type=lambda values: isinstance(values, np.ndarray | Tensor)
    )
    return moved
