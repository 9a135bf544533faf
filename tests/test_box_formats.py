"""YOLO, Pascal VOC, COCO, CVAT and CSV box annotations."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from signlens.datasets import Annotation, Example, read_dataset
from signlens.datasets.roboflow import correct_roboflow_boxes
from signlens.datasets.writing import BOX_WRITERS
from signlens.media import open_photo
from tests import synthetic_hands
from tests.dataset_files import IMAGE, create_dataset, get_fields, has_warning, write_files

BOX = (0.25, 0.25, 0.75, 0.5)
YOLO_ROW = "0 0.5 0.375 0.5 0.25"


def format_voc(label="010", size=8):
    return (
        f"<annotation><size><width>{size}</width><height>{size}</height></size><object><name>{label}</name>"
        "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>6</xmax><ymax>4</ymax></bndbox></object></annotation>"
    )


def format_coco(annotations=({},), label="A"):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}],
            "categories": [{"id": 0, "name": "unused"}, {"id": 1, "name": label}],
            "annotations": [
                {"image_id": 1, "category_id": 1, "bbox": [2, 2, 4, 2], **a} for a in annotations
            ],
        }
    )


def list_yolo_files(*stems):
    """Return the files of one labelled image for each stem, such as images/train/a."""
    images = {f"{stem}.jpg": IMAGE for stem in stems}
    return images | {f"{stem.replace('images', 'labels')}.txt": YOLO_ROW for stem in stems}


def test_roboflow_yolo_with_polygon_and_background(tmp_path):
    files = {
        "data.yaml": "train: ../missing/images\nnames: [no, 010]\n",
        "train/labels/a.txt": "\ufeff1 0.5 0,5 0.5 0.25\r\n\r\n0 0.1 0.2 0.3 0.2 0.2 0.6\r\n",
        "valid/labels/b.txt": "",
        **dict.fromkeys(["train/images/a.jpg", "valid/images/b.jpg"], IMAGE),
    }
    assert get_fields(create_dataset(tmp_path, files), "annotations", "split") == [
        ((Annotation("010", (0.25, 0.375, 0.75, 0.625)), Annotation("no", (0.1, 0.2, 0.3, 0.6))), "train"),
        ((), "valid"),
    ]
    assert read_dataset(tmp_path / "train").labels == ["010", "no"]


@pytest.mark.parametrize(
    ("row", "kpt_shape"),
    [
        (YOLO_ROW + " 17", None),
        (YOLO_ROW + " 0.93", None),
        (YOLO_ROW + " 0.93 2", None),
        (YOLO_ROW + " 0.4 0.3" * 4, "[4, 2]"),
        (YOLO_ROW + " 0.4 0.3 2" * 4, "[4, 3]"),
        (YOLO_ROW + " 0.4 0.3 2" * 4 + " 17", "[4, 3]"),
        (YOLO_ROW + " 0.4 0.3" * 21, None),
        (YOLO_ROW + " 0.4 0.3 2" * 20 + " 0 0 0", None),
        (YOLO_ROW + " 0.4 0.3 0.87" * 21, None),
        ("0 0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5", None),
        ("0 0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5 17", None),
    ],
)
def test_yolo_row_kinds_give_the_same_box(tmp_path, row, kpt_shape):
    config = "names: [A]\n" + (f"kpt_shape: {kpt_shape}\n" if kpt_shape else "")
    dataset = create_dataset(tmp_path, {"a.jpg": IMAGE, "a.txt": row, "data.yaml": config})
    assert get_fields(dataset, "annotations") == [((Annotation("A", BOX),),)]


def test_yolo_reports_all_errors_in_one_run(tmp_path):
    rows = "0 .5 .5 .2 .2\n7 .5 .5 .2 .2\n0 .5 .5\n0 50 50 20 20\n"
    dataset = create_dataset(
        tmp_path, {"classes.txt": "yes\r\n", "a.png": IMAGE, "a.txt": rows, "b.txt": rows}
    )
    expected = [
        "a.txt:2: class id 7 has no name",
        "a.txt:3: expected",
        "a.txt:4: coordinates",
        "b.txt: its image",
    ]
    assert all(part in error for part, error in zip(expected, dataset.errors, strict=True))


@pytest.mark.parametrize(
    "config_files",
    [
        {"data.yaml": "names: [A]\npath: ds\ntrain: images/1\nval: images/2"},
        {"data.yaml": "names: [A]\npath: /content/ds\ntrain: images/1\nval: images/2\ntest:"},
        {"data.yaml": "names: [A]\npath: C:\\data\\ds\ntrain: images\\1\nval: images\\2"},
        {"data.yaml": "names: [A]\ntrain: [ds/images/0, ds/images/1]\nval:\n  - ds/images/2/"},
        {"hands.yml": "names: {0: A}\ntrain: ../ds/images/1\nval: ../ds/images/2"},
        {
            "data.yaml": "names: [A]\npath: ds\ntrain: x.txt\nval: [y.txt]",
            "ds/x.txt": "./images/1/a b.jpg",
            "ds/y.txt": "data/images/2/a b.jpg",
        },
        {
            "obj.names": "A",
            "train.txt": "data/ds/images/1/a b.jpg",
            "valid.txt": "D:\\ds\\images\\2\\a b.jpg",
        },
        {
            "obj.data": "classes = 1\ntrain = data/x.txt\nvalid = data/y.txt\nnames = data/hands.names\n",
            "hands.names": "A",
            "x.txt": "ds/images/1/a b.jpg",
            "y.txt": "ds/images/2/a b.jpg",
        },
    ],
)
def test_yolo_stated_splits(tmp_path, config_files):
    dataset = create_dataset(tmp_path, list_yolo_files("ds/images/1/a b", "ds/images/2/a b") | config_files)
    assert (get_fields(dataset, "label", "split"), dataset.warnings) == ([("A", "train"), ("A", "valid")], [])


def test_yolo_list_has_precedence_over_directory_name(tmp_path):
    files = {
        "data.yaml": "names: [A]\ntrain: x.txt\nval: y.txt",
        "x.txt": "images/train/a.jpg",
        "y.txt": "images/train/b.jpg",
    }
    dataset = create_dataset(tmp_path, list_yolo_files("images/train/a", "images/train/b") | files)
    assert get_fields(dataset, "split") == [("train",), ("valid",)]


@pytest.mark.parametrize("name", ["", "data.yaml"])
def test_yolo_path_outside_the_config_directory(tmp_path, name):
    files = {"project/data.yaml": "names: [A]\npath: ../ds\ntrain: images/1\nval: images/2"}
    dataset = create_dataset(
        tmp_path, list_yolo_files("ds/images/1/a", "ds/images/2/b") | files, f"project/{name}"
    )
    assert get_fields(dataset, "label", "split") == [("A", "train"), ("A", "valid")]


@pytest.mark.parametrize("entry", ["../valid/images", ".."])
def test_yolo_entry_that_matches_no_image_gets_a_warning(tmp_path, entry):
    files = list_yolo_files("ds/images/a", "other/images/b") | {"ds/data.yaml": f"names: [A]\nval: {entry}"}
    dataset = create_dataset(tmp_path, files, "ds")
    assert get_fields(dataset, "path", "split") == [("a.jpg", None)] and has_warning(dataset, "no split")


def test_yolo_image_in_two_splits_gets_a_warning(tmp_path):
    dataset = create_dataset(
        tmp_path, list_yolo_files("images/a") | {"data.yaml": "names: [A]\ntrain: images\nval: images"}
    )
    assert get_fields(dataset, "split") == [("train",)] and has_warning(dataset, "several splits")


def test_exports_of_several_formats_in_one_directory(tmp_path):
    files = {
        **list_yolo_files("1/images/a", "2/images/a", "3/a"),
        "1/data.yaml": "names: [A]",
        "2/data.yaml": "names: [B]",
        "3/classes.txt": "C",
        "4/Annotations/a.xml": format_voc("D"),
        "5/annotations/instances.json": format_coco(label="E"),
        **dict.fromkeys(["4/JPEGImages/a.jpg", "5/images/a.jpg"], IMAGE),
    }
    dataset = create_dataset(tmp_path, files)
    assert (dataset.errors, dataset.warnings) == ([], [])
    assert [(e.path.relative_to(tmp_path).parts[0], e.label) for e in dataset.examples] == list(
        zip("12345", "ABCDE", strict=True)
    )


def test_named_yaml_is_the_one_that_is_read(tmp_path):
    configs = {"a.yaml": "names: [old]", "b.yaml": "names: [new]"}
    dataset = create_dataset(tmp_path, list_yolo_files("images/a") | configs)
    assert "name one of them" in dataset.errors[0]
    write_files(tmp_path, {"data.yaml": "names: [default]"})
    assert read_dataset(tmp_path / "b.yaml").labels == ["new"]
    dataset = read_dataset(tmp_path)
    assert dataset.labels == ["default"] and has_warning(dataset, "not read", "a.yaml", "b.yaml")


def test_named_coco_file_is_the_one_that_is_read(tmp_path):
    files = {
        "images/a.jpg": IMAGE,
        "annotations/a.json": format_coco(),
        "annotations/b.json": format_coco(label="B"),
    }
    assert "annotate" in create_dataset(tmp_path, files).errors[0]
    assert get_fields(read_dataset(tmp_path / "annotations/b.json"), "label") == [("B",)]


def test_second_format_for_one_image_gets_a_warning_only_if_it_differs(tmp_path):
    files = list_yolo_files("a") | {"a.xml": format_voc("A"), "classes.txt": "A"}
    assert create_dataset(tmp_path, files).warnings == []
    dataset = create_dataset(tmp_path, {"classes.txt": "B"})
    assert dataset.labels == ["A"] and has_warning(dataset, "a.txt", "not used")


def test_yaml_constructs_no_objects(tmp_path):
    config = f"names: !!python/object/apply:os.mkdir ['{tmp_path}/created']"
    create_dataset(tmp_path, {"data.yaml": config, "a.png": IMAGE, "a.txt": ""})
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("size", [8, 0])
def test_voc_with_spaces_and_dots_in_image_sets(tmp_path, size):
    stems = ["my photo 1", "my photo 1.2", "my"]
    files = {
        **{f"JPEGImages/{stem}.jpg": IMAGE for stem in stems},
        **{f"Annotations/{stem}.xml": format_voc(size=size) for stem in stems},
        "ImageSets/Main/trainval.txt": "my\r\nmy photo 1\r\n",
        "ImageSets/Main/val.txt": "my photo 1\r\n",
        "ImageSets/Main/test.txt": "my photo 1.2\r\n",
        "ImageSets/Main/hand_train.txt": "my photo 1 -1\r\n",
    }
    dataset = create_dataset(tmp_path, files)
    assert dict(get_fields(dataset, "path", "split")) == {
        "my.jpg": "train",
        "my photo 1.jpg": "valid",
        "my photo 1.2.jpg": "test",
    }
    assert dataset.examples[0].annotations == (Annotation("010", BOX),) and dataset.warnings == []


def test_xml_entities_are_refused(tmp_path):
    xml = '<!DOCTYPE a [<!ENTITY e "x">]>' + format_voc("&e;")
    assert "entities" in create_dataset(tmp_path, {"a.jpg": IMAGE, "a.xml": xml}).errors[0]


def test_coco_split_and_unknown_category(tmp_path):
    files = {"annotations/instances_val2017.json": format_coco([{}, {"category_id": 5}])}
    dataset = create_dataset(tmp_path, files | dict.fromkeys(["train2017/a.jpg", "val2017/a.jpg"], IMAGE))
    assert dataset.examples == [Example(tmp_path / "val2017/a.jpg", (Annotation("A", BOX),), None, "valid")]
    assert "annotations.1: category 5 has no name" in dataset.errors[0]


@pytest.mark.parametrize(
    ("test_file", "warning"),
    [
        (
            json.dumps(
                {"images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}], "categories": []}
            ),
            "no annotations",
        ),
        (format_coco([]), "no annotations"),
        (format_coco([{"iscrowd": 1}]), "iscrowd"),
    ],
)
def test_coco_image_without_usable_annotations_is_not_background(tmp_path, test_file, warning):
    files = {"train/a.json": format_coco([{"iscrowd": 0}, {"iscrowd": 1}]), "test/a.json": test_file}
    dataset = create_dataset(tmp_path, files | dict.fromkeys(["train/a.jpg", "test/a.jpg"], IMAGE))
    assert get_fields(dataset, "annotations", "split") == [((Annotation("A", BOX),), "train")]
    assert has_warning(dataset, "test/a.json", warning)


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="A" xtl="2" ytl="2" xbr="6" ybr="4"/>',
        '<box label="A" xtl="3" ytl="1" xbr="5" ybr="5" rotation="90.00"/>',
        '<polygon label="A" points="2,2;6,2;4,4"/>',
        '<ellipse label="A" cx="4" cy="3" rx="2" ry="1"/>',
        '<mask label="A" rle="0, 8" left="2" top="2" width="4" height="2"/>',
    ],
)
def test_cvat_shapes_and_subsets(tmp_path, shape):
    xml = (
        f'<annotations><image name="a.jpg" subset="Validation" width="8" height="8">{shape}'
        '<points label="tip" points="1,1"/></image>'
        '<image name="a.jpg" subset="Train" width="8" height="8"><tag label="B"/></image></annotations>'
    )
    images = dict.fromkeys(["images/Train/a.jpg", "images/Validation/a.jpg"], IMAGE)
    dataset = create_dataset(tmp_path, images | {"annotations.xml": xml})
    assert get_fields(dataset, "label", "split") == [("B", "train"), ("A", "valid")]
    assert dataset.examples[1].annotations[0].box == pytest.approx(BOX) and has_warning(dataset, "points")


def test_cvat_tracks(tmp_path):
    boxes = "".join(f'<box frame="{n}" outside="{n}" xtl="2" ytl="2" xbr="6" ybr="4"/>' for n in (0, 1))
    files = {"annotations.xml": f'<annotations><track label="A">{boxes}</track></annotations>'}
    dataset = create_dataset(tmp_path, files | {f"images/frame_00000{n}.PNG": IMAGE for n in (0, 1)})
    assert get_fields(dataset, "path", "annotations") == [("frame_000000.PNG", (Annotation("A", BOX),))]


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.jpg,8,8,A,2,2,6,4\nb.jpg,8,8,,,,,\n",
        "filename;class;xmin;ymin;xmax;ymax\na.jpg;A;0,25;0,25;0,75;0,5\nb.jpg;;;;;\n",
        "\na.jpg,2,2,6,4,A\nb.jpg,,,,,\n",
    ],
)
def test_box_tables(tmp_path, table):
    dataset = create_dataset(
        tmp_path, {"valid/_annotations.csv": table, "valid/a.jpg": IMAGE, "valid/b.jpg": IMAGE}
    )
    assert get_fields(dataset, "annotations", "split") == [((Annotation("A", BOX),), "valid"), ((), "valid")]


def test_one_hot_table(tmp_path):
    table = "filename, A, Unlabeled, b\na.jpg, 0, 0, 1\nb.jpg, 0, 1, 0\n"
    dataset = create_dataset(tmp_path, {"test/_classes.csv": table, "test/a.jpg": IMAGE, "test/b.jpg": IMAGE})
    assert get_fields(dataset, "label", "split") == [("b", "test")] and has_warning(dataset, "b.jpg")


@pytest.mark.parametrize("box_format", ["voc", "coco"])
@pytest.mark.parametrize("tool_applies_orientation", [False, True])
def test_boxes_follow_exif_orientation(tmp_path, box_format, tool_applies_orientation):
    def find_bright_box(image):
        rows, columns = np.nonzero(image[..., 0] > 128)
        corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        return tuple(np.divide(corners, image.shape[1::-1] * 2))

    stored_image = np.zeros((40, 80, 3), np.uint8)
    stored_image[8:16, 8:32] = 255
    image_sizes = {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        path = synthetic_hands.save_image(tmp_path / f"{orientation}.jpg", stored_image, exif=exif)
        displayed = open_photo(path).image if tool_applies_orientation else stored_image
        image_sizes[Example(path, (Annotation("A", find_bright_box(displayed)),))] = displayed.shape[1::-1]
    BOX_WRITERS[box_format](tmp_path, image_sizes, ["A"])
    examples = read_dataset(tmp_path).examples
    assert len(examples) == 8
    for example in examples:
        assert example.annotations[0].box == pytest.approx(find_bright_box(open_photo(example.path).image))


def test_roboflow_box_inflation_is_corrected(tmp_path):
    files = {"data.yaml": "names: [a]"}
    for split in ("train", "valid"):
        files[f"{split}/images/a_jpg.rf.1.jpg"] = IMAGE
        files[f"{split}/labels/a_jpg.rf.1.txt"] = "0 .5 .5 .4 .4\n0 .2 .5 .4 .4\n0 .3 .3 .7 .3 .7 .7\n"
    dataset = create_dataset(tmp_path, files)
    assert correct_roboflow_boxes(dataset) == dataset
    readme = (
        "* Random rotation of between -10 and +10 degrees\n\n"
        "The following transformations were applied to the bounding boxes of each image:\n"
        "* Random shear of between -15° to +15° horizontally\n"
    )
    write_files(tmp_path, {"README.roboflow.txt": readme})
    train, valid = correct_roboflow_boxes(dataset).examples
    max_angle = np.radians(10)
    half_size = 0.2 / ((np.sin(max_angle) + 1 - np.cos(max_angle)) / max_angle)  # the mean of cos + sin
    inner_box, border_box, polygon_box = (annotation.box for annotation in train.annotations)
    assert inner_box == pytest.approx((0.5 - half_size,) * 2 + (0.5 + half_size,) * 2, abs=1e-4)
    assert (border_box[0], polygon_box, valid) == (0, (0.3, 0.3, 0.7, 0.7), dataset.examples[1])
