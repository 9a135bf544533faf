"""An index of a data set's files, which resolves the paths that annotation files contain."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath

from signlens.core.files import is_existing_path, list_files
from signlens.datasets.dataset import Split, find_split, find_split_in_name, get_label_key
from signlens.media import POSE_SUFFIX, SUFFIXES, photos

IMAGE_SUFFIXES = frozenset(photos.SUFFIXES)
SEQUENCE_SUFFIXES = frozenset(SUFFIXES - photos.SUFFIXES)
"""Of every kind of media that has a time axis, and can therefore have spans."""


class FileIndex:
    """Lookups ignore letter case and Unicode composition, as Windows and macOS do."""

    def __init__(self, root: Path, named_file: Path | None = None) -> None:
        self.root = root
        self.named_file = named_file
        """The annotation file that the user named as the data set."""
        self.is_restricted = named_file is not None
        """Whether `list_annotation_files` returns only `named_file`."""
        self.used_files: set[Path] = set()
        """The files that a reader has read or reported. The others get a warning."""
        self._files_by_path: dict[str, Path] = {}
        self._files_by_folded_path: dict[str, Path] = {}
        self._media_by_stem: dict[str, list[Path]] = defaultdict(list)
        self.add_directory(root)

    def add_directory(self, directory: Path) -> None:
        for path in list_files(directory):
            self.add_file(path)

    def add_file(self, path: Path) -> Path:
        """Add `path` if it is new, and return the index's spelling of it."""
        key = get_absolute_path(path)
        if key not in self._files_by_path:
            self._files_by_path[key] = path
            self._files_by_folded_path[_fold(key)] = path
            if path.suffix.lower() in SUFFIXES:
                self._media_by_stem[_fold(path.stem)].append(path)
        return self._files_by_path[key]

    def list_files(self, suffixes: Collection[str] | None = None) -> list[Path]:
        paths = self._files_by_path.values()
        return [path for path in paths if suffixes is None or path.suffix.lower() in suffixes]

    def list_annotation_files(self, suffixes: Collection[str]) -> list[Path]:
        """List the files that a reader should try: those with `suffixes` that no other reader has used."""
        paths = [self.named_file] if self.named_file and self.is_restricted else self.list_files(suffixes)
        return [path for path in paths if path.suffix.lower() in suffixes and path not in self.used_files]

    def get_directory_names(self, path: Path) -> tuple[str, ...]:
        """Return the names of the directories between the root and `path`."""
        depth = len(self.root.parts)
        if path.parts[:depth] == self.root.parts:
            return path.parts[depth:-1]
        parts = Path(get_absolute_path(path)).parts
        return parts[_count_common_prefix(parts, Path(get_absolute_path(self.root)).parts) : -1]

    def get_directory_split(self, path: Path) -> Split | None:
        return find_split(self.get_directory_names(path))

    def get_annotation_file_split(self, path: Path) -> Split | None:
        """Return the split that the directory or the name of the annotation file `path` states."""
        return self.get_directory_split(path) or find_split_in_name(path.stem)

    def get_file(self, path: Path) -> Path | None:
        """Return the index's spelling of `path`, or None if it is not in the index."""
        key = get_absolute_path(path)
        return self._files_by_path.get(key) or self._files_by_folded_path.get(_fold(key))

    def resolve_path(self, name: str, directory: Path) -> Path | None:
        """Resolve `name`, with either kind of slash, against `directory`. It may be outside the index."""
        path = directory / name.replace("\\", "/")
        if not name or not path.name:
            return None
        if key := self._files_by_path.get(get_absolute_path(path)):
            return key
        return path if is_existing_path(path) else self.get_file(path)

    def find_media_file(self, name: str, annotation_file: Path, suffixes: Collection[str]) -> Path | None:
        """Find the file that `annotation_file` calls `name`, even if it was moved or converted.

        `name` may lack its suffix. Among files with that stem, the one closest to `annotation_file` is
        chosen. Returns None if there is none, or if two are equally close.
        """
        stated = PureWindowsPath(name)
        stem = stated.stem if stated.suffix.lower() in SUFFIXES else stated.name
        matches = [
            path for path in self._media_by_stem.get(_fold(stem), []) if path.suffix.lower() in suffixes
        ]
        annotation_directories = self.get_directory_names(annotation_file)
        if directory_split := find_split(annotation_directories):
            # Exports number the files of each split from 0, so another split's file is a different image.
            matches = [path for path in matches if self.get_directory_split(path) in (None, directory_split)]
        if len(matches) < 2:
            return next(iter(matches), None)

        def rank_match(path: Path) -> tuple[int, ...]:
            directories = self.get_directory_names(path)
            return (
                _count_common_prefix(directories, annotation_directories),
                _count_common_prefix(directories[::-1], stated.parts[-2::-1]),
                len(set(directories) & set(annotation_directories)),
                find_split(directories) == self.get_annotation_file_split(annotation_file),
                path.parent == annotation_file.parent,
                path.name == stated.name,
                path.suffix.lower() != POSE_SUFFIX,
            )

        best, second, *_ = sorted(matches, key=rank_match, reverse=True)
        return best if rank_match(best) != rank_match(second) else None

    def find_image(self, name: str, annotation_file: Path) -> Path | None:
        """Resolve `name` against the directory of `annotation_file`, or else search the index."""
        path = self.resolve_path(name, annotation_file.parent)
        is_indexed = path is not None and self.get_file(path) is not None
        return path if is_indexed else self.find_media_file(name, annotation_file, IMAGE_SUFFIXES) or path


def get_absolute_path(path: Path) -> str:
    """Make `path` absolute and remove `..`, without following links or accessing the file system."""
    return os.path.abspath(path)  # noqa: PTH100


def _fold(name: str) -> str:
    return get_label_key(name).casefold()


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))
