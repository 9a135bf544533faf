"""The detector experiments, as tables of training runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

COMMON_SETTINGS = {"size": 192, "batch": 64, "rate": 0.004, "cutout": 0, "erasing": 0, "graph": True}
PRETRAINING_STEPS = 1600
FINE_TUNING_STEPS = 520
DIGIT_STEPS = 420
DETECTOR_STEPS = 2200
SEED_COUNT = 3


@dataclass(frozen=True)
class Run:
    arch: str
    settings: Mapping[str, object] = field(default_factory=dict)
    """By `--set` key, in addition to COMMON_SETTINGS."""
    step_count: int = PRETRAINING_STEPS
    """Rounded to whole epochs."""
    dataset: str = "letters"
    """`letters`, `digits`, or `extended-letters`, which adds pasted hands and teacher labels."""
    base: "Run | None" = None
    transferred_prefix: str = ""
    """The tensors whose names start with this are initialized from `base`."""
    seed: int = 0

    @property
    def key(self) -> str:
        settings = [f"{name}={value}" for name, value in sorted(self.settings.items())]
        origin = ["pretrained"] if self.base else []
        return " ".join([self.arch, *settings, *origin, self.dataset, f"{self.step_count} seed {self.seed}"])


@dataclass(frozen=True)
class Row:
    name: str
    run: Run
    paper_map50: str = ""


@dataclass(frozen=True)
class Study:
    """One table. Its first row is the baseline."""

    title: str
    rows: Sequence[Row]
    seed_count: int = SEED_COUNT


_YOLOV5 = Run("yolov5s")
_YOLOV8 = Run("yolov8s")
_YOLOV4 = Run("yolov4-csp-transformer", step_count=PRETRAINING_STEPS // 2)
_SLR_YOLO_SETTINGS = {"pooling": "rfb", "fusion": "bifpn", "cutout": 0.2}
# The hands fill the digits' photos, against a plain wall.
_DIGIT_SETTINGS = {"mosaic": 0, "scale": 0.2, "rotation": 10, "camera": 0, "invert": 0}
_DETECTOR_SETTINGS = {"size": 256, "rate": 0.003, "calm": 0.15, "cutout": 0.2, "erasing": 0.1}


def _tune_yolov5(**settings: object) -> Run:
    return Run("yolov5s", settings, FINE_TUNING_STEPS, base=_YOLOV5)


def _tune_yolov8(**settings: object) -> Run:
    """The variants replace blocks of the neck, so every row starts with an untrained neck and head."""
    return Run("yolov8s", settings, FINE_TUNING_STEPS, base=_YOLOV8, transferred_prefix="body.backbone.")


def _train_on_digits(arch: str = _YOLOV4.arch, **settings: object) -> Run:
    return Run(arch, _DIGIT_SETTINGS | settings, DIGIT_STEPS, "digits")


DETECTOR_RUNS = {
    "long": Run("detector", _DETECTOR_SETTINGS, DETECTOR_STEPS),
    "pasted": Run("detector", _DETECTOR_SETTINGS, DETECTOR_STEPS, "extended-letters"),
    "large": Run(
        "detector",
        _DETECTOR_SETTINGS | {"backbone": "mobilenetv3_large_100.ra_in1k"},
        DETECTOR_STEPS,
        "extended-letters",
    ),
}
"""recipes/detector_figures.py makes models of these."""

BASELINES = {"yolov5s": (_YOLOV5, _tune_yolov5()), "yolov8s": (_YOLOV8, _tune_yolov8())}
"""The pretraining and the fine-tuning of each baseline."""
PLATEAU_RUNS = {name: replace(run, step_count=3 * run.step_count) for name, (_, run) in BASELINES.items()}

STUDIES: dict[str, list[Study]] = {
    "yolov5-cbam": [
        Study(
            "CBAM position, with the IoU loss",
            [
                Row("No CBAM", _tune_yolov5(box_loss="iou"), "0.942"),
                Row("Backbone", _tune_yolov5(box_loss="iou", cbam="backbone"), "0.948"),
                Row("Neck", _tune_yolov5(box_loss="iou", cbam="neck"), "0.969"),
                Row("Head", _tune_yolov5(box_loss="iou", cbam="head"), "0.951"),
            ],
        ),
        Study(
            "Box losses",
            [
                Row("IoU", _tune_yolov5(box_loss="iou"), "0.942"),
                Row("GIoU", _tune_yolov5(box_loss="giou"), "0.943"),
                Row("DIoU", _tune_yolov5(box_loss="diou"), "0.950"),
                Row("CIoU", _tune_yolov5(), "0.951"),
                Row("Focal CIoU", _tune_yolov5(box_loss="focal-ciou"), "0.966"),
                Row(
                    "The same with CBAM: the paper's system",
                    _tune_yolov5(box_loss="focal-ciou", cbam="neck"),
                    "0.981",
                ),
            ],
        ),
    ],
    "slr-yolo": [
        Study(
            "Cumulative ablation",
            [
                Row("YOLOv8s", _tune_yolov8(), "0.970"),
                Row("+ RFB", _tune_yolov8(pooling="rfb"), "0.972"),
                Row("+ BiFPN", _tune_yolov8(pooling="rfb", fusion="bifpn"), "0.977"),
                Row("+ Cutout", _tune_yolov8(**_SLR_YOLO_SETTINGS), "0.985"),
                Row("+ Ghost neck: SLR-YOLO", _tune_yolov8(**_SLR_YOLO_SETTINGS, ghost="neck"), "0.985"),
            ],
        ),
        Study(
            "Pooling blocks",
            [
                Row("SPPF", _tune_yolov8(), "0.970"),
                Row("SimSPPF", _tune_yolov8(pooling="simsppf"), "0.965"),
                Row("ASPP", _tune_yolov8(pooling="aspp"), "0.974"),
                Row("RFB", _tune_yolov8(pooling="rfb"), "0.972"),
            ],
        ),
    ],
    "yolov4-csp": [
        Study(
            "Networks and pretraining",
            [
                Row("YOLOv4-CSP", _train_on_digits("yolov4-csp")),
                Row("YOLOv3", _train_on_digits("yolov3")),
                Row("YOLOv3-SPP", _train_on_digits("yolov3-spp")),
                Row("YOLOv4", _train_on_digits("yolov4")),
                Row("The paper's network", _train_on_digits()),
                Row("The same with Leaky ReLU", _train_on_digits(activation="leaky-relu")),
                Row(
                    "The same with Mish, pretrained: the paper's system",
                    replace(_train_on_digits(), base=_YOLOV4, transferred_prefix="body."),
                    "0.995",
                ),
            ],
        )
    ],
    "systems": [
        Study(
            "From the start of pretraining",
            [
                Row("`yolov5s`", _YOLOV5, "0.942"),
                Row(
                    "`yolov5s`, `backbone=shufflenetv2`",
                    Run("yolov5s", {"backbone": "shufflenetv2"}),
                    "0.913",
                ),
                Row("`yolov8s`", _YOLOV8),
                Row("`faster-rcnn`", Run("faster-rcnn", {"rate": 0.003}), "0.798"),
                Row("`ssd`", Run("ssd", {"rate": 0.003})),
            ],
            seed_count=1,
        )
    ],
}


def list_runs() -> list[Run]:
    """Return the long runs first, and then one seed of every study before the next seed."""
    studies = sorted(
        (study for group in STUDIES.values() for study in group), key=lambda study: study.seed_count
    )
    runs = [_YOLOV5, _YOLOV8, _YOLOV4, *DETECTOR_RUNS.values()]
    for seed in range(SEED_COUNT):
        runs += [
            replace(row.run, seed=seed) for study in studies if seed < study.seed_count for row in study.rows
        ]
        runs += PLATEAU_RUNS.values()
    return list({run.key: run for run in runs}.values())
