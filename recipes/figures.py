"""Measures asl-alphabet for docs/accuracy.md: python -m recipes.figures [SECTION]...

The sections `photos` and `spelling` also store their main scores in the bundled model.
"""

import csv
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

import signlens
from recipes.asl_alphabet.sources import LANDMARK_DIRECTORY, STATIC_LETTERS
from recipes.asl_alphabet.synthetic_spelling import build_validation_set
from recipes.asl_alphabet.tracking import track_video
from recipes.data import DATA
from recipes.doc_tables import update_table
from signlens.core.arrays import Bools
from signlens.core.manifest import Score
from signlens.core.model_names import BUNDLED_MODEL_DIRECTORY
from signlens.core.parallel import ignore_progress
from signlens.datasets import Example, read_dataset
from signlens.evaluation.metrics import compute_error_rate
from signlens.evaluation.robustness import measure_robustness
from signlens.pose.track_assignment import assign_track_ids

PHOTO_MEASURES = ("accuracy", "accuracy from landmarks alone")
SYNTHETIC_WORD_COUNT = 150


def check_photos(model: signlens.Model, examples: Sequence[Example]) -> tuple[Bools, Bools]:
    """Return whether each photo is read correctly: from its pixels, and from its landmarks alone."""
    reader = signlens.Reader(model, parallel=True)
    results = []
    for example in examples:
        reading = reader.read(example.path, keep_poses=True)
        from_landmarks = reader.read(replace(reading.poses, embeddings=None))
        results.append((reading.text == example.label, from_landmarks.text == example.label))
    from_pixels, from_landmarks = np.array(results).T
    return from_pixels, from_landmarks


def measure_photos() -> None:
    model = signlens.load()
    rows = []
    results = []
    for name in ("asl-letters-strangers", "asl-letters-strangers-2"):
        examples = read_dataset(DATA / name).examples
        results.append(check_photos(model, examples))
        is_correct, from_landmarks = results[-1]
        by_signer = _average_by_signer(is_correct, np.array([example.signer for example in examples]))
        rows.append(
            (
                f"`{name}`, {len(examples)} photos from {len(by_signer)} sources",
                "Accuracy; of the worst source; from landmarks alone",
                f"{is_correct.mean():.1%}; {min(by_signer):.1%}; {from_landmarks.mean():.1%}",
            )
        )
    paths = sorted((DATA / "not-signing/photos").iterdir())
    false_count = sum(bool(model.read(path).signs) for path in paths)
    _write_rows([*rows, (f"`not-signing`, {len(paths)} photos", "Photos with a false letter", false_count)])
    pooled = np.hstack(results)
    data = f"{pooled.shape[1]} photos of unseen signers from 10 sources (development)"
    _store_scores(dict(zip(PHOTO_MEASURES, pooled.mean(axis=1), strict=True)), data)


def measure_corrupted_photos() -> None:
    model = signlens.load()
    predictions = signlens.evaluate(model, DATA / "asl-letters-strangers").predictions
    accuracies = measure_robustness(model, predictions, ignore_progress)
    result = ", ".join(f"{accuracy:.0%}" for accuracy in accuracies.values())
    _write_rows(
        [
            (
                "`asl-letters-strangers`, 233 photos",
                "Accuracy unchanged, occluded, cluttered, dim, blurred",
                result,
            )
        ]
    )


def measure_landmarks() -> None:
    """The image's shape was not recorded. Coordinates in 0..1 are taken to come from a 4:3 image."""
    reader = signlens.Reader("asl-alphabet")
    arrays = dict(np.load(LANDMARK_DIRECTORY / "many-signers-measure.npz"))
    rows = np.flatnonzero(np.isin(arrays["labels"], list(STATIC_LETTERS)))[::6]  # neighbors are near copies
    points = np.nan_to_num(arrays["points"][rows])
    points[np.char.find(arrays["normalisations"][rows], "0..1") >= 0, :, 1] *= 3 / 4
    texts = [reader.read(signlens.Clip(hand[np.newaxis, np.newaxis], 30)).text for hand in points]
    by_signer = _average_by_signer(arrays["labels"][rows] == texts, arrays["signers"][rows])
    data = f"`many-signers-measure.npz`, {len(rows):,} static letters by {len(by_signer)} signers"
    _write_rows([(data, "Mean accuracy over signers", f"{np.mean(by_signer):.1%}")])


def measure_spelling() -> None:
    with (DATA / "asl-spelling/metadata.csv").open() as file:
        clips = list(csv.DictReader(file))
    alphabet = signlens.Reader("asl-alphabet")
    with_digits = signlens.Reader(["asl-alphabet", "asl-digits"])
    hold_decoder = signlens.Reader(_remove_sequence_network(signlens.load()))
    for clip in clips:
        poses = track_video(DATA / "asl-spelling" / clip["file_name"])
        clip["hold decoder"] = hold_decoder.read(poses).text
        clip["text"] = alphabet.read(poses).text
        clip["from landmarks"] = alphabet.read(replace(poses, embeddings=None)).text
        clip["with digits"] = with_digits.read(poses).text
    words = [clip for clip in clips if clip["pace"] != "single"]
    slow = [clip for clip in words if clip["pace"] != "fluent"]
    standard = [clip for clip in slow if clip["signer"] != "a" or not set(clip["label"]) & set("MNT")]
    fluent = [clip for clip in words if clip["pace"] == "fluent"]
    letters = [clip for clip in clips if clip["pace"] == "single"]

    def compute_cer(selected: list[dict[str, str]], key: str = "text") -> float:
        return compute_error_rate((clip["label"], clip[key]) for clip in selected) or 0

    variants = "; ".join(
        f"{compute_cer(words, key):.1%}" for key in ("text", "from landmarks", "with digits", "hold decoder")
    )
    correct_count = sum(clip["label"] == clip["text"] for clip in letters)
    _write_rows(
        [
            (f"`asl-spelling`, {len(slow)} slow and steady words", "CER", f"{compute_cer(slow):.1%}"),
            (
                f"The {len(standard)} of those without signer a's M, N or T",
                "CER",
                f"{compute_cer(standard):.1%}",
            ),
            (f"`asl-spelling`, {len(fluent)} fluent words", "CER", f"{compute_cer(fluent):.1%}"),
            (
                f"`asl-spelling`, all {len(words)} words",
                "CER; from landmarks alone; with `asl-digits` too; with the hold decoder",
                variants,
            ),
            (f"`asl-spelling`, {len(letters)} single letters with J and Z", "Correct", correct_count),
        ]
    )
    _store_scores(
        {"character error rate": compute_cer(words)}, f"{len(words)} words spelled by 4 unseen signers"
    )


def measure_synthetic_spelling() -> None:
    model, words_by_pace = build_validation_set(SYNTHETIC_WORD_COUNT)
    reader = signlens.Reader(model)
    error_rates = (
        compute_error_rate((text, reader.read(poses).text) for text, poses in words) or 0
        for words in words_by_pace.values()
    )
    data = f"Synthetic spelling by held-out signers, {SYNTHETIC_WORD_COUNT} words a pace"
    _write_rows(
        [(data, f"CER: {'; '.join(words_by_pace)}", "; ".join(f"{rate:.1%}" for rate in error_rates))]
    )


def measure_mirroring() -> None:
    reader = signlens.Reader("asl-alphabet")
    paths = [example.path for example in read_dataset(DATA / "asl-spelling").examples][::3]
    changed_count = sum(
        reader.read(track_video(path)).text != reader.read(track_video(path, mirror=True)).text
        for path in paths
    )
    _write_rows(
        [(f"`asl-spelling`, {len(paths)} of its clips", "Texts that change when mirrored", changed_count)]
    )


def measure_other_signing() -> None:
    reader = signlens.Reader("asl-alphabet", parallel=True)
    examples = read_dataset(DATA / "asl-words-popsign").examples[::4]
    popsign = [bool(reader.read(example.path).signs) for example in examples]
    arrays = np.load(DATA / "word-landmarks/wlasl2000.npz")
    clips = np.split(arrays["hands"].astype(np.float32), arrays["lengths"].cumsum()[:-1])
    indices = np.flatnonzero(arrays["splits"] == "val")[::10]
    wlasl = [bool(reader.read(assign_track_ids(clips[index], 14)).signs) for index in indices]
    talking = reader.read(DATA / "not-signing/talking.mp4")
    _write_rows(
        [
            (
                f"`asl-words-popsign`, {len(popsign)} ASL words",
                "Clips with any letter",
                f"{np.mean(popsign):.1%}",
            ),
            (
                f"WLASL validation, {len(wlasl)} ASL words as landmarks",
                "Clips with any letter",
                f"{np.mean(wlasl):.1%}",
            ),
            ("`not-signing`, 14 s of gesturing while talking", "False letters", len(talking.signs)),
        ]
    )


def _remove_sequence_network(model: signlens.Model) -> signlens.Model:
    assets = {name: array for name, array in model.assets.items() if name not in model.manifest.shared_assets}
    return signlens.Model(model.manifest.model_copy(update={"shared_assets": {}}), assets)


def _average_by_signer(is_correct: Bools, signers: np.ndarray) -> list[float]:
    return [float(is_correct[signers == signer].mean()) for signer in np.unique(signers)]


def _write_rows(rows: Sequence[Sequence[object]]) -> None:
    update_table("accuracy.md", "alphabet", ("Data", "Metric", "Result"), rows, key_columns=2)


def _store_scores(values: Mapping[str, float], data: str) -> None:
    model = signlens.load()
    scores = {score.measure: score for score in model.manifest.scores}
    scores |= {
        measure: Score(measure=measure, value=round(float(value), 4), data=data)
        for measure, value in values.items()
    }
    manifest = model.manifest.model_copy(update={"scores": [scores[measure] for measure in sorted(scores)]})
    signlens.Model(manifest, model.assets).save(BUNDLED_MODEL_DIRECTORY / "asl-alphabet.signlens")


SECTIONS = {
    "photos": measure_photos,
    "corrupted": measure_corrupted_photos,
    "landmarks": measure_landmarks,
    "spelling": measure_spelling,
    "synthetic": measure_synthetic_spelling,
    "mirroring": measure_mirroring,
    "other-signing": measure_other_signing,
}


def run_sections(sections: Mapping[str, Callable[[], None]]) -> None:
    """Run the sections that the command line names, or all."""
    for name in sys.argv[1:] or sections:
        start_time = time.perf_counter()
        sections[name]()
        print(f"({name} took {time.perf_counter() - start_time:.0f} s)", flush=True)


if __name__ == "__main__":
    run_sections(SECTIONS)
