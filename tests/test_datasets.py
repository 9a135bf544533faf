"""Label directories, metadata, splits, and `signlens check`."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from signlens.datasets import Annotation, Example, read_dataset
from signlens.datasets.duplicates import compute_thumbnail
from signlens.datasets.splits import (
    BY_SIGNER,
    BY_SOURCE,
    assign_folds,
    build_groupings,
    select_validation_examples,
)
from signlens.datasets.transcripts import join_spans, tokenize_transcript
from signlens.outputs import text_rendering
from tests import synthetic_hands
from tests.dataset_files import IMAGE, VIDEO, create_dataset, get_fields, has_warning, write_files


def test_label_directories_keep_their_spelling_and_skip_system_files(tmp_path):
    system_files = {"no/.DS_Store": "", "no/Thumbs.db": "", "__MACOSX/no/._a.jpg": "", "README.txt": ""}
    images = {f"{label}/a.JPG": IMAGE for label in ("no", "010", "İ", "train")}
    dataset = create_dataset(tmp_path, images | system_files)
    assert (dataset.labels, len(dataset.examples), dataset.warnings) == (["010", "no", "train", "İ"], 4, [])


@pytest.mark.parametrize(
    "paths",
    [
        ("Train/A/1.png", "val/B/2.png"),
        ("archive/Train/A/1.png", "archive/val/B/2.png"),
        ("A/train/1.png", "B/valid/2.png"),
    ],
)
def test_split_directories_at_any_level(tmp_path, paths):
    dataset = create_dataset(tmp_path, dict.fromkeys(paths, IMAGE))
    assert get_fields(dataset, "label", "split") == [("A", "train"), ("B", "valid")]


def test_split_directory_beside_label_directory_is_ambiguous(tmp_path):
    assert (
        "a split or a sign" in create_dataset(tmp_path, {"train/A/1.png": IMAGE, "B/2.png": IMAGE}).errors[0]
    )


def test_split_lists_apply_to_label_directories(tmp_path):
    files = {"A/1.png": IMAGE, "B/1.png": IMAGE, "train.txt": "A/1.png 0\n", "test.txt": "B\\1.png\n"}
    dataset = create_dataset(tmp_path, files)
    assert (get_fields(dataset, "label", "split"), dataset.warnings) == ([("A", "train"), ("B", "test")], [])
    assert get_fields(read_dataset(tmp_path / "test.txt"), "label", "split") == [("B", "test")]


def test_canonically_equivalent_labels_are_merged(tmp_path):
    for form in ("NFC", "NFD"):
        write_files(tmp_path / form, {f"{unicodedata.normalize(form, 'ğ')}/a.png": IMAGE})
    assert read_dataset([tmp_path / "NFC", tmp_path / "NFD"]).labels == ["ğ"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("help/a.jpg.json", '{"title": "a.jpg"}'),
        ("info.json", '{"images": 2}'),
        ("help/a.xml", "<xmpmeta/>"),
        ("help/a.txt", "A photo of a raised hand"),
        ("labels.csv", "file_name,label\nhelp/a.jpg,stop\n"),
        ("metadata.jsonl", '{"file_name": "help/a.jpg", "label": "stop"}'),
        ("labels.xlsx", ""),
        ("help/b.dng", ""),
        ("loose.jpg", IMAGE),
    ],
)
def test_unused_file_gets_a_warning(tmp_path, name, content):
    dataset = create_dataset(tmp_path, {"help/a.jpg": IMAGE, name: content})
    assert get_fields(dataset, "label") == [("help",)]
    assert has_warning(dataset, Path(name).name)


def test_named_file_of_an_unknown_format_is_an_error(tmp_path):
    dataset = create_dataset(tmp_path, {"help/a.jpg": IMAGE, "info.json": "{}"}, "info.json")
    assert dataset.examples == [] and "info.json: not in a supported annotation format" in dataset.errors[0]


@pytest.mark.parametrize(
    "table",
    [
        "file_name,label,signer\n010/a.png,010,Ana\n",
        "\ufefffile_name,label,signer\r\n010/a.png,010,Ana\r\n",
        "My signs;;\n\nFile Name;LABEL;Signer\n;;\n010\\a.png;10; Ana \n",
        'sep=,\n"signer", "file_name",\n"Ana", "./010/A.PNG",\n',
        "file_name\tlabel\tsigner\r010/a.png\t\tAna\r",
        "path,gloss,subject\n010/a.png,010,Ana\n",
    ],
)
def test_metadata_dialects(tmp_path, table):
    dataset = create_dataset(tmp_path, {"010/a.png": IMAGE, "metadata.csv": table})
    assert (get_fields(dataset, "label", "signer"), dataset.warnings) == ([("010", "Ana")], [])


@pytest.mark.parametrize(
    ("header", "cells", "expected", "unused_columns"),
    [
        ("class,participant,set", "A,ana,test", ("A", "ana", "test"), None),
        ("label,class,notes", "A,B,blurred", ("A", None, None), "class, notes"),
        ("label,set", "A,2", ("A", None, None), "set"),
    ],
)
def test_metadata_synonyms_and_unused_columns(tmp_path, header, cells, expected, unused_columns):
    dataset = create_dataset(
        tmp_path, {"x/a.png": IMAGE, "metadata.csv": f"file_name,{header}\nx/a.png,{cells}\n"}
    )
    assert get_fields(dataset, "label", "signer", "split") == [expected]
    expected_warnings = (
        [f"{tmp_path}/metadata.csv: columns not used: {unused_columns}"] if unused_columns else []
    )
    assert dataset.warnings == expected_warnings


def test_signer_spellings(tmp_path):
    signers = ["Zoë", unicodedata.normalize("NFD", "Zoë"), "Ben", "BEN"]
    table = "file_name,signer\n" + "".join(f"A/{n}.png,{signer}\n" for n, signer in enumerate(signers))
    dataset = create_dataset(tmp_path, {f"A/{n}.png": IMAGE for n in range(4)} | {"metadata.csv": table})
    assert {example.signer for example in dataset.examples} == {"Zoë", "Ben", "BEN"}
    assert has_warning(dataset, "different signers: BEN and Ben")


@pytest.mark.parametrize(
    ("content", "cause"), [(b"start,end,word\n0,1,a\n", "no header"), ("a".encode("utf-16"), "not UTF-8")]
)
def test_unreadable_span_table_is_an_error(tmp_path, content, cause):
    write_files(tmp_path, {"help/v.mp4": VIDEO})
    (tmp_path / "help/v.csv").write_bytes(content)
    assert cause in read_dataset(tmp_path).errors[0]


def test_two_synonyms_of_one_column_are_ambiguous(tmp_path):
    dataset = create_dataset(tmp_path, {"a.png": IMAGE, "metadata.csv": "file,class,gloss\na.png,A,B\n"})
    assert "class and gloss both mean label" in dataset.errors[0]


@pytest.mark.parametrize(
    ("directory", "cell", "expected"),
    [
        *[("1-2", cell, "1-2") for cell in ("02-Jan", "1-Feb", "01. Feb", "1/2/2027", "2027-01-02")],
        ("3-45", "Mar-45", "3-45"),
        ("MARCH1", "01-Mar", "MARCH1"),
        ("1E5", "1.00E+05", "1E5"),
        ("1.50", "1.5", "1.50"),
        ("true", "TRUE", "true"),
        ("-x", "#NAME?", "-x"),
        ("1-2", "one to two", "one to two"),
        ("1-2", "05-Jan", "05-Jan"),
        ("1", "2", "2"),
    ],
)
def test_spreadsheet_conversions_of_a_label_are_undone(tmp_path, directory, cell, expected):
    files = {f"{directory}/a.png": IMAGE, "metadata.csv": f"file_name,label\n{directory}/a.png,{cell}\n"}
    assert create_dataset(tmp_path, files).labels == [expected]


def test_tables_named_after_splits(tmp_path):
    files = {
        **dict.fromkeys(["images/a.png", "images/b.png"], IMAGE),
        "train.csv": "filename,label\na.png,A\n",
        "test.csv": "filename,label\nb.png,B\n",
    }
    assert get_fields(create_dataset(tmp_path, files), "label", "split") == [("A", "train"), ("B", "test")]
    assert get_fields(read_dataset(tmp_path / "test.csv"), "label", "split") == [("B", "test")]


def test_named_table_replaces_metadata_csv(tmp_path):
    files = {
        "a.png": IMAGE,
        "metadata.csv": "file_name,label\na.png,old\n",
        "b.csv": "file_name,label\na.png,new\n",
    }
    assert create_dataset(tmp_path, files, "b.csv").labels == ["new"]
    assert read_dataset(tmp_path / "metadata.csv").labels == ["old"]


def test_all_invalid_rows_are_reported_with_line_numbers(tmp_path):
    table = "file_name,label\na.png,A\n\nmissing.png,A\nb.png,\na.png,B\na.png,A,x\n"
    errors = create_dataset(tmp_path, {"a.png": IMAGE, "b.png": IMAGE, "metadata.csv": table}).errors
    assert sorted(error.removeprefix(f"{tmp_path}/metadata.csv:") for error in errors) == [
        "4: missing.png is missing",
        "5: no label",
        "6: a.png is listed twice, with different values",
        "7: 3 cells under a header of 2",
    ]


def test_control_character_in_label_is_an_error(tmp_path):
    (error,) = create_dataset(
        tmp_path, {"a.png": IMAGE, "metadata.csv": "file_name,label\na.png,A\x1b[0m\n"}
    ).errors
    assert "a.png: the label 'A\\x1b[0m' has a control character" in error


def test_transcript_column(tmp_path):
    table = "file_name,label,transcript\na.mp4,,help thank you\nb.mp4,HI,H I\nc.mp4,help,\n"
    dataset = create_dataset(
        tmp_path, {"a.mp4": VIDEO, "b.mp4": VIDEO, "c.mp4": VIDEO, "metadata.csv": table}
    )
    assert get_fields(dataset, "label", "transcript", "is_continuous") == [
        ("help thank you", ("help", "thank", "you"), True),
        ("HI", ("H", "I"), True),
        ("help", None, False),
    ]


def test_tokenize_transcript_prefers_the_longest_label():
    tokens = ["thank", "you", "you", "unknown", "thank"]
    assert tokenize_transcript(tokens, ["you", "thank you"]) == ("thank you", "you", "unknown", "thank")


def test_join_spans_gives_one_transcript_for_each_signer(tmp_path):
    table = "start,end,label,signer\n3,4,doctor,ana\n1,2,help,ana\n1,5,pain,ben\n"
    joined = join_spans(create_dataset(tmp_path, {"v.mp4": VIDEO, "v.csv": table}).examples)
    assert [(example.signer, example.span, example.transcript) for example in joined] == [
        ("ana", (1, 4), ("help", "doctor")),
        ("ben", (1, 5), ("pain",)),
    ]


def create_noise_thumbnails(examples):
    rng = np.random.default_rng(0)
    return {
        example: compute_thumbnail(rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
        for example in examples
    }


@given(st.lists(st.tuples(st.sampled_from("ABC"), st.sampled_from("pqrstu")), min_size=8), st.integers(0, 9))
def test_no_signer_is_in_two_folds(pairs, seed):
    examples = [
        Example(Path(f"{index}.jpg"), (Annotation(label),), signer)
        for index, (label, signer) in enumerate([*pairs, ("A", "z")])
    ]
    grouping = build_groupings(examples, create_noise_thumbnails(examples))[0]
    first, second = assign_folds(grouping, 2, seed)
    assert grouping.kind == BY_SIGNER and first and second and {*first, *second} == set(examples)
    assert not {example.signer for example in first} & {example.signer for example in second}


def test_near_duplicates_are_in_one_group():
    names = [f"{source}_jpg.rf.{copy}.jpg" for source in range(5) for copy in range(3)]
    examples = [Example(Path(name), (Annotation("A"),)) for name in [*names, "bright.jpg", "dark.jpg"]]
    similar_thumbnails = {
        examples[-2]: compute_thumbnail(synthetic_hands.render_hand("L")),
        examples[-1]: compute_thumbnail(synthetic_hands.render_hand("L") // 2),
    }
    groupings = build_groupings(examples, create_noise_thumbnails(examples) | similar_thumbnails)
    assert sorted(map(len, groupings[0].groups)) == [2, 3, 3, 3, 3, 3]
    validation_examples, kind = select_validation_examples(groupings, 0)
    assert kind == BY_SOURCE and validation_examples in groupings[0].groups


@pytest.fixture
def valid_directory(tmp_path):
    return synthetic_hands.save_image(tmp_path / "data/ক/a.png", synthetic_hands.render_hand("L")).parents[1]


def test_check_json_lists_examples_in_upright_pixels(run, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    synthetic_hands.save_image(tmp_path / "a.jpg", np.zeros((40, 80, 3), np.uint8), exif=exif)
    synthetic_hands.save_video(
        tmp_path / "v.mp4", [(np.zeros((16, 16, 3), np.uint8), n / 5) for n in range(6)]
    )
    files = {
        "a.txt": "0 .5 .5 .5 .5\n",
        "classes.txt": "A\n",
        "v.csv": "start,end,label\n0.2,0.8,help\n",
        "metadata.csv": "file_name,signer,split\na.jpg,,\nv.mp4,P1,train\nmissing.jpg,,\n",
    }
    result = run("check", write_files(tmp_path, files), "--format", "json")
    output = json.loads(result.out)
    assert list(output) == ["examples", "errors", "warnings"]
    image = {"path": "a.jpg", "label": "A", "signer": None, "split": None, "start": None, "end": None}
    video = {"path": "v.mp4", "label": "help", "signer": "P1", "split": "train", "start": 0.2, "end": 0.8}
    assert output["examples"] == [image | {"boxes": [[10, 20, 30, 60]]}, video | {"boxes": []}]
    assert (result.status, output["errors"]) == (1, [f"{tmp_path}/metadata.csv:4: missing.jpg is missing"])
    assert f"no hand: {tmp_path}/a.jpg" in output["warnings"]


def test_check_does_not_report_success_with_an_unread_file(run, valid_directory):
    assert "Nothing wrong" in run("check", valid_directory).out
    result = run("check", write_files(valid_directory, {"labels.json": "[]"}))
    assert result.status == 0 and "labels.json" in result.out and "Nothing wrong" not in result.out


def test_check_succeeds_without_a_font(run, valid_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(text_rendering, "_has_glyph", lambda font, character: character.isascii())
    text_rendering.render_text.cache_clear()
    result = run("check", valid_directory, "--sheet", tmp_path / "sheet.png")
    text_rendering.render_text.cache_clear()
    assert result.status == 0
    assert Image.open(tmp_path / "sheet.png").width > 100


def test_check_sheet_follows_the_overwrite_rule(run, valid_directory, tmp_path):
    sheet = write_files(tmp_path, {"sheet.png": "the user's file"}) / "sheet.png"
    result = run("check", valid_directory, "--sheet", sheet)
    assert result.status != 0 and "--overwrite" in result.err and sheet.read_text() == "the user's file"
    assert run("check", valid_directory, "--sheet", sheet, "--overwrite").status == 0
    assert run("check", valid_directory, "--sheet", sheet).status == 0
    assert run("check", valid_directory, "--sheet", valid_directory / "ক/a.png", "--overwrite").status == 2
