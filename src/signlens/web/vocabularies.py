"""Storage for what is taught on the page. A vocabulary is an ordinary dataset directory with a model."""

import contextlib
import hashlib
import logging
import re
import secrets
import shutil
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from signlens.core.cache import get_cache_directory
from signlens.core.errors import SignlensError, translate_os_errors
from signlens.core.files import (
    compute_file_digest,
    read_text,
    remove_stale_directories,
    write_atomically,
    write_text,
)
from signlens.datasets.dataset import Annotation, Example, raise_errors
from signlens.datasets.feature_cache import evict_features
from signlens.datasets.metadata import METADATA_FILE_NAME
from signlens.datasets.pose_extraction import MAX_DEFAULT_VIEW_COUNT, extract_example_poses
from signlens.datasets.tables import Row, read_table
from signlens.model import Model
from signlens.outputs.formats import add_byte_order_mark, format_csv_rows
from signlens.web.errors import BusyError, ConflictError, NotFoundError

log = logging.getLogger("signlens")
VOCABULARY_FILE_NAME = ".vocabulary.json"
MODEL_FILE_NAME = "model.signlens"
VIDEO_SUFFIXES = (".webm", ".mp4")
MIN_HAND_FRAMES = 5  # of a clip; fewer cannot show a movement
LOCK_TIMEOUT_SECONDS = 600  # another server may be training
_GENERATED_NAME = re.compile(r"[0-9a-f]{16}\.\w+")
# Relative paths of partial uploads: those of release 0.1, and those in `write_atomically`'s directories.
_TEMPORARY_PATH = re.compile(r"\.[0-9a-f]{8}\.\w+|\.signlens-tmp-\w+/[0-9a-f]{16}\.\w+")

Column = Literal["file_name", "label", "signer"]


@dataclass(frozen=True)
class Recording:
    file_name: str
    label: str
    signer: str


class TrainingRecord(BaseModel):
    """The inputs of the model file whose digest is `model_digest`."""

    model_digest: str
    base: str | None
    examples: list[Recording]


class VocabularyMetadata(BaseModel):
    model_config = ConfigDict(extra="allow")
    format: int = 1
    name: str
    base: str | None = None
    """The id of the model that training starts from."""
    training: TrainingRecord | None = None


class Vocabulary:
    """Labels and signers appear in metadata.csv, never in a path. Hold the store's lock to modify one."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.id = directory.name
        self.model_path = directory / MODEL_FILE_NAME
        self._table_path = directory / METADATA_FILE_NAME
        try:
            self.metadata = VocabularyMetadata.model_validate_json(
                read_text(directory / VOCABULARY_FILE_NAME)
            )
        except (SignlensError, ValidationError):
            # Skipping it would hide its examples from the deletion of a person.
            self.metadata = VocabularyMetadata(name=self.id)

    def update_metadata(self, **changes: object) -> None:
        self.metadata = self.metadata.model_copy(update=changes)
        write_text(self.directory / VOCABULARY_FILE_NAME, self.metadata.model_dump_json())

    def list_recordings(self) -> list[Recording]:
        """Return the rows whose file exists. Raises `SignlensError` if metadata.csv is unreadable."""
        return [
            Recording(row["file_name"], row.get("label", ""), row.get("signer", ""))
            for row in self._read_rows()
            if self._contains_file(row["file_name"])
        ]

    def get_recording_path(self, file_name: str) -> Path:
        if not any(
            row["file_name"] == file_name and self._contains_file(file_name) for row in self._read_rows()
        ):
            raise NotFoundError("There is no such example.")
        return self.directory / file_name

    def add_recording(self, content: bytes, suffix: str, label: str, signer: str) -> Recording:
        """Validate and store one example. Its extracted poses are cached, which speeds up training."""
        recording = Recording(secrets.token_hex(8) + suffix, label, signer)
        rows = self._read_rows()
        with write_atomically(self.directory / recording.file_name) as temporary_path:
            temporary_path.write_bytes(content)
            try:
                _validate_recording(temporary_path, label, is_video=suffix in VIDEO_SUFFIXES)
                # The row precedes the rename, so that a kill leaves no unlisted file.
                self._write_rows([*rows, asdict(recording)])
            except SignlensError:
                evict_features(temporary_path)
                raise
        return recording

    def delete_rows(self, column: Column, value: str) -> None:
        """Delete the rows whose `column` is `value`, with their files and every cached copy."""
        rows = self._read_rows()
        file_names = {row["file_name"] for row in rows if row.get(column) == value}
        if not file_names:
            return
        self._persist_training_record()
        # The files go first, so that a kill leaves no unlisted file.
        _delete_media_files([self.directory / name for name in file_names if self._contains_file(name)])
        self._write_rows([row for row in rows if row["file_name"] not in file_names])

    def replace_values(self, column: Column, old_value: str, new_value: str) -> None:
        rows = self._read_rows()
        if any(row.get(column) == old_value for row in rows):
            self._write_rows(
                [row | {column: new_value} if row.get(column) == old_value else row for row in rows]
            )

    def copy_recordings(self, source: "Vocabulary") -> None:
        """Copy every row and file of `source`. Repeating it after a kill adds no duplicates."""
        rows = self._read_rows()
        source_rows = [row for row in source._read_rows() if source._contains_file(row["file_name"])]
        new_names = {
            name: hashlib.sha256(f"{source.id}/{name}".encode()).hexdigest()[:16] + Path(name).suffix
            for name in (row["file_name"] for row in source_rows)
        }
        rows = [row for row in rows if row["file_name"] not in new_names.values()]
        self._write_rows([*rows, *(row | {"file_name": new_names[row["file_name"]]} for row in source_rows)])
        for name, new_name in new_names.items():
            with write_atomically(self.directory / new_name) as temporary_path:
                shutil.copyfile(source.directory / name, temporary_path)

    def list_untracked_files(self) -> list[Path]:
        """Return the visible files that metadata.csv does not list, which only a user can have added."""
        tracked_paths = {self.directory / recording.file_name for recording in self.list_recordings()}
        tracked_paths |= {self._table_path, self.model_path}
        return [
            path for path in self.directory.rglob("[!.]*") if path.is_file() and path not in tracked_paths
        ]

    def get_training_record(self) -> TrainingRecord | None:
        """Return None if there is no model. A model without a record is assumed to use every example."""
        if not self.model_path.is_file():
            return None
        digest = compute_file_digest(self.model_path)
        if self.metadata.training and self.metadata.training.model_digest == digest:
            return self.metadata.training
        return TrainingRecord(model_digest=digest, base=self.metadata.base, examples=self.list_recordings())

    def is_model_outdated(self) -> bool:
        """Whether the examples or the base have changed since the model was trained."""
        record = self.get_training_record()
        if record is None:
            return False
        if record is not self.metadata.training:
            return not record.examples or self._table_path.stat().st_mtime > self.model_path.stat().st_mtime
        return record.base != self.metadata.base or set(record.examples) != set(self.list_recordings())

    def save_model(self, model: Model, base: str | None) -> None:
        model.save(self.model_path)
        digest = compute_file_digest(self.model_path)
        record = TrainingRecord(model_digest=digest, base=base, examples=self.list_recordings())
        self.update_metadata(base=base, training=record)

    def delete_model(self) -> None:
        with translate_os_errors(self.model_path):
            self.model_path.unlink(missing_ok=True)
        self.update_metadata(training=None)

    def delete_directory(self) -> None:
        """Delete everything, including cached copies. Does not need a readable metadata.csv."""
        with translate_os_errors(self.directory):
            paths = [path for path in self.directory.rglob("*") if path.is_file()]
            # The vocabulary stays listed until its other files are gone.
            _delete_media_files([path for path in paths if path.name != VOCABULARY_FILE_NAME])
            shutil.rmtree(self.directory)

    def recover_partial_writes(self) -> None:
        """Delete the temporary files, and the rows without a file, that a kill has left."""
        with translate_os_errors(self.directory):
            relative_paths = [
                path.relative_to(self.directory).as_posix() for path in self.directory.rglob("*")
            ]
            _delete_media_files(
                [self.directory / path for path in relative_paths if _TEMPORARY_PATH.fullmatch(path)]
            )
            remove_stale_directories(self.directory)
        rows = self._read_rows()
        # Rows that a user added are kept even if their file is missing.
        complete_rows = [
            row
            for row in rows
            if not _GENERATED_NAME.fullmatch(row["file_name"]) or self._contains_file(row["file_name"])
        ]
        if complete_rows != rows:
            self._write_rows(complete_rows)

    def _contains_file(self, file_name: str) -> bool:
        try:
            path = (self.directory / file_name).resolve()
            return path.is_relative_to(self.directory.resolve()) and path.is_file()
        except OSError:  # for example, a name that is too long
            return False

    def _persist_training_record(self) -> None:
        """An assumed record is derived from the rows, so it must be stored before they change."""
        record = self.get_training_record()
        if record is not self.metadata.training:
            self.update_metadata(training=record)

    def _read_rows(self) -> list[Row]:
        if not self._table_path.exists():
            return []
        errors: list[str] = []
        rows = [row for _, row in read_table(self._table_path, errors)]
        raise_errors(errors)  # rewriting the file would lose the malformed rows
        return rows

    def _write_rows(self, rows: list[Row]) -> None:
        """Keep the columns that a user added."""
        self._persist_training_record()
        columns = list(
            dict.fromkeys(["file_name", "label", "signer", *(name for row in rows for name in row)])
        )
        table = [columns, *([row.get(name, "") for name in columns] for row in rows)]
        write_text(self._table_path, add_byte_order_mark(format_csv_rows(table)))


class VocabularyStore:
    """The vocabularies under `directory`, which several processes may share."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        if self.list_vocabularies():
            # While another server holds the lock, its temporary files are in use.
            with contextlib.suppress(SignlensError), self.acquire_lock(timeout=0):
                for message in self.apply_to_each(Vocabulary.recover_partial_writes):
                    log.warning(message)

    @contextlib.contextmanager
    def acquire_lock(self, timeout: float = LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
        """Exclude other writers, in any process. Raises `BusyError` after `timeout` seconds."""
        lock = FileLock(self.directory / ".lock", timeout=timeout)
        with translate_os_errors(self.directory):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise BusyError("Another signlens server is modifying the vocabularies.") from error
        try:
            yield
        finally:
            lock.release()

    def list_vocabularies(self) -> list[Vocabulary]:
        return [Vocabulary(path.parent) for path in sorted(self.directory.glob(f"*/{VOCABULARY_FILE_NAME}"))]

    def apply_to_each(self, operation: Callable[[Vocabulary], None]) -> list[str]:
        """Apply `operation` to every vocabulary, and return one message for each where it failed."""
        failures = []
        for vocabulary in self.list_vocabularies():
            try:
                operation(vocabulary)
            except SignlensError as error:
                failures.append(f"{vocabulary.metadata.name}: {error}")
        return failures

    def get_vocabulary(self, vocabulary_id: str) -> Vocabulary:
        for vocabulary in self.list_vocabularies():
            if vocabulary.id == vocabulary_id:
                return vocabulary
        raise NotFoundError("There is no such vocabulary.")

    def create_vocabulary(self, name: str) -> Vocabulary:
        self.validate_unique_name(name)
        ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        directory = self.directory / "-".join([*re.findall(r"[a-z0-9]+", ascii_name), secrets.token_hex(3)])
        with translate_os_errors(directory):
            directory.mkdir(mode=0o700, parents=True)
        vocabulary = Vocabulary(directory)
        vocabulary.update_metadata(name=name)
        return vocabulary

    def validate_unique_name(self, name: str, excluded_id: str | None = None) -> None:
        """Raise `ConflictError` if a vocabulary other than `excluded_id` has `name`, ignoring case."""
        for vocabulary in self.list_vocabularies():
            if vocabulary.id != excluded_id and vocabulary.metadata.name.casefold() == name.casefold():
                raise ConflictError(f"There is already a vocabulary named {vocabulary.metadata.name}.")


def _validate_recording(path: Path, label: str, is_video: bool) -> None:
    try:
        poses = extract_example_poses(Example(path, (Annotation(label),)), MAX_DEFAULT_VIEW_COUNT)
    except SignlensError as error:
        raise SignlensError(str(error).replace(str(path), "The recording")) from error
    hand_frame_count = sum(bool(hands) for hands in poses.frames)
    if not hand_frame_count:
        raise SignlensError("No hand was seen. Keep the whole hand in the picture, in good light.")
    if is_video and hand_frame_count < MIN_HAND_FRAMES:
        raise SignlensError(
            f"The recording is too short: a hand was seen in {hand_frame_count} of its frames, "
            f"and a moving sign needs {MIN_HAND_FRAMES}."
        )


def _delete_media_files(paths: list[Path]) -> None:
    """Also delete their cached features, and all cached contact sheets, which do not record their sources."""
    if paths:
        sheet_directory = get_cache_directory("sheets")
        with translate_os_errors(sheet_directory):
            shutil.rmtree(sheet_directory)
    for path in paths:
        evict_features(path)
        with translate_os_errors(path):
            path.unlink()
