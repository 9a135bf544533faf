"""Spelling by signers whom no network has seen. The decoder's rules and constants are chosen on it."""

import string
from pathlib import Path

import numpy as np

import signlens
from recipes.asl_alphabet.animation import FPS, Animation
from recipes.asl_alphabet.corpus import build_folds
from recipes.asl_alphabet.sources import STATIC_LETTERS, load_letters
from recipes.asl_alphabet.synthesis import synthesize_word
from signlens.core.mlp import Mlp
from signlens.core.poses import RIGHT, PoseSequence, fit_to_image
from signlens.recognizers.handshape_head import MASKED_LOGIT

RATES_BY_PACE = {"slow": (0.3, 1), "steady": (1, 3), "fluent": (3, 7), "single": (0.3, 2)}
WORD_LIST = Path(signlens.__file__).parent / "web" / "words.txt"

SpelledWord = tuple[str, PoseSequence]


def build_validation_set(word_count: int) -> tuple[signlens.Model, dict[str, list[SpelledWord]]]:
    """Return asl-alphabet with the validation fold's classifier, and `word_count` words for each pace."""
    ((corpus, mlp),) = build_folds(load_letters(), 1)
    rng = np.random.default_rng(0)
    words = [word for word in WORD_LIST.read_text().upper().split() if word.isalpha()]
    spelled_words = {}
    for pace, rates in RATES_BY_PACE.items():
        texts = rng.choice(list(string.ascii_uppercase) if pace == "single" else words, word_count).tolist()
        spelled_words[pace] = [
            (text, _convert_to_poses(synthesize_word(corpus, text, rng.uniform(*rates), rng)))
            for text in texts
        ]
    return _replace_classifier(signlens.load(), mlp), spelled_words


def _convert_to_poses(animation: Animation) -> PoseSequence:
    points = np.full((len(animation.points), 2, 21, 3), np.nan, np.float32)
    points[animation.is_visible, RIGHT] = animation.points[animation.is_visible]
    return fit_to_image(PoseSequence.from_points(points, np.arange(len(points)) / FPS))


def _replace_classifier(model: signlens.Model, mlp: Mlp) -> signlens.Model:
    """`mlp` predicts STATIC_LETTERS and the background. The other labels are never predicted."""
    columns = [*map(model.manifest.get_class_index, STATIC_LETTERS), -1]
    weight = np.zeros((len(mlp.weights[-1]), len(model.manifest.labels) + 1), np.float32)
    bias = np.full(len(model.manifest.labels) + 1, MASKED_LOGIT, np.float32)
    weight[:, columns], bias[columns] = mlp.weights[-1], mlp.biases[-1]
    assets = Mlp((*mlp.weights[:-1], weight), (*mlp.biases[:-1], bias)).to_assets("landmark_mlp")
    return signlens.Model(model.manifest, model.assets | assets)
