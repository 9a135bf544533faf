"""Transfer learning: the state dict in a detector's model file, and initialization from it."""

import logging

import numpy as np
import torch
from torch import Tensor

from signlens.core.errors import SettingError
from signlens.core.manifest import Manifest
from signlens.core.model_file import Assets
from signlens.model import Model
from signlens.networks.detector import Detector
from signlens.networks.heads import DetectionHead
from signlens.recognizers.detector import DetectorConfig

log = logging.getLogger("signlens")
STATE_DICT_PREFIX = "state_dict."
MIN_TRANSFERRED_FRACTION = 0.25
_FLOAT16_LIMIT = 6e4


def export_state_dict(network: Detector) -> Assets:
    """Return the weights as assets, with matrices in float16.

    The ONNX graph cannot be trained further, because its batch norms are folded into the convolutions.
    """
    assets = {}
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            values = tensor.numpy()
            if values.ndim > 1:
                values = values.clip(-_FLOAT16_LIMIT, _FLOAT16_LIMIT).astype(np.float16)
            assets[STATE_DICT_PREFIX + name] = values
    return assets


def transfer_weights(base_model: Model, network: Detector, manifest: Manifest) -> None:
    """Copy every tensor of the same name and shape. Class layers get the channels of the shared labels."""
    base_labels = [label.name for label in base_model.manifest.labels]
    labels = [label.name for label in manifest.labels]
    base_indices = {
        index: base_labels.index(name) for index, name in enumerate(labels) if name in base_labels
    }
    class_tensor_names = _list_class_tensor_names(network)
    state_dict = network.state_dict()
    transferred_count = 0
    for name, tensor in state_dict.items():
        if STATE_DICT_PREFIX + name not in base_model.assets:
            continue
        source = torch.from_numpy(base_model.assets[STATE_DICT_PREFIX + name].astype(np.float32))
        if name in class_tensor_names and source.shape[1:] == tensor.shape[1:]:
            _copy_class_channels(source, tensor, base_indices, network.head)
        elif source.shape == tensor.shape:
            tensor.copy_(source)
            transferred_count += tensor.numel()
    fraction = transferred_count / sum(tensor.numel() for tensor in state_dict.values())
    if fraction < MIN_TRANSFERRED_FRACTION:
        network_config = base_model.manifest.get_config(DetectorConfig).network_config
        config = ", ".join(f"{key}={value}" for key, value in network_config.items())
        raise SettingError(
            f"--init: only {fraction:.0%} of the weights match, expected at least "
            f"{MIN_TRANSFERRED_FRACTION:.0%}; that model is {base_model.manifest.architecture} with {config}"
        )
    log.info(f"{fraction:.0%} of the weights are initialized from {base_model.manifest.name}")
    if dropped_labels := sorted(set(base_labels) - set(labels)):
        log.warning(f"a detector keeps only the labels in its data; dropped: {' '.join(dropped_labels)}")


def _list_class_tensor_names(network: Detector) -> set[str]:
    return {
        f"{name}.{parameter_name}"
        for name, layer in network.head.outputs.named_modules(prefix="head.outputs")
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None
        for parameter_name in ("weight", "bias")
    }


def _copy_class_channels(
    source: Tensor, destination: Tensor, source_indices: dict[int, int], head: DetectionHead
) -> None:
    """`source_indices` maps the destination's class indices to the source's."""
    class_offset = head.class_offset
    source = source.view(head.class_group_count, -1, *source.shape[1:])
    destination = destination.view(head.class_group_count, -1, *destination.shape[1:])
    destination[:, :class_offset] = source[:, :class_offset]
    for index, source_index in source_indices.items():
        destination[:, class_offset + index] = source[:, class_offset + source_index]
