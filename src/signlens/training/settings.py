"""Training settings. A field's `--set` key is its alias if it has one, and otherwise its name."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from signlens.core.errors import SettingError
from signlens.core.manifest import Action
from signlens.pose.features import FeatureSet

DeviceName = Annotated[
    str,
    Field(
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="The torch device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` prefers a GPU.",
    ),
]


class Settings(BaseModel):
    """Settings of every architecture. A value of None is chosen during training."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = Field(default="model", description="Name on the model card. `train` uses the file's stem.")
    description: str = Field(default="", description="Description on the model card.")
    seed: int = Field(
        default=0, ge=0, description="Random seed. The same seed and data give the same model on one machine."
    )
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="Minimum score of a written sign. Calibrated by default."
    )
    is_fingerspelling: bool | None = Field(
        default=None,
        alias="spelled",
        description="Join signs into words without spaces. By default, if all labels are letters or digits.",
    )
    action: dict[str, Action | None] = Field(
        default={},
        description="`action.LABEL` is `space`, `delete`, `nothing` or `none`. In an alphabet, the labels "
        "`space`, `del`, `delete` and `nothing` act as named by default.",
    )
    display: dict[str, str] = Field(
        default={}, description="`display.LABEL` is the text written for a label."
    )
    spoken: dict[str, str] = Field(default={}, description="`spoken.LABEL` is the text spoken for a label.")
    tier: str | None = Field(
        default=None, description="The ELAN tier that holds the labels, where the choice is ambiguous."
    )

    @classmethod
    def list_keys(cls) -> list[str]:
        """Return the `--set` key of every field."""
        return [field.alias or name for name, field in cls.model_fields.items()]


class HandsSettings(Settings):
    augmented_view_count: int | None = Field(
        default=None,
        ge=0,
        le=100,
        alias="views",
        description="Augmented views of each example. By default 1 to 6, by data set size.",
    )
    step_count: int | None = Field(
        default=None,
        ge=10,
        alias="steps",
        description="Optimizer steps for photos. By default chosen by data set size.",
    )
    max_scored_count: int = Field(
        default=60,
        ge=0,
        alias="scored",
        description="With clips, the most held-out examples that are read for the score. 0 skips scoring.",
    )
    features: FeatureSet = Field(
        default="landmarks+embedding-1",
        description="Input features for photos. `landmarks-1` omits the hand network's embedding.",
    )
    is_handedness_sensitive: bool | None = Field(
        default=None,
        alias="sided",
        description="Distinguish left from right hands. By default, for labels that mirror each other.",
    )
    embedding_weight: float | None = Field(
        default=None,
        ge=0,
        le=1,
        alias="look_share",
        description="Weight of the embedding's logits against the landmarks'. By default 0.5, 0.7 or 0.9.",
    )
    use_cnn: bool = Field(
        default=False,
        alias="cnn",
        description="Also fine-tune a pretrained CNN on 128-pixel hand crops. Photos only; needs torch.",
    )
    backbone: str = Field(
        default="mobilenetv4_conv_small.e2400_r224_in1k", description="The CNN's timm model."
    )
    epochs: int | None = Field(
        default=None, ge=1, description="The CNN's epochs. By default 5 to 40, by data set size."
    )
    batch_size: int = Field(default=32, ge=2, alias="batch", description="The CNN's batch size.")
    device: DeviceName = "auto"


_BACKBONE_DESCRIPTION = "The timm model that computes frame features. It is frozen."
_POOLING_DESCRIPTION = "Average the last feature map. Unpooled, VGG-16 gives 25,088 features."
_LEARNING_RATE_DESCRIPTION = "Adam's learning rate."


class BiLstmSettings(Settings):
    """The paper's values, except `hidden_size`: its 2,000 units make a 0.8 GB file."""

    architecture: ClassVar[str] = "vgg16-bilstm"
    backbone: str = Field(default="vgg16.tv_in1k", description=_BACKBONE_DESCRIPTION)
    input_size: int = Field(
        default=224, ge=32, le=1024, alias="size", description="Frames are resized to this square, in pixels."
    )
    global_pooling: bool = Field(default=False, alias="pooled", description=_POOLING_DESCRIPTION)
    side_crops: bool = Field(
        default=True, alias="crops", description="Also train on frames cropped by 15% on one or both sides."
    )
    sliding_window_sampling: bool = Field(
        default=True,
        alias="spotting",
        description="Sample half of each batch as windows of a stream, with still frames as background.",
    )
    hidden_size: int = Field(
        default=128, ge=1, le=2000, alias="units", description="LSTM units in each direction."
    )
    dropout: float = Field(default=0.5, ge=0, lt=1, description="Dropout probability.")
    learning_rate: float = Field(default=1e-4, gt=0, alias="rate", description=_LEARNING_RATE_DESCRIPTION)
    max_gradient_norm: float = Field(
        default=2, gt=0, alias="clip", description="Gradients are clipped to this norm."
    )
    epochs: int = Field(default=20, ge=1, description="Passes over the training data.")
    batch_size: int = Field(default=16, ge=1, alias="batch", description="Sequences in a batch.")
    device: DeviceName = "auto"


class CnnBiLstmSettings(BiLstmSettings):
    architecture: ClassVar[str] = "cnn-bilstm"
    backbone: str = Field(default="mobilenetv3_large_100.ra_in1k", description=_BACKBONE_DESCRIPTION)
    global_pooling: bool = Field(default=True, alias="pooled", description=_POOLING_DESCRIPTION)
    learning_rate: float = Field(default=1e-3, gt=0, alias="rate", description=_LEARNING_RATE_DESCRIPTION)


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse_settings(settings_type: type[SettingsT], values: Mapping[str, object]) -> SettingsT:
    """Validate `values`, which are keyed by `--set` key. `spoken.LABEL` sets one entry of `spoken`."""
    known_keys = settings_type.list_keys()
    scalars: dict[str, object] = {}
    tables: dict[str, dict[str, object]] = {}
    for key, value in values.items():
        name, separator, label = key.partition(".")
        if name not in known_keys:
            raise SettingError(f"{name} is not a setting; expected one of {', '.join(known_keys)}")
        if separator:
            tables.setdefault(name, {})[label] = None if (name, value) == ("action", "none") else value
        else:
            scalars[name] = value
    try:
        return settings_type.model_validate(scalars | tables)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"]))
        raise SettingError(f"{key}={detail['input']}: {detail['msg']}") from error
