"""The streaming decoder for the sequence network: CTC outputs to timed letters and word boundaries."""

import math
import statistics
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats
from signlens.decoding.ctc import MIN_TOKEN_PROBABILITY, CtcBeamSearch, Emission
from signlens.decoding.frame_buffer import DECODER_FPS, FramePrediction
from signlens.decoding.hold_config import HoldDecoderConfig
from signlens.decoding.hold_segmentation import compute_shape_distance, find_transition, is_repetition
from signlens.decoding.lexicon import Lexicon
from signlens.decoding.segments import DecoderEvent, Segment, WordBoundary

MIN_SPELLING_PROBABILITY = 0.5
# The network is unsure when to emit a hand that is perfectly still, as in a video made of photos.
STILL_BLANK_PENALTY = 4
MAX_STILL_DISTANCE = 0.02  # the mean movement of the landmarks, in palm lengths
# One brief letter alone is often the end of a word sign, so its threshold is multiplied, up to a limit.
LONE_LETTER_THRESHOLD_FACTOR = 2.5
MAX_LONE_LETTER_THRESHOLD = 0.5
MAX_LONE_LETTER_SECONDS = 1.5
# The rest are in frames at DECODER_FPS.
EMISSION_DELAY = 13  # the network emits a letter within this many frames after its hold ends
CONFIRMATION_DELAY = 18  # after a letter ends, the network may still find that it was part of another sign
_MAX_LETTER_AGE = 38  # from a letter's start to its emission
_STROKE_LENGTH = 20
_MAX_GLITCH_LENGTH = 6
_MIN_SLOW_DURATION = 15  # of a letter, from which its repetition must be a slide, a bounce or a release
_MIN_NEIGHBOR_DURATION = 36  # of the letters around one, from which it can be a transition
_MAX_SETTLING_DISTANCE = 0.1  # the mean movement of the landmarks after a stroke's end, in palm lengths
_MAX_HESITATION = 80  # added to `word_timeout` while the hand passes through shapes that it does not hold
_CAPACITY = 60 * DECODER_FPS


@dataclass(frozen=True, slots=True)
class SpellingFrame:
    """One frame's input to the sequence network, and its output."""

    prediction: FramePrediction | None
    """None without a hand."""
    blank_probability: float
    label_probabilities: Floats
    """(labels,), which sum to 1 with `blank_probability`."""
    delay: int
    """How many frames earlier the emitted handshape was seen."""
    spelling_probability: float


@dataclass(slots=True, eq=False)
class _Letter:
    emission: Emission
    label_index: int
    probabilities: Floats
    """(labels,), which sum to 1."""
    center: int
    """The frame in which the network saw it."""
    start: int
    stop: int
    is_transition: bool = False
    merged_emissions: tuple[Emission, ...] = ()
    """Later emissions that turned out to be the same hold."""

    @property
    def duration(self) -> int:
        return self.stop - self.start


class SpellingDecoder:
    """Frames are consecutive at DECODER_FPS. Words end by the same rules as in the hold decoder."""

    def __init__(
        self,
        config: HoldDecoderConfig,
        lexicon: Lexicon | None,
        onset_labels: Mapping[int, Collection[int]],
        is_letter: Sequence[bool],
    ) -> None:
        """`onset_labels` is as in `CtcBeamSearch`. `is_letter` is False for actions and whole words."""
        self._config = config
        self._lexicon = lexicon
        self._onset_labels = onset_labels
        self._is_letter = is_letter
        self._search = CtcBeamSearch(lexicon, onset_labels)
        self._frames: deque[SpellingFrame] = deque(maxlen=_CAPACITY)
        self._index = -1
        self._finalized_index = 0
        self._last_present_index = 0
        self._last_signing_index = 0
        self._last_letter_index = 0
        self._boundary_index: int | None = None
        self._signing_position: Floats | None = None
        self._word_durations: deque[int] = deque(maxlen=5)
        """Of the latest final letters of the current word."""
        self._edges: dict[tuple[int, int, frozenset[int]], int] = {}
        """The results of `_find_edge`, from which the next review continues."""
        self._pending_letters: list[_Letter] = []
        self._partial: list[Segment] | None = []

    @property
    def partial(self) -> list[Segment]:
        """The letters that are not final. They are built on demand, since a file's reader needs none."""
        if self._partial is None:
            self._partial = [*filter(None, map(self._create_segment, self._pending_letters))]
        return self._partial

    @property
    def finalized_until(self) -> float:
        return self._finalized_index / DECODER_FPS

    def push_frame(self, index: int, frame: SpellingFrame) -> list[DecoderEvent]:
        """Return the events that became final. `index` is the frame's timestamp times DECODER_FPS."""
        self._index = index
        self._frames.append(frame)
        events: list[DecoderEvent] = []
        if self._lexicon and frame.blank_probability < 0.5 and self._changes_kind(frame):
            events += self._finalize_search()
        self._search.push_frame(index, self._discount_blank(frame), frame.label_probabilities)
        if index % self._config.decode_interval_frames == 0 or frame.blank_probability < 0.5:
            events += self._review_letters()
        if self._is_word_over(frame.prediction):
            events += self.end_word()
        return events

    def end_word(self) -> list[DecoderEvent]:
        events = self._finalize_search()
        if self._word_durations:
            events.append(WordBoundary())
        self._word_durations.clear()
        self._boundary_index = None
        self._signing_position = None
        self._last_letter_index = self._index
        return events

    def _discount_blank(self, frame: SpellingFrame) -> float:
        """Return the blank's probability, divided if the handshape that `frame` may emit did not move."""
        if frame.blank_probability > 1 - MIN_TOKEN_PROBABILITY:
            return frame.blank_probability
        center = self._index - frame.delay
        before, after = (self._get_frame(center + offset).prediction for offset in (-3, 3))
        is_still = (
            before
            and after
            and (compute_shape_distance(before.shape_descriptor, after.shape_descriptor) < MAX_STILL_DISTANCE)
        )
        return frame.blank_probability / (STILL_BLANK_PENALTY if is_still else 1)

    def _changes_kind(self, frame: SpellingFrame) -> bool:
        """Test for an action after letters or the reverse, which the lexicon must not see as one word."""
        emissions = self._search.get_best_emissions(is_complete=False)
        is_letter = self._is_letter[int(frame.label_probabilities.argmax())]
        return bool(emissions) and self._is_letter[emissions[-1].label_index] != is_letter

    def _is_word_over(self, prediction: FramePrediction | None) -> bool:
        config = self._config
        if prediction and not self._is_lowered(prediction):
            self._last_present_index = self._index
            if prediction.probabilities[-1] < config.max_background_probability:
                self._last_signing_index = self._index
        if self._boundary_index is None and (
            self._index - self._last_present_index >= config.no_hand_timeout * DECODER_FPS
            or self._index - self._last_signing_index >= config.word_timeout * DECODER_FPS
        ):
            self._boundary_index = self._last_signing_index + EMISSION_DELAY
        if self._boundary_index is not None:
            return self._index >= self._boundary_index
        is_stalled = (
            self._index - self._last_letter_index >= config.word_timeout * DECODER_FPS + _MAX_HESITATION
        )
        return is_stalled and bool(self._word_durations or self._pending_letters)

    def _is_lowered(self, prediction: FramePrediction) -> bool:
        if self._signing_position is None:
            return False
        _, signing_y, palm_length = self._signing_position
        return bool(
            prediction.palm_position[1] - signing_y > self._config.lowered_hand_distance * palm_length
        )

    def _review_letters(self) -> list[DecoderEvent]:
        """Update `partial`, and return the leading letters that no later frame can change."""
        letters = self._locate_letters(self._search.get_best_emissions(is_complete=False))
        if not letters:
            self._set_pending([])
            self._finalized_index = max(self._finalized_index, self._index - _MAX_LETTER_AGE)
            return []
        self._last_letter_index = max(self._last_letter_index, letters[-1].stop)
        if prediction := self._get_frame(letters[-1].center).prediction:
            self._signing_position = prediction.palm_position
        if self._is_pause(letters) or self._index - letters[0].start >= _CAPACITY - _MAX_LETTER_AGE:
            return self.end_word()
        events: list[DecoderEvent] = []
        # A lexicon may change any letter until the word is complete.
        while not self._lexicon and len(letters) > 1 and self._is_confirmed(letters):
            for emission in (letters[0].emission, *letters[0].merged_emissions):
                self._search.remove_first_label(emission.label_index)
            events += self._finalize_letter(letters.pop(0))
        self._set_pending(letters)
        return events

    def _set_pending(self, letters: list[_Letter]) -> None:
        self._pending_letters = letters
        self._partial = None

    def _is_confirmed(self, letters: list[_Letter]) -> bool:
        """Test whether enough is known to judge the first of `letters`."""
        first, second = letters[:2]
        is_long = first.duration >= self._config.unconditional_duration * DECODER_FPS
        is_judged = len(letters) > 2 or (is_long and first.label_index != second.label_index)
        return is_judged and self._index - first.stop >= CONFIRMATION_DELAY

    def _is_pause(self, letters: list[_Letter]) -> bool:
        """Test whether the last letter has been held far longer than those before it."""
        last_duration = letters[-1].duration
        durations = [letter.duration for letter in letters[:-1] if not letter.is_transition]
        durations += self._word_durations
        return len(durations) >= 2 and last_duration > max(
            self._config.word_timeout * DECODER_FPS,
            self._config.pause_duration_ratio * statistics.median(durations),
        )

    def _finalize_search(self) -> list[DecoderEvent]:
        letters = self._locate_letters(self._search.get_best_emissions(is_complete=True))
        self._search = CtcBeamSearch(self._lexicon, self._onset_labels)
        self._set_pending([])
        segments = [segment for letter in letters for segment in self._finalize_letter(letter)]
        if len(segments) == len(self._word_durations) == 1 and self._is_weak_lone_letter(segments[0]):
            self._word_durations.clear()
            return []
        return [*segments]

    def _is_weak_lone_letter(self, segment: Segment) -> bool:
        threshold = min(LONE_LETTER_THRESHOLD_FACTOR * self._config.threshold, MAX_LONE_LETTER_THRESHOLD)
        return segment.score < threshold and segment.end - segment.start < MAX_LONE_LETTER_SECONDS

    def _finalize_letter(self, letter: _Letter) -> list[Segment]:
        segment = self._create_segment(letter)
        self._finalized_index = max(self._finalized_index, letter.stop)
        self._edges.clear()
        if not segment:
            return []
        self._word_durations.append(letter.duration)
        return [segment]

    def _locate_letters(self, emissions: Sequence[Emission]) -> list[_Letter]:
        """Extend each emission over the frames that show its handshape. Letters do not overlap.

        The network decides in about a second. In slow spelling, the rest of a hold and the length of its
        neighbors say more, so they can remove a letter, unless the lexicon confirms it.
        """
        labels = tuple(emission.label_index for emission in emissions)
        is_listed = bool(self._lexicon and self._lexicon.has_word(labels))
        letters: list[_Letter] = []
        for emission in emissions:
            previous = letters[-1] if letters else None
            first_index = previous.center + 1 if previous else self._finalized_index
            center = max(first_index, self._get_center(emission))
            emitted = self._get_frame(emission.frame_index).label_probabilities
            letter = _Letter(
                emission, emission.label_index, emitted / emitted.sum(), center, center, center + 1
            )
            if emission.label_index in self._onset_labels:
                first_index = min(center, previous.stop) if previous else first_index
                onset_index = max(first_index, center - _STROKE_LENGTH)
                letter.start = self._find_edge(
                    onset_index, first_index, self._onset_labels[emission.label_index]
                )
            else:
                handshapes = {int(emitted.argmax())}
                letter.start = self._find_edge(center, first_index, handshapes)
                letter.stop = self._find_edge(center, max(center, self._index), handshapes) + 1
                if previous and letter.start < previous.stop:  # as in a double letter
                    letter.start = max(letter.start, min(previous.stop, center - 2))
            if previous and not is_listed and self._continues_hold(previous, letter):
                previous.merged_emissions += (emission,)
                previous.stop = max(previous.stop, letter.stop)
                continue
            if previous:
                previous.stop = min(previous.stop, letter.start)
            letters.append(letter)
        if not is_listed:
            self._mark_transitions(letters)
        return letters

    def _continues_hold(self, previous: _Letter, letter: _Letter) -> bool:
        """Test whether `letter` is the end of a stroke, or a repetition for which the hand did not move."""
        is_after_stroke = previous.label_index in self._onset_labels
        if letter.label_index in self._onset_labels or not (
            is_after_stroke or letter.label_index == previous.label_index
        ):
            return False
        indices = range(max(previous.center - 2, letter.center - _MAX_LETTER_AGE), letter.center + 3)
        predictions = [prediction for index in indices if (prediction := self._get_frame(index).prediction)]
        if len(predictions) < 4:
            return False
        shapes = np.array([prediction.shape_descriptor for prediction in predictions])
        if is_after_stroke:
            is_same_label = predictions[0].probabilities[:-1].argmax() == letter.label_index
            distance = compute_shape_distance(shapes, shapes[0]).max()
            return bool(is_same_label and distance < _MAX_SETTLING_DISTANCE)
        # A hand that settles into a long hold also moves, but it has barely rested before.
        durations = letter.start - previous.start, letter.duration
        seconds = sum(durations) / DECODER_FPS
        if durations[0] < _MIN_SLOW_DURATION and seconds < 2 * self._config.fast_repeat_duration:
            return False  # a fast repetition is smaller than the rules below require
        if seconds > 2 * self._config.fast_repeat_duration and min(
            durations
        ) < self._config.min_repeat_fraction * max(durations):
            return True
        positions = np.array([prediction.palm_position for prediction in predictions])
        return not is_repetition(positions, shapes, seconds, self._config)

    def _get_center(self, emission: Emission) -> int:
        if emission.label_index in self._onset_labels:
            return emission.frame_index - EMISSION_DELAY // 3
        return emission.frame_index - self._get_frame(emission.frame_index).delay

    def _mark_transitions(self, letters: list[_Letter]) -> None:
        """Mark each letter that is much shorter than its slowly spelled neighbors."""
        final_count = len(self._word_durations)
        while final_count + len(kept := [letter for letter in letters if not letter.is_transition]) > 1:
            durations = [
                count / DECODER_FPS
                for count in (*self._word_durations, *(letter.duration for letter in kept))
            ]
            strengths = {
                index: durations[index]
                for index, letter in enumerate(kept, final_count)
                if letter.stop <= self._index
                and letter.label_index not in self._onset_labels
                and statistics.median_low(durations[:index] + durations[index + 1 :])
                >= _MIN_NEIGHBOR_DURATION / DECODER_FPS
            }
            if (index := find_transition(durations, strengths, self._config)) is None:
                return
            kept[index - final_count].is_transition = True

    def _find_edge(self, index: int, limit: int, label_indices: Collection[int]) -> int:
        """Return the furthest frame from `index` toward `limit` up to which one of the labels is shown."""
        step = 1 if limit > index else -1
        key = index, step, frozenset(label_indices)
        edge = index = min(self._edges.get(key, index), limit, key=lambda candidate: step * candidate)
        while index != limit and abs(index - edge) <= _MAX_GLITCH_LENGTH:
            index += step
            prediction = self._get_frame(index).prediction
            if prediction and max(map(prediction.probabilities.item, label_indices), default=0) > 0.2:
                edge = index
        self._edges[key] = edge
        return edge

    def _create_segment(self, letter: _Letter) -> Segment | None:
        """Return None for a transition, an uncertain letter, or part of a sign that is not spelling."""
        if letter.is_transition:
            return None
        emitted_index = letter.emission.frame_index
        last_index = min(self._index, max(emitted_index, letter.stop + CONFIRMATION_DELAY))
        indices = range(emitted_index, last_index + 1, 2)
        spelling_probability = math.fsum(
            self._get_frame(index).spelling_probability for index in indices
        ) / len(indices)
        probabilities = np.append(spelling_probability * letter.probabilities, 1 - spelling_probability)
        if (
            spelling_probability < MIN_SPELLING_PROBABILITY
            or probabilities[:-1].max() < self._config.threshold
        ):
            return None
        nearby = (letter.center, *range(letter.stop - 1, letter.start - _MAX_GLITCH_LENGTH, -1))
        prediction = next(filter(None, (self._get_frame(index).prediction for index in nearby)), None)
        if not prediction:
            return None
        start, end = letter.start / DECODER_FPS, letter.stop / DECODER_FPS
        # Against another model, what counts is that the hand makes one of this model's signs, not which.
        evidence = spelling_probability * (1 - float(prediction.probabilities[-1]))
        if letter.label_index in self._onset_labels:
            evidence = spelling_probability
        return Segment(letter.label_index, probabilities, prediction.box, start, end, evidence=evidence)

    def _get_frame(self, index: int) -> SpellingFrame:
        """Return the nearest frame that is still stored."""
        return self._frames[min(-1, max(index - self._index - 1, -len(self._frames)))]
