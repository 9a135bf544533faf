"""Settings of `pose-encoder`. This module does not import torch."""

from pydantic import Field

from signlens.training.settings import DeviceName, Settings


class PoseEncoderSettings(Settings):
    epochs: int | None = Field(
        default=None, ge=1, description="Passes over the clips. By default 60, and at least 400 steps."
    )
    batch_size: int = Field(default=64, ge=2, alias="batch", description="Windows of 3.2 s in a batch.")
    width: int = Field(
        default=160,
        ge=32,
        le=1024,
        multiple_of=32,
        alias="size",
        description="Channels of the network, a multiple of 32.",
    )
    stage_count: int = Field(
        default=2,
        ge=1,
        le=12,
        alias="stages",
        description="Stages of two convolution blocks and one of attention.",
    )
    learning_rate: float = Field(default=4e-3, gt=0, alias="rate", description="The peak learning rate.")
    max_minutes: float | None = Field(
        default=None, gt=0, alias="minutes", description="A time limit that the schedule is fitted to."
    )
    device: DeviceName = "auto"
