"""Bounds on the scores of real recordings, with a margin for the differences between bf16 and f32."""

import pytest

import signlens
from signlens.datasets import Dataset, Example, read_dataset
from signlens.media import open_media

# A subset with every signer and pace, to limit the running time.
SPELLED_WORDS = [
    *("a_else", "a_her", "b_cup", "b_test", "b_year"),
    *("c_bead", "c_hack", "c_jingle", "c_name", "c_piano", "c_tap", "c_wax"),
    *("d_horse", "d_kangaroo", "d_lion", "d_monkey", "d_zebra"),
]
SINGLE_LETTERS = ["b_i", "b_j", "b_z", "c_j", "e_z"]


def evaluate_spelling_clips(model, data, names):
    examples = [
        example for example in read_dataset(data / "asl-spelling").examples if example.path.stem in names
    ]
    assert len(examples) == len(names)
    return signlens.evaluate(model, Dataset(examples))


def test_letter_accuracy_of_unseen_signers(model, data):
    scores = signlens.evaluate(model, data / "asl-letters-strangers")
    assert scores.accuracy >= 0.93
    assert scores.signers[scores.worst_signer].accuracy >= 0.88


def test_false_letter_rate_of_people_who_are_not_signing(model, data):
    photos = [Example(path, ()) for path in sorted((data / "not-signing/photos").iterdir())]
    assert signlens.evaluate(model, Dataset(photos)).false_positive_rate <= 4 / 128
    assert len(signlens.Reader([model], parallel=True).read(data / "not-signing/talking.mp4").signs) <= 1


def test_error_rates_of_fingerspelled_words(model, data):
    scores = evaluate_spelling_clips(model, data, SPELLED_WORDS)
    assert scores.character_error_rate <= 0.16
    assert scores.word_error_rate <= 0.48


def test_single_letters_with_strokes(model, data):
    assert evaluate_spelling_clips(model, data, SINGLE_LETTERS).accuracy == 1


def read_mirrored_text(model, path):
    stream = model.stream()
    with open_media(path) as video:
        for frame in video.frames:
            stream.push(frame.image[:, ::-1], frame.timestamp)
    return stream.finish().text


@pytest.mark.parametrize("clip", ["letters/b_z", "words/c_value"])
def test_mirrored_video_gives_the_same_text(model, data, clip):
    assert read_mirrored_text(model, data / f"asl-spelling/{clip}.mp4") == clip.partition("_")[2].upper()


def test_mirroring_does_not_change_a_clip_whose_tracking_is_unstable(model, data):
    path = data / "asl-spelling/letters/c_z.mp4"
    assert read_mirrored_text(model, path) == model.read(path).text


def test_five_examples_per_digit_generalize_to_unseen_signers(data):
    examples = read_dataset(data / "asl-digits").examples
    signers = [example.signer for example in examples]
    train_signers = [signer for signer in dict.fromkeys(signers) if signers.count(signer) == 10][:5]
    model = signlens.train(Dataset([example for example in examples if example.signer in train_signers]))
    test_examples = [example for example in examples if example.signer not in train_signers]
    assert signlens.evaluate(model, Dataset(test_examples[::8])).accuracy >= 0.96


def test_emergency_words_generalize_to_unseen_signers(data):
    """Five training signers, where the documented figure has sixteen."""
    examples = read_dataset(data / "isl-emergency").examples
    train_examples = [example for example in examples if example.signer in ("01", "03", "04", "05", "06")]
    test_examples = [example for example in examples if example.signer in ("07", "08")]
    scores = signlens.evaluate(signlens.train(Dataset(train_examples), scored=0), Dataset(test_examples))
    assert scores.top1_accuracy >= 0.7
    assert scores.word_error_rate <= 0.35


@pytest.mark.parametrize(
    ("name", "example_count", "label_count"),
    [
        ("asl-letters-yolo", 1728, 26),
        ("asl-letters-coco", 30, 19),
        ("bengali-two-hands-voc", 300, 10),
        ("asl-letters-more", 3100, 29),
    ],
)
def test_published_data_set_is_read_without_warnings(data, name, example_count, label_count):
    dataset = read_dataset(data / name)
    assert (len(dataset.examples), len(dataset.labels)) == (example_count, label_count)
    assert (dataset.errors, dataset.warnings) == ([], [])
