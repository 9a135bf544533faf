"""Google's landmark network and palm detector as torch modules, at any width, depth and input size.

TensorFlow pads a strided convolution at the bottom and right, and torch at the top and left. These modules
therefore rotate their input and kernels by 180 degrees, which is exact and saves a padded copy in each layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Kernel size, stride and output channels of each inverted residual block. The last has no projection.
LANDMARK_BLOCKS = (
    *[(3, 2, 24), (3, 1, 24), (5, 2, 40), (5, 1, 40), (3, 2, 80), (3, 1, 80), (3, 1, 80)],
    *[(5, 1, 112), (5, 1, 112), (5, 1, 112), (5, 2, 192), (5, 1, 192), (5, 1, 192), (5, 1, 192), (3, 1, 0)],
)
EMBEDDING_BLOCK = 10
HINT_BLOCKS = (3, 9, 13)
"""The blocks whose feature maps a student imitates."""
PALM_STAGE_CHANNELS = (32, 64, 128, 256, 256)
PALM_STRIDE = 8


@dataclass(frozen=True)
class LandmarkArchitecture:
    input_size: int
    hidden_channels: tuple[int, ...]
    """Of each of LANDMARK_BLOCKS; 0 removes a residual block."""


TEACHER_ARCHITECTURE = LandmarkArchitecture(
    224, (64, 144, 144, 240, 240, 480, 480, 480, 672, 672, 672, 1152, 1152, 1152, 1152)
)
_STUDENT_CHANNELS = (48, 64, 96, 128, 160, 256, 256, 320, 384, 384, 672, 576, 576, 0, 768)
STUDENT_ARCHITECTURES = {
    f"landmarks-{size}": LandmarkArchitecture(size, _STUDENT_CHANNELS) for size in (128, 160)
}
STUDENT_PALM_DEPTHS = (0, 1, 3, 3, 3, 1, 1)
TEACHER_PALM_DEPTHS = (4, 4, 4, 4, 4, 2, 2)
"""The number of residual blocks in each stage of the backbone, then of the feature pyramid."""


class Convolution(nn.Module):
    """A convolution with a bias or, in a student, with batch normalization."""

    def __init__(
        self, inputs: int, outputs: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, kernel_size, stride, kernel_size // 2, groups=groups)
        self.normalization: nn.Module = nn.Identity()

    def add_normalization(self) -> nn.BatchNorm2d:
        self.convolution.bias = None
        self.normalization = normalization = nn.BatchNorm2d(self.convolution.out_channels, momentum=0.03)
        return normalization

    def forward(self, features: Tensor) -> Tensor:
        return self.normalization(self.convolution(features))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, kernel_size: int, stride: int) -> None:
        super().__init__()
        self.expansion = Convolution(inputs, hidden)
        self.depthwise = Convolution(hidden, hidden, kernel_size, stride, hidden)
        self.projection = Convolution(hidden, outputs) if outputs else None
        self.is_residual = inputs == outputs

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output, and the activations after the expansion and after the depthwise convolution."""
        expanded = apply_relu6(self.expansion(features))
        filtered = apply_relu6(self.depthwise(expanded))
        output = self.projection(filtered) if self.projection else filtered
        return output + features if self.is_residual else output, expanded, filtered


class LandmarkBackbone(nn.Module):
    def __init__(self, architecture: LandmarkArchitecture) -> None:
        super().__init__()
        self.stem = nn.ModuleList(
            [Convolution(3, 24, 3, 2), Convolution(24, 24, 3, 1, 24), Convolution(24, 16)]
        )
        self.blocks = nn.ModuleDict()
        inputs = 16
        for index, (kernel_size, stride, outputs) in enumerate(LANDMARK_BLOCKS):
            if hidden := architecture.hidden_channels[index]:
                self.blocks[str(index)] = InvertedResidual(inputs, hidden, outputs, kernel_size, stride)
            inputs = outputs

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the pooled last layer, embedding and maps of HINT_BLOCKS. `images` are in 0..1."""
        features = rotate_half_turn(images)
        features = self.stem[2](apply_relu6(self.stem[1](apply_relu6(self.stem[0](features)))))
        hints = []
        for index in range(len(LANDMARK_BLOCKS)):
            if str(index) in self.blocks:
                features, expanded, filtered = self.blocks[str(index)](features)
            if index == EMBEDDING_BLOCK:
                embedding = torch.cat([pool_features(expanded), pool_features(filtered)], dim=1)
            if index in HINT_BLOCKS:
                hints.append(features)
        return pool_features(features), embedding, hints


class LandmarkTeacher(nn.Module):
    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        self.backbone = LandmarkBackbone(TEACHER_ARCHITECTURE)
        heads = nn.ModuleList(nn.Linear(1152, size) for size in (63, 1, 1, 63))
        load_layer_weights(nn.ModuleList([self.backbone, heads]), weights_path)
        _, handedness, presence, points = heads  # the first is the landmarks in meters
        self.head = nn.Linear(1152, 65)
        self.head.weight.data = torch.cat([points.weight, presence.weight, handedness.weight]).detach()
        self.head.bias.data = torch.cat([points.bias, presence.bias, handedness.bias]).detach()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return (N, 65): 21 points in pixels of 224, and the presence and handedness logits; then as the
        backbone does."""
        pooled, embedding, hints = self.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.head(pooled), embedding, hints


class LandmarkStudent(nn.Module):
    """Predicts the teacher's outputs and embedding, and the logarithm of its own mean error in pixels."""

    def __init__(self, architecture: LandmarkArchitecture) -> None:
        super().__init__()
        self.input_size = architecture.input_size
        self.backbone = LandmarkBackbone(architecture)
        for module in list(self.backbone.modules()):
            if isinstance(module, Convolution):
                module.add_normalization()
        pooled_size = architecture.hidden_channels[-1]
        embedding_size = 2 * architecture.hidden_channels[EMBEDDING_BLOCK]
        self.pooled_normalization = nn.BatchNorm1d(pooled_size, momentum=0.03, affine=False)
        self.embedding_normalization = nn.BatchNorm1d(embedding_size, momentum=0.03)
        self.head = nn.Linear(pooled_size, 66)
        self.embedding_correction = nn.Sequential(
            nn.Linear(pooled_size, 96, bias=False), nn.Linear(96, embedding_size, bias=False)
        )
        # The heads predict standardized values.
        for name, size in (("output", 66), ("embedding", embedding_size)):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_std", torch.ones(size))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        pooled, embedding, hints = self.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            pooled = self.pooled_normalization(pooled)
            outputs = self.head(pooled) * self.output_std + self.output_mean
            embedding = self.embedding_normalization(embedding) + self.embedding_correction(pooled)
            return outputs, embedding * self.embedding_std + self.embedding_mean, hints


class FadingPRelu(nn.PReLU):
    """Becomes a ReLU as `slope_factor` falls to 0. Inference engines fuse only ReLU into a convolution."""

    slope_factor = 1.0

    def forward(self, features: Tensor) -> Tensor:
        if not self.slope_factor:
            return functional.relu(features)
        return functional.prelu(features, (self.weight.detach() * self.slope_factor).to(features.dtype))


class BlazeBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.depthwise = Convolution(inputs, inputs, 5, stride, inputs)
        self.pointwise = Convolution(inputs, outputs)
        self.activation = FadingPRelu(outputs)
        self.stride, self.added_channels = stride, outputs - inputs

    def forward(self, features: Tensor) -> Tensor:
        shortcut = functional.max_pool2d(features, 2) if self.stride == 2 else features
        if self.added_channels:
            shortcut = torch.cat([shortcut, torch.zeros_like(shortcut)], dim=1)
        return self.activation(shortcut + self.pointwise(self.depthwise(features)))


class PalmBackbone(nn.Module):
    def __init__(self, depths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        inputs = 3
        for channels, depth in zip(PALM_STAGE_CHANNELS, depths, strict=False):
            first = (
                BlazeBlock(inputs, channels, 2)
                if self.stages
                else nn.Sequential(Convolution(inputs, channels, 5, 2), FadingPRelu(channels))
            )
            self.stages.append(nn.Sequential(first, *(BlazeBlock(channels, channels) for _ in range(depth))))
            inputs = channels
        self.pyramid = nn.ModuleList()
        for channels, depth in zip((256, 128), depths[-2:], strict=True):
            lateral = nn.Sequential(Convolution(256, channels), FadingPRelu(channels))
            blocks = nn.Sequential(*(BlazeBlock(channels, channels) for _ in range(depth)))
            self.pyramid.append(nn.ModuleList([lateral, blocks]))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of strides 16 and 8, rotated by 180 degrees."""
        features = rotate_half_turn(images)
        stage_outputs = [features := stage(features) for stage in self.stages]
        outputs = []
        for (lateral, blocks), skip in zip(self.pyramid, stage_outputs[-2::-1], strict=False):
            # A pointwise convolution commutes with interpolation, and costs a quarter before it.
            convolution, activation = lateral
            upsampled = functional.interpolate(convolution(features), scale_factor=2.0, mode="bilinear")
            outputs.append(features := blocks(activation(upsampled) + skip))
        return outputs


class PalmTeacher(nn.Module):
    def __init__(self, weights_path: Path) -> None:
        super().__init__()
        self.backbone = PalmBackbone(TEACHER_PALM_DEPTHS)
        self.heads = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 1) for inputs, outputs in ((128, 2), (256, 6), (128, 36), (256, 108))
        )
        load_layer_weights(self, weights_path)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the highest palm logit in each cell of PALM_STRIDE pixels, and the backbone's maps."""
        coarse, fine = maps = self.backbone(images)
        coarse_logits = self.heads[1](coarse).amax(dim=1, keepdim=True)
        logits = torch.cat([self.heads[0](fine), functional.interpolate(coarse_logits, scale_factor=2.0)], 1)
        return logits.amax(dim=1).flip(1, 2).float(), maps


class PalmStudent(nn.Module):
    """Predicts in each cell: the hand and left-hand logits, the ROI center's offset in ROI sizes, the
    logarithm of the ROI size in cells, and the ROI's up direction."""

    def __init__(self, depths: Sequence[int]) -> None:
        super().__init__()
        self.backbone = PalmBackbone(depths)
        for name, module in list(self.backbone.named_modules()):
            if isinstance(module, Convolution) and not name.endswith("depthwise"):
                module.add_normalization()
        self.head = nn.Sequential(Convolution(128, 96), nn.ReLU(), nn.Conv2d(96, 7, 1))
        self.head[0].add_normalization()

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.backbone(images)
        return self.head(maps[-1]).flip(2, 3).float(), maps

    def set_slope_factor(self, slope_factor: float) -> None:
        for module in self.modules():
            if isinstance(module, FadingPRelu):
                module.slope_factor = slope_factor


def apply_relu6(features: Tensor) -> Tensor:
    # With gradients, the in-place form copies its input.
    return functional.relu6(features, inplace=not torch.is_grad_enabled())


def pool_features(features: Tensor) -> Tensor:
    return features.float().mean(dim=(2, 3))


def rotate_half_turn(images: Tensor) -> Tensor:
    return images.flip(2, 3).contiguous(memory_format=torch.channels_last)


def load_layer_weights(network: nn.Module, path: Path) -> None:
    """Load the arrays of `teacher_weights.read_layer_weights`."""
    for parameter, array in zip(network.parameters(), np.load(path).values(), strict=True):
        weights = torch.from_numpy(array).float().reshape(parameter.shape)
        parameter.data = weights.flip(2, 3) if weights.ndim == 4 else weights
