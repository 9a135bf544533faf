"""The asl-words model, which signlens finds through the entry point group `signlens.models`."""

from pathlib import Path

MODEL_PATH = Path(__file__).with_name("asl-words.signlens")
