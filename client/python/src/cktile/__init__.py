"""Matrix products and FP4 conversion on a GPU that cktiled shares.

with cktile.connect() as c:
    d = c.matmul(a, b)
"""

from ._client import Client, Info, connect
from ._errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    LibraryNotFoundError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._future import Future, Report
from ._indexing import Best
from ._program import Parameter, Program
from ._quantized import Quantized
from ._recorder import Recorder
from ._tensor import Tensor

__all__ = [
    "Best",
    "CancelledError",
    "Client",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Future",
    "Info",
    "InvalidArgumentError",
    "LibraryNotFoundError",
    "NotFoundError",
    "Parameter",
    "PermissionDeniedError",
    "Program",
    "Quantized",
    "Recorder",
    "Report",
    "ResourceExhaustedError",
    "Tensor",
    "UnauthenticatedError",
    "UnavailableError",
    "connect",
]
