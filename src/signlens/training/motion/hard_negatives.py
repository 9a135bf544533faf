"""Near misses of the taught signs, which become background exemplars.

The negative bank rarely holds a sign that differs from a taught one only in its movement or in one finger.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from signlens.core.manifest import Label
from signlens.core.poses import PoseSequence
from signlens.training.augmentation.sequence import change_handshape, freeze_sequence, oscillate_sequence
from signlens.training.instances import LabeledInstance
from signlens.training.motion.views import hold_hands, remove_faces

MAX_MOVEMENT_NEGATIVE_COUNT = 80
"""Over all labels, but at least one for each."""
MAX_HANDSHAPE_NEGATIVE_COUNT = 48
"""Over all labels. A large vocabulary gets none, since its signs bound each other."""
MAX_HANDSHAPE_NEGATIVES_PER_LABEL = 16
_GOLDEN_ANGLE = 2.4  # radians; its multiples cover all directions evenly
_FINGER_COUNT = 4  # without the thumb, whose position varies too much between signers


def synthesize_hard_negatives(
    instances: Sequence[LabeledInstance], labels: Sequence[Label], uses_face: bool
) -> Iterator[tuple[int, PoseSequence]]:
    """Yield each negative with the index of the instance that it was made from."""
    rng = np.random.default_rng(0)
    indices_by_label = defaultdict(list)
    for index in rng.permutation(len(instances)).tolist():
        indices_by_label[instances[index].label].append(index)
    max_movement_count = max(1, MAX_MOVEMENT_NEGATIVE_COUNT // len(labels))
    finger_round_count = MAX_HANDSHAPE_NEGATIVE_COUNT // len(labels) // _FINGER_COUNT
    handshape_count = min(MAX_HANDSHAPE_NEGATIVES_PER_LABEL, _FINGER_COUNT * finger_round_count)
    for label in labels:
        if label.is_background or not (indices := indices_by_label[label.name]):
            continue
        signs, typical_signs = [], []
        for index in indices[:MAX_MOVEMENT_NEGATIVE_COUNT]:
            clip = instances[index].clip or hold_hands(instances[index].hands, uses_face)
            sign = clip.sequence[clip.start : clip.stop]
            signs.append((index, sign if uses_face else remove_faces(sign)))
            if bool(label.motion) == (clip.compute_motion_score() > 1):
                typical_signs.append(signs[-1])
        for count, (index, sign) in enumerate(typical_signs[:max_movement_count]):
            hold = freeze_sequence(sign, rng)
            yield index, hold if label.motion else oscillate_sequence(hold, count * _GOLDEN_ANGLE)
        for count in range(handshape_count):
            index, sign = signs[count % len(signs)]
            yield index, _change_finger(sign, count, rng)


def _change_finger(sign: PoseSequence, variant: int, rng: Generator) -> PoseSequence:
    """Consecutive values of `variant` cycle through the fingers, and then through the hands."""
    visibilities = sign.is_present.mean(axis=0)
    sides = np.flatnonzero(visibilities >= min(0.5, visibilities.max()))
    round_index, finger = divmod(variant, _FINGER_COUNT)
    return change_handshape(sign, sides[round_index % len(sides)], 1 + finger, rng)
