"""The state of a training run, and its checkpoint: one safetensors file with a checksum."""

import copy
import json
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from signlens.core.files import write_atomically

_CHECKSUM_KEY = "checksum"


@dataclass
class TrainingProgress:
    epoch_count: int = 0
    batch_count: int = 0
    step_count: int = 0
    """Optimizer steps. With gradient accumulation there are fewer than batches."""
    elapsed_seconds: float = 0
    best_fitness: float = 0
    best_epoch: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """For each epoch, its mean `loss` and, if it was validated, the task's metrics."""


class TrainingState:
    """The trained network, its exponential moving average (EMA), the best weights, and the optimizers."""

    def __init__(self, network: nn.Module, optimizers: Sequence[Optimizer], ema_fraction: float) -> None:
        self.network = network
        self.optimizers = optimizers
        self.progress = TrainingProgress()
        self.best_network = copy.deepcopy(network).eval()
        self.ema_network = copy.deepcopy(network).eval() if ema_fraction else network
        self._ema_fraction = ema_fraction
        self._weights = list_float_tensors(network)
        self._ema_weights = list_float_tensors(self.ema_network)

    def update_ema(self) -> None:
        """Average over about `ema_fraction` of the steps so far, so that short runs are averaged too."""
        if self._ema_fraction:
            weight = 1 / (1 + self._ema_fraction * self.progress.step_count)
            torch._foreach_lerp_(self._ema_weights, self._weights, weight)

    def save_checkpoint(self, path: Path) -> None:
        progress_json = bytearray(json.dumps(asdict(self.progress)).encode())
        groups: dict[str, Mapping[str, Tensor]] = {
            "progress": {"json": torch.frombuffer(progress_json, dtype=torch.uint8)}
        }
        groups |= {name: network.state_dict() for name, network in self._get_networks().items()}
        for optimizer_index, optimizer in enumerate(self.optimizers):
            for parameter_index, state in optimizer.state_dict()["state"].items():
                groups[f"optimizer.{optimizer_index}.{parameter_index}"] = state
        tensors = {
            f"{group_name}/{name}": values.to("cpu", copy=True).contiguous()
            for group_name, group in groups.items()
            for name, values in group.items()
        }
        tensors[_CHECKSUM_KEY] = torch.tensor(_compute_checksum(tensors))
        with write_atomically(path) as temporary_path:
            safetensors.torch.save_file(tensors, temporary_path)

    def restore_checkpoint(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the state from the result of `read_checkpoint`."""
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, values in tensors.items():
            group_name, _, name = key.partition("/")
            groups[group_name][name] = values
        self.progress = TrainingProgress(**json.loads(groups["progress"]["json"].numpy().tobytes()))
        for name, network in self._get_networks().items():
            network.load_state_dict(groups[name])
        for optimizer_index, optimizer in enumerate(self.optimizers):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            states = {
                index: _match_strides(groups[f"optimizer.{optimizer_index}.{index}"], parameter)
                for index, parameter in enumerate(parameters)
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})

    def _get_networks(self) -> dict[str, nn.Module]:
        networks = {"network": self.network, "best_network": self.best_network}
        if self._ema_fraction:
            networks["ema_network"] = self.ema_network
        return networks


def read_checkpoint(path: Path) -> dict[str, Tensor] | None:
    """Return the tensors at `path`, or None if the file is missing or corrupt."""
    try:
        # `load_file` would keep the file memory-mapped, and Windows cannot replace a mapped file.
        tensors = safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError):
        return None
    checksum = tensors.pop(_CHECKSUM_KEY, None)
    if checksum is None or checksum.item() != _compute_checksum(tensors):
        return None
    return tensors


def list_float_tensors(network: nn.Module) -> list[Tensor]:
    """Return the floating-point parameters and buffers of `network`, detached but not copied."""
    return [values for values in network.state_dict().values() if values.is_floating_point()]


def _compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _match_strides(state: Mapping[str, Tensor], parameter: Tensor) -> dict[str, Tensor]:
    """Fused optimizers assume that their state has the memory layout of its parameter."""
    return {
        name: torch.empty_like(parameter).copy_(values) if values.shape == parameter.shape else values
        for name, values in state.items()
    }
