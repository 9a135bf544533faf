"""The detectors' settings and training recipes."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from signlens.training.settings import DeviceName, Settings

BoxLoss = Literal["iou", "giou", "diou", "ciou", "focal-ciou"]
Fraction = Annotated[float, Field(ge=0, le=1)]

# Fields whose default differs between architectures.
_InputSize = Annotated[
    int,
    Field(ge=64, le=1024, multiple_of=32, alias="size", description="Side of the square input, in pixels."),
]
_BatchSize = Annotated[
    int, Field(ge=2, le=1024, alias="batch", description="Images in a batch, for each process.")
]
_LearningRate = Annotated[float, Field(gt=0, alias="rate", description="Peak learning rate.")]
_Cutout = Annotated[
    Fraction, Field(description="Probability of Cutout: a grey square, a quarter of the image's side.")
]
_BoxLoss = Annotated[BoxLoss, Field(description="Box regression loss. `focal-ciou` is (1 - CIoU) ^ `gamma`.")]
_Width = Annotated[float, Field(gt=0, le=2, description="Multiplier of the channel counts.")]
_Depth = Annotated[float, Field(gt=0, le=2, description="Multiplier of the block counts.")]
_Activation = Annotated[
    Literal["silu", "mish", "leaky-relu", "relu"],
    Field(description="Activation function, except in a pretrained backbone."),
]
_CbamPosition = Annotated[
    Literal["none", "backbone", "neck", "head"], Field(description="Position of the CBAM attention blocks.")
]
_Pooling = Annotated[
    Literal["sppf", "simsppf", "aspp", "rfb", "none"],
    Field(description="Context block on the stride-32 feature map."),
]
_Fusion = Annotated[
    Literal["pan", "bifpn"], Field(description="Feature fusion in the neck. `bifpn` learns input weights.")
]
_GhostPosition = Annotated[
    Literal["none", "backbone", "neck", "both"], Field(description="Position of the Ghost convolutions.")
]
_Stages = Annotated[
    str, Field(pattern=r"^\d\d?(-\d\d?){4}$", description="Block counts of the five backbone stages.")
]
_Transformer = Annotated[bool, Field(description="Use a transformer as the last backbone stage.")]
_CspFirstStage = Annotated[bool, Field(description="Make the first backbone stage cross-stage partial.")]
_NeckWidth = Annotated[float, Field(gt=0, le=2, description="Further multiplier of the neck's channels.")]
_NeckDepth = Annotated[float, Field(gt=0, le=2, description="Further multiplier of the neck's blocks.")]
_Spp = Annotated[bool, Field(description="Add spatial pyramid pooling on the stride-32 feature map.")]

# Recipes are keyed by `--set` key. Values that a paper does not state are its base network's defaults.
_YOLOV5_DEFAULTS: dict[str, object] = {
    "size": 640,
    "optimizer": "sgd",
    "rate": 0.01,
    "decay": 0.0005,
    "effective_batch": 64,
    "patience": 100,
    "class_gain": 1,
    "object_gain": 1,
    "tighten": False,
    "close_ups": False,
    "focus": False,
    "mosaic": 1,
    "calm": 0,
    "scale": 0.5,
    "rotation": 0,
    "brightness": 0.4,
    "contrast": 0,
    "saturation": 0.7,
    "hue": 0.015,
    "equalise": 0,
    "camera": 0,
    "invert": 0,
    "cutout": 0,
    "erasing": 0,
}
# The paper names these augmentations (section 3.2.2) without their strengths.
_YOLOV4_AUGMENTATION = {"cutmix": 0.2, "contrast": 0.3, "equalise": 0.05, "rotation": 10}
# Its other values are YOLOv4's (section 3.1): yolov4.cfg's, and the freebies that section 2.3 lists.
_YOLOV4_DEFAULTS = {
    "size": 608,
    "rate": 0.0013,
    "schedule": "cosine",
    "label_smoothing": 0.1,
    "scale": 0.3,
    "brightness": 0.5,
    "saturation": 0.5,
    "hue": 0.1,
}
RECIPES: dict[str, dict[str, object]] = {
    "cpu": {},
    "yolov5-cbam": _YOLOV5_DEFAULTS | {"epochs": 200, "batch": 16},
    "slr-yolo": _YOLOV5_DEFAULTS | {"epochs": 100, "batch": 8, "cutout": 0.2, "calm": 0.1},
    "yolov4-csp": _YOLOV5_DEFAULTS
    | _YOLOV4_AUGMENTATION
    | _YOLOV4_DEFAULTS
    | {"epochs": 300, "batch": 16, "optimizer": "adam"},
}


class AugmentationSettings(Settings):
    input_size: _InputSize = 128
    mosaic: Fraction = Field(default=0.6, description="Probability of a mosaic of four images.")
    box_centered_crop: bool = Field(
        default=True,
        alias="focus",
        description="Keep one box of each image inside its tile, and sometimes zoom out from it.",
    )
    mixup: Fraction = Field(default=0, description="Probability of blending in another image.")
    cutmix: Fraction = Field(default=0, description="Probability of pasting a rectangle of another image.")
    cutout: _Cutout = 0
    random_erasing: Fraction = Field(
        default=0.1, alias="erasing", description="Probability of filling a rectangle with noise."
    )
    horizontal_flip: Fraction = Field(
        default=0.5,
        alias="mirror",
        description="Probability of a horizontal flip. Labels that mirror each other are never flipped.",
    )
    max_rotation_degrees: float = Field(
        default=25, ge=0, le=180, alias="rotation", description="Maximum rotation, in degrees."
    )
    scale_jitter: float = Field(
        default=0.4, ge=0, le=0.9, alias="scale", description="Maximum relative change of scale."
    )
    brightness: Fraction = Field(default=0.3, description="Maximum relative change of brightness.")
    contrast: Fraction = Field(default=0.3, description="Maximum relative change of contrast.")
    saturation: Fraction = Field(default=0.6, description="Maximum relative change of saturation.")
    hue: Fraction = Field(default=0.04, description="Maximum hue shift, as a fraction of the colour circle.")
    histogram_equalization: Fraction = Field(
        default=0.05, alias="equalise", description="Probability of histogram equalization."
    )
    value_inversion: Fraction = Field(
        default=0.1, alias="invert", description="Probability of inverting brightness, as in backlighting."
    )
    photometric_noise: Fraction = Field(
        default=0.5, alias="camera", description="Probability of haze, blur, a colour cast and sensor noise."
    )


class DetectorSettings(AugmentationSettings):
    architecture: ClassVar[str]
    family: ClassVar[str]
    """The argument of `build_detector`."""
    paper_recipe: ClassVar[str]
    default_image_count: ClassVar[int] = 200_000
    """The approximate length of training, if neither `epochs` nor `max_minutes` is set."""

    recipe: Literal["cpu", "paper", "yolov5-cbam", "slr-yolo", "yolov4-csp"] = Field(
        default="cpu", description="Preset of the other settings. `paper` is the architecture's own."
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        description="Passes over the training data. By default 10 to 300, by data set size.",
    )
    max_minutes: float | None = Field(
        default=None,
        gt=0,
        alias="minutes",
        description="Fit the schedule into this time. The result then depends on the machine's speed.",
    )
    batch_size: _BatchSize = 32
    effective_batch_size: int = Field(
        default=1,
        ge=1,
        alias="effective_batch",
        description="Accumulate gradients over about this many images.",
    )
    optimizer: Literal["muon", "adamw", "adam", "sgd"] = Field(
        default="muon", description="`muon` is Muon for hidden layers and AdamW for the others."
    )
    learning_rate: _LearningRate = 0.003
    weight_decay: float = Field(default=0.05, ge=0, alias="decay", description="Weight decay.")
    schedule: Literal["linear", "cosine"] = Field(default="linear", description="Decay of the learning rate.")
    warmup_fraction: Fraction = Field(
        default=0.04, alias="warmup", description="Fraction of the run over which the learning rate rises."
    )
    ema_fraction: Fraction = Field(
        default=0.03,
        alias="average",
        description="The saved weights are a moving average over this fraction of the steps.",
    )
    no_mosaic_fraction: Fraction = Field(
        default=0, alias="calm", description="Final fraction of the run without mosaics."
    )
    early_stopping_epochs: int = Field(
        default=60, ge=1, alias="patience", description="Stop after this many epochs without a better mAP."
    )
    validation_fraction: float = Field(
        default=0.1,
        ge=0,
        le=0.5,
        alias="validation",
        description="Fraction of the images held out to select the epoch and `threshold`.",
    )
    device: DeviceName = "auto"
    precision: Literal["auto", "bf16", "f32"] = Field(
        default="auto", description="`auto` is bf16 if the device supports it natively."
    )
    use_cuda_graph: bool = Field(
        default=False, alias="graph", description="On one CUDA device, replay the network as a CUDA graph."
    )
    box_loss: _BoxLoss = "ciou"
    focal_gamma: float = Field(
        default=1.5, ge=1, le=5, alias="gamma", description="Exponent of `focal-ciou`."
    )
    class_gain: float = Field(default=4, gt=0, description="Multiplier of the published class loss gain.")
    object_gain: float = Field(
        default=16,
        gt=0,
        description="Multiplier of the published objectness gain, in YOLO heads with anchors.",
    )
    label_smoothing: Fraction = Field(
        default=0, description="Smoothing of the class targets, in YOLO heads with anchors."
    )
    refine_detections: bool = Field(
        default=True,
        alias="close_ups",
        description="When reading, run again on a crop around each small or low-scoring detection.",
    )
    correct_roboflow_boxes: bool = Field(
        default=True,
        alias="tighten",
        description="Shrink the boxes that a Roboflow export's rotation and shear have inflated.",
    )
    width: _Width = 0.5
    depth: _Depth = 0.33
    activation: _Activation = "silu"

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: dict[str, Any]) -> dict[str, Any]:
        name = str(values.get("recipe"))
        return RECIPES.get(cls.paper_recipe if name == "paper" else name, {}) | values

    @property
    def network_config(self) -> dict[str, Any]:
        """The settings that determine the layers. Model files store them, so these fields have no aliases."""
        family_fields = type(self).model_fields.keys() - DetectorSettings.model_fields.keys()
        return {
            name: getattr(self, name) for name in ["width", "depth", "activation", *sorted(family_fields)]
        }


class Yolov5Settings(DetectorSettings):
    architecture: ClassVar[str] = "yolov5s"
    family = "yolov5"
    paper_recipe = "yolov5-cbam"
    cbam: _CbamPosition = "none"
    backbone: Literal["csp", "shufflenetv2", "mobilenetv2"] = Field(
        default="csp", description="`csp` is YOLOv5's own. The others are not pretrained, and have one size."
    )


class Yolov5CbamSettings(Yolov5Settings):
    architecture = "yolov5s-cbam"
    cbam: _CbamPosition = "neck"
    box_loss: _BoxLoss = "focal-ciou"


class Yolov8Settings(DetectorSettings):
    architecture: ClassVar[str] = "yolov8s"
    family = "yolov8"
    paper_recipe = "slr-yolo"
    pooling: _Pooling = "sppf"
    fusion: _Fusion = "pan"
    ghost: _GhostPosition = "none"


class SlrYoloSettings(Yolov8Settings):
    architecture = "slr-yolo"
    pooling: _Pooling = "rfb"
    fusion: _Fusion = "bifpn"
    ghost: _GhostPosition = "neck"
    cutout: _Cutout = 0.2


class Yolov4Settings(DetectorSettings):
    architecture: ClassVar[str] = "yolov4"
    family = "yolov4"
    paper_recipe = "yolov4-csp"
    depth: _Depth = 1.0
    activation: _Activation = "mish"
    stages: _Stages = "1-2-8-8-4"


class Yolov4CspSettings(Yolov4Settings):
    architecture = "yolov4-csp"
    family = "yolov4-csp"
    transformer: _Transformer = False
    csp_first_stage: _CspFirstStage = False
    neck_width: _NeckWidth = 1.0
    neck_depth: _NeckDepth = 1.0


class Yolov4TransformerSettings(Yolov4CspSettings):
    """The paper reduces the neck's filters and layers (section 2.4) without giving figures."""

    architecture = "yolov4-csp-transformer"
    stages: _Stages = "1-2-7-7-4"
    transformer: _Transformer = True
    csp_first_stage: _CspFirstStage = True
    neck_width: _NeckWidth = 0.75
    neck_depth: _NeckDepth = 0.5


class Yolov3Settings(DetectorSettings):
    architecture: ClassVar[str] = "yolov3"
    family = "yolov3"
    paper_recipe = "yolov4-csp"
    depth: _Depth = 1.0
    activation: _Activation = "leaky-relu"
    stages: _Stages = "1-2-8-8-4"
    spp: _Spp = False


class Yolov3SppSettings(Yolov3Settings):
    architecture = "yolov3-spp"
    spp: _Spp = True


class PretrainedDetectorSettings(DetectorSettings):
    paper_recipe = "yolov5-cbam"
    default_image_count = 100_000
    input_size: _InputSize = 192
    batch_size: _BatchSize = 16
    learning_rate: _LearningRate = 0.002
    width: _Width = 1.0
    depth: _Depth = 1.0
    activation: _Activation = "relu"
    backbone: str = Field(
        default="mobilenetv4_conv_small.e2400_r224_in1k",
        description="A pretrained timm model with feature maps at strides 8, 16 and 32.",
    )


class SsdSettings(PretrainedDetectorSettings):
    architecture = "ssd"
    family = "ssd"


class FasterRcnnSettings(PretrainedDetectorSettings):
    architecture = "faster-rcnn"
    family = "faster-rcnn"


class SingleScaleSettings(PretrainedDetectorSettings):
    architecture = "detector"
    family = "single-scale"
    paper_recipe = "slr-yolo"
    cutout: _Cutout = 0.2
    pooling: _Pooling = "none"
    fusion: _Fusion = "pan"
    ghost: bool = Field(default=False, description="Use Ghost convolutions in the neck.")
    cbam: bool = Field(default=False, description="Add CBAM attention on the stride-32 feature map.")


DETECTORS: list[type[DetectorSettings]] = [
    SingleScaleSettings,
    Yolov5Settings,
    Yolov5CbamSettings,
    Yolov8Settings,
    SlrYoloSettings,
    Yolov4CspSettings,
    Yolov4TransformerSettings,
    Yolov4Settings,
    Yolov3Settings,
    Yolov3SppSettings,
    SsdSettings,
    FasterRcnnSettings,
]
