"""Distills the landmark networks or the palm detector for a fixed time, and writes NAME.safetensors.

python -m recipes.hand_networks.train DIRECTORY OUTPUT_DIRECTORY landmarks-128 --device cuda --seconds 500
"""

import argparse
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import Optimizer

from recipes.hand_networks.image_pool import ImagePool
from recipes.hand_networks.networks import STUDENT_ARCHITECTURES
from recipes.hand_networks.tasks import LandmarkTask, PalmTask
from signlens.training.muon import Muon

REPORT_INTERVAL_SECONDS = 20
WARMUP_STEPS = 40


def create_optimizers(learner: nn.Module, device: torch.device) -> list[Optimizer]:
    """Use Muon for the backbone's pointwise convolutions, and AdamW for the rest."""
    pointwise, vectors, heads, others = [], [], [], []
    for name, parameter in learner.named_parameters():
        if parameter.ndim == 1:
            vectors.append(parameter)
        elif "backbone" not in name:
            heads.append(parameter)
        else:
            (pointwise if parameter.shape[-1] == 1 else others).append(parameter)
    groups = [
        {"params": vectors, "scale": 2},
        {"params": heads, "scale": 0.2},
        {"params": others, "scale": 1},
    ]
    return [
        Muon(
            [{"params": pointwise, "scale": 1.5, "weight_decay": 0.02}],
            torch.bfloat16 if device.type == "cuda" else torch.float32,
        ),
        torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0),
    ]


def save_learners(learners: dict[str, nn.Module], output_directory: Path) -> None:
    for name, learner in learners.items():
        state = {key: tensor.cpu().contiguous() for key, tensor in learner.state_dict().items()}
        temporary_path = output_directory / f"{name}.partial"
        save_file(state, temporary_path)
        temporary_path.replace(output_directory / f"{name}.safetensors")


def train_learners(task: LandmarkTask | PalmTask, deadline: float, options: argparse.Namespace) -> None:
    optimizers = {name: create_optimizers(learner, options.device) for name, learner in task.learners.items()}
    start = report_time = time.monotonic()
    step = 0
    while (progress := (time.monotonic() - start) / (deadline - start)) < 1:
        step += 1
        learning_rate = options.learning_rate * min(1, step / WARMUP_STEPS) * min(1, (1 - progress) / 0.8)
        is_report_due = step == 1 or time.monotonic() - report_time > REPORT_INTERVAL_SECONDS
        batch = task.sample_batch()
        for name, learner in task.learners.items():
            # A continued run keeps the loss weights and activations that the first one ended with.
            losses = learner(batch, 1 if options.initial_directory else progress)
            learner.zero_grad()
            sum(losses.values()).backward()
            nn.utils.clip_grad_norm_(learner.parameters(), 5)
            for optimizer in optimizers[name]:
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate * group["scale"]
                optimizer.step()
            if is_report_due:
                values = " ".join(f"{key} {loss.item():.3f}" for key, loss in losses.items())
                print(f"{name} {progress:.0%} step {step}: {values}", flush=True)
        if is_report_due:
            save_learners(task.learners, options.output_directory)
            report_time = time.monotonic()
    save_learners(task.learners, options.output_directory)
    print(f"{', '.join(task.learners)}: {step} steps of {options.batch_size}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the output of recipes.hand_networks.prepare")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="+", choices=["palms", *STUDENT_ARCHITECTURES])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seconds", type=float, default=500, help="including the loading of the images")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--rendered-count", type=int, default=16_000)
    parser.add_argument("--stride", type=int, default=1, help="load every nth image, for a trial")
    parser.add_argument("--initial-directory", type=Path, help="continue from this earlier output")
    options = parser.parse_args()
    if "palms" in options.names and len(options.names) > 1:
        parser.error("palms needs a run of its own")
    deadline = time.monotonic() + options.seconds
    pool = ImagePool(options.directory, options.device, options.rendered_count, options.stride)
    task = (
        PalmTask(pool, options.directory, options.batch_size)
        if options.names == ["palms"]
        else LandmarkTask(pool, options.directory, options.names, options.batch_size)
    )
    if options.initial_directory:
        for name, learner in task.learners.items():
            learner.load_state_dict(load_file(options.initial_directory / f"{name}.safetensors"))
    train_learners(task, deadline, options)


if __name__ == "__main__":
    main()
