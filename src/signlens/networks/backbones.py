"""Pretrained image backbones from timm."""

import logging
from typing import Any

import timm
import torch
from torch import Tensor, nn

from signlens.core.errors import SettingError, SignlensError

# timm warns that the pretrained classifier's weights are unused, which is intended.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


class PretrainedBackbone(nn.Module):
    mean: Tensor
    std: Tensor
    """`mean` and `std` are the RGB statistics of pretraining, in 0..255."""

    def __init__(self, name: str, **options: object) -> None:
        super().__init__()
        if not timm.is_model(name) or ":" in name:
            raise SettingError(f"backbone={name} is not a timm model name, such as resnet18.a1_in1k")
        try:
            self.network: Any = timm.create_model(name, pretrained=True, **options)  # type: ignore[arg-type]
        except (OSError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise SignlensError(f"{name}: its pretrained weights could not be fetched ({cause})") from error
        config = timm.data.resolve_model_data_config(self.network)  # type: ignore[attr-defined,no-untyped-call]
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]))
        self.register_buffer("std", 255 * torch.tensor(config["std"]))

    def normalize_input(self, images: Tensor) -> Tensor:
        """Standardize RGB images (batch, height, width, 3) in 0..255, and move the channels first."""
        return ((images - self.mean) / self.std).permute(0, 3, 1, 2)


class ImageClassifier(PretrainedBackbone):
    """RGB images (batch, size, size, 3) in 0..255 to logits (batch, class_count)."""

    def __init__(self, name: str, class_count: int) -> None:
        super().__init__(name, num_classes=class_count, drop_rate=0.2)
        # With few classes, timm's initial weights are so large that their gradients undo the pretraining.
        for parameter in self.network.get_classifier().parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(self.normalize_input(images))
        return logits


class FrameEncoder(PretrainedBackbone):
    """RGB images (batch, size, size, 3) in 0..255 to the last feature map, flattened or average-pooled."""

    def __init__(self, name: str, global_pooling: bool) -> None:
        super().__init__(name, num_classes=0)
        self._global_pooling = global_pooling

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network.forward_features(self.normalize_input(images))
        if self._global_pooling and features.dim() == 4:
            return features.mean(dim=(2, 3))
        return features.flatten(1)


class PyramidBackbone(PretrainedBackbone):
    """RGB images (batch, 3, size, size) in 0..1 to feature maps at strides 8, 16 and 32."""

    def __init__(self, name: str) -> None:
        super().__init__(name, features_only=True)
        strides = self.network.feature_info.reduction()
        if strides[-3:] != [8, 16, 32]:
            raise SettingError(f"backbone={name} has strides {strides}; a detector needs 8, 16 and 32 last")
        self.channels: list[int] = self.network.feature_info.channels()[-3:]

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.network(self.normalize_input(255 * images.permute(0, 2, 3, 1)))[-3:])
