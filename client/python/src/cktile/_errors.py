"""Exceptions. Most are also the built-in one that a Python program would expect."""

import concurrent.futures
import contextlib
import errno
import os
from collections.abc import Iterator


class Error(Exception):
    """Its text is the daemon's sentence, and `status` the name of its gRPC code."""

    status = "UNKNOWN"


class LibraryNotFoundError(Error, OSError):
    """libcktile could not be loaded."""


class CancelledError(Error, concurrent.futures.CancelledError):
    status = "CANCELLED"


class InvalidArgumentError(Error, ValueError):
    status = "INVALID_ARGUMENT"


class DeadlineExceededError(Error, TimeoutError):
    status = "DEADLINE_EXCEEDED"


class NotFoundError(Error, LookupError):
    status = "NOT_FOUND"


class MissingFileError(FileNotFoundError, NotFoundError):
    """Callers catch it as either of its bases."""


class PermissionDeniedError(Error, PermissionError):
    status = "PERMISSION_DENIED"


class ResourceExhaustedError(Error):
    status = "RESOURCE_EXHAUSTED"


class FailedPreconditionError(Error):
    """Something else must happen first, such as the publishing of a program's weights."""

    status = "FAILED_PRECONDITION"


class UnavailableError(Error, ConnectionError):
    """There is no daemon, or the connection is lost or closed: connect anew."""

    status = "UNAVAILABLE"


class UnauthenticatedError(Error, PermissionError):
    status = "UNAUTHENTICATED"


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__() if kind.status != Error.status}


def error_for(status: str, message: str) -> Error:
    error = _BY_STATUS.get(status, Error)(message)
    error.status = status
    return error


@contextlib.contextmanager
def about_file(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except NotFoundError:
        raise MissingFileError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path)) from None
