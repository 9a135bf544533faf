"""Runs an exported graph in ONNX Runtime, and records what signlens computes for the same input."""

import itertools
import json
import os
from unittest import mock

import numpy as np

from signlens.core.poses import PoseSequence
from signlens.decoding.hold import HoldDecoder
from signlens.decoding.merging import SegmentMerger
from signlens.decoding.segmental import SegmentalDecoder
from signlens.decoding.spelling import SpellingDecoder
from signlens.decoding.viterbi import ViterbiDecoder
from signlens.recognizers.segment_candidates import SEGMENT_STEP_COUNTS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class ExportedGraph:
    """Uses only the exported files, as an application would."""

    def __init__(self, directory, name="model"):
        self.metadata = json.loads((directory / f"{name}.json").read_text(encoding="utf-8"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(directory / f"{name}.onnx", options)

    def run_calls(self, calls):
        """Return each output, stacked over the inputs `calls`."""
        state = np.zeros(self.metadata["inputs"]["state"]["shape"], np.float32)
        names, results = [*self.metadata["outputs"]], []
        for inputs in calls:
            results.append(dict(zip(names, self.session.run(names, inputs | {"state": state}), strict=True)))
            state = results[-1].pop("next_state")
        return {name: np.array([result[name] for result in results]) for name in results[0]}

    def resample(self, poses, trailing_seconds=1.5):
        """Return the latest frame of `poses` at the graph's rate, followed by frames without hands."""
        fps, frames_per_call = self.metadata["frames_per_second"], self.metadata["frames_per_call"]
        timestamps = (
            np.arange(round((poses.duration + trailing_seconds) * fps / frames_per_call) * frames_per_call)
            / fps
        )
        frames = poses[np.searchsorted(poses.timestamps, timestamps + 1e-3) - 1]
        frames.points[timestamps >= poses.duration] = np.nan
        return PoseSequence.from_points(frames.points, timestamps, frames.faces, poses.image_size)

    def run_poses(self, poses):
        """`poses` are a result of `resample`."""
        width, height = poses.image_size
        centers, half_widths = poses.faces[:, :2], poses.faces[:, 2:] / 2
        boxes = np.nan_to_num(np.hstack([centers - half_widths, centers + half_widths])) / (
            poses.image_size * 2
        )
        call_count = len(poses) // self.metadata["frames_per_call"]
        return self.run_calls(
            {
                "hands": np.float32(hands),
                "face_boxes": np.float32(faces),
                "image_size": np.float32([width, height]),
            }
            for hands, faces in zip(
                np.split(poses.points / (width, height, width), call_count),
                np.split(boxes, call_count),
                strict=True,
            )
        )

    def decode_labels(self, probabilities):
        """Follow `decoding` in model.json."""
        metadata, written = self.metadata, []
        is_confident = probabilities.max(axis=1) >= metadata["score_threshold"]
        for index, run in itertools.groupby(
            np.where(is_confident, probabilities.argmax(axis=1), len(metadata["labels"]))
        ):
            if index < len(metadata["labels"]) and len([*run]) >= metadata["min_run_length"]:
                label = metadata["labels"][index]
                if written and written[-1] in metadata.get("onset_labels", {}).get(label, []):
                    written.pop()
                written.append(label)
        return written


def record_arguments(decoder_type, method_name, run_stream):
    """Return the arguments of each call that `run_stream` makes to the method."""
    original = getattr(decoder_type, method_name)
    with mock.patch.object(decoder_type, method_name, autospec=True, side_effect=original) as method:
        run_stream()
    return [call.args[1:] for call in method.call_args_list]


def record_window_probabilities(run_stream):
    calls = record_arguments(ViterbiDecoder, "push_predictions", run_stream)
    return np.array([prediction.probabilities for (predictions,) in calls for prediction in predictions])


def compare_word_probabilities(model, graph, poses):
    """Return the probabilities of each sign that signlens finalizes, and of each that `graph` reports."""
    # signlens runs the encoder on its first frame, and the graph on the last frame of its first call.
    delay = graph.metadata["frames_per_call"] - 1
    delayed = poses[np.arange(len(poses)) - delay]
    probabilities = graph.run_poses(delayed)["probabilities"]
    calls = record_arguments(SegmentMerger, "merge_final", lambda: model.stream().read_poses(poses))
    expected = [segment.probabilities for (events,), _ in calls for segment in events]
    return np.reshape(expected, (-1, probabilities.shape[1])), probabilities[probabilities[:, -1] < 1]


def compare_probabilities(model, graph, poses):
    """Return the probabilities that signlens's decoder receives for `poses`, and those of `graph`."""
    poses = graph.resample(poses)
    if model.manifest.architecture == "pose-encoder":
        return compare_word_probabilities(model, graph, poses)
    outputs = graph.run_poses(poses)
    background = np.append(np.zeros(len(model.manifest.labels)), 1)

    def run_stream():
        model.stream().read_poses(iter(poses))

    if "segment_probabilities" in outputs:
        segments = np.concatenate(outputs["segment_probabilities"])
        # The first call's first step precedes the stream, and has the index -1.
        steps = [
            (index, step)
            for first_index, block in record_arguments(SegmentalDecoder, "push_steps", run_stream)
            for index, step in enumerate(block, first_index + 1)
            if step and index < len(segments)
        ]
        actual = [segments[index, np.isin(SEGMENT_STEP_COUNTS, step.step_counts)] for index, step in steps]
        return np.concatenate([step.probabilities for _, step in steps]), np.concatenate(actual)
    if "motion_probabilities" in outputs:
        return record_window_probabilities(run_stream)[: len(poses)], outputs["motion_probabilities"]
    if "ctc_probabilities" in outputs:
        frames = [frame for _, frame in record_arguments(SpellingDecoder, "push_frame", run_stream)]
        expected = [np.append(frame.label_probabilities, frame.blank_probability) for frame in frames]
        return np.array(expected[: len(poses)]), outputs["ctc_probabilities"]
    calls = record_arguments(HoldDecoder, "push_prediction", run_stream)
    expected = [prediction.probabilities if prediction else background for prediction, _ in calls]
    return np.array(expected), outputs["probabilities"]
