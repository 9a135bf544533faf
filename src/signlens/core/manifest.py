"""The schema of a model file's manifest. Each recognizer declares the schema of its own `config`."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny

FORMAT_VERSION: Final = 2

Action = Literal["space", "delete", "nothing"]
HandNetworks = Literal["mediapipe-1", "mediapipe-2"]
"""How hands are measured. Stored models depend on the results, so a change needs a new name.

Each approximates those before it. `mediapipe-1` rounds exactly as it did for format 1; `mediapipe-2` is
pruned, and gives a mirrored image exactly mirrored results.
"""
DEFAULT_HAND_NETWORKS: HandNetworks = "mediapipe-2"
Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
Probability = Annotated[float, Field(ge=0, le=1)]
Point = Annotated[tuple[Coordinate, ...], Field(min_length=2, max_length=3)]
"""x, y and, where it is known, depth."""
Skeleton = Annotated[list[Point], Field(min_length=21, max_length=21)]
"""A hand's landmarks in palm lengths. y increases downward, and depth away from the camera."""
SharedAssetName = Annotated[str, Field(pattern=r"^[a-z0-9-]+\.(onnx|safetensors)$")]


class Record(BaseModel):
    """An immutable record that rejects unknown keys, so that a renamed key cannot load as its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Pydantic does not check the keys of `update`."""
        if unknown_keys := (update or {}).keys() - type(self).model_fields.keys():
            raise KeyError(f"{type(self).__name__} has no field {', '.join(sorted(unknown_keys))}")
        return super().model_copy(update=update, deep=deep)


class FamilyConfig(Record):
    """The base class of `Manifest.config`."""

    @property
    def inherited_settings(self) -> Mapping[str, object]:
        """The `--set` values that training from this model with `--init` defaults to."""
        return {}


Config = TypeVar("Config", bound=FamilyConfig)


class Stroke(Record):
    """The trajectory of a letter that one fingertip draws, such as ASL's J and Z."""

    finger: int = Field(ge=1, le=4)
    """1 is the index finger, 4 the little finger."""
    path: list[Point]
    """A typical trajectory for drawing, in palm lengths from its start."""
    onset_labels: list[str] = []
    """The labels whose handshape it starts from. Held just before the stroke, they are part of it."""


class Label(Record):
    name: str = Field(min_length=1)
    display: str | None = None
    spoken: str | None = None
    synonyms: list[str] = []
    """Other words that have the same sign."""
    action: Action | None = None
    optional: bool = False
    """Whether the label is masked unless the caller enables actions."""
    is_word: bool = False
    """Whether a fingerspelling model writes the label as a separate word."""
    is_handedness_sensitive: bool = False
    training_source: Literal["photos", "clips", "both"] = "photos"
    median_duration: float | None = Field(default=None, gt=0)
    """Of the training clips, in seconds."""
    pose: list[Skeleton] = Field(default=[], max_length=2)
    """The typical hand, or both hands of a two-handed sign."""
    motion: list[list[Skeleton]] = []
    """For a moving sign: the typical hands at 7.5 frames a second."""
    face: tuple[Coordinate, Coordinate, Coordinate] | None = None
    """Center x, center y and width of the face, in the coordinates of `motion` or else of `pose`."""
    stroke: Stroke | None = None
    fingers_over_thumb: int = Field(default=0, ge=0, le=4)
    """For drawing: how many fingers, counted from the index finger, cover the thumb."""

    @property
    def text(self) -> str:
        return self.display or self.name

    @property
    def speech(self) -> str:
        return self.spoken or self.text

    @property
    def is_background(self) -> bool:
        return self.action == "nothing"

    @property
    def is_two_handed(self) -> bool:
        return len(self.pose) == 2


class Score(Record):
    measure: str
    """The metric's name."""
    value: float
    data: str
    """The data set and split that the metric was measured on."""


class Confusion(Record):
    """An off-diagonal cell of the validation confusion matrix. An empty label is the background."""

    reference: str
    prediction: str
    count: int


class Epoch(Record):
    loss: float
    map50: float | None = None
    """On the validation split, as is `map50_95`; None for an epoch without validation."""
    map50_95: float | None = None


class Manifest(Record):
    format: Literal[2] = FORMAT_VERSION
    architecture: str = "hands"
    config: SerializeAsAny[FamilyConfig] = Field(default_factory=FamilyConfig)
    """An instance of the `config_type` of the architecture's recognizer."""
    shared_assets: dict[SharedAssetName, str] = {}
    """The SHA-256 of each asset that is loaded from the signlens package instead of the model file."""
    hand_networks: HandNetworks = DEFAULT_HAND_NETWORKS
    labels: list[Label] = Field(min_length=1)
    is_fingerspelling: bool = False
    """Whether signs are letters that join into words."""
    threshold: Probability = 0.3
    """The minimum score of a sign."""

    name: str = "model"
    description: str = ""
    terms: str = ""
    """Restrictions on the model's use, which are shown wherever it is offered."""
    credits: list[str] = []
    scores: list[Score] = []
    confusions: list[Confusion] = []
    history: list[Epoch] = []

    @property
    def background_labels(self) -> set[str]:
        return {label.name for label in self.labels if label.is_background}

    def get_config(self, config_type: type[Config]) -> Config:
        if not isinstance(self.config, config_type):
            raise TypeError(f"the config of {self.architecture} is not a {config_type.__name__}")
        return self.config

    def update_config(self, **changes: object) -> Self:
        """Return a copy in which these fields of `config` are replaced."""
        return self.model_copy(update={"config": self.config.model_copy(update=changes)})

    def is_letter(self, label: Label) -> bool:
        """Test whether `label` joins its neighbors in a word."""
        return self.is_fingerspelling and not label.is_word and not label.action

    def get_class_index(self, name: str) -> int:
        """Return the index of the label `name`, or `len(labels)` for the background and unknown names."""
        for index, label in enumerate(self.labels):
            if label.name == name and not label.is_background:
                return index
        return len(self.labels)
