"""Text files that list the files of a split: Darknet's train.txt and Pascal VOC's ImageSets."""

from collections import defaultdict
from pathlib import Path

from signlens.core.files import read_text
from signlens.datasets.boxes import warn_of_multiple_splits
from signlens.datasets.dataset import SPLITS, Dataset, Split, find_split_in_name, parse_split
from signlens.datasets.file_index import FileIndex
from signlens.media import SUFFIXES


def read_split_lists(index: FileIndex, dataset: Dataset) -> dict[Path, Split]:
    """Return the split of each media file that a list names."""
    splits_by_path: dict[Path, set[Split]] = defaultdict(set)
    trainval_splits: dict[Path, Split] = {}
    for path in index.list_annotation_files({".txt"}):
        split = find_split_in_name(path.stem)
        if "imagesets" in (name.lower() for name in index.get_directory_names(path)):
            index.used_files.add(path)
            # The lists of one class, such as hand_train.txt, and of other tasks repeat those in Main.
            has_main_list = path.parent.name != "Main" and index.get_file(
                path.parent.parent / "Main" / path.name
            )
            split = None if has_main_list else parse_split(path.stem)
        with dataset.collect_errors():
            if split:
                for media_path in read_path_list(path, index, dataset):
                    splits_by_path[media_path].add(split)
            elif path.stem.lower() == "trainval":
                trainval_splits |= dict.fromkeys(read_path_list(path, index, dataset), "train")
    warn_of_multiple_splits(dataset, (path for path, splits in splits_by_path.items() if len(splits) > 1))
    return trainval_splits | {path: min(splits, key=SPLITS.index) for path, splits in splits_by_path.items()}


def read_path_list(path: Path, index: FileIndex, dataset: Dataset) -> list[Path]:
    """Return the media files that `path` lists, one on each line. Names may contain spaces."""

    def find_file(name: str) -> Path | None:
        resolved_path = index.resolve_path(name, path.parent)
        if resolved_path and resolved_path.suffix.lower() in SUFFIXES:
            return index.add_file(resolved_path)
        return index.find_media_file(name, path, SUFFIXES)

    media_paths, missing_names = [], []
    for line in filter(None, map(str.strip, read_text(path).splitlines())):
        name, _, last_word = line.rpartition(" ")
        # A class id, or VOC's presence flag, may follow the name.
        has_number = last_word.lstrip("-").isdecimal() and name
        if media_path := find_file(line) or (find_file(name.strip()) if has_number else None):
            media_paths.append(media_path)
        else:
            missing_names.append(line)
    if media_paths:
        index.used_files.add(path)
    if path in index.used_files:
        dataset.add_warning(f"{path}: entries that match no file, or several", missing_names)
    return media_paths
