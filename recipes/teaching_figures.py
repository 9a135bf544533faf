"""Measures the teaching figures in docs/accuracy.md: python -m recipes.teaching_figures [SECTION]...

Every figure is of the text that is written. Clips are read from their cached tracked hands, which gives the
same text as reading the files.
"""

import itertools
import resource
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

import signlens
from recipes.data import DATA, signer_folds
from recipes.doc_tables import Row, update_table
from signlens.core.poses import POSE_FPS, PoseFrame
from signlens.datasets import Dataset, Example, read_dataset
from signlens.datasets.pose_extraction import extract_example_poses
from signlens.datasets.splits import assign_folds, build_groupings
from signlens.evaluation.metrics import compute_error_rate
from signlens.training.motion.trimming import TrimmedClip

HEADER = ("Data and split", "Metric", "Result")
REST_SECONDS = 1
STREAM_CLIP_COUNT = 40
TAUGHT_WRITTEN_FRACTION = 0.9


def train_examples(examples: Sequence[Example], **settings: object) -> signlens.Model:
    return signlens.train(Dataset(list(examples)), scored=0, **settings)


def read_clip(model: signlens.Model, clip: Example, threshold: float | None = None) -> signlens.Reading:
    return model.stream(threshold=threshold).read_poses(extract_example_poses(clip, 0).sequence)


def compute_clip_accuracy(model: signlens.Model, clips: Sequence[Example]) -> float:
    return statistics.mean(
        [sign.label for sign in read_clip(model, clip).signs] == [clip.label] for clip in clips
    )


def format_folds(values: Sequence[float]) -> str:
    return f"{statistics.mean(values):.1%} ± {100 * statistics.stdev(values):.1f}"


def concatenate_clips(clips: Sequence[Example], rest_seconds: float) -> tuple[list[PoseFrame], list[float]]:
    """Return one stream's frames, and the time at which each sign ends.

    With no rest, each clip is cut to the frames with a raised hand.
    """
    frames: list[PoseFrame] = []
    sign_ends = []
    for clip_index, clip in enumerate(clips):
        sequence = extract_example_poses(clip, 0).sequence
        trimmed = TrimmedClip.from_sequence(sequence)
        if not rest_seconds:
            positions = sequence.timestamps * POSE_FPS
            sequence = sequence[(positions > trimmed.start - 1) & (positions < trimmed.stop)]
        offset = (frames[-1].timestamp + 0.1 if frames else 0) - sequence.timestamps[0]
        sign_ends.append(offset + (trimmed.stop - 1) / POSE_FPS)
        for frame in sequence:
            hands = [replace(hand, track=hand.track + 1000 * clip_index) for hand in frame.hands]
            frames.append(replace(frame, timestamp=frame.timestamp + offset, hands=hands))
        rest_times = frames[-1].timestamp + np.arange(1, 10 * rest_seconds + 1) / 10
        frames += [PoseFrame(timestamp, sequence.image_size) for timestamp in rest_times.tolist()]
    return frames, sign_ends


def read_stream(model: signlens.Model, clips: Sequence[Example], rest_seconds: float) -> tuple[float, float]:
    """Return the WER of `clips` as one stream, and the median seconds from a sign's end to its final word."""
    frames, sign_ends = concatenate_clips(clips, rest_seconds)
    stream, latencies = model.stream(), []
    for frame in frames:
        for sign in stream.push_pose(frame).finished:
            nearest = int(np.abs(np.array(sign_ends) - sign.end).argmin())
            if clips[nearest].label == sign.label:
                latencies.append(frame.timestamp - sign_ends[nearest])
    written = [sign.label for sign in stream.finish().signs]
    return compute_error_rate([([clip.label for clip in clips], written)]), statistics.median(latencies)


def measure_by_signer(name: str) -> Iterator[Row]:
    results = defaultdict(list)
    for training_clips, test_clips in signer_folds(name):
        model = train_examples(training_clips)
        results["accuracy"].append(compute_clip_accuracy(model, test_clips))
        tracked_clips = [
            clip for clip in test_clips if extract_example_poses(clip, 0).sequence.is_present.any()
        ]
        shuffled = list(np.random.default_rng(0).permutation(tracked_clips))
        without_repeats = [next(group) for _, group in itertools.groupby(shuffled, lambda clip: clip.label)]
        for rest_seconds in (REST_SECONDS, 0):
            error_rate, latency = read_stream(model, without_repeats[:STREAM_CLIP_COUNT], rest_seconds)
            results["wer"].append(error_rate)
            results["latency"].append(latency)
    error_rates, latencies = (np.reshape(results[key], (-1, 2)).mean(axis=0) for key in ("wer", "latency"))
    yield f"`{name}`", "Accuracy", format_folds(results["accuracy"])
    yield f"`{name}`, streams", "WER with rest between signs; without", "{:.1%}; {:.1%}".format(*error_rates)
    yield (
        f"`{name}`, streams",
        "Median latency from a sign's end to its final word, with rest; without",
        "{:.1f} s; {:.1f} s".format(*latencies),
    )


def measure_one_teacher() -> Iterator[Row]:
    accuracies = [
        compute_clip_accuracy(train_examples(teacher_clips), other_clips)
        for other_clips, teacher_clips in signer_folds("home-gestures")
    ]
    yield (
        "`home-gestures`, one teacher with 3 clips a sign",
        "Accuracy on the other three",
        format_folds(accuracies),
    )


def measure_rejection(name: str, taught_counts: Sequence[int], description: str) -> Iterator[Row]:
    """Teach a random subset of the labels, and read all clips of the other signers."""
    rng = np.random.default_rng(0)
    scores: dict[bool, list[float]] = {True: [], False: []}
    for (training_clips, test_clips), count in itertools.product(signer_folds(name), taught_counts):
        labels = rng.permutation(Dataset(training_clips).labels)[:count]
        model = train_examples([clip for clip in training_clips if clip.label in labels])
        for clip in test_clips:
            signs = read_clip(model, clip, threshold=0).signs
            scores[clip.label in labels].append(max((sign.score for sign in signs), default=0))
    taught, untaught = np.array(scores[True]), np.array(scores[False])
    threshold = model.manifest.threshold
    operating_threshold = max(np.quantile(taught, 1 - TAUGHT_WRITTEN_FRACTION), 1e-6)
    yield (
        f"`{name}`, {description}",
        "Taught signs written, untaught signs silent; untaught silent with 90% written",
        f"{(taught >= threshold).mean():.1%}, {(untaught < threshold).mean():.1%}; "
        f"{(untaught < operating_threshold).mean():.1%}",
    )


def measure_false_words() -> Iterator[Row]:
    model = signlens.load("isl-emergency")
    clips = read_dataset(DATA / "home-gestures").examples
    count = sum(bool(read_clip(model, clip).signs) for clip in clips)
    talking_count = len(model.read(DATA / "not-signing/talking.mp4").signs)
    yield (
        f"The bundled `isl-emergency` on {len(clips)} `home-gestures` clips; on 14 s of talking",
        "Clips with a word; words",
        f"{count}; {talking_count}",
    )


def measure_wlasl() -> Iterator[Row]:
    corpus = dict(np.load(DATA / "word-landmarks/wlasl100.npz"))
    points = np.split(corpus["points"], corpus["lengths"].cumsum()[:-1])
    rows = zip(points, corpus["labels"], corpus["signers"], corpus["splits"], strict=True)
    clips = [signlens.Clip(hands, label, 25, signer, split) for hands, label, signer, split in rows]
    scores = signlens.evaluate(signlens.train(clips, scored=0), clips, split="valid+test")
    yield (
        f"WLASL100 landmarks, {scores.count} valid + test clips; the official split, which shares signers",
        "Accuracy; top-1",
        f"{scores.accuracy:.1%}; {scores.top1_accuracy:.1%}",
    )


def measure_training_cost(label_count: int) -> Iterator[Row]:
    """Teach five clips of each of WLASL's commonest words. The peak memory is the whole process's."""
    with np.load(DATA / "word-landmarks/wlasl2000.npz") as corpus:
        points = np.split(corpus["hands"], corpus["lengths"].cumsum()[:-1])
        labels, signers = corpus["labels"], corpus["signers"]
    clips = [
        signlens.Clip(points[index].astype(np.float32), label, POSE_FPS, signers[index])
        for label, _ in Counter(labels.tolist()).most_common(label_count)
        for index in np.flatnonzero(labels == label)[:5]
    ]
    start_time = time.process_time()
    signlens.train(clips)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # KiB on Linux
    yield (
        f"WLASL landmarks, {label_count:,} signs in {len(clips):,} clips",
        "CPU time of training and scoring; peak memory",
        f"{time.process_time() - start_time:.0f} s; {peak_megabytes:,.0f} MB",
    )


def measure_photo_split(name: str, split: str, signers: str, **settings: object) -> Iterator[Row]:
    scores = signlens.evaluate(signlens.train(DATA / name, **settings), DATA / name, split=split)
    options = "".join(f", `{key}={value}`" for key, value in settings.items())
    yield f"`{name}` {split}{options}; {signers}", "Accuracy", f"{scores.accuracy:.1%}"


def measure_photo_folds(name: str, fold_count: int) -> Iterator[Row]:
    examples = read_dataset(DATA / name).examples
    grouping = build_groupings(
        examples, {example: extract_example_poses(example, 0).thumbnail for example in examples}
    )[0]
    accuracies = [
        signlens.evaluate(
            train_examples([example for example in examples if example not in fold]), Dataset(fold)
        ).accuracy
        for fold in assign_folds(grouping, fold_count, seed=0)
    ]
    yield f"`{name}`, {fold_count} folds {grouping.kind}; development", "Accuracy", format_folds(accuracies)


def split_digit_signers(offset: int) -> tuple[list[Example], list[Example]]:
    """Return the photos of five signers who show each digit once, and every fourth other photo."""
    examples = read_dataset(DATA / "asl-digits").examples
    labels_by_signer = defaultdict(list)
    for example in examples:
        labels_by_signer[example.signer].append(example.label)
    complete = [
        signer for signer, labels in labels_by_signer.items() if len(labels) == len(set(labels)) == 10
    ]
    signers = complete[offset::20][:5]
    others = [example for example in examples if example.signer not in signers]
    return [example for example in examples if example.signer in signers], others[::4]


def measure_few_digits() -> Iterator[Row]:
    accuracies = [
        signlens.evaluate(train_examples(training), Dataset(test)).accuracy
        for training, test in map(split_digit_signers, (0, 7, 14))
    ]
    yield (
        "`asl-digits`, 5 photos a sign, other signers; 3 samples; development",
        "Accuracy",
        format_folds(accuracies),
    )


def measure_still_rejection() -> Iterator[Row]:
    """Teach one, two or three letters from five photos of one signer, and read four other signers."""
    rng = np.random.default_rng(0)
    examples = read_dataset(DATA / "asl-letters-strangers").examples
    taught_flags, untaught_flags = [], []
    for signer, count in itertools.product(sorted({example.signer for example in examples}), (1, 2, 3)):
        teacher_photos = [example for example in examples if example.signer == signer]
        labels = rng.permutation(Dataset(teacher_photos).labels)[:count]
        model = train_examples([photo for photo in teacher_photos if photo.label in labels])
        other_photos = [example for example in examples if example.signer != signer]
        for index, photo in enumerate(other_photos):
            if photo.label in labels:
                taught_flags.append(model.read(photo.path).text == photo.label)
            elif index % 8 == 0:
                untaught_flags.append(not model.read(photo.path).signs)
    yield (
        "`asl-letters-strangers`, 1 to 3 letters from one teacher, the other three signers; development",
        "Taught letters right; untaught letters silent",
        f"{np.mean(taught_flags):.1%}; {np.mean(untaught_flags):.1%}",
    )


Section = Callable[[], Iterator[Row]]
STILL_SECTIONS: dict[str, Section] = {
    "letters": lambda: measure_photo_split("asl-letters-yolo", "valid+test", "one signer"),
    "bengali": lambda: measure_photo_split("bengali-letters", "test", "signers unknown"),
    "few-digits": measure_few_digits,
    "two-hands": lambda: measure_photo_folds("bengali-two-hands-voc", 5),
    "still-rejection": measure_still_rejection,
    "bengali-cnn": lambda: measure_photo_split("bengali-letters", "test", "signers unknown", cnn="true"),
}
MOVING_SECTIONS: dict[str, Section] = {
    "emergency": lambda: measure_by_signer("isl-emergency"),
    "gestures": lambda: measure_by_signer("home-gestures"),
    "one-teacher": measure_one_teacher,
    "rejection": lambda: measure_rejection("isl-emergency", (6,), "6 of 8 words taught"),
    "small-rejection": lambda: itertools.chain(
        measure_rejection("isl-emergency", (1, 2, 3), "1, 2 or 3 words taught"),
        measure_rejection("home-gestures", (1, 2, 3), "1, 2 or 3 gestures taught"),
    ),
    "false-words": measure_false_words,
    "wlasl": measure_wlasl,
    "100-signs": lambda: measure_training_cost(100),
    "1000-signs": lambda: measure_training_cost(1000),
}

if __name__ == "__main__":
    sections = STILL_SECTIONS | MOVING_SECTIONS
    for section_name in sys.argv[1:] or sections:
        marker = "still-signs" if section_name in STILL_SECTIONS else "moving-signs"
        update_table("accuracy.md", marker, HEADER, list(sections[section_name]()), key_columns=2)
