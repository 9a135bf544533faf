"""Rebuilds the bundled isl-emergency: python -m recipes.isl_emergency"""

from recipes.bundling import bundle

DESCRIPTION = (
    "Eight emergency words of Indian Sign Language. It was trained on grey, 5-frames-a-second clips of "
    "hands alone, and has not been tried in a clinic. Do not rely on it where a mistake can harm."
)

bundle("isl-emergency", description=DESCRIPTION, scored=100)
