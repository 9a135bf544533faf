"""Starts a student from its teacher's weights and activation statistics."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.hand_networks.networks import Convolution, FadingPRelu, LandmarkStudent, LandmarkTeacher

_WEIGHT_RMS = 0.1  # batch normalization makes the scale free, so one learning rate suits every layer
_ALL = slice(None)
Selection = tuple[Tensor | slice, Tensor | slice]
"""The teacher's output and input channels that a layer keeps."""


@torch.no_grad()
def measure_activations(teacher: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """Return (3, channels) for each convolution: its output's std and mean, and the std after ReLU6."""
    statistics = {}

    def record_output(name: str, output: Tensor) -> None:
        activated_std = functional.relu6(output).std(dim=(0, 2, 3))
        statistics[name] = torch.stack([*torch.std_mean(output, dim=(0, 2, 3)), activated_std])

    hooks = [
        module.register_forward_hook(lambda _, __, output, name=name: record_output(name, output))
        for name, module in teacher.named_modules()
        if isinstance(module, Convolution)
    ]
    teacher(images)
    for hook in hooks:
        hook.remove()
    return statistics


@torch.no_grad()
def copy_backbone(
    student: nn.Module, teacher: nn.Module, statistics: dict[str, Tensor], selections: dict[str, Selection]
) -> None:
    """Batch normalization restores the teacher's statistics, which pruning and a smaller input shift."""
    for name, layer in student.backbone.named_modules(prefix="backbone"):
        if isinstance(layer, FadingPRelu):
            layer.weight.copy_(teacher.get_submodule(name).weight)
        elif isinstance(layer, Convolution) and isinstance(layer.normalization, nn.Identity):
            layer.load_state_dict(teacher.get_submodule(name).state_dict())
        elif isinstance(layer, Convolution):
            outputs, inputs = selections.get(name, (_ALL, _ALL))
            weight = teacher.get_submodule(name).convolution.weight[outputs][:, inputs]
            rms = weight.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
            layer.convolution.weight.copy_(weight * _WEIGHT_RMS / (rms + 1e-8))
            layer.normalization.weight.copy_(statistics[name][0, outputs])
            layer.normalization.bias.copy_(statistics[name][1, outputs])


@torch.no_grad()
def initialize_landmark_student(student: LandmarkStudent, teacher: LandmarkTeacher, crops: Tensor) -> None:
    """Keep the hidden channels that contribute most to each block's output on `crops`."""
    statistics = measure_activations(teacher, crops)
    pooled, embedding, _ = teacher.backbone(crops)
    selections: dict[str, Selection] = {}
    for index, block in student.backbone.blocks.items():
        name = f"backbone.blocks.{index}"
        if block.projection:
            weight = teacher.backbone.blocks[index].projection.convolution.weight.flatten(1)
            importance = weight.norm(dim=0) * statistics[f"{name}.depthwise"][2]
        else:
            importance = teacher.head.weight.norm(dim=0) * pooled.std(dim=0)
        kept = importance.topk(block.expansion.convolution.out_channels).indices.sort().values
        selections[f"{name}.expansion"] = selections[f"{name}.depthwise"] = kept, _ALL
        selections[f"{name}.projection"] = _ALL, kept
    copy_backbone(student, teacher, statistics, selections)
    student.output_std[:-1], student.output_mean[:-1] = torch.std_mean(teacher.head(pooled), dim=0)
    student.output_std.clamp_(min=1)
    student.head.weight.zero_()
    student.head.bias.zero_()
    student.head.weight[:-1] = (teacher.head.weight * pooled.std(dim=0))[:, kept] / student.output_std[
        :-1, None
    ]
    std, mean = torch.std_mean(embedding, dim=0)
    student.embedding_std.copy_(std.clamp(min=0.2 * std.median()))
    student.embedding_mean.copy_(mean)
    student.embedding_correction[1].weight.zero_()
