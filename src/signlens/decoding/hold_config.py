"""The tuning parameters of the hold decoder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HoldDecoderConfig:
    """Times are in seconds, distances in palm lengths, and speeds in palm lengths per second.

    A hold's duration is always its `effective_duration`.
    """

    threshold: float = 0.3
    """The minimum score of a hold."""

    # Word boundaries
    word_timeout: float = 1.3
    """A visible hand that makes no sign for this long ends the word."""
    no_hand_timeout: float = 0.5
    """No hand for this long ends the word."""
    pause_duration_ratio: float = 3.5
    """A letter held for `word_timeout`, and this many times the word's median hold, ends the word."""
    lowered_hand_distance: float = 2.2
    """A hold this far below the previous one is a resting hand, and ends the word."""

    # Segmentation
    half_stability_speed: float = 1.3
    """The speed at which a frame's stability is 0.5."""
    translation_weight: float = 0.25
    """Of the palm's speed relative to the handshape's. It is low because hands drift while spelling."""
    min_stability: float = 0.35
    max_background_probability: float = 0.6
    same_shape_distance: float = 0.07
    """Under this shape distance, a change of label between adjacent holds is classifier noise."""
    max_gap: float = 1.0
    """The longest interruption within one hold."""

    # Transition filtering
    min_duration: float = 0.055
    min_isolated_duration: float = 0.25
    """For a hold that is the only one in its word."""
    unconditional_duration: float = 0.65
    """A hold this long is a sign, however long its neighbors are."""
    inner_duration_fraction: float = 0.3
    """The minimum duration of a hold inside a word, as a fraction of its neighbors' median."""
    edge_duration_fraction: float = 0.5
    """The same for a word's first and last holds, which signers hold longest."""

    # Double letters
    max_rest_speed: float = 0.9
    min_bounce_distance: float = 0.18
    min_release_distance: float = 0.2
    """The change of shape that counts as releasing a letter and forming it again."""
    fast_repeat_duration: float = 1.2
    """A hold shorter than this may be split at shorter rests."""
    min_repeat_fraction: float = 0.25
    """The minimum duration of a repetition, as a fraction of the longest."""

    # Latency
    decode_interval_frames: int = 4
    finalization_delay: float = 0.4
    max_stroke_onset_duration: float = 2.5
    """The longest that a handshape can be held before it starts a stroke."""
