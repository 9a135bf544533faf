"""Errors that the app maps to HTTP status codes. Any other `SignlensError` is 422."""

from signlens.core.errors import SignlensError


class NotFoundError(SignlensError):
    """No model, vocabulary, sign or example has the requested id."""


class ConflictError(SignlensError):
    """The requested name is already in use."""


class TooLargeError(SignlensError):
    """The request exceeds a size or duration limit."""


class BusyError(SignlensError):
    """A concurrency limit is reached; the request can be retried."""
