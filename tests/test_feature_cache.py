"""Integrity and eviction of the feature cache."""

import os
import time

import numpy as np
import pytest

from signlens.core.cache import get_cache_directory, prune_cache
from signlens.datasets import Example
from signlens.datasets.feature_cache import compute_example_digest, evict_features, load_or_compute

CORRUPTIONS = {
    "flipped bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "zeroed block": lambda content: content[:200] + bytes(100) + content[300:],
    "truncated": lambda content: content[:-4],
    "empty": lambda content: b"",
    "no checksum": lambda content: content[32:],
}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def compute_features():
    return {"values": np.arange(1, 101, dtype=np.float32)}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_entry_is_rebuilt(corruption):
    load_or_compute("hands-0", "ab", compute_features)
    (path,) = get_cache_directory("hands-0").iterdir()
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    expected = compute_features()["values"]
    assert np.array_equal(load_or_compute("hands-0", "ab", compute_features)["values"], expected)
    assert np.array_equal(load_or_compute("hands-0", "ab", pytest.fail)["values"], expected)


def test_an_entry_is_invalid_under_another_name():
    load_or_compute("hands-0", "ab", compute_features)
    directory = get_cache_directory("hands-0")
    (directory / "ab").rename(directory / "cd")
    assert load_or_compute("hands-0", "cd", lambda: {"other": np.ones(1)}).keys() == {"other"}


def test_eviction_deletes_spans_and_partial_writes_of_one_file(tmp_path):
    deleted_path, kept_path = tmp_path / "a.mp4", tmp_path / "b.mp4"
    for path in (deleted_path, kept_path):
        path.write_text(path.name)
        for cache_name, span in [("hands-0", None), ("hands-0", (0, 1)), ("frames-0-org/net", (1, 2))]:
            digest = compute_example_digest(Example(path, (), span=span))
            load_or_compute(cache_name, digest, compute_features)
        (get_cache_directory("hands-0") / f"{digest}.0123abcd").touch()
    evict_features(deleted_path)
    remaining_names = [path.name for path in get_cache_directory("").rglob("*") if path.is_file()]
    kept_digest = compute_example_digest(Example(kept_path, ()))
    assert [name.startswith(kept_digest) for name in remaining_names] == [True] * 4


def test_pruning_deletes_only_old_features_and_checkpoints():
    ages = {"hands-0/old": 31, "training/old.safetensors": 31, "training/a.signlens": 31, "hands-0/new": 29}
    paths = [get_cache_directory(name.split("/")[0]) / name.split("/")[1] for name in ages]
    for path, day_count in zip(paths, ages.values(), strict=True):
        path.touch()
        os.utime(path, (0, time.time() - day_count * 24 * 3600))
    prune_cache()
    assert [path.exists() for path in paths] == [False, False, True, True]
