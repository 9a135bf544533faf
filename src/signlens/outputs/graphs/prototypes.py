"""The graph of a model that `--arch hands` trained on clips."""

import numpy as np

from signlens.core.arrays import Floats
from signlens.core.poses import POSE_FPS, PoseSequence
from signlens.outputs.graphs.base import (
    Arrays,
    LandmarkGraph,
    advance_buffer,
    extract_window,
    get_buffer_shapes,
    select_background,
)
from signlens.recognizers.prototypes import PrototypeRecognizer
from signlens.recognizers.segment_candidates import (
    BLOCK_FRAMES,
    BLOCK_STEPS,
    BUFFER_FRAMES,
    CANDIDATE_STEP_COUNTS,
    SEGMENT_STEP_COUNTS,
    STEP_SECONDS,
    describe_candidates,
    find_valid_candidates,
)
from signlens.recognizers.segment_descriptors import LOOKAHEAD_FRAMES

_ALL_CANDIDATES = np.arange(len(CANDIDATE_STEP_COUNTS))


class PrototypeGraph(LandmarkGraph):
    fps = POSE_FPS
    frames_per_call = BLOCK_FRAMES
    min_run_length = 2

    def __init__(self, recognizer: PrototypeRecognizer) -> None:
        self._recognizer = recognizer
        self.threshold = recognizer.threshold
        empty = PoseSequence.from_points(np.full((BUFFER_FRAMES, 2, 21, 3), np.nan, np.float32))
        _, embeddings = describe_candidates(recognizer.encoder, empty, None, _ALL_CANDIDATES)
        self.state_shapes = get_buffer_shapes(BUFFER_FRAMES) | {"embeddings": embeddings.shape}
        self.output_descriptions = {
            "probabilities": "The row of segment_probabilities that best matches a label, for its duration",
            "segment_probabilities": f"For each of {BLOCK_STEPS} steps of {STEP_SECONDS:.2f} s and each of "
            "segment_seconds, of the segment of that duration that ends with the step. The last step ends "
            f"{LOOKAHEAD_FRAMES / POSE_FPS:.2f} s before the last frame",
        }

    def build_metadata(self) -> dict[str, object]:
        return {"segment_seconds": (SEGMENT_STEP_COUNTS * STEP_SECONDS).round(3).tolist()}

    def run_frames(self, frames: PoseSequence, image_size: Floats, state: Arrays) -> Arrays:
        recognizer = self._recognizer
        window = extract_window(advance_buffer(frames, state, recognizer.config.uses_face))
        is_valid = find_valid_candidates(window)
        descriptors, embeddings = describe_candidates(
            recognizer.encoder, window, state["embeddings"], _ALL_CANDIDATES
        )
        # The stream does not run the encoder in a block without candidates.
        shifted = np.concatenate([state["embeddings"][BLOCK_FRAMES:], state["embeddings"][:BLOCK_FRAMES]])
        state["embeddings"] = np.where(is_valid.any(), embeddings, shifted)
        probabilities = recognizer.head.compute_probabilities(recognizer.compute_similarities(descriptors))
        probabilities = select_background(~is_valid[:, np.newaxis], probabilities)
        gains = probabilities[:, :-1].max(axis=1) * np.sqrt(CANDIDATE_STEP_COUNTS)
        return {
            "probabilities": probabilities[gains.argmax()],
            "segment_probabilities": probabilities.reshape(BLOCK_STEPS, len(SEGMENT_STEP_COUNTS), -1),
        }
