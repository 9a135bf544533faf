"""Tracks one signer's hands from frame to frame."""

import itertools
import math
from dataclasses import dataclass, replace

from signlens.core.arrays import RgbImage
from signlens.core.landmarks import Hand
from signlens.core.roi import compute_roi_distance
from signlens.pose.change_detection import SearchScheduler, compute_change_mask
from signlens.pose.hand_detector import (
    FALLBACK_TRANSFORMS,
    IDENTITY_TRANSFORM,
    HandDetector,
    is_plausible_pair,
    is_same_hand,
    select_primary_hands,
)

# In palm lengths about the tracked hand. None is a regular search, which also finds a distant hand.
_FREQUENT_SEARCH_REGION_SIZES = (11, 13, 11, None)


@dataclass(frozen=True)
class HandTrackerConfig:
    """Durations and intervals are in seconds."""

    disable_search_backoff: bool = False
    """Search a static scene as often as an active one. Moving and two-handed signs are misread if a hand
    is detected late; a held one-handed sign is not."""
    search_second_hand: bool = False
    """Also run `HandDetector.detect_second_hand` in every other search beside one tracked hand."""
    search_frequently: bool = False
    """Beside one tracked hand, search every `frequent_search_interval`. A word lasts about a second, and one
    of its two hands is often lost to motion blur or contact."""
    frequent_search_interval: float = 0.09
    search_interval: float = 0.33
    """Between searches for a second hand, which takes about this long to rise."""
    idle_search_intervals: tuple[float, float] = (0.09, 0.25)
    """Between searches while no hand is tracked: initially, and after `backoff_ramp_duration`."""
    exhaustive_search_intervals: tuple[float, float] = (1.0, 5.0)
    """The same, for searches with every fallback transform."""
    backoff_ramp_duration: float = 2.0
    max_search_interval: float = 1.0
    """Between searches of a static scene."""
    reacquisition_duration: float = 0.4
    """For which a lost hand is searched for in every frame."""
    track_timeout: float = 1.5
    """For which a lost hand keeps its track ID, and other people's hands are ignored."""
    min_presence: float = 0.5
    """The presence score under which a tracked hand is lost."""
    change_threshold: float = 0.004
    """A hand is measured again when its fraction of changed pixels times the elapsed time reaches this."""
    max_measurement_interval: float = 0.15
    takeover_size_ratio: float = 1.6
    """A new hand this much larger than all tracked ones is the signer's, and they are a bystander's."""
    handedness_time_constant: float = 0.15


@dataclass
class _Track:
    hand: Hand
    last_seen_timestamp: float
    smoothed_rightness: float
    """An exponential moving average, so that one noisy frame does not mirror the ROI."""
    measurement_timestamp: float = -math.inf
    reference_patch: RgbImage | None = None
    """A thumbnail of the ROI at `measurement_timestamp`."""


class HandTracker:
    def __init__(self, detector: HandDetector, config: HandTrackerConfig) -> None:
        self._detector = detector
        self._config = config
        self._tracks: list[_Track] = []
        self._track_ids = itertools.count()
        self._fallback_transforms = itertools.cycle(FALLBACK_TRANSFORMS)
        self._region_sizes = itertools.cycle(_FREQUENT_SEARCH_REGION_SIZES)
        self._previous_timestamp = -math.inf
        self._idle_start_timestamp = math.inf
        self._search_scheduler = SearchScheduler(config.disable_search_backoff)
        self._exhaustive_search_scheduler = SearchScheduler(config.disable_search_backoff)

    def track_hands(self, image: RgbImage, timestamp: float) -> list[Hand]:
        """Return at most two hands, the oldest track first."""
        timeout = self._config.track_timeout
        self._tracks = [track for track in self._tracks if timestamp - track.last_seen_timestamp < timeout]
        active_tracks = self._get_tracks_seen_at(self._previous_timestamp)
        hands = self._advance_tracks(active_tracks, image, timestamp)
        if len(hands) < len(active_tracks) or self._is_search_due(image, hands, timestamp):
            self._search_scheduler.record_search(image, timestamp)
            for hand in self._search_hands(image, hands, timestamp):
                self._assign_track(hand, timestamp)
        self._previous_timestamp = timestamp
        hands = [track.hand for track in self._get_tracks_seen_at(timestamp)]
        self._idle_start_timestamp = timestamp if hands else min(timestamp, self._idle_start_timestamp)
        return hands

    def _get_tracks_seen_at(self, timestamp: float) -> list[_Track]:
        return [track for track in self._tracks if track.last_seen_timestamp == timestamp]

    def _advance_tracks(self, tracks: list[_Track], image: RgbImage, timestamp: float) -> list[Hand]:
        """Follow each of `tracks` into `image`, and return the hands that are still present."""
        hands: list[Hand] = []
        for track in tracks:
            is_unchanged = self._is_roi_unchanged(image, track, timestamp)
            hand = track.hand if is_unchanged else self._measure_track(image, track)
            if not hand or any(is_same_hand(hand, other) for other in hands):
                continue
            if not is_unchanged:
                self._update_track(track, hand, timestamp)
                track.measurement_timestamp = timestamp
                track.reference_patch = self._crop_patch(image, hand)
            track.last_seen_timestamp = timestamp
            hands.append(track.hand)
        return hands

    def _is_roi_unchanged(self, image: RgbImage, track: _Track, timestamp: float) -> bool:
        """Most frames of fingerspelling are holds, and this test costs a thirtieth of a measurement."""
        elapsed = timestamp - track.measurement_timestamp
        if track.reference_patch is None or elapsed > self._config.max_measurement_interval:
            return False
        changed_fraction = compute_change_mask(
            self._crop_patch(image, track.hand), track.reference_patch
        ).mean()
        return bool(changed_fraction * elapsed < self._config.change_threshold)

    def _crop_patch(self, image: RgbImage, hand: Hand) -> RgbImage:
        return self._detector.crop_image(replace(hand.roi, size=0.75 * hand.roi.size), image, 32)

    def _measure_track(self, image: RgbImage, track: _Track) -> Hand | None:
        is_mirrored = track.smoothed_rightness < 0.5
        hand = self._detector.estimate_landmarks(image, track.hand.compute_next_roi(is_mirrored))
        next_roi = hand.compute_next_roi(is_mirrored)
        # After fast motion the hand is off-center in the old ROI, which degrades the landmarks.
        if hand.presence > 0.1 and compute_roi_distance(hand.roi, next_roi) > 0.3:
            hand = self._detector.estimate_landmarks(image, next_roi)
        return hand if hand.presence > self._config.min_presence else None

    def _is_search_due(self, image: RgbImage, hands: list[Hand], timestamp: float) -> bool:
        config = self._config
        timeout = config.track_timeout if config.disable_search_backoff else config.reacquisition_duration
        if config.search_frequently and len(hands) == 1:
            min_interval = config.frequent_search_interval
        elif any(timestamp - track.last_seen_timestamp < timeout for track in self._tracks):
            min_interval = config.search_interval * len(hands) ** 2
        else:
            min_interval = self._compute_backoff_interval(config.idle_search_intervals, timestamp)
        return self._search_scheduler.is_search_due(
            image, timestamp, min_interval, config.max_search_interval, hands
        )

    def _compute_backoff_interval(self, intervals: tuple[float, float], timestamp: float) -> float:
        initial_interval, final_interval = intervals
        if self._config.disable_search_backoff:
            return initial_interval
        progress = (timestamp - self._idle_start_timestamp) / self._config.backoff_ramp_duration
        return initial_interval + (final_interval - initial_interval) * min(1, max(0, progress)) ** 2

    def _search_hands(self, image: RgbImage, known_hands: list[Hand], timestamp: float) -> list[Hand]:
        detector = self._detector
        is_frequent = self._config.search_frequently and len(known_hands) == 1
        if is_frequent and (region_size := next(self._region_sizes)):
            return detector.detect_second_hand(image, known_hands[0], region_size)
        if known_hands:
            # A known hand may be resting or a bystander's, while the signing hand needs a fallback transform.
            uses_identity = int(timestamp / self._config.search_interval) % 2 == 1
            if self._config.search_second_hand and len(known_hands) == 1 and not uses_identity:
                second_hands = detector.detect_second_hand(image, known_hands[0])
                if second_hands:
                    return second_hands
            transform = IDENTITY_TRANSFORM if uses_identity else next(self._fallback_transforms)
            return detector.detect_in_region(image, transform, known_hands)
        min_interval = self._compute_backoff_interval(self._config.exhaustive_search_intervals, timestamp)
        max_interval = 0 if self._tracks else math.inf
        if self._exhaustive_search_scheduler.is_search_due(image, timestamp, min_interval, max_interval):
            self._exhaustive_search_scheduler.record_search(image, timestamp)
            return detector.detect_hands(image, self._config.search_second_hand)
        hands = detector.detect_in_region(image, IDENTITY_TRANSFORM)
        hands = hands or detector.detect_in_region(image, next(self._fallback_transforms))
        return select_primary_hands(hands) if hands else []

    def _assign_track(self, hand: Hand, timestamp: float) -> None:
        """Associate a newly detected `hand` with a lost or a new track, unless it is a bystander's."""
        if all(hand.size > self._config.takeover_size_ratio * track.hand.size for track in self._tracks):
            self._tracks = []
        active_tracks = self._get_tracks_seen_at(timestamp)
        if len(active_tracks) == 2:
            return
        if lost_tracks := [track for track in self._tracks if _can_resume_track(track, hand, timestamp)]:
            nearest_track = min(lost_tracks, key=lambda track: math.dist(track.hand.center, hand.center))
            self._update_track(nearest_track, hand, timestamp)
        elif not self._tracks or any(
            is_plausible_pair(track.hand, hand) for track in active_tracks or self._tracks
        ):
            self._tracks.append(_Track(replace(hand, track=next(self._track_ids)), timestamp, hand.rightness))

    def _update_track(self, track: _Track, hand: Hand, timestamp: float) -> None:
        decay = math.exp((track.last_seen_timestamp - timestamp) / self._config.handedness_time_constant)
        track.smoothed_rightness += (hand.rightness - track.smoothed_rightness) * (1 - decay)
        track.hand = replace(hand, track=track.hand.track)
        track.last_seen_timestamp = timestamp


def _can_resume_track(track: _Track, hand: Hand, timestamp: float) -> bool:
    """Gate the association by size, and by a distance that grows with the time since `track` was lost."""
    elapsed = timestamp - track.last_seen_timestamp
    max_distance = track.hand.roi.size * min(2.0, 0.8 + 4 * elapsed)
    is_similar_size = 0.5 < hand.size / track.hand.size < 2
    return elapsed > 0 and is_similar_size and math.dist(track.hand.center, hand.center) < max_distance
