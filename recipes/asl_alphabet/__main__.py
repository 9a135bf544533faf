"""Rebuilds the bundled asl-alphabet: python -m recipes.asl_alphabet

`python -m recipes.figures` then measures it, and stores the scores in it.
"""

from recipes.asl_alphabet.build import build_alphabet
from signlens.core.model_names import BUNDLED_MODEL_DIRECTORY

build_alphabet().save(BUNDLED_MODEL_DIRECTORY / "asl-alphabet.signlens")
