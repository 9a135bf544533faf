"""A disk cache of arrays, keyed by the content of the example that they were computed from.

An entry is a SHA-256 checksum followed by a safetensors payload. The name of every file made from a media
file starts with that file's digest, so that `evict_features` finds them all.
"""

import contextlib
import functools
import hashlib
import secrets
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from signlens.core.cache import get_cache_directory
from signlens.core.errors import translate_os_errors
from signlens.core.files import compute_file_digest
from signlens.datasets.dataset import Example
from signlens.datasets.frame_directories import list_frame_paths

Arrays = dict[str, np.ndarray]
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def load_or_compute(
    cache_name: str,
    digest: str,
    compute: Callable[[], Arrays],
    is_sufficient: Callable[[Arrays], bool] = lambda arrays: True,
) -> Arrays:
    """Return the cached arrays. An entry that is missing, corrupt or not `is_sufficient` is rebuilt."""
    path = get_cache_directory(cache_name) / digest
    arrays = _load_entry(path)
    if arrays is None or not is_sufficient(arrays):
        arrays = compute()
        with contextlib.suppress(OSError):  # a full disk only causes a cache miss later
            _save_entry(path, arrays)
    return arrays


def evict_features(path: Path) -> None:
    """Delete every entry computed from the media at `path`, including time spans and partial writes."""
    digest = compute_example_digest(Example(path, ()))
    with translate_os_errors(path):
        for entry_path in get_cache_directory("").rglob(f"{digest}*"):
            entry_path.unlink(missing_ok=True)


def compute_example_digest(example: Example) -> str:
    """Return a hexadecimal digest of the content. That of a time span starts with that of its video."""
    if example.clip:
        return _hash_bytes(example.clip.points.tobytes())
    with translate_os_errors(example.path):
        if example.path.is_dir():
            digest = _hash_bytes("".join(map(_get_file_digest, list_frame_paths(example.path))).encode())
        else:
            digest = _get_file_digest(example.path)
    return digest + _hash_bytes(repr(example.span).encode()) if example.span else digest


def _load_entry(path: Path) -> Arrays | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    return safetensors.numpy.load(payload) if checksum == _compute_checksum(path, payload) else None


def _save_entry(path: Path, arrays: Arrays) -> None:
    payload = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    # Not `write_atomically`: the checksum makes its fsync unnecessary, and eviction must find this name.
    temporary_path = path.with_suffix(f".{secrets.token_hex(4)}")
    try:
        temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """The entry's name is hashed too, so that one example's entry is invalid for another."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _get_file_digest(path: Path) -> str:
    status = path.stat()
    return _get_versioned_digest(path, (status.st_ctime_ns, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=4)  # a long video has many spans
def _get_versioned_digest(path: Path, version: tuple[int, int, int]) -> str:
    return compute_file_digest(path)
