"""Mutation fuzzer for model, annotation and .pose files: python -m tests.fuzzing [CASES] [FIRST_SEED]

Each case must end in a result or a `SignlensError`, within the time and memory limits. A case depends only on
its seed.
"""

import functools
import io
import json
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import safetensors.numpy

import signlens
from signlens import Reading, Sign, SignlensError
from signlens.core.model_names import resolve_model_path
from signlens.core.parallel import get_cpu_count
from signlens.core.processes import map_in_processes
from signlens.datasets import Annotation, Example, read_dataset
from signlens.datasets.writing import BOX_WRITERS
from signlens.media.pose_files import write_pose_file
from signlens.outputs.formats import render_reading
from signlens.outputs.menu import render_menu_image, render_menu_text
from tests import synthetic_hands
from tests.dataset_files import encode_image
from tests.pose_files import build_hand_components, build_holistic_components, encode_pose_file
from tests.test_elan import format_eaf

TIMEOUT_SECONDS = 20
MAX_MEMORY_BYTES = 3 * 2**30
MODEL_PATHS = [
    resolve_model_path("asl-alphabet"),
    resolve_model_path("isl-emergency"),
    *sorted(Path(__file__).with_name("stored").glob("*.signlens")),
]
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    5,
    1e-300,
    1e308,
    -1e308,
    10**30,
    "",
    "x",
    "\0",
    "\ud800",
    [],
    {},
    [[]],
    "x" * 10**5,
]
EDGE_CASE_TOKENS = [
    *["", "0", "-1", "1e999", "1e308", "nan", "inf", "9" * 5000, "9" * 400, "1e-320", "٣", "²", "0x1", "1_0"],
    *[
        '"',
        "\0",
        "\r",
        "\n",
        "../..",
        "/",
        "\\",
        ".",
        "x" * 5000,
        "[" * 5000,
        "<a>" * 5000,
        "&x;",
        "*a",
        "!!",
        "\\ud800",
    ],
    *['"\\0"', '"\\ud800"', "\u2028", "\x85", "x" * 200_000],
]


def mutate_bytes(content, rng):
    offset = rng.randrange(len(content) + 1)
    length = rng.choice([1, 1, 4, 40, 10**9])
    return (
        content[:offset]
        + rng.choice([b"", rng.randbytes(min(length, 40)), content[offset : offset + length] * 2])
        + content[offset + length :]
    )


def mutate_text(content, rng):
    if rng.random() < 0.25:
        return mutate_bytes(content, rng)
    parts = re.split(r"([\w./\\-]+)", content.decode(errors="replace"))
    for _ in range(rng.choice([1, 1, 2, 4])):
        parts[rng.randrange(len(parts))] = rng.choice([rng.choice(EDGE_CASE_TOKENS), rng.choice(parts)])
    return "".join(parts).encode()


def mutate_json(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.08:
        return rng.choice(
            [
                rng.choice(EDGE_CASE_VALUES),
                value * 2 if isinstance(value, list) else rng.choice(EDGE_CASE_VALUES),
            ]
        )
    key = rng.choice(
        [*value, *(["labels"] * 8 if "labels" in value else [])]
        if isinstance(value, dict)
        else range(len(value))
    )
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_json(value[key], rng)
    return value


def mutate_weights(content, rng):
    assets = safetensors.numpy.load(content)
    values = assets.pop(name := rng.choice(sorted(assets)))
    if rng.random() < 0.9:
        mutations = [
            lambda: values[:-1],
            lambda: values[..., :1],
            lambda: values[:0],
            lambda: values.T,
            lambda: values[None],
            lambda: values > 0,
            lambda: values.astype(np.int8),
            lambda: values.astype(np.complex64),
            lambda: np.full(values.shape, 1e38, np.float32),
        ]
        assets[name] = np.ascontiguousarray(rng.choice(mutations)())
    return safetensors.numpy.save(assets)


@functools.cache
def read_archive_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def reject_constant(name):
    raise ValueError(f"{name} is not valid JSON")


def fuzz_model(directory, rng):
    members = dict(read_archive_members(rng.choice(MODEL_PATHS)))
    name = rng.choice([*members, *["manifest.json"] * 3, None])
    if name == "manifest.json" and rng.random() < 0.9:
        members[name] = json.dumps(mutate_json(json.loads(members[name]), rng)).encode()
    elif name == "weights.safetensors" and rng.random() < 0.8:
        members[name] = mutate_weights(members[name], rng)
    elif name:  # mutate the header, since most of the file is weights
        members[name] = mutate_bytes(members[name][:9000], rng) + members[name][9000:]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for member, content in members.items():
            archive.writestr(zipfile.ZipInfo(member), content)
    archive_bytes = buffer.getvalue()
    (directory / "a.signlens").write_bytes(
        archive_bytes if name else archive_bytes[:-250] + mutate_bytes(archive_bytes[-250:], rng)
    )

    model = signlens.load(directory / "a.signlens")
    image = synthetic_hands.render_hand("L")
    stream = model.stream()
    for frame_index in range(5):
        stream.push(image, frame_index / 5)
    for reading in (stream.finish(), model.read(image)):
        json.loads(render_reading(reading, "json").encode(), parse_constant=reject_constant)
        render_reading(reading, "eaf")
        render_reading(reading, "srt")
    for label in model.manifest.labels:
        render_menu_text(label)
    render_menu_image(model.manifest.labels[:2])


@functools.cache
def create_valid_datasets():
    """Return a mapping from path to content for each data set."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        for box_format, write in BOX_WRITERS.items():
            photos = [
                synthetic_hands.save_image(
                    root / box_format / f"train/{name}.jpg", np.zeros((8, 8, 3), np.uint8)
                )
                for name in "ab"
            ]
            examples = {
                Example(path, (Annotation(path.stem, (0.1, 0.2, 0.6, 0.9)),)): (8, 8) for path in photos
            }
            write(root / box_format / "train", examples, ["a", "b"])
        (root / "yolo/data.yaml").write_text("train: train/\nval: list.txt\nnc: 2\nnames: [a, b]\n")
        (root / "yolo/list.txt").write_text("train/b.jpg\n")
        (root / "voc/metadata.csv").write_text(
            "file_name,signer,split\ntrain/a.jpg,x,train\ntrain/b.jpg,y,test\n"
        )
        signs = [Sign("a", 1, (0, 0, 1, 1), 0.1, 0.5), Sign("b", 1, (0, 0, 1, 1), 0.6, 0.9)]
        for name, text in {
            "v.csv": "start,end,label,signer\n0.1,0:00.5,a,x\n0.6,0.9,b,y\n",
            "v.eaf": re.sub('DATE=".*?"', "", render_reading(Reading(signs=signs), "eaf")),
            "metadata.csv": "file_name,label,start,end\nv.mp4,a,0.1,0.5\nv.mp4,b,0.6,0.9\n",
        }.items():
            (root / name).mkdir()
            (root / name / name).write_text(text)
            synthetic_hands.save_video(
                root / name / "v.mp4", [(np.zeros((16, 16, 3), np.uint8), index / 5) for index in range(6)]
            )
        return [
            {
                path.relative_to(dataset_directory): path.read_bytes()
                for path in sorted(dataset_directory.rglob("*"))
                if path.is_file()
            }
            for dataset_directory in sorted(root.iterdir())
        ]


def create_export_datasets():
    """Return data sets in the formats that signlens reads but does not write."""
    image = {"a.jpg": encode_image()}
    video = {
        "v.mp4": next(files[Path("v.mp4")] for files in create_valid_datasets() if Path("v.mp4") in files)
    }
    tiers = {
        ("RH gloss", "x", ""): [(0, "a", "help"), ("a", 600, "pain")],
        "Parts": [(100, 500, "y")],
        ("LH gloss", "x", "Parts"): [("Parts:y", "help")],
    }
    cvat_shapes = (
        '<box label="a" xtl="1" ytl="1" xbr="5" ybr="5" rotation="9"/>'
        '<polygon label="a" points="1,1;2,5;4,1"/>'
        '<ellipse label="a" cx="4" cy="4" rx="2" ry="1"/>'
    )
    datasets = [
        video | {"v.eaf": format_eaf(tiers, origins=[100])},
        video | {"v.txt": '"#file:///v.mp4 -- offset: 0"\nGloss\tx\t0.1\t100\t0.5\t500\ta\tv.eaf\n'},
        video | {"v.txt": "Begin Time - msec\tEnd Time - msec\tGloss\tNotes\n100\t500\ta\tb\n"},
        image | {"a.xml": f'<annotations><image name="a.jpg" width="8">{cvat_shapes}</image></annotations>'},
        image
        | {"_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,8,8,a,1,1,5,5\n"},
        image | {"_annotations.csv": "a.jpg,1,1,5,5,a\n"},
        image | {"_classes.csv": "filename, a, b\na.jpg, 0, 1\n"},
        image | {"a.txt": "0 .5 .5 .2 .2 .5 .5 2 7", "data.yaml": "names: [a]\nkpt_shape: [1, 3]\n"},
        image
        | {
            "a.txt": "0 .5 .5 .2 .2",
            "o.data": "names = o.names\ntrain = l.txt",
            "o.names": "a",
            "l.txt": "a.jpg",
        },
    ]
    return [
        {Path(name): data.encode() if isinstance(data, str) else data for name, data in files.items()}
        for files in datasets
    ]


def fuzz_dataset(directory, rng, datasets):
    files = dict(rng.choice(datasets))
    name = rng.choice([path for path in files if path.suffix not in (".jpg", ".mp4")])
    mutates_structure = name.suffix == ".json" and rng.random() < 0.6
    files[name] = (
        json.dumps(mutate_json(json.loads(files[name]), rng)).encode()
        if mutates_structure
        else mutate_text(files[name], rng)
    )
    for path, content in files.items():
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_bytes(content)
    dataset = read_dataset(directory)
    for example in dataset.examples:
        example.label.encode()
        assert np.isfinite(
            [
                *(example.span or ()),
                *(value for annotation in example.annotations for value in annotation.box or ()),
            ]
        ).all()
    if any(example.span for example in dataset.examples):
        signlens.evaluate(load_motion_model(), dataset)


load_motion_model = functools.cache(lambda: signlens.load("isl-emergency"))
load_default_model = functools.cache(signlens.load)


@functools.cache
def create_pose_files():
    points = np.full((8, 2, 21, 3), np.nan)
    points[:, 0] = load_default_model().read(synthetic_hands.render_hand("L")).hands[0].points
    hands = encode_pose_file(build_hand_components(points))
    write_pose_file(pose_buffer := io.BytesIO(), load_default_model().read(hands, keep_poses=True).poses)
    version_one = hands.replace(struct.pack("<fIH", 15, 8, 1), struct.pack("<HHH", 15, 8, 1))
    holistic = encode_pose_file(build_holistic_components(points))
    return [hands, pose_buffer.getvalue(), holistic, struct.pack("<f", 0.1) + version_one[4:]]


def fuzz_pose_file(directory, rng):
    content = bytearray(rng.choice(create_pose_files()))
    if rng.random() < 0.25:
        content = mutate_bytes(content, rng)
    else:  # fields are overwritten in place, since a file of another length is refused at once
        body_offset = content.index(
            struct.pack("<H", 8), content.index(b"PINKY_TIP", content.index(b"RIGHT_HAND"))
        )
        for _ in range(rng.choice([1, 1, 3, 200])):
            if rng.random() < 0.25:
                offset = rng.choice([rng.randrange(40), body_offset + rng.randrange(-4, 6)])
                value = struct.pack("<H", rng.choice([0, 1, 2, 21, 65535, rng.randrange(65536)]))
            else:
                offset = len(content) - 4 * rng.randrange(1, (len(content) - body_offset) // 4)
                value = struct.pack(
                    "<f", rng.choice([0, -1, 1e-40, 9e5, -9e5, 3e38, np.inf, -np.inf, np.nan])
                )
            content[offset : offset + len(value)] = value
    (directory / "a.pose").write_bytes(content)
    model = rng.choice([load_default_model, load_motion_model])()
    reading = model.read(directory / "a.pose", keep_poses=True)
    json.loads(render_reading(reading, "json").encode(), parse_constant=reject_constant)
    write_pose_file(io.BytesIO(), reading.poses)


def run_case(seed):
    """Run one case, and describe its failure. Models load slowly, so they are one case in five."""
    directory = Path(tempfile.mkdtemp())
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            if seed % 8 == 4:
                fuzz_pose_file(directory, random.Random(seed))
            elif seed % 5 == 0:
                fuzz_model(directory, random.Random(seed))
            else:
                datasets = create_valid_datasets() if seed % 5 < 3 else create_export_datasets()
                fuzz_dataset(directory, random.Random(seed), datasets)
    except SignlensError as error:
        return (
            "an error line of over 2000 characters" if max(map(len, str(error).splitlines())) > 2000 else None
        )
    except Exception as error:
        project_frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if "site-packages" not in frame.filename
        ]
        last_frame = next(
            (frame for frame in project_frames[::-1] if "signlens" in Path(frame.filename).parts),
            project_frames[-1],
        )
        location = f"{Path(last_frame.filename).name}:{last_frame.lineno}"
        return f"{type(error).__name__} at {location}: {ascii(str(error))[:30]}"
    finally:
        shutil.rmtree(directory)
    return None


def run_case_with_limits(seed):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.alarm(TIMEOUT_SECONDS)
    fault = run_case(seed)
    signal.alarm(0)
    return fault


if __name__ == "__main__":
    case_count, first_seed = map(int, [*sys.argv[1:], *["5000", "0"][len(sys.argv) - 1 :]])
    faults = defaultdict(list)
    for seed, fault in map_in_processes(
        run_case_with_limits, range(first_seed, first_seed + case_count), get_cpu_count()
    ):
        if fault:
            faults["crash or timeout" if isinstance(fault, SignlensError) else fault].append(seed)
    for fault, seeds in sorted(faults.items()):
        print(f"{len(seeds)} times, as with seeds {seeds[:3]}: {fault}")
    sys.exit(f"{len(faults)} distinct failures in {case_count} cases" if faults else 0)
