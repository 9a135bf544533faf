"""Listing, reading and atomic writing of files."""

import functools
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from signlens.core.errors import SignlensError, translate_os_errors

INCOMPLETE_MARKER = ".signlens-incomplete"
"""Present in a directory while a set of files is being moved into it."""
_TEMPORARY_PREFIX = ".signlens-tmp-"
# A lock file without a directory may belong to a writer that is about to acquire it.
_ORPHAN_LOCK_SECONDS = 60


def list_files(directory: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """List the non-hidden files below `directory`, sorted. `suffixes` are lower case; None matches all."""
    paths = []
    with translate_os_errors(directory):
        for path in sorted(directory.iterdir()):
            if path.name == INCOMPLETE_MARKER:
                raise SignlensError(
                    f"{directory}: incomplete; rerun the signlens command that was writing it"
                )
            if path.name.startswith(".") or path.name == "__MACOSX":
                continue
            if not path.is_dir():
                if suffixes is None or path.suffix.lower() in suffixes:
                    paths.append(path)
            elif not (path.is_symlink() and any(map(path.samefile, path.absolute().parents))):
                paths += list_files(path, suffixes)
    return paths


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        with translate_os_errors(path):
            text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SignlensError(f"{path}: not UTF-8 text; save it again as UTF-8")
    return text


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, without newline translation."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. The file's mode is kept.

    A pipe, a device, or a path that is already inside a temporary directory is yielded unchanged.
    """
    with translate_os_errors(path):
        if is_special_file(path):
            yield path
        elif any(part.startswith(_TEMPORARY_PREFIX) for part in path.parts):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path
        else:
            with create_temporary_directory(path.resolve().parent) as directory:
                yield directory / path.name
                sync_file(directory / path.name)
                replace_file(directory / path.name, path)


def sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def replace_file(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, following its symbolic links and keeping its mode."""
    target = destination.resolve()
    with suppress(OSError):  # the target is new, or its file system has no modes
        shutil.copymode(target, source)
    source.replace(target)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden directory in `parent`, and remove it afterwards.

    It is locked while in use. If this process is killed, the next one that writes to `parent` removes it.
    """
    from filelock import FileLock  # imports asyncio, which commands that write nothing do not need

    directory = parent / f"{_TEMPORARY_PREFIX}{secrets.token_hex(6)}"
    lock_path = directory.with_suffix(".lock")
    with ExitStack() as cleanup:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_directories_once(parent)
        cleanup.callback(lock_path.unlink, missing_ok=True)
        cleanup.enter_context(FileLock(lock_path, thread_local=False))
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        # On Windows, a file would keep a private directory's ACL after it is moved out.
        directory.mkdir(0o700 if os.name == "posix" else 0o777)
        yield directory


def remove_stale_directories(parent: Path) -> None:
    """Remove the temporary directories in `parent` whose process no longer holds their lock."""
    for lock_path in parent.glob(f"{_TEMPORARY_PREFIX}*.lock"):
        from filelock import FileLock

        directory = lock_path.with_suffix("")
        with suppress(OSError):  # includes filelock.Timeout
            if directory.exists() or time.time() - lock_path.stat().st_mtime > _ORPHAN_LOCK_SECONDS:
                with FileLock(lock_path, timeout=0):
                    shutil.rmtree(directory, ignore_errors=True)
                lock_path.unlink()


# A scan for each file would be quadratic in the size of the directory.
_remove_stale_directories_once = functools.lru_cache(maxsize=1024)(remove_stale_directories)


def is_special_file(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, which renaming cannot replace."""
    if path in (Path("/dev/stdout"), Path("/dev/stderr")) or path.parent == Path("/dev/fd"):
        return True
    return os.path.exists(path) and not is_existing_path(path)  # noqa: PTH110


def is_existing_path(path: Path) -> bool:
    """Whether `path` is a regular file or a directory. Unlike `Path`, never raises for an invalid name."""
    return os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113


def compute_file_digest(path: Path) -> str:
    """The first 128 bits of the content's SHA-256, in hexadecimal."""
    with translate_os_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def get_file_id(path: Path) -> tuple[int, int] | str:
    """A key that is equal for all paths of one file, including hard and symbolic links."""
    try:
        stat = path.stat()
    except OSError:
        return os.path.realpath(path)
    return stat.st_dev, stat.st_ino
