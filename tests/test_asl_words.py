"""The asl-words distribution: its model file, its entry point, and its results on real videos."""

import functools
import json
import tomllib
from importlib.metadata import EntryPoint, EntryPoints

import numpy as np
import pytest

import signlens
from recipes.asl_words.measures import join_clips
from recipes.asl_words.package import MODEL_PATH
from signlens.core import model_names
from signlens.core.packed_motions import unpack_motion

PROJECT_DIRECTORY = MODEL_PATH.parents[2]


@pytest.fixture(scope="module")
def words_model():
    return signlens.load(MODEL_PATH)


@pytest.fixture(scope="module")
def read_video(words_model, data):
    """Reads with both models, and keeps the poses so that each video is tracked once."""
    reader = signlens.Reader([words_model, "asl-alphabet"])
    return functools.cache(lambda name: reader.read(data / name, keep_poses=True))


def set_entry_points(monkeypatch, entries):
    points = EntryPoints(
        EntryPoint(name, value, group) for group, values in entries.items() for name, value in values.items()
    )
    monkeypatch.setattr(model_names, "entry_points", points.select)


def test_entry_point_of_the_distribution_resolves_to_its_model(monkeypatch):
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(PROJECT_DIRECTORY / "src")
    set_entry_points(monkeypatch, project["entry-points"])
    assert "asl-words" in model_names.list_model_names()
    assert model_names.resolve_model_path("asl-words").read_bytes() == MODEL_PATH.read_bytes()


def test_missing_distribution_names_the_install_command(monkeypatch):
    set_entry_points(monkeypatch, {})
    with pytest.raises(signlens.SignlensError, match=r"pip install \./models/asl-words"):
        signlens.load("asl-words")


def test_model_file_has_the_vocabulary_terms_and_drawings(words_model):
    manifest = words_model.manifest
    labels = {label.name: label for label in manifest.labels}
    assert MODEL_PATH.stat().st_size < 15e6 and "No commercial use" in manifest.terms
    assert len(labels) > 1990 and all(name == name.lower() for name in labels)
    assert "mother" in labels["mom"].synonyms
    for label in manifest.labels:
        assert all(label.name in labels[synonym].synonyms for synonym in label.synonyms)

    def get_motion(name):
        return np.array(
            unpack_motion(labels[name], manifest.get_class_index(name), words_model.assets).motion
        )

    father, mother = get_motion("father"), get_motion("mother")  # at the forehead and at the chin
    assert father.shape[1] == 1 and get_motion("book").shape[1] == 2
    assert np.median(father[..., 1]) < np.median(mother[..., 1]) - 0.5


def test_words_and_a_spelled_word_share_one_transcript(words_model, read_video):
    names = ["asl-words-popsign/coffee.mp4", "asl-spelling/words/c_value.mp4", "asl-words-popsign/friend.mp4"]
    clips = [read_video(name).poses for name in [*names, names[-1]]]
    poses, _, _ = join_clips(clips, has_rests=True)
    assert signlens.Reader([words_model, "asl-alphabet"]).read(poses).text == "coffee VALUE friend friend"


def test_command_writes_the_listed_synonym_with_candidates(run, data, tmp_path):
    word_list = tmp_path / "desk.txt"
    word_list.write_bytes(b"\xef\xbb\xbfBike\r\nthank you\r\nhelp\r\n")
    video = data / "asl-words-popsign/bicycle.mp4"
    result = run("read", video, "--model", MODEL_PATH, "--words", word_list, "--format", "json")
    reading = json.loads(result.out)
    assert reading["text"] == "bike" and reading["signs"][0]["synonyms"] == ["bicycle"]
    assert {candidate["label"] for candidate in reading["candidates"]} == {"bike", "thank you", "help"}
