"""Loads the training signers' hands in one form: 3-D right hands with square pixels."""

import numpy as np

from recipes.asl_alphabet.poses import LabeledPoses, align_handedness, find_neighbors
from recipes.asl_alphabet.tracking import Arrays, track_photos, track_videos
from recipes.data import DATA, credits_for
from signlens.core.arrays import Floats
from signlens.core.landmarks import normalize_points

STATIC_LETTERS = "ABCDEFGHIKLMNOPQRSTUVWXY"
ACTIONS = ("del", "space")
LETTER_BY_DIGIT = {"0": "O", "2": "V", "6": "W", "9": "F"}
VIEW_COUNTS = {"asl-letters-five": 3, "asl-letters-more": 2, "asl-letters-yolo": 1, "asl-digits": 1}
LANDMARK_DIRECTORY = DATA / "asl-letters-landmarks"
ASPECT_RATIOS = (0.75, 1, 4 / 3, 1.55, 16 / 9)
# Median distance of a source from the tracked photos. Two sources exceed it: their axes are not x and y.
MAX_SOURCE_DISTANCE = 0.4
# Of the index finger from upright. A hand below it has the wrong orientation, such as a K labeled P.
MIN_INDEX_DEGREES = {"P": 60, "G": 45, "H": 45, "Q": 100}
DUPLICATE_SIGNERS = {"five-e": "Aman018-gif/asl-recognition"}
WEBCAM_FPS = 20  # not recorded; synthesis varies the speed around it


def load_tracked_poses(name: str) -> LabeledPoses:
    """Return the hands of a set of photos, each followed by its augmented views."""
    arrays = track_photos(name, VIEW_COUNTS[name])
    signers = [DUPLICATE_SIGNERS.get(signer, signer) for signer in arrays["signers"].tolist()]
    return LabeledPoses.create(arrays["poses"], arrays["labels"], np.array(signers))


def load_letters() -> LabeledPoses:
    """Return every signer's static letters, stills of J, and the actions."""
    names = [name for name in VIEW_COUNTS if name != "asl-digits"]
    labels = [*STATIC_LETTERS, "J", *ACTIONS]
    # The tracker mirrors some augmented views on purpose, so only the photos themselves are references.
    references = LabeledPoses.concatenate(
        [load_tracked_poses(name)[:: VIEW_COUNTS[name] + 1] for name in names]
    )
    digits = load_tracked_poses("asl-digits").select_labels(list(LETTER_BY_DIGIT))
    digit_letters = np.array([LETTER_BY_DIGIT[label] for label in digits.labels])
    parts = [load_tracked_poses(name).select_labels(labels) for name in names]
    # As one signer: these 176 would outweigh all others in O, V, W and F.
    parts.append(LabeledPoses.create(digits.poses, digit_letters, "asl-digits"))
    parts = [align_handedness(part, references)[0] for part in parts]

    for name in ("many-signers", "graudt"):
        arrays = dict(np.load(LANDMARK_DIRECTORY / f"{name}.npz"))
        # Their stills of J are unchecked, and many are an I.
        stored = LabeledPoses.create(arrays["points"], arrays["labels"], arrays.get("signers", name))
        stored = stored.select_labels(STATIC_LETTERS)
        for signer in np.unique(stored.signers):
            aligned, distance = _fit_aspect_ratio(stored[stored.signers == signer], references)
            if distance < MAX_SOURCE_DISTANCE:
                parts.append(aligned)
    return _drop_misoriented(_lift_to_3d(LabeledPoses.concatenate(parts)))


def load_stroke_clips() -> dict[str, list[Floats]]:
    """Return one signer's recorded J and Z, each (frames, 21, 3), without the frames that have no hand."""
    arrays = np.load(LANDMARK_DIRECTORY / "letter-clips.npz")
    points = arrays["points"].astype(np.float32) * np.float32([4 / 3, 1, 4 / 3])
    clips: dict[str, list[Floats]] = {"J": [], "Z": []}
    for clip, label in zip(np.split(points, arrays["lengths"].cumsum()[:-1]), arrays["labels"], strict=True):
        tracked = clip[np.nan_to_num(clip[..., 0].std(axis=1)) > 0]
        if label.upper() in clips and len(tracked) >= 8:
            clips[label.upper()].append(tracked)
    return clips


def load_other_signing() -> list[Arrays]:
    """Return three sets of clips of signed words and resting hands, in the form of `track_videos`."""
    webcam = np.load(DATA / "word-landmarks" / "webcam-words.npz")
    is_kept = ~np.isin(webcam["labels"], ["zero", "one", "two", "six", "nine", "ten"])  # letter handshapes
    hands = webcam["hands"][is_kept.repeat(webcam["lengths"])].astype(np.float32)
    lengths = webcam["lengths"][is_kept]
    return [
        {"hands": hands, "lengths": lengths, "fps": np.full(len(lengths), WEBCAM_FPS)},
        track_videos("isl-emergency"),
        track_videos("asl-words"),
    ]


def list_credits() -> list[str]:
    credits = credits_for(
        "asl-letters-yolo",
        "asl-letters-more",
        "asl-letters-landmarks",
        "asl-digits",
        "asl-words",
        "isl-emergency",
    )
    credits.append("AAAAruNNNN/ASL-Finger-Spelling, Apache-2.0")
    for path in (LANDMARK_DIRECTORY / "many-signers.npz", DATA / "word-landmarks" / "webcam-words.npz"):
        arrays = np.load(path)
        sources = set(zip(arrays["signers"].tolist(), arrays["licences"].tolist(), strict=True))
        credits += sorted({f"{signer.split(':')[0]}, {licence}" for signer, licence in sources})
    return credits


def _fit_aspect_ratio(samples: LabeledPoses, references: LabeledPoses) -> tuple[LabeledPoses, float]:
    """Undo one source's unknown image shape. Also return its median distance from `references`."""
    candidates = []
    for ratio in ASPECT_RATIOS:
        stretched = LabeledPoses.create(samples.poses * (ratio, 1, ratio), samples.labels, samples.signers)
        aligned, distances = align_handedness(stretched, references)
        candidates.append((aligned, float(np.median(distances))))
    return min(candidates, key=lambda candidate: candidate[1])


def _lift_to_3d(samples: LabeledPoses) -> LabeledPoses:
    """Give each 2-D hand the mean depth of its nearest 3-D hands, so that it can be rotated."""
    poses = samples.poses - samples.poses.mean(axis=1, keepdims=True)
    poses /= np.linalg.norm(poses[..., :2], axis=(1, 2), keepdims=True)
    is_flat = np.isnan(poses[:, 0, 2])
    neighbors = find_neighbors(samples[is_flat], samples[~is_flat], 5)[1]
    poses[is_flat, :, 2] = poses[~is_flat][neighbors, :, 2].mean(axis=1)
    return LabeledPoses(normalize_points(poses), samples.labels, samples.signers)


def _drop_misoriented(samples: LabeledPoses) -> LabeledPoses:
    finger = samples.poses[:, 8] - samples.poses[:, 5]
    degrees = np.degrees(np.arccos((-finger[:, 1] / np.linalg.norm(finger, axis=1)).clip(-1, 1)))
    return samples[degrees >= [MIN_INDEX_DEGREES.get(label, 0) for label in samples.labels]]
