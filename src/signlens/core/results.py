"""The result types of the public API."""

from dataclasses import dataclass, field

from signlens.core.arrays import Box
from signlens.core.errors import SignlensError
from signlens.core.landmarks import Hand
from signlens.core.poses import PoseSequence


@dataclass(frozen=True, slots=True)
class Alternative:
    label: str
    score: float
    synonyms: tuple[str, ...] = ()
    """Other words that have the same sign."""


@dataclass(frozen=True, slots=True)
class Sign:
    label: str
    score: float
    """The calibrated probability that `label` is correct."""
    box: Box
    """x1, y1, x2, y2 in pixels of the upright image; in a video, from the frame with the highest score."""
    start: float | None = None
    """In seconds, as is `end`; None for a photo."""
    end: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    """The next most probable labels, highest score first."""
    synonyms: tuple[str, ...] = ()
    """Other words that have the same sign as `label`."""

    @property
    def hypotheses(self) -> list[Alternative]:
        """`label`, then `alternatives`."""
        return [Alternative(self.label, self.score, self.synonyms), *self.alternatives]


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    spoken: str
    """The input for speech synthesis."""
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    source: str = ""
    text: str = ""
    signs: list[Sign] = field(default_factory=list)
    """In time order for a video, highest score first for a photo."""
    words: list[Word] = field(default_factory=list)
    candidates: list[Alternative] = field(default_factory=list)
    """The five most probable labels if the whole video is one sign. Empty for models of still signs."""
    hands: list[Hand] = field(default_factory=list, repr=False, compare=False)
    """The hands in a photo."""
    uncertain_signs: list[Sign] = field(default_factory=list)
    """Signs that a word model found in a video and did not write, because they are under its threshold."""
    poses: PoseSequence | None = field(default=None, repr=False, compare=False)
    """With `keep_poses`: the landmarks of every frame, as a `.pose` file holds them."""


@dataclass(frozen=True, slots=True)
class Update:
    """The state of a stream after one frame."""

    hands: list[Hand]
    current: Sign | None
    """The prediction for this frame alone, which the decoder may later discard as a transition."""
    finished: list[Sign]
    """The signs that became final with this frame. Each is reported once."""
    words: list[Word]
    """The words that became final with this frame."""
    text: str
    """The whole transcript, including `pending`."""
    pending: list[Sign] = field(default_factory=list)
    """The signs at the end of `text` that may still change."""
    candidates: list[Sign] = field(default_factory=list)
    """The signs that became final with this frame but are too uncertain to write. Each is reported once."""


class CutOffError(SignlensError):
    """A truncated video or an interrupted stream. `reading` holds the result up to that point."""

    def __init__(self, message: str, reading: Reading) -> None:
        super().__init__(message, reading)
        self.reading = reading
