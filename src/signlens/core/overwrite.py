"""The overwrite rule of every command.

An existing file is replaced only if signlens wrote it and it is unchanged since, or with `overwrite`. In a
directory of results it must also come from the same input. An output is reserved before the work starts,
which applies the rule, and is checked again just before it is replaced.

The evidence is an append-only log in the output directory. Each line holds four digests: of the file's
relative path, of the inputs and options, of the content, and of the input's path.
"""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from signlens.core.errors import SignlensError, translate_os_errors
from signlens.core.files import (
    INCOMPLETE_MARKER,
    compute_file_digest,
    create_temporary_directory,
    is_special_file,
    remove_stale_directories,
    replace_file,
    sync_file,
)

LOG_FILE_NAME = ".signlens-done"
NO_DIGEST = "-"
_FILE_SET_DIGEST = "set"  # the input digest of the files that `replace_contents` wrote


class OverwriteError(SignlensError):
    """An output exists, and the overwrite rule protects it."""


class Record(NamedTuple):
    """One line of the log, without the file's path."""

    input_digest: str
    content_digest: str
    source_digest: str | None = None
    """See `OutputDirectory.compute_source_digest`. Version 0.1.0 did not record it."""


@dataclass(frozen=True)
class OutputFile:
    """A reserved output. It can be pickled, so that a worker process can write it."""

    path: Path
    directory: Path
    """Contains the log."""
    overwrite: bool
    source_digest: str
    reserved_digest: str | None
    """Of the content that may be replaced; None if there was no file."""

    @contextmanager
    def write(self, input_digest: str = NO_DIGEST) -> Iterator[Path]:
        """Yield a temporary path that becomes `path` if the block succeeds."""
        with translate_os_errors(self.path):
            if is_special_file(self.path):
                yield self.path
                return
            parent = self.path.resolve().parent
            with (
                create_temporary_directory(parent) as directory,
                _rewrite_errors(directory, self.path.parent),
            ):
                yield directory / self.path.name
                self.commit(directory / self.path.name, input_digest)

    def commit(self, temporary_path: Path, input_digest: str = NO_DIGEST) -> None:
        """Move `temporary_path` to `path`. If `path` changed since it was reserved, keep both and raise."""
        sync_file(temporary_path)
        record = Record(input_digest, compute_file_digest(temporary_path), self.source_digest)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.overwrite and _get_content_digest(self.path) not in (None, self.reserved_digest):
            alternative_path = self.path.with_stem(f"{self.path.stem}.new-{secrets.token_hex(3)}")
            temporary_path.replace(alternative_path)
            raise OverwriteError(
                f"{self.path}: created or edited while signlens was running, so it is kept; "
                f"the new output is {alternative_path}"
            )
        # Logged first: after a kill between the two steps, the old file still matches its old record.
        # In a shared directory the log may be another user's; the output is then written unrecorded.
        with suppress(PermissionError), (self.directory / LOG_FILE_NAME).open("a", encoding="ascii") as log:
            fields = [_compute_path_digest(self.path, self.directory), *map(str, record)]
            log.write(f"\n{' '.join(fields)}\n")  # a kill may have truncated the previous line
        replace_file(temporary_path, self.path)


class OutputDirectory:
    """A directory that a command writes into, with a snapshot of its log."""

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path = path
        self.overwrite = overwrite
        self._records: dict[str, list[Record]] = defaultdict(list)
        with translate_os_errors(path):
            _validate_writable(path)
            self._real_path = os.path.realpath(path)
            remove_stale_directories(path)
            with (
                suppress(FileNotFoundError, PermissionError),
                (path / LOG_FILE_NAME).open(encoding="latin-1") as log,
            ):
                for fields in map(str.split, log):
                    if len(fields) in (3, 4):
                        self._records[fields[0]].append(Record(*fields[1:]))

    def get_records(self, path: Path) -> list[Record]:
        """Every logged version of `path`, oldest first."""
        return self._records.get(_compute_path_digest(path, self.path), [])

    def find_record(self, path: Path) -> Record | None:
        """The record of the content that `path` has now; None if signlens did not write that content."""
        return self._match_record(path, _get_content_digest(path)) if self.get_records(path) else None

    def compute_source_digest(self, source: Path | None) -> str:
        """Identify an input by its absolute and its relative path, so that a moved project still matches."""
        if source is None:
            return NO_DIGEST
        paths = [os.path.realpath(source)]
        with suppress(ValueError):  # on another Windows drive
            paths.append(os.path.relpath(paths[0], self._real_path))
        return ",".join(compute_digest(path)[:16] for path in paths)

    def reserve(
        self, path: Path, source_digest: str = NO_DIGEST, *, require_same_source: bool = False
    ) -> OutputFile:
        """Apply the overwrite rule to `path`, which is below this directory. Raises `OverwriteError`."""
        if os.path.isdir(path):  # noqa: PTH112 - Path raises for a name that is too long
            raise SignlensError(f"{path}: is a directory")
        content_digest = None if self.overwrite else _get_content_digest(path)
        if content_digest:
            record = self._match_record(path, content_digest)
            cause = None
            if record is None:
                cause = (
                    "edited since signlens wrote it"
                    if self.get_records(path)
                    else "exists, and signlens has no record of writing it"
                )
            elif require_same_source and not is_same_source(record.source_digest, source_digest):
                cause = "is the result of another input"
            if cause:
                raise OverwriteError(f"{path}: {cause}; move it, choose another output, or pass --overwrite")
        return OutputFile(path, self.path, self.overwrite, source_digest, content_digest)

    @contextmanager
    def write_files(self, expected_names: Iterable[str]) -> Iterator[Path]:
        """Reserve `expected_names`, and yield a temporary directory whose files are moved here afterwards."""
        for name in expected_names:
            self.reserve(self.path / name)
        with self._stage_files() as directory:
            yield directory
            with translate_os_errors(self.path):
                for temporary_path, output in self._reserve_staged_files(directory, NO_DIGEST).items():
                    output.commit(temporary_path)

    @contextmanager
    def replace_contents(self, source: Path | None) -> Iterator[Path]:
        """Like `write_files`, for files that are only valid together, such as a data set made from `source`.

        The rule applies to every file in the directory. Unchanged files of an earlier set are removed.
        `list_files` refuses the directory from the first change until the last.
        """
        source_digest = self.compute_source_digest(source)
        for path in _list_visible_files(self.path):
            self.reserve(path, source_digest, require_same_source=True)
        with self._stage_files() as directory:
            yield directory
            with translate_os_errors(self.path):
                outputs = self._reserve_staged_files(directory, source_digest)
                new_paths = {output.path for output in outputs.values()}
                for parent in sorted({self.path, *(path.parent for path in new_paths)}):
                    parent.mkdir(parents=True, exist_ok=True)
                    (parent / INCOMPLETE_MARKER).touch()
                for path in set(_list_visible_files(self.path)) - new_paths:
                    if (record := self.find_record(path)) and record.input_digest == _FILE_SET_DIGEST:
                        path.unlink()
                for temporary_path, output in outputs.items():
                    output.commit(temporary_path, _FILE_SET_DIGEST)
                for marker in list(self.path.rglob(INCOMPLETE_MARKER)):
                    marker.unlink()

    def _match_record(self, path: Path, content_digest: str | None) -> Record | None:
        records = reversed(self.get_records(path))
        return next((record for record in records if record.content_digest == content_digest), None)

    @contextmanager
    def _stage_files(self) -> Iterator[Path]:
        with ExitStack() as cleanup:
            if not self.path.exists():
                cleanup.callback(_remove_if_empty, self.path)
            with translate_os_errors(self.path):
                directory = cleanup.enter_context(create_temporary_directory(self.path))
            with _rewrite_errors(directory, self.path):
                yield directory

    def _reserve_staged_files(self, directory: Path, source_digest: str) -> dict[Path, OutputFile]:
        """If one file is refused, none is moved, and the staged files are kept under a visible name."""
        try:
            return {
                path: self.reserve(self.path / path.relative_to(directory), source_digest)
                for path in _list_visible_files(directory)
            }
        except OverwriteError as error:
            kept_path = directory.replace(self.path / f"new-{secrets.token_hex(3)}")
            raise OverwriteError(f"{error}. The new output is in {kept_path}") from error


def reserve_output(path: Path, *, overwrite: bool = False, source: Path | None = None) -> OutputFile:
    """Apply the overwrite rule to a file that the user named. `source` is its input, if it has only one."""
    if is_special_file(path):
        return OutputFile(path, path.parent, overwrite, NO_DIGEST, None)
    directory = OutputDirectory(path.parent, overwrite=overwrite)
    return directory.reserve(path, directory.compute_source_digest(source))


def is_same_source(recorded_digest: str | None, source_digest: str) -> bool:
    """Compare results of `compute_source_digest`. A record without a source matches every input file."""
    if source_digest == NO_DIGEST:
        return False
    return recorded_digest is None or not set(recorded_digest.split(",")).isdisjoint(source_digest.split(","))


def compute_digest(value: object) -> str:
    """The first 128 bits of the SHA-256 of `value`'s repr, in hexadecimal."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _compute_path_digest(path: Path, directory: Path) -> str:
    return compute_digest(path.relative_to(directory).as_posix())


def _get_content_digest(path: Path) -> str | None:
    with translate_os_errors(path):
        return compute_file_digest(path) if path.is_file() else None


def _list_visible_files(directory: Path) -> Iterator[Path]:
    """Unlike `list_files`, accepts an incomplete or missing directory and follows no directory link."""
    for parent, directory_names, file_names in os.walk(directory):
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(file_names) if not name.startswith("."))


def _validate_writable(directory: Path) -> None:
    ancestor = next(path for path in [directory, *directory.absolute().parents] if path.exists())
    if not ancestor.is_dir():
        raise SignlensError(f"{ancestor}: not a directory")
    if not os.access(ancestor, os.W_OK):
        raise SignlensError(f"{ancestor}: permission denied")


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def _rewrite_errors(temporary_directory: Path, directory: Path) -> Iterator[None]:
    """Make a writer's error name the user's path instead of the temporary one."""
    try:
        yield
    except SignlensError as error:
        error.args = str(error.args[0]).replace(str(temporary_directory), str(directory)), *error.args[1:]
        raise
