"""Runs a pose encoder's ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signlens.core.arrays import Floats, softmax
from signlens.core.pose_windows import State, stack_windows
from signlens.core.poses import POSE_FPS, PoseSequence
from signlens.runtime import Runtime


@dataclass(frozen=True, eq=False)
class EncodedWindows:
    """One row for each step of STEP_FRAMES frames."""

    embeddings: Floats
    """(B, steps, D). The direction of their mean over a sign's steps identifies the sign."""
    state_probabilities: Floats
    """(B, steps, 3), indexed by `State`."""
    boundary_distances: Floats
    """(B, steps, 2): seconds back to the start and ahead to the end of the sign at each step."""

    @property
    def activity(self) -> Floats:
        """(B, steps): the probability of a sign or of fingerspelling."""
        return 1 - self.state_probabilities[..., State.BACKGROUND]


class PoseEncoderSession:
    """It is thread-safe."""

    def __init__(self, graph: np.ndarray, runtime: Runtime) -> None:
        # bf16 would round pixel coordinates, and is hardly faster on so few steps.
        self._session = runtime.create_session(graph.tobytes(), use_float32=True)

    def encode_windows(self, hands: Floats, faces: Floats) -> EncodedWindows:
        """`hands` (B, WINDOW_FRAMES, 2, 21, 3) and `faces` (B, WINDOW_FRAMES, 3) are as in `PoseSequence`."""
        hands, faces = hands.astype(np.float32, copy=False), faces.astype(np.float32, copy=False)
        batches = (slice(index, index + 1) for index in range(len(hands)))
        results = [
            self._session.run_inference({"hands": hands[batch], "face": faces[batch]}) for batch in batches
        ]
        outputs = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
        return EncodedWindows(
            outputs["embeddings"],
            softmax(outputs["state_logits"]),
            np.expm1(outputs["boundary_distances"].clip(0, 5)) / POSE_FPS,
        )

    def embed_clips(self, clips: Sequence[PoseSequence]) -> Floats:
        """Return unit vectors (N, D) for `clips` of one sign each, at POSE_FPS."""
        encoded = self.encode_windows(
            stack_windows([clip.points for clip in clips]), stack_windows([clip.faces for clip in clips])
        )
        return pool_embeddings(encoded.embeddings, encoded.activity)


def pool_embeddings(embeddings: Floats, weights: Floats) -> Floats:
    """Return the unit vector (..., D) along the sum of `embeddings` (..., steps, D) times `weights`."""
    sums = (embeddings * weights[..., np.newaxis]).sum(axis=-2)
    pooled: Floats = sums / (np.linalg.norm(sums, axis=-1, keepdims=True) + 1e-12)
    return pooled
