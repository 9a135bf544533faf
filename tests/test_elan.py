"""Reading and writing of ELAN files."""

import itertools
from pathlib import PurePosixPath, PureWindowsPath
from xml.etree import ElementTree

import pytest

from signlens import Reading, Sign
from signlens.datasets import read_dataset
from signlens.outputs.elan import format_media_url
from signlens.outputs.formats import render_reading
from tests.dataset_files import VIDEO, create_dataset, get_fields, has_warning, write_files

HELP, DOCTOR = (0, 1000, "help"), (1500, 2500, "doctor")
EXPECTED_SPANS = [("help", (0, 1)), ("doctor", (1.5, 2.5))]


def format_eaf(tiers, media=("v.mp4",), origins=()):
    """`tiers` maps a name, or (name, participant, parent), to annotations.

    An annotation is (start, end, value), where a string names an unaligned slot, or (parent ID, value).
    Its ID is TIER:VALUE, or TIER:START if the value is empty.
    """
    slots, body = {}, ""
    for key, annotations in tiers.items():
        name, participant, parent = key if isinstance(key, tuple) else (key, "", "")
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{participant}" PARENT_REF="{parent}">'
        for *times, value in annotations:
            if len(times) == 1:
                tag, attributes = "REF_ANNOTATION", f'ANNOTATION_REF="{times[0]}"'
            else:
                slots |= {
                    f"ts{time}": "" if isinstance(time, str) else f'TIME_VALUE="{time}"' for time in times
                }
                tag, attributes = (
                    "ALIGNABLE_ANNOTATION",
                    'TIME_SLOT_REF1="ts{}" TIME_SLOT_REF2="ts{}"'.format(*times),
                )
            body += f'<ANNOTATION><{tag} ANNOTATION_ID="{name}:{value or times[0]}" {attributes}>'
            body += f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></{tag}></ANNOTATION>"
        body += "</TIER>"
    header = "".join(
        f'<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/x/{url}" '
        f'RELATIVE_MEDIA_URL="./{url}" TIME_ORIGIN="{origin}"/>'
        for url, origin in itertools.zip_longest(media, origins, fillvalue=0)
    )
    time_order = "".join(f'<TIME_SLOT TIME_SLOT_ID="{slot_id}" {value}/>' for slot_id, value in slots.items())
    content = f"<HEADER>{header}</HEADER><TIME_ORDER>{time_order}</TIME_ORDER>{body}"
    return f"<ANNOTATION_DOCUMENT>{content}</ANNOTATION_DOCUMENT>"


def read_tiers(root, tiers, **options):
    return create_dataset(root, {"v.mp4": VIDEO, "v.eaf": format_eaf(tiers)}, **options)


@pytest.mark.parametrize(
    ("eaf_name", "link", "video_name"),
    [
        ("a.eaf", "b.mp4", "b.mp4"),
        ("eaf/a.eaf", "../My Videos/b.mp4", "My Videos/b.mp4"),
        ("a.eaf", "My%20Videos/b%201.mp4", "My Videos/b 1.mp4"),
        ("a.eaf", "100%25.mp4", "100%25.mp4"),
        ("eaf/a.eaf", "b.mpg", "videos/b.mp4"),
        ("renamed.eaf", "b.mp4", "renamed.mp4"),
    ],
)
def test_linked_video_and_time_origin(tmp_path, eaf_name, link, video_name):
    eaf = format_eaf({"Gloss": [HELP]}, ["sound.wav", link], [100, 4600])
    dataset = create_dataset(tmp_path, {eaf_name: eaf, video_name: VIDEO})
    assert [(e.path, e.span) for e in dataset.examples] == [(tmp_path / video_name, (4.6, 5.6))]
    assert (dataset.errors, dataset.warnings) == ([], [])


def test_named_eaf_is_the_one_that_is_read(tmp_path):
    files = {f"eaf/{a[2]}.eaf": format_eaf({"Gloss": [a]}, ["../v.mp4"]) for a in (HELP, DOCTOR)}
    assert get_fields(create_dataset(tmp_path, files | {"v.mp4": VIDEO}, "eaf/help.eaf"), "label") == [
        ("help",)
    ]


def test_video_of_another_session_is_not_used(tmp_path):
    eaf = format_eaf({"Gloss": [HELP]}, ["camera.mp4"])
    dataset = create_dataset(tmp_path, {"1/a.eaf": eaf, "1/camera.mp4": VIDEO, "2/b.eaf": eaf})
    assert dataset.errors == [f"{tmp_path}/2/b.eaf: its video (camera.mp4) is missing"]


def test_unannotated_video_is_not_labelled_by_the_corpus_directory(tmp_path):
    files = {"a.eaf": format_eaf({"Gloss": [HELP]}), "videos/v.mp4": VIDEO, "videos/w.mp4": VIDEO}
    dataset = create_dataset(tmp_path, files | {"pain/x.mp4": VIDEO})
    assert dataset.labels == ["help", "pain"] and has_warning(dataset, "no label", "w.mp4")


def test_empty_eaf_keeps_the_directory_label(tmp_path):
    dataset = create_dataset(tmp_path, {"help/v.eaf": format_eaf({"Gloss": []}), "help/v.mp4": VIDEO})
    assert dataset.labels == ["help"] and has_warning(dataset, "v.eaf: has no annotation")


@pytest.mark.parametrize(
    ("right", "left"),
    [
        ("RH-IDgloss", "LH-IDgloss"),
        ("GlossR S1", "GlossL S1"),
        ("Gloss DH", "Gloss NDH"),
        ("dominant hand gloss", "non-dominant hand gloss"),
        ("RightHandIDgloss", "LeftHandIDgloss"),
        ("RHgloss", "LHgloss"),
        ("gloss", "gloss_left"),
        ("RH", "LH"),
    ],
)
def test_two_handed_sign_is_read_once(tmp_path, right, left):
    tiers = {
        left: [(50, 1000, "help")],
        right: [(0, 900, "help"), DOCTOR],
        "Translation": [(0, 2500, "A sentence")],
    }
    dataset = read_tiers(tmp_path, tiers)
    assert get_fields(dataset, "label", "span") == EXPECTED_SPANS
    assert dataset.warnings == ["ELAN tiers not used (see --set tier=NAME): Translation"]


def test_simultaneous_signs_keep_the_dominant_hand(tmp_path):
    dataset = read_tiers(
        tmp_path, {"LH-gloss": [(0, 1000, "point"), DOCTOR], "RH-gloss": [HELP, (3000, 4000, "pain")]}
    )
    assert get_fields(dataset, "label") == [("help",), ("doctor",), ("pain",)]
    assert has_warning(dataset, "point at 0 s in LH-gloss")


TWO_SIGNERS = {("Gloss S1", "ana", ""): [HELP], ("Gloss S2", "ben", ""): [(0, 1000, "pain")]}


def test_each_signer_is_read_from_their_video(tmp_path):
    eaf = format_eaf(TWO_SIGNERS, ["r_S2.mp4", "r_S1.mp4"], [2000, 0])
    dataset = create_dataset(tmp_path, {"r.eaf": eaf, "r_S1.mp4": VIDEO})
    assert get_fields(dataset, "label") == [("help",)] and has_warning(dataset, "r_S2.mp4 is missing")
    assert get_fields(create_dataset(tmp_path, {"r_S2.mp4": VIDEO}), "path", "signer", "span") == [
        ("r_S1.mp4", "ana", (0, 1)),
        ("r_S2.mp4", "ben", (2, 3)),
    ]


def test_two_signers_may_overlap_in_one_video(tmp_path):
    assert get_fields(read_tiers(tmp_path, TWO_SIGNERS), "label", "signer") == [
        ("help", "ana"),
        ("pain", "ben"),
    ]


def test_two_signers_with_unidentifiable_videos_are_an_error(tmp_path):
    files = {"r.eaf": format_eaf(TWO_SIGNERS, ["x.mp4", "y.mp4"]), "x.mp4": VIDEO, "y.mp4": VIDEO}
    assert "cannot determine which of x.mp4, y.mp4" in create_dataset(tmp_path, files).errors[0]


@pytest.mark.parametrize("names", [("Gloss A", "Gloss B"), ("Gloss", "Gloss-English"), ("Tier 1", "Tier 2")])
def test_ambiguous_tiers_need_the_tier_setting(tmp_path, names):
    tiers = dict(zip(names, [[HELP], [DOCTOR]], strict=True))
    assert f"--set tier=NAME from: {', '.join(names)}" in read_tiers(tmp_path, tiers).errors[0]
    assert read_dataset(tmp_path, tier=names[1]).labels == ["doctor"]
    assert read_dataset(tmp_path, tier=f"{names[0].upper()},*{names[1][-1]}").labels == ["doctor", "help"]
    assert "no tier matches other" in read_dataset(tmp_path, tier="other").errors[0]


def test_empty_gloss_tier_does_not_select_the_translation(tmp_path):
    dataset = read_tiers(tmp_path, {"Gloss": [], "Translation": [(0, 900, "A sentence")]})
    assert dataset.examples == [] and "Translation" in dataset.errors[0]


def test_child_tiers_inherit_times_and_participant(tmp_path):
    tiers = {
        ("Gloss", "", "Parts"): [("Parts:x", "help"), ("Parts:y", "doctor")],
        ("Parts", "", "Segments"): [("Segments:1000", "x"), ("Segments:1000", "y")],
        ("Segments", "ana", ""): [(1000, 3000, "")],
    }
    assert get_fields(read_tiers(tmp_path, tiers), "label", "signer", "span") == [
        ("help", "ana", (1, 2)),
        ("doctor", "ana", (2, 3)),
    ]


def test_unaligned_slots_are_interpolated_within_their_tier(tmp_path):
    tiers = {
        "Utterance": [(0, 3000, "A sentence")],
        "Notes": [(100, 200, "blink")],
        ("Gloss", "", "Utterance"): [(0, "a", "help"), ("a", "b", "doctor"), ("b", 3000, "pain")],
    }
    assert get_fields(read_tiers(tmp_path, tiers), "span") == [((0, 1),), ((1, 2),), ((2, 3),)]


def test_empty_annotation_is_skipped_with_its_tier_and_time(tmp_path):
    dataset = read_tiers(tmp_path, {"Gloss": [HELP, (1000, 1500, ""), DOCTOR]})
    assert get_fields(dataset, "label", "span") == EXPECTED_SPANS
    assert has_warning(dataset, "tier Gloss", "1 to 1.5 s")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "v.txt",
            "Gloss\t\t00:00:00.000\t0.0\t00:00:01.000\t1.0\t00:00:01.000\t1.0\thelp\n"
            "Gloss\t\t00:00:01.500\t1.5\t00:00:02.500\t2.5\t00:00:01.000\t1.0\tdoctor\n"
            'Translation\t\t00:00:00.000\t0.0\t00:00:02.500\t2.5\t00:00:02.500\t2.5\t"Help, he said\n',
        ),
        ("v.txt", "Gloss\t01\t0\t1000\thelp\r\nGloss\t01\t1500\t2500\tdoctor\r\n"),
        ("v.txt", '"Gloss"\t"0.0"\t"1.0"\t"help"\n"Gloss"\t"1.5"\t"2.5"\t"doctor"\n'),
        ("v.txt", "Gloss\tEnd Time - msec\tBegin Time - msec\nhelp\t1000\t0\ndoctor\t2500\t1500\n"),
        ("v.tsv", "0.0\t1.0\thelp\n1.5\t2.5\tdoctor"),
        ("v.csv", '"Gloss","P1",0.0,1.0,1.0,"help"\n"Gloss","P1",1.5,2.5,1.0,"doctor"\n'),
        (
            "v.txt",
            "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\tLH-gloss\tRH-gloss\tNotes\n"
            "0.0\t1.0\t1.0\thelp\thelp\t\n1.5\t2.5\t1.0\t\tdoctor\tfast\n",
        ),
        ("v.txt", "Anfangszeit - msec\tDauer - msec\tGlosse\n0\t1000\thelp\n1500\t1000\tdoctor\n"),
        (
            "export.txt",
            "Gloss\t0.0\t1.0\thelp\tv.eaf\tC:/x/v.eaf\nGloss\t1.5\t2.5\tdoctor\tv.eaf\tC:/x/v.eaf\n",
        ),
        (
            "export.txt",
            '"#file:///C:/x/v.mp4 -- offset: 0"\n\nGloss\t0.0\t1.0\thelp\nGloss\t1.5\t2.5\tdoctor\n',
        ),
    ],
)
def test_tab_delimited_export(tmp_path, name, text):
    dataset = create_dataset(tmp_path, {"v.mp4": VIDEO, name: text})
    assert get_fields(dataset, "label", "span") == EXPECTED_SPANS
    assert read_dataset(tmp_path / name).examples == dataset.examples


def test_export_with_a_media_offset(tmp_path):
    def read_export(start):
        text = f'"#file:///x/v.mp4 -- offset: 4000"\n\nGloss\t{start}.0\t{start + 1}.0\thelp\n'
        return create_dataset(tmp_path, {"v.mp4": VIDEO, "v.txt": text})

    assert get_fields(read_export(1), "span") == [((5, 6),)]
    assert "may or may not include the media offset" in read_export(5).errors[0]


def test_eaf_has_precedence_over_its_export(tmp_path):
    write_files(tmp_path, {"v.txt": "Gloss\t0.0\t1.0\tstale\n"})
    dataset = read_tiers(tmp_path, {"Gloss": [HELP]})
    assert dataset.labels == ["help"] and has_warning(dataset, "not read", "v.txt")


@pytest.mark.parametrize(
    ("output_name", "expected"), [("My Videos", "./é #1%.mp4"), ("results", "../My Videos/é #1%.mp4")]
)
def test_written_eaf_links_to_its_video_without_escapes(tmp_path, output_name, expected):
    video = write_files(tmp_path, {"My Videos/é #1%.mp4": VIDEO}) / "My Videos/é #1%.mp4"
    reading = Reading(source=str(video), signs=[Sign("help", 1, (0, 0, 1, 1), 0.5, 1)])
    text = render_reading(reading, "eaf", tmp_path / output_name)
    descriptor = ElementTree.fromstring(text).find("HEADER/MEDIA_DESCRIPTOR")
    assert (descriptor.get("MEDIA_URL"), descriptor.get("RELATIVE_MEDIA_URL")) == (
        f"file://{video}",
        expected,
    )
    dataset = create_dataset(tmp_path / output_name, {"a.eaf": text})
    assert get_fields(dataset, "path", "label", "span") == [(video.name, "help", (0.5, 1))]


def test_media_urls_of_each_platform():
    assert format_media_url(PurePosixPath("/home/a b.mp4")) == "file:///home/a b.mp4"
    assert format_media_url(PureWindowsPath(r"C:\My Videos\a.mp4")) == "file:///C:/My Videos/a.mp4"
    assert format_media_url(PureWindowsPath(r"\\server\share\a.mp4")) == "file://server/share/a.mp4"
