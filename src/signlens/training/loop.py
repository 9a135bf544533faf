"""The training loop of every torch network, on one device or several."""

import itertools
import logging
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor, nn
from torch.optim import Optimizer

from signlens.core.errors import SignlensError
from signlens.core.parallel import Progress, ignore_progress
from signlens.training.checkpoint import TrainingState, list_float_tensors, read_checkpoint
from signlens.training.devices import get_process_count, has_native_bf16, move_batch, select_device

log = logging.getLogger("signlens")

# In batches. Reading a loss from an accelerator blocks until its queued kernels have run.
READBACK_INTERVAL = 32
# Early stopping is off below this fitness, where the network has not started to converge.
MIN_EARLY_STOPPING_FITNESS = 0.1
MIN_CHECKPOINT_INTERVAL_SECONDS = 1
MAX_CHECKPOINT_TIME_FRACTION = 0.05
_GRADIENT_NORM = "gradient norm"


class DivergenceError(SignlensError):
    """A loss, the gradient norm or a weight is NaN or infinite."""


@dataclass(frozen=True)
class EpochContext:
    index: int
    """Starts at 0."""
    completed_fraction: float
    """Of the whole run, by epochs or by time, when the epoch starts."""
    device: torch.device


class TrainingTask(Protocol):
    """The data, loss and validation of one kind of network."""

    def iterate_batches(self, epoch: EpochContext) -> Iterator[Any]:
        """Yield at least `batches_per_epoch` batches for this process.

        A batch is a tuple, named tuple, list or dict of arrays or tensors, on any device. A resumed run
        equals an uninterrupted one if the batches depend only on `epoch` and on torch's generator.
        """

    def compute_losses(self, network: nn.Module, batch: Any) -> dict[str, Tensor]:  # noqa: ANN401
        """Return the scalar loss terms to sum. Runs under autocast, with `batch` on the device."""

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        """Return validation metrics in 0..1, higher is better, or {} if there is no validation set.

        Their mean is the fitness that selects the best epoch. Runs under autocast and without gradients,
        on the EMA network in evaluation mode.
        """


@dataclass(frozen=True, kw_only=True)
class LoopConfig:
    batches_per_epoch: int
    epochs: int | None = 1
    """None trains until `max_minutes`."""
    max_minutes: float | None = None
    """The schedule is fitted to this limit or to `epochs`, whichever ends first."""
    device: str = "auto"
    precision: Literal["auto", "bf16", "f32"] = "auto"
    """`auto` is bf16 if the device has native support, which includes some CPUs."""
    seed: int = 0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """Scales the `lr` that each parameter group has when the loop is created."""
    warmup_fraction: float = 0.1
    final_learning_rate_fraction: float = 0.01
    ema_fraction: float = 0
    """The fraction of the steps that the EMA spans. 0 disables it."""
    max_gradient_norm: float = 2
    batches_per_step: int = 1
    """Gradients are summed over this many batches."""
    loss_scale: float = 1
    batch_norm_momentum: float | None = None
    """If set, the momentum of every BatchNorm2d decays from 1 to this value."""
    validation_interval: int = 1
    """In epochs. The last epoch is always validated."""
    early_stopping_epochs: int | None = None
    fitness_tolerance: float = 0.01
    """A later epoch replaces the best weights if its fitness is within this margin of the best fitness.

    Smaller differences are noise on a small validation set.
    """


class TrainingLoop:
    """Moves `network` to the configured device and trains it in place."""

    def __init__(
        self, network: nn.Module, optimizers: Sequence[Optimizer], task: TrainingTask, config: LoopConfig
    ) -> None:
        if config.epochs is None and config.max_minutes is None:
            raise ValueError("epochs and max_minutes must not both be None")
        self._task = task
        self._config = config
        self.device = select_device(config.device)
        self.is_bf16 = config.precision == "bf16" or (
            config.precision == "auto" and has_native_bf16(self.device)
        )
        # Accelerate fixes its device once for each process, so it is given only the communication.
        is_cpu_cluster = self.device.type == "cpu" and get_process_count() > 1
        self._accelerator = Accelerator(cpu=is_cpu_cluster, device_placement=False, mixed_precision="no")
        self.is_main_process: bool = self._accelerator.is_main_process
        self.state = TrainingState(network.to(self.device), optimizers, config.ema_fraction)
        self._distributed_network = self._accelerator.prepare_model(network)
        self._batch_norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
        self._metric_summary = ""
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group.setdefault("initial_lr", group["lr"])

    def run_training(
        self, checkpoint_path: Path | None = None, progress: Progress = ignore_progress
    ) -> nn.Module:
        """Train, and return a copy of the network with the best weights, on the CPU in evaluation mode.

        Resumes from `checkpoint_path` if it holds a checkpoint, and saves one there between epochs. The
        caller must give each distinct run its own path, and delete the file afterwards.
        Raises DivergenceError; `state.best_network` then holds the best weights of the completed epochs.
        """
        if checkpoint_path:
            self._resume_checkpoint(checkpoint_path)
        self._start_time = time.monotonic() - self.state.progress.elapsed_seconds
        next_checkpoint_time = -math.inf
        while self._get_completed_fraction() < 1:
            if self._should_stop_early():
                log.info(f"stopped early: no improvement in {self._config.early_stopping_epochs} epochs")
                break
            self._finish_epoch(self._run_epoch(progress))
            now = time.monotonic()
            if checkpoint_path and self.is_main_process and now >= next_checkpoint_time:
                self.state.save_checkpoint(checkpoint_path)
                interval = (time.monotonic() - now) / MAX_CHECKPOINT_TIME_FRACTION
                next_checkpoint_time = now + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)
        return self.state.best_network.cpu()

    def _resume_checkpoint(self, path: Path) -> None:
        tensors = broadcast_object_list([read_checkpoint(path) if self.is_main_process else None])[0]
        if tensors:
            self.state.restore_checkpoint(tensors)
            log.info(f"resuming after epoch {self.state.progress.epoch_count}")

    def _get_completed_fraction(self) -> float:
        config, progress = self._config, self.state.progress
        by_epochs = progress.batch_count / config.batches_per_epoch / (config.epochs or math.inf)
        by_time = progress.elapsed_seconds / 60 / (config.max_minutes or math.inf)
        return min(1, max(by_epochs, by_time))

    def _should_stop_early(self) -> bool:
        progress = self.state.progress
        max_epochs = self._config.early_stopping_epochs or math.inf
        return (
            progress.best_fitness > MIN_EARLY_STOPPING_FITNESS
            and progress.epoch_count - progress.best_epoch >= max_epochs
        )

    def _run_epoch(self, progress: Progress) -> float:
        """Return the mean loss of the epoch."""
        config = self._config
        epoch = EpochContext(self.state.progress.epoch_count, self._get_completed_fraction(), self.device)
        seeds = np.random.SeedSequence([config.seed, epoch.index, self._accelerator.process_index])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self._distributed_network.train()
        readback_interval = 1 if self.device.type == "cpu" else READBACK_INTERVAL
        unread: list[dict[str, Tensor]] = []
        total_loss = 0.0
        batch_count = 0
        for batch in itertools.islice(self._task.iterate_batches(epoch), config.batches_per_epoch):
            batch_count += 1
            is_last = batch_count == config.batches_per_epoch
            unread.append(self._run_step(batch, is_last or batch_count % config.batches_per_step == 0))
            if is_last or len(unread) == readback_interval:
                total_loss += self._read_losses(unread)
                unread.clear()
                progress(f"Epoch {epoch.index + 1}{self._metric_summary}", self._get_completed_fraction(), 1)
                if is_last or self._get_completed_fraction() >= 1:
                    return total_loss / batch_count
        raise ValueError(f"the task gave {batch_count} batches; batches_per_epoch={config.batches_per_epoch}")

    def _run_step(self, batch: object, should_update: bool) -> dict[str, Tensor]:
        """Return the loss terms and the gradient norm, still on the device."""
        config, state = self._config, self.state
        if config.batch_norm_momentum is not None:
            # With a constant momentum, a short run would keep the statistics of its untrained start.
            for layer in self._batch_norms:
                layer.momentum = max(config.batch_norm_momentum, 10 / (state.progress.batch_count + 10))
        with self._autocast():
            losses = self._task.compute_losses(self._distributed_network, move_batch(batch, self.device))
        loss = torch.stack(list(losses.values())).sum()
        self._accelerator.backward(config.loss_scale * loss)
        state.progress.batch_count += 1
        gradient_norm = self._update_weights() if should_update else loss.new_zeros(())
        terms = {f"{name} loss": value.detach() for name, value in losses.items()}
        return terms | {_GRADIENT_NORM: gradient_norm}

    def _update_weights(self) -> Tensor:
        """Return the gradient norm before clipping."""
        state = self.state
        gradient_norm = nn.utils.clip_grad_norm_(state.network.parameters(), self._config.max_gradient_norm)
        factor = compute_learning_rate_factor(self._config, self._get_completed_fraction())
        for optimizer in state.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = factor * group["initial_lr"]
            optimizer.step()
            optimizer.zero_grad()
        state.progress.step_count += 1
        state.update_ema()
        return gradient_norm

    def _read_losses(self, steps: Sequence[dict[str, Tensor]]) -> float:
        """Return the total loss of `steps`, check that it is finite, and update the elapsed time."""
        names = list(steps[0])
        sums = torch.stack([torch.stack([step[name].float() for name in names]) for step in steps]).sum(0)
        # Every process must stop at the same batch, so they share the losses and the clock.
        clock = sums.new_tensor([time.monotonic() - self._start_time])
        *totals, elapsed_seconds = self._accelerator.reduce(torch.cat([sums, clock]), "mean").tolist()
        self.state.progress.elapsed_seconds = elapsed_seconds
        total_by_name: dict[str, float] = dict(zip(names, totals, strict=True))
        for name, total in total_by_name.items():
            if not math.isfinite(total):
                raise self._create_divergence_error(f"the {name} is {total}")
        del total_by_name[_GRADIENT_NORM]
        return sum(total_by_name.values())

    def _finish_epoch(self, loss: float) -> None:
        config, state, progress = self._config, self.state, self.state.progress
        if not nn.utils.get_total_norm(list_float_tensors(state.ema_network), math.inf).isfinite():
            raise self._create_divergence_error("a weight is NaN or infinite")
        progress.epoch_count += 1
        metrics: dict[str, float] = {}
        is_due = progress.epoch_count % config.validation_interval == 0 or self._get_completed_fraction() >= 1
        if is_due and self.is_main_process:
            with torch.no_grad(), self._autocast():
                metrics = self._task.compute_metrics(state.ema_network.eval())
        metrics = broadcast_object_list([metrics])[0]
        progress.history.append({"loss": loss, **metrics})
        if metrics:
            name, value = next(iter(metrics.items()))
            self._metric_summary = f", {name} {value:.2f}"
        fitness = statistics.mean(metrics.values()) if metrics else 0
        if fitness >= progress.best_fitness - config.fitness_tolerance:
            state.best_network.load_state_dict(state.ema_network.state_dict())
        if fitness > progress.best_fitness:
            progress.best_fitness = fitness
            progress.best_epoch = progress.epoch_count

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_bf16)

    def _create_divergence_error(self, cause: str) -> DivergenceError:
        return DivergenceError(f"training diverged in epoch {self.state.progress.epoch_count + 1}: {cause}")


def compute_learning_rate_factor(config: LoopConfig, completed_fraction: float) -> float:
    """Return the product of a linear warm-up and the decay of `config.schedule`."""
    warmup = min(1, completed_fraction / config.warmup_fraction) if config.warmup_fraction else 1
    remaining = {
        "constant": 1,
        "linear": 1 - completed_fraction,
        "cosine": (1 + math.cos(math.pi * completed_fraction)) / 2,
    }[config.schedule]
    final = config.final_learning_rate_fraction
    return warmup * (final + (1 - final) * remaining)
