"""Images to `PoseFrame`s, for both reading and training. All models on a stream share one tracker."""

from dataclasses import astuple, dataclass

from signlens.core.arrays import RgbImage, get_image_size
from signlens.core.manifest import DEFAULT_HAND_NETWORKS, HandNetworks
from signlens.core.poses import NO_FACE, PoseFrame
from signlens.pose.face_tracker import FaceTracker
from signlens.pose.hand_detector import get_hand_detector
from signlens.pose.hand_tracker import HandTracker, HandTrackerConfig
from signlens.runtime import Runtime


@dataclass(frozen=True)
class InputRequirements:
    """What a recognizer needs from each frame. `|` gives the requirements of several recognizers."""

    hands: bool = False
    face: bool = False
    pixels: bool = False
    """Whether it cannot read landmarks alone."""
    disable_search_backoff: bool = False
    """See `HandTrackerConfig`."""
    second_hand_search: bool = False
    """Whether to run `HandDetector.detect_second_hand` when only one hand is found."""
    frequent_hand_search: bool = False
    """See `HandTrackerConfig.search_frequently`."""

    def __or__(self, other: "InputRequirements") -> "InputRequirements":
        return InputRequirements(*map(any, zip(astuple(self), astuple(other), strict=True)))


MOTION_REQUIREMENTS = InputRequirements(
    hands=True, face=True, disable_search_backoff=True, second_hand_search=True
)
"""For moving signs. Training tracks its clips with these, so that it sees what reading will."""


class PoseTracker:
    def __init__(
        self,
        runtime: Runtime,
        requirements: InputRequirements,
        networks: HandNetworks = DEFAULT_HAND_NETWORKS,
    ) -> None:
        config = HandTrackerConfig(
            disable_search_backoff=requirements.disable_search_backoff,
            search_second_hand=requirements.second_hand_search,
            search_frequently=requirements.frequent_hand_search,
        )
        self._hand_tracker = (
            HandTracker(get_hand_detector(runtime, networks), config) if requirements.hands else None
        )
        self._face_tracker = FaceTracker(runtime) if requirements.face else None

    def track_frame(self, image: RgbImage, timestamp: float) -> PoseFrame:
        """`timestamp` is in seconds from the first frame. The face is located only beside a hand."""
        hands = self._hand_tracker.track_hands(image, timestamp) if self._hand_tracker else []
        face = self._face_tracker.track_face(image, timestamp) if self._face_tracker and hands else NO_FACE
        return PoseFrame(timestamp, get_image_size(image), hands, face)
