"""Reads a TFLite image network as an OpenVINO model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import openvino as ov

from signlens.runtime.pruning import prune_dead_channels


@dataclass(frozen=True)
class IntermediateOutput:
    """Global average pooling of a network's last feature map of shape (1, channels, size, size)."""

    channels: int
    size: int


@dataclass(frozen=True)
class TfliteNetwork:
    """The model's input is `image`: uint8 RGB (1, size, size, 3)."""

    path: Path
    outputs: Mapping[str, str | IntermediateOutput]
    """Maps each result's name to the network's tensor."""
    input_range: tuple[float, float] = (0, 1)
    """What pixels are scaled to."""
    prune: bool = False
    """Whether to remove dead channels, which changes only the rounding."""

    def read_model(self, core: ov.Core) -> ov.Model:
        model = core.read_model(self.path)
        ports = [_find_output_port(model, output) for output in self.outputs.values()]
        model = ov.Model(ports, model.get_parameters())
        if self.prune:
            prune_dead_channels(model)
        model.input().get_tensor().set_names({"image"})
        processor = ov.preprocess.PrePostProcessor(model)
        processor.input().tensor().set_element_type(ov.Type.u8)
        processor.input().preprocess().convert_element_type(ov.Type.f32)
        minimum, maximum = self.input_range
        scale = 255 / (maximum - minimum)
        if minimum:
            processor.input().preprocess().mean(-minimum * scale)
        processor.input().preprocess().scale(scale)
        return processor.build()


def _find_output_port(model: ov.Model, output: str | IntermediateOutput) -> ov.Output:
    if isinstance(output, str):
        return model.output(output).get_node().input_value(0)
    shape = [1, output.channels, output.size, output.size]
    ports = [node.output(0) for node in model.get_ordered_ops() if node.get_type_name() in ("Add", "Clamp")]
    feature_map = [port for port in ports if list(port.shape) == shape][-1]
    return ov.opset13.reduce_mean(feature_map, [2, 3], True).output(0)
