"""The graph of the BiLSTM architectures."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from signlens.outputs.graphs.base import Arrays, StreamingGraph
from signlens.recognizers.bilstm import (
    BILSTM_FPS,
    LOOKAHEAD_FRAMES,
    SEQUENCE_LENGTH,
    BiLstmRecognizer,
    run_backbone,
)


class BiLstmGraph(StreamingGraph):
    fps = BILSTM_FPS
    min_run_length = 3
    input_descriptions: ClassVar[Mapping[str, str]] = {
        "picture": "RGB in 0..255: the whole frame, resized to a square by area averaging"
    }

    def __init__(self, recognizer: BiLstmRecognizer) -> None:
        self._recognizer = recognizer
        self.threshold = recognizer.threshold
        projection_shape = recognizer.encode_frame(np.zeros((1, 1, 3), np.uint8)).shape
        self.state_shapes = {"projections": (SEQUENCE_LENGTH - 1, *projection_shape), "has_started": (1,)}
        self.output_descriptions = {
            "probabilities": f"Of the sign {LOOKAHEAD_FRAMES / BILSTM_FPS} s before this frame"
        }

    def create_inputs(self) -> dict[str, np.ndarray]:
        size = self._recognizer.input_size
        return {"picture": np.zeros((1, size, size, 3), np.float32)}

    def run_call(self, inputs: Arrays, state: Arrays) -> Arrays:
        features = run_backbone(self._recognizer.backbone, inputs["picture"])
        projection = self._recognizer.classifier.project_features(features)[np.newaxis]
        window = np.concatenate(
            [np.where(state["has_started"], state["projections"], projection), projection]
        )
        state.update(projections=window[1:], has_started=np.ones(1))
        return {"probabilities": self._recognizer.classifier.classify_window(list(window))}
