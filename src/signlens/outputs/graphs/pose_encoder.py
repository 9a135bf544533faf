"""The graph of a `pose-encoder` model."""

from dataclasses import replace

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.pose_windows import STEP_FRAMES, WINDOW_FRAMES, State
from signlens.core.poses import POSE_FPS, PoseSequence, find_latest_valid
from signlens.decoding.spans import find_joined_steps
from signlens.outputs.graphs.base import (
    Arrays,
    LandmarkGraph,
    advance_buffer,
    extract_window,
    get_buffer_shapes,
    select_background,
)
from signlens.recognizers.pose_encoder import (
    IDLE_SECONDS,
    INFERENCE_INTERVAL_SECONDS,
    LOOKAHEAD_SECONDS,
    MIN_SIGN_PROBABILITY,
    MIN_SIGN_STEPS,
    STEP_SECONDS,
    TIME_TOLERANCE,
    WINDOW_SECONDS,
    PoseEncoderRecognizer,
    compute_inference_delay,
)


class PoseEncoderGraph(LandmarkGraph):
    """Classifies the earliest span that is not final, and reports it once, when it has ended."""

    fps = POSE_FPS
    frames_per_call = round(INFERENCE_INTERVAL_SECONDS * POSE_FPS)

    def __init__(self, recognizer: PoseEncoderRecognizer) -> None:
        self._recognizer = recognizer
        self.threshold = recognizer.threshold
        # decoded_seconds counts from the window's start, and delay_seconds to the stream's next inference.
        self.state_shapes = get_buffer_shapes(WINDOW_FRAMES) | {
            "decoded_seconds": (1,),
            "delay_seconds": (1,),
        }
        self.output_descriptions = {
            "probabilities": f"Of a sign that ended about {LOOKAHEAD_SECONDS} s ago, once for each sign",
            "pending_probabilities": "Of the sign that is being made",
        }

    def run_frames(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Arrays:
        buffer = advance_buffer(frames, state)
        window = extract_window(_hold_faces(buffer))
        encoded = self._recognizer.encoder.encode_windows(window.points[np.newaxis], window.faces[np.newaxis])
        timestamps = window.timestamps.reshape(-1, STEP_FRAMES).mean(axis=1)
        decoded_until = state["decoded_seconds"] - len(frames) / POSE_FPS - WINDOW_SECONDS
        is_joined = find_joined_steps(
            encoded.activity[0] * (timestamps > decoded_until + TIME_TOLERANCE), encoded.boundary_distances[0]
        )
        span_ids = np.append(0, (~is_joined).cumsum())
        is_same_span = span_ids[:, np.newaxis] == span_ids
        is_long = is_same_span.sum(axis=1) >= MIN_SIGN_STEPS  # an inactive step is joined to no other
        is_member = is_same_span[is_long.argmax()] & is_long

        sign_probabilities = encoded.state_probabilities[0, :, State.SIGN] * is_member
        # Scaled so that the mean over the window is the mean over the span.
        sign_probabilities *= len(timestamps) / np.maximum(is_member.sum(), 1)
        probabilities = self._recognizer.classify_span(encoded.embeddings[0], sign_probabilities)
        probabilities = select_background(sign_probabilities.mean() < MIN_SIGN_PROBABILITY, probabilities)

        is_last = is_member & ~np.append(is_joined, False)
        end = (is_last * (timestamps + encoded.boundary_distances[0, :, 1])).sum()
        delay = state["delay_seconds"] - len(frames) / POSE_FPS
        is_due = delay <= 0
        is_final = is_due & is_member.any() & ((end <= -LOOKAHEAD_SECONDS) | is_member[:2].any())
        remaining_seconds = np.where(
            is_member.any(),
            np.minimum(
                np.maximum(end, (is_last * timestamps).sum()) + LOOKAHEAD_SECONDS,
                (is_long.argmax() - 2) * STEP_SECONDS,
            ),
            WINDOW_SECONDS,
        )
        is_active = (buffer.has_hand & (buffer.timestamps >= buffer.timestamps[-1] - IDLE_SECONDS)).any()
        state["delay_seconds"] = np.where(
            is_due, compute_inference_delay(is_active * remaining_seconds), delay
        )
        decoded_until = np.where(is_final, (is_last * timestamps).sum() + STEP_SECONDS / 2, decoded_until)
        state["decoded_seconds"] = np.maximum(decoded_until + WINDOW_SECONDS, 0)
        return {
            "probabilities": select_background(~is_final, probabilities),
            "pending_probabilities": select_background(is_final, probabilities),
        }


def _hold_faces(buffer: PoseSequence) -> PoseSequence:
    """The stream keeps only frames with a hand, so the others take their face from those."""
    return replace(buffer, faces=buffer.faces[find_latest_valid(buffer.has_hand)])
