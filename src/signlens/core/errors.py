"""The exceptions that signlens raises for invalid input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class SignlensError(Exception):
    """Invalid input. The message names the file and the cause."""

    def __str__(self) -> str:
        """Truncate long lines, since a message may quote file content of any length."""
        return re.sub(r"(?m)^(.{1000}).{100,}(.{300})$", r"\1 ... \2", str(self.args[0]))


class SettingError(SignlensError):
    """An unknown architecture or setting, or an invalid value for a setting."""


@contextmanager
def translate_os_errors(source: object) -> Iterator[None]:
    """Re-raise an `OSError` as a `SignlensError` that names `source`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        raise SignlensError(f"{source}: {cause[:1].lower()}{cause[1:]}") from error
