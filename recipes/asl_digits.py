"""Rebuilds the bundled asl-digits: python -m recipes.asl_digits

It learns to reject the letters that look like no digit, so that it can run beside asl-alphabet.
"""

import string
from dataclasses import replace

import numpy as np

import signlens
from recipes.asl_alphabet.assembly import EmbeddedPoses, create_typical_pose, load_embedded_poses, train_model
from recipes.asl_alphabet.corpus import build_training_set
from recipes.asl_alphabet.poses import LabeledPoses
from recipes.asl_alphabet.sources import (
    LETTER_BY_DIGIT,
    STATIC_LETTERS,
    VIEW_COUNTS,
    list_credits,
    load_letters,
)
from recipes.data import DATA
from recipes.figures import PHOTO_MEASURES, check_photos
from signlens.core.manifest import Label, Manifest, Score
from signlens.core.model_names import BUNDLED_MODEL_DIRECTORY
from signlens.datasets import read_dataset
from signlens.recognizers.handshape_head import HandsConfig

DESCRIPTION = "ASL digits 0 to 9, held still. Trained on school students' hands before a white wall."
STEP_COUNT = 2400
HELD_OUT_SIGNER_COUNT = 35


def build_digits(held_out_signers: list[str]) -> signlens.Model:
    digits, embeddings = load_embedded_poses(["asl-digits"])
    is_kept = ~np.isin(digits.signers, held_out_signers)
    digits, embeddings = digits[is_kept], embeddings[is_kept]
    letters = load_letters()
    letters = letters[letters.signers != "asl-digits"]
    digit_by_letter = {letter: digit for digit, letter in LETTER_BY_DIGIT.items()}
    lookalikes = letters.select_labels(list(digit_by_letter))
    lookalikes = replace(lookalikes, labels=np.array([digit_by_letter[label] for label in lookalikes.labels]))
    other_letters = letters.select_labels(
        [letter for letter in STATIC_LETTERS if letter not in digit_by_letter]
    )
    training_set = build_training_set(
        LabeledPoses.concatenate([digits, lookalikes]), None, other_letters.poses
    )
    photographs = digits[:: VIEW_COUNTS["asl-digits"] + 1]
    manifest = Manifest(
        name="asl-digits",
        description=DESCRIPTION,
        config=HandsConfig(embedding_weight=0.3, temperature=0.85),
        labels=[
            Label(name=name, pose=create_typical_pose(photographs.select_labels(name).poses))
            for name in string.digits
        ],
        is_fingerspelling=True,
        threshold=0.25,
        credits=list_credits(),
    )
    return train_model(
        manifest, training_set, EmbeddedPoses(digits, embeddings, digits.compute_weights()), STEP_COUNT
    )


def main() -> None:
    examples = read_dataset(DATA / "asl-digits").examples
    # Consecutive IDs, since neighbors may be one person.
    held_out_signers = sorted({example.signer or "" for example in examples})[-HELD_OUT_SIGNER_COUNT:]
    held_out = [example for example in examples if example.signer in held_out_signers]
    model = build_digits(held_out_signers)
    data = f"{len(held_out)} photos of {HELD_OUT_SIGNER_COUNT} held-out signers of asl-digits"
    scores = [
        Score(measure=measure, value=round(float(is_correct.mean()), 4), data=data)
        for measure, is_correct in zip(PHOTO_MEASURES, check_photos(model, held_out), strict=True)
    ]
    print(scores)
    model = signlens.Model(model.manifest.model_copy(update={"scores": scores}), model.assets)
    model.save(BUNDLED_MODEL_DIRECTORY / "asl-digits.signlens")


if __name__ == "__main__":
    main()
