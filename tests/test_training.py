"""Teaching from photos, and the commands around it, on synthetic hands."""

import shutil

import numpy as np
import pytest

import signlens
from signlens.datasets import pose_extraction, read_dataset
from signlens.media import open_photo
from signlens.pose.features import HandBatch
from signlens.pose.hand_detector import get_hand_detector
from signlens.recognizers.handshape_head import HandshapeHead
from signlens.runtime import Runtime
from tests import synthetic_hands

SHAPES = {"no": "L", "<b>ক": "V", "010": "open"}


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = synthetic_hands.create_label_directories(tmp_path_factory.mktemp("photos"), SHAPES, count=6)
    rows = [f"{label}/{index}.jpg,{label},{'pq'[index % 2]}" for label in SHAPES for index in range(6)]
    (directory / "metadata.csv").write_text("\n".join(["file_name,label,signer", *rows]), encoding="utf-8")
    return directory


@pytest.fixture(scope="module")
def trained_model(dataset_directory):
    return signlens.train(dataset_directory, display={"no": "No!"})


def test_few_photos_teach_a_vocabulary(trained_model):
    texts = [
        trained_model.read(synthetic_hands.render_hand(shape)[:, ::-1]).text
        for shape in [*SHAPES.values(), "Y"]
    ]
    assert texts == ["No!", "<b>ক", "010", ""]
    accuracy = trained_model.manifest.scores[0]
    assert accuracy.value == 1 and accuracy.data.startswith("9 held-out examples, split by signer")


def test_words_in_a_video_are_separated_by_spaces(trained_model, video):
    assert trained_model.read(video).text == "No! <b>ক"


def test_second_training_uses_the_cache_and_gives_the_same_model(
    trained_model, dataset_directory, monkeypatch
):
    monkeypatch.setattr(pose_extraction, "augment_hand_crop", None)
    assets = signlens.train(dataset_directory, display={"no": "No!"}).assets
    assert all(np.array_equal(assets[name], array) for name, array in trained_model.assets.items())


def test_command_states_the_limits_of_its_score(run, tmp_path):
    synthetic_hands.create_label_directories(tmp_path / "data", {"L": "L", "del": "V"})
    result = run("train", tmp_path / "data", "-o", tmp_path / "m.signlens", "--set", "features=landmarks-1")
    assert result.status == 0
    for phrase in ["tells little about other people", "too few", "silence rate", "other signing"]:
        assert phrase in result.out
    manifest = signlens.load(tmp_path / "m.signlens").manifest
    assert manifest.is_fingerspelling and [label.action for label in manifest.labels] == [None, "delete"]


def test_report_shows_a_held_out_mistake(run, dataset_directory, tmp_path):
    directory = shutil.copytree(dataset_directory, tmp_path / "data")
    for index in (0, 1):  # one for each signer
        synthetic_hands.save_image(directory / f"no/{index}.jpg", synthetic_hands.render_hand(None))
    result = run("train", directory, "-o", tmp_path / "m.signlens", "--report", tmp_path / "report")
    assert result.status == 0 and "accuracy 88.9%" in result.out
    assert (tmp_path / "report/report.html").read_text(encoding="utf-8").count("data:image/jpeg") == 1


def test_init_adds_a_sign_and_keeps_the_others(tmp_path):
    model = signlens.train(
        synthetic_hands.create_label_directories(tmp_path, {"rock": "horns"}), init="asl-alphabet"
    )
    texts = [model.read(synthetic_hands.render_hand(shape)).text for shape in ("horns", "L", "V", "Y")]
    assert texts == ["rock", "L", "V", "Y"]
    frames = synthetic_hands.render_spelling(["L", "V", "horns", "Y"])
    assert model.read(synthetic_hands.save_video(tmp_path / "a.mp4", frames)).text == "LV rock Y"


def test_labels_that_mirror_each_other_stay_distinct(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(5):
        synthetic_hands.save_image(
            tmp_path / f"right/{index}.png", synthetic_hands.render_random_hand("L", rng)
        )
        synthetic_hands.save_image(
            tmp_path / f"left/{index}.png", synthetic_hands.render_random_hand("L", rng)[:, ::-1]
        )
    model = signlens.train(synthetic_hands.create_label_directories(tmp_path, {"other": "V"}))
    images = [synthetic_hands.render_hand(shape)[:, ::x_step] for shape in "LV" for x_step in (1, -1)]
    assert [model.read(image).text for image in images] == ["right", "left", "other", "other"]


def test_second_hand_distinguishes_two_signs(tmp_path):
    def render_pair(shape, angle):
        left = synthetic_hands.render_hand(shape, position=(0.72, 0.6), image_size=(720, 400), angle=angle)[
            :, ::-1
        ]
        return synthetic_hands.render_hand(
            "L",
            position=(0.7, 0.55),
            image_size=(720, 400),
            angle=angle,
            background=np.ascontiguousarray(left),
        )

    for shape in ("open", "V"):
        for index, angle in enumerate(np.linspace(-0.2, 0.2, 6)):
            synthetic_hands.save_image(tmp_path / f"with {shape}/{index}.png", render_pair(shape, angle))
    model = signlens.train(tmp_path)
    for shape in ("open", "V"):
        assert [sign.label for sign in model.read(render_pair(shape, 0)).signs] == [f"with {shape}"]


def test_second_hand_search_finds_touching_hands(data):
    detector = get_hand_detector(Runtime())
    images = [
        open_photo(example.path).image
        for example in read_dataset(data / "bengali-two-hands-voc").examples[::10]
    ]
    pair_count = sum(len(detector.detect_hands(image, search_second_hand=True)) == 2 for image in images)
    assert pair_count >= 0.7 * len(images)


def test_data_without_hands_suggests_a_detector(tmp_path):
    with pytest.raises(signlens.SignlensError, match=r"no hand.*LabelImg.*--arch detector"):
        signlens.train(synthetic_hands.create_label_directories(tmp_path, {"a": "L", "glove": None}))


def test_every_error_is_reported_before_training(run, dataset_directory, tmp_path):
    directory = shutil.copytree(dataset_directory, tmp_path / "data")
    (directory / "no/0.jpg").write_text("broken")
    (directory / "no/1.jpg").unlink()
    result = run("train", directory, "-o", tmp_path / "m.signlens")
    assert result.status == 1 and "metadata.csv:3: " in result.err and "0.jpg: " in result.err
    assert not (tmp_path / "m.signlens").exists()


@pytest.mark.parametrize(
    ("option", "expected"), [("--arch=x", "hands"), ("--set=x=1", "look_share"), ("--set=views=x", "integer")]
)
def test_unknown_choice_lists_the_valid_ones(run, dataset_directory, tmp_path, option, expected):
    result = run("train", dataset_directory, "-o", tmp_path / "m.signlens", option)
    assert result.status == 2 and expected in result.err


def test_check_finds_each_kind_of_fault(run, tmp_path):
    directory = tmp_path / "data"
    synthetic_hands.create_label_directories(directory / "train", {"a": "L", "b": "V", "c": "Y"}, count=8)
    synthetic_hands.save_image(directory / "train/a/wrong.png", synthetic_hands.render_hand("Y"))
    synthetic_hands.save_image(
        directory / "test/b/near.png", open_photo(directory / "train/b/1.jpg").image // 2
    )
    shutil.copy(directory / "train/b/0.jpg", directory / "test/b/same.jpg")
    (directory / "train/c/broken.jpg").touch()
    result = run("check", directory, "--sheet", tmp_path / "sheet.png")
    assert result.status == 1 and "broken.jpg: the file is empty" in result.err
    assert f"Likely wrong label: 1\n  {directory}/train/a/wrong.png looks like c" in result.out
    assert "Duplicate across splits: 1" in result.out and "Near duplicate across splits: 1" in result.out
    assert (tmp_path / "sheet.png").exists()


@pytest.mark.parametrize("output_format", ["yolo", "voc", "coco"])
def test_labelled_copy_is_read_back(run, trained_model, tmp_path, output_format):
    directory = synthetic_hands.create_label_directories(tmp_path / "unseen", SHAPES, count=3, seed=1)
    rows = [f"{label}/{index}.jpg,{label},r" for label in SHAPES for index in range(3)]
    (directory / "metadata.csv").write_text("\n".join(["file_name,label,signer", *rows]), encoding="utf-8")
    assert "model-labelled" in run("label", directory, "-o", tmp_path / "out", "-f", output_format).out
    copy = read_dataset(tmp_path / "out")
    assert [(example.label, example.signer) for example in copy.examples] == [
        (example.label, "r") for example in read_dataset(directory).examples
    ]
    assert (copy.errors, copy.warnings) == ([], [])
    scores = signlens.evaluate(trained_model, copy)
    # Re-encoding can move a synthetic hand's landmarks, and so one of the nine boxes.
    assert scores.map50 == pytest.approx(1) and scores.map50_95 > 0.8


def test_box_margins_are_learnt_and_stray_boxes_found(run, dataset_directory, tmp_path):
    run("label", dataset_directory, "-o", tmp_path / "out")
    for path in (tmp_path / "out").glob("0*.txt"):
        class_index, x, y, width, height = map(float, path.read_text().split())
        path.write_text(f"{class_index:.0f} {x} {y} {1.5 * width} {height}")
    margins = signlens.train(tmp_path / "out", steps=20).manifest.config.box_margins
    assert margins == pytest.approx((0.7, 0.2, 0.7, 0.2), abs=0.15)
    path.write_text("0 0.9 0.5 0.5 0.5")
    assert "Box outside the picture: 1" in run("check", tmp_path / "out").out


def test_a_second_hand_alone_does_not_imply_the_two_handed_sign(model):
    poses = {label.name: 100 * np.array(label.pose[0]) + 500 for label in model.manifest.labels}
    left_hand, absent = poses["B"] * (-1, 1, 1) + (1200, 0, 0), np.full((21, 3), np.nan)
    signs = {name: [poses[name], absent] for name in "ACEKOSUW"} | {"both": [poses["B"], left_hand]}
    rng = np.random.default_rng(0)
    photos = [
        signlens.Clip(np.array([hands]) + rng.normal(0, 2, (2, 21, 3)), label)
        for label, hands in [*signs.items()] * 3
    ]
    trained = signlens.train(photos, scored=0)

    right_hands = HandBatch(np.array([right for right, _ in signs.values()]), np.ones(9), np.ones(9))
    head = HandshapeHead(trained.manifest, trained.assets)
    logits = head.compute_logits(right_hands, np.tile(left_hand, (9, 1, 1)))
    assert [trained.labels[index] for index in logits[:, :-1].argmax(axis=1)] == [*signs]
