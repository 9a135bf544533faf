"""Rebuilds the bundled negative bank: python -m recipes.negative_bank"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from recipes.asl_words.base_encoder import split_webcam_words
from recipes.asl_words.corpora import CorpusClip
from recipes.asl_words.handshapes import load_letter_pools
from recipes.data import DATA
from signlens.core.arrays import Floats
from signlens.core.landmarks import normalize_points
from signlens.core.model_file import SHARED_ASSET_DIRECTORY
from signlens.core.poses import POSE_FPS, PoseSequence
from signlens.training.augmentation.sequence import augment_sequence, hold_normalized_pose
from signlens.training.negative_bank import BANK_NAME

MAX_CLIP_FRAMES = 2 * POSE_FPS
HOLDS_PER_LETTER = 3
RESTING_CLIP_COUNT = 24
VALIDATION_CLIP_COUNT = 20
POSE_COUNT = 4000
VALIDATION_POSE_COUNT = 200


def convert_clip(entry: CorpusClip) -> PoseSequence:
    """Return the middle of the sign, in face widths from the face."""
    first, last = entry.clip.span
    start = first + max(0, (last + 1 - first - MAX_CLIP_FRAMES) // 2)
    hands = entry.clip.hands[start : last + 1][:MAX_CLIP_FRAMES]
    faces = np.tile(np.float32([0, 0, 1]), (len(hands), 1)) if entry.clip.has_face else None
    return PoseSequence.from_points(hands, faces=faces)


def sample_clips(
    entries: Sequence[CorpusClip], count_per_label: int, rng: np.random.Generator
) -> list[PoseSequence]:
    by_label = defaultdict(list)
    for index in rng.permutation(len(entries)):
        clip = convert_clip(entries[index])
        if clip.is_present.any(axis=1).sum() >= POSE_FPS // 2:
            by_label[entries[index].labels[0]].append(clip)
    return [clip for clips in by_label.values() for clip in clips[:count_per_label]]


def sample_poses(clips: Sequence[PoseSequence], count: int, rng: np.random.Generator) -> Floats:
    return rng.permutation(np.concatenate([clip.normalized_points[clip.is_present] for clip in clips]))[
        :count
    ]


def pack_clips(prefix: str, clips: Sequence[PoseSequence]) -> dict[str, np.ndarray]:
    return {
        f"{prefix}.points": np.concatenate([clip.points for clip in clips]).astype(np.float16),
        f"{prefix}.faces": np.concatenate([clip.faces for clip in clips]).astype(np.float16),
        f"{prefix}.lengths": np.array([len(clip) for clip in clips], np.int32),
    }


def build_bank() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    signs, held_out = split_webcam_words(DATA)
    resting = [entry for entry in held_out if entry.labels[0].endswith("/_none")]
    held_out_signs = [entry for entry in held_out if not entry.labels[0].endswith("/_none")]
    letter_poses = [
        rng.permutation(normalize_points(pool.shapes @ pool.rotations))
        for pool in load_letter_pools(DATA).values()
    ]
    holds = [
        augment_sequence(hold_normalized_pose(pose), rng)
        for poses in letter_poses
        for pose in poses[:HOLDS_PER_LETTER]
    ]
    resting_clips = sample_clips(resting, RESTING_CLIP_COUNT, rng)[:RESTING_CLIP_COUNT]
    validation_clips = sample_clips(held_out_signs, 1, rng)
    word_poses = sample_poses(sample_clips(signs, 5, rng) + resting_clips, POSE_COUNT // 2, rng)
    poses_per_letter = POSE_COUNT // 2 // len(letter_poses)
    return {
        **pack_clips("clips", sample_clips(signs, 1, rng) + resting_clips + holds),
        **pack_clips("validation_clips", validation_clips[:VALIDATION_CLIP_COUNT]),
        "poses": np.concatenate([word_poses, *(poses[:poses_per_letter] for poses in letter_poses)]).astype(
            np.float16
        ),
        "validation_poses": sample_poses(validation_clips, VALIDATION_POSE_COUNT, rng).astype(np.float16),
    }


if __name__ == "__main__":
    SHARED_ASSET_DIRECTORY.mkdir(exist_ok=True)
    (SHARED_ASSET_DIRECTORY / f"{BANK_NAME}.safetensors").write_bytes(safetensors.numpy.save(build_bank()))
