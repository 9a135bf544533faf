"""The shared torch training loop, on a small regression task."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from signlens.core.errors import SettingError

torch = pytest.importorskip("torch")
from signlens.training.devices import has_native_bf16, select_device  # noqa: E402
from signlens.training.loop import (  # noqa: E402
    DivergenceError,
    LoopConfig,
    TrainingLoop,
    compute_learning_rate_factor,
)
from signlens.training.onnx_export import export_onnx  # noqa: E402

CONFIG = LoopConfig(batches_per_epoch=5, epochs=4, device="cpu", precision="f32", ema_fraction=0.1)


class SumTask:
    """Regress the sum of three inputs. `scores` are the validation results of successive epochs."""

    def __init__(self, scores=(), nan_epoch=None):
        self.scores = iter(scores)
        self.nan_epoch = nan_epoch
        self.validated_weights = []

    def iterate_batches(self, epoch):
        while True:
            inputs = torch.randn(16, 3)
            targets = inputs.sum(1, keepdim=True).numpy()
            yield {
                "inputs": inputs,
                "targets": targets * np.nan if epoch.index == self.nan_epoch else targets,
            }

    def compute_losses(self, network, batch):
        return {"regression": (network(batch["inputs"]) - batch["targets"]).square().mean()}

    def compute_metrics(self, network):
        self.validated_weights.append(get_weights(network))
        score = next(self.scores, None)
        return {} if score is None else {"accuracy": score}


def create_loop(task=None, dropout=0.0, **overrides):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(3, 1))
    optimizer = torch.optim.AdamW(network.parameters(), 0.1)
    return TrainingLoop(network, [optimizer], task or SumTask(), replace(CONFIG, **overrides))


def get_weights(network):
    return network[1].weight.flatten().tolist()


def save_first_epoch(path):
    def interrupt_training(stage, completed, total):
        if stage == "Epoch 2":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_loop(dropout=0.3).run_training(path, interrupt_training)


def test_loop_converges():
    assert get_weights(create_loop(epochs=30).run_training()) == pytest.approx([1, 1, 1], abs=0.05)


def test_resumed_run_equals_uninterrupted_run_and_does_not_map_checkpoint(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    save_first_epoch(path)
    stages = []

    def record_stage(stage, completed, total):
        stages.append(stage)
        if sys.platform == "linux":
            assert str(path) not in Path("/proc/self/maps").read_text()

    resumed = create_loop(dropout=0.3).run_training(path, record_stage)
    assert stages[0] == "Epoch 2"
    assert get_weights(resumed) == get_weights(create_loop(dropout=0.3).run_training())


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-9], lambda data: data[:-200] + b"x" * 8 + data[-192:]]
)
def test_corrupt_checkpoint_restarts_training(tmp_path, corrupt):
    path = tmp_path / "checkpoint.safetensors"
    save_first_epoch(path)
    path.write_bytes(corrupt(path.read_bytes()))
    stages = []
    create_loop().run_training(path, lambda stage, *_: stages.append(stage))
    assert stages[0] == "Epoch 1"


def test_early_stopping_returns_best_epoch():
    task = SumTask([0.5, 0.8, 0.3, 0.3, 0.9])
    loop = create_loop(task, epochs=50, early_stopping_epochs=2)
    assert get_weights(loop.run_training()) == task.validated_weights[1]
    assert [epoch["accuracy"] for epoch in loop.state.progress.history] == [0.5, 0.8, 0.3, 0.3]


def test_time_limit_ends_run(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr("signlens.training.loop.time", SimpleNamespace(monotonic=lambda: clock.seconds))

    def advance_clock(stage, completed, total):
        clock.seconds += 10

    loop = create_loop(epochs=None, max_minutes=1)
    loop.run_training(progress=advance_clock)
    assert loop.state.progress.batch_count == 7
    assert loop.state.progress.epoch_count == 2


def test_gradient_accumulation_steps_at_epoch_end():
    loop = create_loop(batches_per_step=2)
    loop.run_training()
    assert loop.state.progress.step_count == 3 * CONFIG.epochs


def test_nan_loss_raises_and_keeps_best_weights():
    task = SumTask(nan_epoch=2)
    loop = create_loop(task)
    with pytest.raises(DivergenceError, match="epoch 3: the regression loss is nan"):
        loop.run_training()
    assert get_weights(loop.state.best_network) == task.validated_weights[-1]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("constant", [0.5, 1, 1]), ("linear", [0.47525, 0.505, 0.01]), ("cosine", [0.49695, 0.505, 0.01])],
)
def test_learning_rate_schedules(schedule, expected):
    config = replace(CONFIG, schedule=schedule)
    factors = [compute_learning_rate_factor(config, fraction) for fraction in (0.05, 0.5, 1)]
    assert factors == pytest.approx(expected, abs=1e-5)


def test_unavailable_device_is_a_setting_error():
    with pytest.raises(SettingError, match="device=cuda:99 is not available; expected one of auto, cpu"):
        select_device("cuda:99")


@pytest.mark.parametrize(("major", "expected"), [(7, False), (8, True)])
def test_bf16_needs_compute_capability_8(monkeypatch, major, expected):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(major=major))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda device: True)
    assert has_native_bf16(torch.device("cuda")) is expected


def test_exported_graph_has_named_inputs_with_dynamic_axes():
    from onnx import load_from_string
    from onnx.reference import ReferenceEvaluator

    class MaskedLinear(torch.nn.Linear):
        def forward(self, features, mask):
            return super().forward(features) * mask

    network = MaskedLinear(3, 2)
    example_inputs = {"features": torch.zeros(1, 4, 3), "mask": torch.ones(1, 4, 1)}
    time_axes = {name: {1: "time"} for name in ("features", "mask", "logits")}
    model = load_from_string(
        export_onnx(network, example_inputs, ["logits"], dynamic_axes=time_axes).tobytes()
    )
    assert [axis.dim_param for axis in model.graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        "time",
        "",
    ]
    inputs = {"features": torch.randn(5, 7, 3), "mask": torch.rand(5, 7, 1)}
    (logits,) = ReferenceEvaluator(model).run(["logits"], {name: inputs[name].numpy() for name in inputs})
    assert logits == pytest.approx(network(**inputs).detach().numpy(), abs=1e-5)
