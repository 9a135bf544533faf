"""Compares exported graphs with signlens, for docs/export.md: python -m recipes.export_figures [MODEL...]"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import signlens
from recipes.data import DATA
from recipes.doc_tables import update_table
from signlens.outputs.exporting import export_model
from tests.exported_graphs import ExportedGraph, compare_probabilities

# By model: a data set, and the stride over its videos.
DATASETS = {
    "asl-alphabet": ("asl-spelling", 3),
    "asl-digits": ("home-gestures", 17),
    "isl-emergency": ("isl-emergency", 7),
    "asl-words": ("asl-words-popsign", 4),
}


def measure_parity(name: str, directory: Path) -> list[str]:
    model = signlens.load(name)
    export_model(model.manifest, model.assets, directory)
    graph = ExportedGraph(directory)
    dataset_name, stride = DATASETS[name]
    same_classes, same_signs = [], []
    for path in sorted((DATA / dataset_name).rglob("*.mp4"))[::stride]:
        poses = signlens.extract_poses(path)
        expected, actual = compare_probabilities(model, graph, poses)
        # A word graph's outputs are signs, so a different count makes them all differ.
        is_same = len(expected) == len(actual) and expected.argmax(axis=1) == actual.argmax(axis=1)
        same_classes += np.broadcast_to(is_same, max(len(expected), len(actual))).tolist()
        labels = graph.decode_labels(graph.run_poses(graph.resample(poses))["probabilities"])
        same_signs.append(labels == [sign.label for sign in model.read(poses).signs])
    return [
        f"`{name}`",
        f"{len(same_signs)} of `{dataset_name}`",
        f"{np.mean(same_classes):.2%} of {len(same_classes):,}",
        f"{np.mean(same_signs):.0%}",
    ]


if __name__ == "__main__":
    for model_name in sys.argv[1:] or DATASETS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            row = measure_parity(model_name, Path(temporary_directory))
        update_table("export.md", "parity", ["Model", "Videos", "Same class", "Same signs"], [row])
