"""The per-user cache directory."""

import contextlib
import time
from pathlib import Path

from platformdirs import user_cache_path

from signlens.core.errors import translate_os_errors

MAX_AGE_DAYS = 30
_PRUNED_PATTERNS = ("hands-*/*", "frames-*/*", "training/*.safetensors")  # features and checkpoints


def get_cache_directory(name: str) -> Path:
    """Create and return a subdirectory with mode 0700, since hand landmarks can identify a person."""
    directory = user_cache_path("signlens") / name
    with translate_os_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def prune_cache() -> None:
    """Delete the features and checkpoints that were written more than MAX_AGE_DAYS ago."""
    root = get_cache_directory("")
    cutoff_time = time.time() - MAX_AGE_DAYS * 24 * 3600
    for pattern in _PRUNED_PATTERNS:
        for path in root.glob(pattern):
            with contextlib.suppress(OSError):  # another process may have deleted it
                if path.stat().st_mtime < cutoff_time:
                    path.unlink()
