"""Measures asl-words, and writes the tables of docs/words.md."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import signlens
from recipes.asl_words.checkpoints import get_fold_checkpoint
from recipes.asl_words.corpora import CorpusClip, load_wlasl
from recipes.asl_words.measures import LabeledPoses, LookupScores, measure_captions, measure_lookup
from recipes.asl_words.package import MODEL_PATH, build_fold_model
from recipes.asl_words.training_sets import SIGNER_FOLDS
from recipes.data import DATA
from recipes.doc_tables import update_table
from signlens.core.poses import NO_FACE, PoseSequence
from signlens.datasets import Example, read_dataset
from signlens.datasets.feature_cache import Arrays, compute_example_digest, load_or_compute
from signlens.datasets.pose_extraction import CACHE_NAME
from signlens.evaluation.metrics import compute_error_rate
from signlens.media import open_media
from signlens.pose.tracker import PoseTracker
from signlens.recognizers.pose_encoder import REQUIREMENTS
from signlens.runtime import Runtime

DOCUMENT = "words.md"
LIST_SIZE = 50
_FACE = np.array([400, 200, 100], np.float32)
_IMAGE_SIZE = (800, 600)


def track_video(example: Example) -> PoseSequence:
    """Track as reading with asl-words does, through the feature cache."""

    def compute_arrays() -> Arrays:
        tracker = PoseTracker(Runtime(optimize_throughput=True), REQUIREMENTS)
        with open_media(example.path) as video:
            frames = [tracker.track_frame(frame.image, frame.timestamp) for frame in video.frames]
        return PoseSequence.from_frames(frames).to_arrays()

    digest = compute_example_digest(example)
    return PoseSequence.from_arrays(load_or_compute(f"{CACHE_NAME}-words", digest, compute_arrays))


def track_dataset(name: str) -> list[LabeledPoses]:
    return [(example.label, track_video(example)) for example in read_dataset(DATA / name).examples]


def track_files(pattern: str) -> list[LabeledPoses]:
    """Each file's label is its stem."""
    return [(path.stem, track_video(Example(path, ()))) for path in sorted(DATA.glob(pattern))]


def convert_to_poses(entry: CorpusClip) -> LabeledPoses:
    points = entry.clip.hands * _FACE[2] + np.array([*_FACE[:2], 0], np.float32)
    faces = np.tile(_FACE if entry.clip.has_face else NO_FACE, (len(points), 1))
    return entry.labels[0], PoseSequence.from_points(points, faces=faces, image_size=_IMAGE_SIZE)


def split_word_lists(clips: Sequence[LabeledPoses]) -> list[list[LabeledPoses]]:
    """Disjoint random sets of LIST_SIZE clips. The remainder is left out."""
    order = np.random.default_rng(0).permutation(len(clips))[: len(clips) // LIST_SIZE * LIST_SIZE]
    return [[clips[index] for index in indices] for indices in order.reshape(-1, LIST_SIZE)]


def write_lookup_row(title: str, clip_count: int, scores: Sequence[LookupScores]) -> None:
    header = ["Clips", "Count", "Top-1", "Top-5", "Top-1, exact gloss", "Top-5, exact gloss", "Mean score"]
    means = np.mean([list(vars(entry).values()) for entry in scores], axis=0)
    update_table(DOCUMENT, "lookup", header, [[title, f"{clip_count:,}", *(f"{mean:.1%}" for mean in means)]])


def measure_test_split(model: signlens.Model) -> None:
    clips = [convert_to_poses(entry) for entry in load_wlasl(DATA) if entry.split == "test"]
    write_lookup_row("WLASL test", len(clips), [measure_lookup(signlens.Reader(model), clips)])


def measure_held_out_signers(_: signlens.Model) -> None:
    entries = [entry for entry in load_wlasl(DATA) if entry.split != "test"]
    for fold_index, signers in enumerate(SIGNER_FOLDS):
        if get_fold_checkpoint(fold_index).exists():
            clips = [convert_to_poses(entry) for entry in entries if entry.clip.signer in signers]
            scores = measure_lookup(signlens.Reader(build_fold_model(fold_index)), clips)
            write_lookup_row(f"WLASL, four held-out signers, fold {fold_index}", len(clips), [scores])


def measure_videos(model: signlens.Model) -> None:
    reader = signlens.Reader(model)
    clips = track_dataset("asl-words-popsign")
    lists = [
        (signlens.Reader(model, words=[label for label, _ in part]), part) for part in split_word_lists(clips)
    ]
    intel_clips = [
        (stem.replace("thanks", "thank you"), poses) for stem, poses in track_files("asl-words/*.mkv")
    ]
    write_lookup_row("PopSign videos", len(clips), [measure_lookup(reader, clips)])
    faceless_clips = [(label, replace(poses, faces=poses.faces * np.nan)) for label, poses in clips]
    write_lookup_row("PopSign videos, face withheld", len(clips), [measure_lookup(reader, faceless_clips)])
    list_scores = [measure_lookup(*entry) for entry in lists]
    write_lookup_row(f"PopSign videos, lists of {LIST_SIZE} words", LIST_SIZE * len(lists), list_scores)
    write_lookup_row(
        "Intel's videos, camera far below the face", len(intel_clips), [measure_lookup(reader, intel_clips)]
    )
    rows = []
    for vocabulary, parts in [("All words", [(reader, clips)]), (f"{LIST_SIZE} words", lists)]:
        for has_rests in (True, False):
            scores = [list(vars(measure_captions(*part, has_rests)).values()) for part in parts]
            precision, recall, latency = np.mean(scores, axis=0)
            rests = "With" if has_rests else "Without"
            rows.append([vocabulary, rests, f"{precision:.1%}", f"{recall:.1%}", f"{latency:.2f} s"])
    header = ["Vocabulary", "Rests", "Written words that are right", "Signs written", "Median delay"]
    update_table(DOCUMENT, "captions", header, rows, key_columns=2)


def measure_other_signing(model: signlens.Model) -> None:
    words_reader = signlens.Reader(model)
    letters_reader = signlens.Reader("asl-alphabet")
    both_reader = signlens.Reader([model, "asl-alphabet"])
    spelling = track_dataset("asl-spelling")
    spelled_words = [(label, poses) for label, poses in spelling if len(label) > 1]
    word_clips = track_dataset("asl-words-popsign")
    letters = set(signlens.load().labels)

    def count_clips(reader: signlens.Reader, clips: Sequence[LabeledPoses], labels: set[str]) -> str:
        readings = (reader.stream().read_poses(poses) for _, poses in clips)
        count = sum(any(sign.label in labels for sign in reading.signs) for reading in readings)
        return f"{count} of {len(clips)}"

    def measure_spelling(reader: signlens.Reader) -> str:
        pairs = [(label, reader.stream().read_poses(poses).text) for label, poses in spelled_words]
        return f"{compute_error_rate(pairs):.1%}"

    [(_, talking)] = track_files("not-signing/talking.mp4")
    rows = [
        [
            "Fingerspelling clips in which a word is written",
            count_clips(words_reader, spelling, set(model.labels)),
        ],
        [
            "Words written in 14 s of gesturing while talking",
            str(len(words_reader.stream().read_poses(talking).signs)),
        ],
        [
            "PopSign videos in which a letter is written, both models",
            count_clips(both_reader, word_clips, letters),
        ],
        ["The same, `asl-alphabet` alone", count_clips(letters_reader, word_clips, letters)],
        [
            f"Character error rate of {len(spelled_words)} spelled words, both models",
            measure_spelling(both_reader),
        ],
        ["The same rate, `asl-alphabet` alone", measure_spelling(letters_reader)],
    ]
    update_table(DOCUMENT, "other-signing", ["Measure", "Result"], rows)


SECTIONS = {
    "test": measure_test_split,
    "signers": measure_held_out_signers,
    "videos": measure_videos,
    "other-signing": measure_other_signing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)}; by default all")
    parser.add_argument("--model", type=Path, default=MODEL_PATH)
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](signlens.load(arguments.model))
