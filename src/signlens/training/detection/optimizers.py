"""The optimizers of a detector: the papers', and Muon."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from signlens.networks.attention import Transformer
from signlens.networks.backbones import PretrainedBackbone
from signlens.networks.detector import Detector
from signlens.training.detection.settings import DetectorSettings
from signlens.training.muon import MOMENTUM, Muon

PRETRAINED_LEARNING_RATE_FACTOR = 0.35
# A transformer layer multiplies by five matrices and has no norm. With Muon at the full learning rate, its
# output grows 25-fold in 100 steps and training collapses.
MUON_TRANSFORMER_LEARNING_RATE_FACTOR = 0.1


def build_optimizers(
    network: Detector, settings: DetectorSettings, muon_dtype: torch.dtype
) -> list[Optimizer]:
    """Build the optimizers that `settings` names. `muon` leaves some parameters to AdamW."""
    parameters = list(network.parameters())
    if settings.optimizer == "sgd":
        groups = _group_parameters(network, parameters, settings)
        return [SGD(groups, momentum=MOMENTUM, nesterov=True, fused=True)]
    muon_parameters = _select_hidden_matrices(network) if settings.optimizer == "muon" else []
    excluded = set(muon_parameters)
    adam_parameters = [parameter for parameter in parameters if parameter not in excluded]
    adam_type = Adam if settings.optimizer == "adam" else AdamW
    adam = adam_type(
        _group_parameters(network, adam_parameters, settings), betas=(MOMENTUM, 0.99), fused=True
    )
    if not muon_parameters:
        return [adam]
    return [adam, Muon(_group_parameters(network, muon_parameters, settings), muon_dtype)]


def _select_hidden_matrices(network: Detector) -> list[nn.Parameter]:
    """Return the weights that mix channels, except those of the input and output layers."""
    output_weights = {
        layer.weight
        for layer in network.head.modules()
        if isinstance(layer, nn.Conv2d) and layer.bias is not None
    }
    return [
        parameter
        for parameter in network.parameters()
        if parameter.dim() > 1 and min(parameter.shape[:2]) > 3 and parameter not in output_weights
    ]


def _group_parameters(
    network: Detector, parameters: list[nn.Parameter], settings: DetectorSettings
) -> list[dict[str, Any]]:
    """Group by learning rate and weight decay. Norms, biases and fusion weights do not decay."""
    factors: dict[Tensor, float] = {}
    for module in network.modules():
        if isinstance(module, PretrainedBackbone):
            factors |= dict.fromkeys(module.parameters(), PRETRAINED_LEARNING_RATE_FACTOR)
        elif isinstance(module, Transformer) and settings.optimizer == "muon":
            factors |= dict.fromkeys(module.parameters(), MUON_TRANSFORMER_LEARNING_RATE_FACTOR)
    groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    for parameter in parameters:
        learning_rate = settings.learning_rate * factors.get(parameter, 1)
        weight_decay = settings.weight_decay if parameter.dim() > 1 else 0
        groups[learning_rate, weight_decay].append(parameter)
    return [
        {"params": members, "lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), members in groups.items()
    ]
