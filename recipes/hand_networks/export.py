"""Converts a trained student to ONNX, as NAME-int8.onnx and, with float activations, as NAME-float.onnx.

python -m recipes.hand_networks.export DIRECTORY CHECKPOINT OUTPUT_PREFIX
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from recipes.hand_networks import augmentation, networks
from recipes.hand_networks.image_pool import ImagePool
from recipes.hand_networks.quantization import quantize_graph
from recipes.hand_networks.tasks import PALM_INPUT_SIZE
from signlens.training.onnx_export import export_onnx

CALIBRATION_IMAGE_COUNT = 96


class DeployedStudent(nn.Module):
    """Takes uint8 RGB (1, size, size, 3). `export_student` moves the division by 255 into the first layer."""

    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        self.student = student

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return self.student(image.permute(0, 3, 1, 2).float())[:-1]


def load_student(path: Path) -> nn.Module:
    if path.stem == "palms":
        student = networks.PalmStudent(networks.STUDENT_PALM_DEPTHS)
        student.set_slope_factor(0)
    else:
        student = networks.LandmarkStudent(networks.STUDENT_ARCHITECTURES[path.stem])
    state = load_file(path)
    student.load_state_dict({key: state[f"student.{key}"] for key in student.state_dict()})
    return student.eval()


def export_student(student: nn.Module, size: int, output_names: list[str]) -> onnx.ModelProto:
    """Undo the rotation by 180 degrees that `networks` applies to images and kernels."""
    example = {"image": torch.zeros(1, size, size, 3, dtype=torch.uint8)}
    graph = export_onnx(DeployedStudent(student), example, output_names, dynamic_batch=False)
    model = onnx.load_from_string(graph.tobytes())
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Slice":  # a flip
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))
        elif node.op_type == "Conv":
            tensor = initializers[node.input[1]]
            weights = numpy_helper.to_array(tensor)[..., ::-1, ::-1]
            weights = weights / 255 if weights.shape[1] == 3 else weights
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
            attributes = {attribute.name: attribute for attribute in node.attribute}
            shift = attributes["strides"].ints[0] - 1
            attributes["pads"].ints[:2] = [weights.shape[-1] // 2 - shift] * 2
    return model


def sample_calibration_images(directory: Path, student: nn.Module) -> np.ndarray:
    """Return uint8 (CALIBRATION_IMAGE_COUNT, size, size, 3), distributed as in training."""
    torch.manual_seed(0)
    pool = ImagePool(directory, torch.device("cpu"), rendered_count=8, stride=20)
    if isinstance(student, networks.PalmStudent):
        images = augmentation.sample_scenes(pool, CALIBRATION_IMAGE_COUNT, PALM_INPUT_SIZE)[0]
    else:
        crops = augmentation.normalize_brightness(augmentation.sample_crops(pool, CALIBRATION_IMAGE_COUNT)[0])
        images = functional.interpolate(crops, student.input_size, mode="bilinear")
    return (255 * images).round().byte().permute(0, 2, 3, 1).numpy()


def main() -> None:
    directory, checkpoint_path, output_prefix = map(Path, sys.argv[1:])
    student = load_student(checkpoint_path)
    images = sample_calibration_images(directory, student)
    output_names = ["cells"] if isinstance(student, networks.PalmStudent) else ["outputs", "embedding"]
    model = export_student(student, images.shape[1], output_names)
    onnx.save(quantize_graph(model, images), f"{output_prefix}-int8.onnx")
    onnx.save(quantize_graph(model, None), f"{output_prefix}-float.onnx")


if __name__ == "__main__":
    main()
