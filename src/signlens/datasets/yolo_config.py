"""The files that give YOLO data its class names and splits: data.yaml, obj.data and classes.txt."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import yaml

from signlens.core.errors import SignlensError
from signlens.core.files import is_existing_path, read_text
from signlens.datasets.dataset import Dataset, Split, find_split, parse_split
from signlens.datasets.file_index import IMAGE_SUFFIXES, FileIndex, get_absolute_path
from signlens.datasets.split_lists import read_path_list
from signlens.datasets.tables import read_text_if_valid

_YAML_SUFFIXES = (".yaml", ".yml")
_STANDARD_YAML_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")


@dataclass(eq=False)
class YoloConfig:
    path: Path
    labels: dict[int, str]
    """By class id."""
    keypoint_value_count: int | None = None
    """The product of `kpt_shape`."""
    splits: dict[Path, set[Split]] = field(default_factory=lambda: defaultdict(set))
    """The splits that it states for each image."""
    has_missing_entries: bool = False
    source_files: list[Path] = field(default_factory=list)
    """The other files that it was read from."""

    @property
    def precedence(self) -> int:
        """Lower is preferred, among configurations that apply to the same image."""
        if self.path.name.lower() in _STANDARD_YAML_NAMES:
            return 0
        return 2 if is_name_list(self.path) else 1


def is_name_list(path: Path) -> bool:
    return path.suffix.lower() in (".names", ".labels") or path.name.lower() == "classes.txt"


def read_yolo_configs(index: FileIndex, dataset: Dataset) -> list[YoloConfig]:
    """Read every configuration, and add the files that they name outside the root to `index`."""
    paths = index.list_annotation_files({*_YAML_SUFFIXES, ".data", ".names", ".labels", ".txt"})
    root = index.root.resolve()
    # The root may be one split, whose data.yaml is in the parent directory.
    parent_paths = [root.parent / name for name in _STANDARD_YAML_NAMES if parse_split(root.name)]
    configs = []
    for path in paths if index.is_restricted else [*paths, *filter(Path.is_file, parent_paths)]:
        try:
            if path.suffix.lower() in _YAML_SUFFIXES and _is_yolo_yaml(path, index):
                configs.append(_read_yaml_config(path, index, dataset, may_add_files=path in paths))
            elif path.suffix.lower() == ".data":
                configs += _read_darknet_config(path, index, dataset)
            elif is_name_list(path):
                configs.append(YoloConfig(path, _read_name_list(path)))
        except SignlensError as error:
            index.used_files.add(path)
            dataset.errors.append(str(error))
    return configs


def _is_yolo_yaml(path: Path, index: FileIndex) -> bool:
    if path == index.named_file:
        return True
    text = read_text(path) if path.name.lower() in _STANDARD_YAML_NAMES else read_text_if_valid(path)
    return bool(re.search(r"""(?im)(^|[{,]) *["']?names["']? *:""", text))


def _read_yaml_config(path: Path, index: FileIndex, dataset: Dataset, *, may_add_files: bool) -> YoloConfig:
    try:
        # BaseLoader builds only strings, lists and dicts, so `no` and `010` keep their spelling.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}:{mark.line + 1}" if mark else path
        raise SignlensError(
            f"{location}: invalid YAML ({getattr(error, 'problem', 'unreadable')})"
        ) from error
    values = {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    config = YoloConfig(path, _parse_names(values.get("names"), path))
    if shape := values.get("kpt_shape"):
        if not isinstance(shape, list) or not re.fullmatch(r"\d{1,4} [23]", " ".join(map(str, shape))):
            raise SignlensError(f"{path}: kpt_shape must be [points, 2] or [points, 3]")
        config.keypoint_value_count = int(shape[0]) * int(shape[1])
    base = values.get("path")
    for key, value in values.items():
        if split := parse_split(key):
            for entry in value if isinstance(value, list) else [value]:
                if isinstance(entry, str) and entry not in ("", "null", "~"):
                    entry_path = _resolve_entry(entry, path.parent, base if isinstance(base, str) else "")
                    _add_split_entry(config, split, entry_path, index, dataset, may_add_files=may_add_files)
    return config


def _read_darknet_config(path: Path, index: FileIndex, dataset: Dataset) -> list[YoloConfig]:
    """Read `key = value` lines. Returns no configuration if `names` is not the path of a file."""
    values = dict(re.findall(r"(?m)^ *(\w+) *= *(\S.*?) *$", read_text_if_valid(path)))
    names_path = _resolve_entry(values.get("names", ""), path.parent)
    if not names_path or not names_path.is_file():
        return []
    config = YoloConfig(path, _read_name_list(names_path), source_files=[index.add_file(names_path)])
    for key, entry in values.items():
        if split := parse_split(key):
            _add_split_entry(
                config, split, _resolve_entry(entry, path.parent), index, dataset, may_add_files=True
            )
    return [config]


def _parse_names(names: object, path: Path) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(class_id): name for class_id, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", key) and isinstance(name, str) for key, name in names.items()
    ):
        raise SignlensError(f"{path}: `names` must list the labels, as in names: [A, B]")
    return {int(key): name.strip() for key, name in names.items()}


def _read_name_list(path: Path) -> dict[int, str]:
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in lines:
        raise SignlensError(f"{path}:{lines.index('') + 1}: an empty line shifts the class ids after it")
    return dict(enumerate(lines))


def _resolve_entry(entry: str, directory: Path, base: str = "") -> Path | None:
    """Resolve `base`/`entry` against `directory`, dropping leading components until the path exists.

    Exports contain the paths of another machine or working directory, such as /content/ds/train/images,
    data/train.txt or Roboflow's ../train/images.
    """
    stated_path = Path(base.replace("\\", "/"), entry.replace("\\", "/"))
    parts = [part for part in PureWindowsPath(stated_path).parts if part != ".."]
    # Without its split's name, valid/images would match the images of every split.
    min_length = 2 if find_split(parts[-2:-1]) and parts[-1].lower() == "images" else 1
    shortened_paths = [directory.joinpath(*parts[start:]) for start in range(len(parts) - min_length + 1)]
    candidates = [directory / stated_path, *shortened_paths]
    if entry.startswith("..") and not base:  # a sibling export may also have train/images
        candidates = [*shortened_paths[:1], *candidates]
    if entry.strip("./") or base.strip("./"):
        candidates.append(
            directory.parent / stated_path
        )  # relative to the project that holds a config directory
    return next((Path(path) for path in candidates if is_existing_path(path)), None)


def _add_split_entry(
    config: YoloConfig,
    split: Split,
    path: Path | None,
    index: FileIndex,
    dataset: Dataset,
    *,
    may_add_files: bool,
) -> None:
    """Assign `split` to the images below the directory `path`, or to those that the file `path` lists."""
    image_paths = []
    if path and path.is_dir():
        directory = Path(get_absolute_path(path))
        root = Path(get_absolute_path(index.root))
        # An ancestor of the root, such as /, is never one split's directory, and may be huge.
        if directory in root.parents:
            config.has_missing_entries = True
            return
        if may_add_files and not directory.is_relative_to(root):
            index.add_directory(directory)
        prefix = get_absolute_path(directory / "_").removesuffix("_")
        image_paths = [
            image for image in index.list_files(IMAGE_SUFFIXES) if get_absolute_path(image).startswith(prefix)
        ]
    elif path and may_add_files:
        image_paths = read_path_list(index.add_file(path), index, dataset)
    for image_path in image_paths:
        config.splits[image_path].add(split)
    config.has_missing_entries |= not image_paths
