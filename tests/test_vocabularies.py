"""Recording, editing, training and deleting vocabularies, over HTTP."""

import csv
import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import signlens
from signlens.core.cache import get_cache_directory
from signlens.datasets import read_dataset
from signlens.web.vocabularies import Recording, VocabularyStore
from tests import synthetic_hands
from tests.serving import (
    STORED_VOCABULARY_DIRECTORY,
    ServerProcess,
    copy_stored_vocabulary,
    encode_jpeg,
    upload_example,
)

STORED_SHAPES = {"=left": "L", "paz ✌": "V"}
STORED_SIGNERS = {"Zoë", "ben"}


@pytest.fixture
def api(server):
    with server.create_client() as client:
        yield client


@pytest.fixture
def stored(server):
    return copy_stored_vocabulary(server.data_directory)


def create_vocabulary(api, name="Desk"):
    return api.post("vocabularies", json={"name": name}).json()["id"]


def get_vocabulary(api, vocabulary_id="stored"):
    return next(item for item in api.get("vocabularies").json() if item["id"] == vocabulary_id)


def get_model_labels(api, model_id="stored"):
    models = {model["id"]: model for model in api.get("models").json()["models"]}
    return {sign["label"] for sign in models[model_id]["signs"]} if model_id in models else None


def create_photo(shape, seed):
    return encode_jpeg(synthetic_hands.render_random_hand(shape, np.random.default_rng(seed)))


def list_cached_digests():
    return {path.name[:32] for path in get_cache_directory("").rglob("*")}


def compute_digest(content):
    return hashlib.sha256(content).hexdigest()[:32]


def test_format_1_vocabulary_opens_whole(api, stored):
    info = get_vocabulary(api)
    assert (info["name"], info["base"], info["folder"]) == ("Front desk", None, str(stored))
    assert (info["is_trained"], info["is_outdated"], info["error"]) == (True, False, None)
    assert sorted((example["label"], example["signer"]) for example in info["examples"]) == sorted(
        2 * [(label, signer) for label in STORED_SHAPES for signer in STORED_SIGNERS]
    )
    for example in info["examples"]:
        content = api.get(f"vocabularies/stored/examples/{example['file_name']}").content
        assert api.post("read?model=stored", content=content).json()["text"] == example["label"]
    assert all(
        path.read_bytes() == (stored / path.name).read_bytes()
        for path in STORED_VOCABULARY_DIRECTORY.iterdir()
    )


def test_partial_writes_are_recovered_at_startup(tmp_path):
    directory = tmp_path / "desk-0a0b0c"
    synthetic_hands.save_image(directory / "0123456789abcdef.jpg", synthetic_hands.render_hand("L"))
    (directory / ".vocabulary.json").write_text('{"format":1,"name":"Desk","base":"asl-digits"}')
    expected_table = (
        "file_name,label,signer,note\n0123456789abcdef.jpg,'=help,ana,dim\nold\\mine.jpg,pain,bo,\n"
    )
    (directory / "metadata.csv").write_text(expected_table + "ffffffffffffffff.jpg,half deleted,ana,\n")
    (directory / ".01234567.jpg").write_bytes(b"\xff\xd8")
    (vocabulary,) = VocabularyStore(tmp_path).list_vocabularies()
    assert (vocabulary.metadata.name, vocabulary.metadata.base) == ("Desk", "asl-digits")
    assert vocabulary.list_recordings() == [Recording("0123456789abcdef.jpg", "=help", "ana")]
    assert (directory / "metadata.csv").read_text() == expected_table
    assert not (directory / ".01234567.jpg").exists()


def test_two_servers_share_one_data_directory(server, api, stored):
    with ServerProcess(server.data_directory) as other_server, other_server.create_client() as other_api:
        assert get_model_labels(other_api) == set(STORED_SHAPES)
        vocabulary_id = create_vocabulary(api)
        content = create_photo("L", 0)

        def upload_photo(client):
            return upload_example(client, vocabulary_id, content, "x", "Zoë").status_code

        with ThreadPoolExecutor(6) as executor:
            assert list(executor.map(upload_photo, [api, other_api] * 15)) == [201] * 30
        assert len(get_vocabulary(other_api, vocabulary_id)["examples"]) == 30
        assert api.delete("people", params={"signer": "Zoë"}).json() == []
        assert not list((server.data_directory / vocabulary_id).glob("*.jpg"))
        assert other_api.get("models/stored/file").content == api.get("models/stored/file").content
        api.delete("vocabularies/stored")
        assert get_model_labels(other_api) is None


def test_deleting_a_person_removes_every_copy_and_retrains(api, stored, run):
    assert run("check", stored).status == 0
    assert list(get_cache_directory("sheets").iterdir())
    # A kill during an upload leaves the photo in a temporary directory.
    (stored / ".signlens-tmp-00").mkdir()
    (stored / ".signlens-tmp-00.lock").touch()
    (stored / ".signlens-tmp-00/0123456789abcdef.jpg").write_bytes(b"\xff\xd8")
    assert api.post("vocabularies/stored/model", json={}).status_code == 200
    digests = {signer: set() for signer in STORED_SIGNERS}
    for example in get_vocabulary(api)["examples"]:
        digests[example["signer"]].add(compute_digest((stored / example["file_name"]).read_bytes()))
    assert list_cached_digests() >= digests["Zoë"]
    previous_model = (stored / "model.signlens").read_bytes()

    assert api.delete("people", params={"signer": "Zoë"}).json() == []
    assert {compute_digest(path.read_bytes()) for path in stored.rglob("*.jpg")} == digests["ben"]
    assert list_cached_digests() >= digests["ben"] and not list_cached_digests() & digests["Zoë"]
    assert not list(get_cache_directory("sheets").iterdir())
    assert not [path for path in stored.iterdir() if "Zoë".encode() in path.read_bytes()]
    assert (stored / "model.signlens").read_bytes() != previous_model
    assert signlens.load(stored / "model.signlens").read(synthetic_hands.render_hand("L")).text == "=left"


@pytest.mark.parametrize("table", [b"\xff\x00\x81", b"label\nx\n", b"file_name,label\na.jpg,b,c,d\n"])
def test_unreadable_table_affects_only_its_vocabulary(server, api, table):
    broken_id, intact_id = create_vocabulary(api, "Broken"), create_vocabulary(api, "Intact")
    upload_example(api, intact_id, create_photo("L", 0), "x")
    table_path = server.data_directory / broken_id / "metadata.csv"
    table_path.write_bytes(table)
    assert "metadata.csv" in get_vocabulary(api, broken_id)["error"]
    assert len(get_vocabulary(api, intact_id)["examples"]) == 1
    assert upload_example(api, broken_id, create_photo("L", 0), "x").status_code == 422
    (failure,) = api.delete("people", params={"signer": "ana"}).json()
    assert "Broken" in failure and table_path.read_bytes() == table
    assert get_vocabulary(api, intact_id)["examples"] == []
    assert api.delete(f"vocabularies/{broken_id}").status_code == 204 and not table_path.parent.exists()


def test_damaged_vocabulary_file_does_not_hide_a_person(api, stored):
    (stored / ".vocabulary.json").write_text("{")
    for signer in STORED_SIGNERS:
        assert api.delete("people", params={"signer": signer}).json() == []
    assert [path.name for path in stored.glob("[!.]*")] == ["metadata.csv"]


def test_table_is_safe_in_excel_and_names_stay_text(server, api):
    vocabulary_id = create_vocabulary(api, "../Desk")
    names = [("../x", "'@bo"), ("=1+1", "Zoë"), ("<img onerror=alert(1)>", "-a, b")]
    for seed, (label, signer) in enumerate(names):
        assert upload_example(api, vocabulary_id, create_photo("L", seed), label, signer).status_code == 201
    directory = server.data_directory / vocabulary_id
    text = (directory / "metadata.csv").read_text(encoding="utf-8")
    assert text.startswith("\N{BYTE ORDER MARK}")
    assert not [cell for row in csv.reader(text.splitlines()) for cell in row if cell[0] in "=+-@"]
    assert {(example.label, example.signer) for example in read_dataset(directory).examples} == set(names)
    response = api.get(f"vocabularies/{vocabulary_id}/examples/..%2F{vocabulary_id}%2Fmetadata.csv")
    assert response.status_code == 404


def test_invalid_examples_and_names_are_rejected_in_plain_words(server, api, tmp_path):
    vocabulary_id = create_vocabulary(api)
    frames = synthetic_hands.render_spelling("L")
    short_clip = synthetic_hands.save_video(tmp_path / "short.mp4", frames[:2]).read_bytes()
    photo = create_photo("L", 0)
    for content, content_type, label, expected in [
        (encode_jpeg(synthetic_hands.render_hand(None)), "image/jpeg", "x", "No hand was seen."),
        (b"junk", "image/jpeg", "x", "The recording"),
        (short_clip, "video/mp4", "x", "The recording is too short"),
        (photo, "image/jpeg", " ", "A name cannot be blank."),
        (photo, "image/jpeg", "a\nb", "A name cannot contain a tab"),
        (photo, "image/jpeg", "a" * 61, "A name can have at most 60 characters."),
    ]:
        response = upload_example(api, vocabulary_id, content, label, content_type=content_type)
        assert response.status_code == 422 and response.json()["detail"].startswith(expected)
    assert [path.name for path in (server.data_directory / vocabulary_id).iterdir()] == [".vocabulary.json"]
    assert api.post("vocabularies", json={"name": " DESK "}).status_code == 409
    other_id = create_vocabulary(api, "Other")
    assert api.patch(f"vocabularies/{other_id}", json={"name": "desk"}).status_code == 409
    assert api.patch(f"vocabularies/{other_id}", json={"name": "OTHER"}).json()["name"] == "OTHER"


def test_model_is_outdated_by_changes_and_kept_for_people_it_never_saw(api, stored):
    model_content = (stored / "model.signlens").read_bytes()
    example = upload_example(api, "stored", create_photo("Y", 0), "new", "visitor").json()
    assert get_vocabulary(api)["is_outdated"]
    assert api.delete(f"vocabularies/stored/examples/{example['file_name']}").status_code == 204
    assert not get_vocabulary(api)["is_outdated"]
    assert (stored / "model.signlens").read_bytes() == model_content

    assert api.patch("vocabularies/stored", json={"base": "asl-digits"}).json()["is_outdated"]
    assert api.patch("vocabularies/stored", json={"name": "Hall"}).json()["base"] == "asl-digits"
    assert api.patch("vocabularies/stored", json={"base": "stored"}).status_code == 422
    assert not api.post("vocabularies/stored/model", json={"base": "asl-digits"}).json()["is_outdated"]
    assert get_model_labels(api) == {*STORED_SHAPES, *"0123456789"}


def test_deleting_the_last_example_of_a_trained_person_retrains(api, stored):
    model_content = (stored / "model.signlens").read_bytes()
    for example in get_vocabulary(api)["examples"]:
        if example["signer"] == "ben":
            assert (stored / "model.signlens").read_bytes() == model_content
            api.delete(f"vocabularies/stored/examples/{example['file_name']}")
    info = get_vocabulary(api)
    assert {example["signer"] for example in info["trained_examples"]} == {"Zoë"} and not info["is_outdated"]
    assert (stored / "model.signlens").read_bytes() != model_content


def test_renamed_and_deleted_signs_change_the_model(api, stored):
    api.patch("vocabularies/stored/signs", params={"label": "=left"}, json={"name": "el"}).raise_for_status()
    assert get_model_labels(api) == {"el", "paz ✌"}
    assert api.delete("vocabularies/stored/signs", params={"label": "=left"}).status_code == 404
    assert api.delete("vocabularies/stored/signs", params={"label": "paz ✌"}).status_code == 204
    assert get_model_labels(api) == {"el"} and len(list(stored.glob("*.jpg"))) == 4
    api.delete("vocabularies/stored/signs", params={"label": "el"})
    assert get_model_labels(api) is None


def test_people_are_renamed_and_merged(api, stored):
    model_content = (stored / "model.signlens").read_bytes()
    assert api.patch("people", params={"signer": "ben"}, json={"name": "Ben"}).json() == []
    assert not get_vocabulary(api)["is_outdated"]
    assert (stored / "model.signlens").read_bytes() == model_content
    assert api.patch("people", params={"signer": "Zoë"}, json={"name": "Ben"}).json() == []
    assert [example["signer"] for example in get_vocabulary(api)["trained_examples"]] == ["Ben"] * 8
    api.delete("people", params={"signer": "Ben"})
    assert get_model_labels(api) is None


def test_merging_vocabularies_moves_every_example(api, stored):
    target_id = create_vocabulary(api)
    upload_example(api, target_id, create_photo("Y", 0), "why")
    (stored / "notes.txt").write_text("mine")
    assert "notes.txt" in api.post("vocabularies/stored/merge", json={"target": target_id}).json()["detail"]
    (stored / "notes.txt").unlink()
    assert api.post("vocabularies/stored/merge", json={"target": "stored"}).status_code == 422
    expected = {
        (stored / example["file_name"]).read_bytes(): example["label"]
        for example in get_vocabulary(api)["examples"]
    }
    info = api.post("vocabularies/stored/merge", json={"target": target_id}).json()
    assert not stored.exists()
    assert {
        Path(info["folder"], example["file_name"]).read_bytes(): example["label"]
        for example in info["examples"]
    } == expected | {create_photo("Y", 0): "why"}
