"""Requests under way, for code that blocks, for asyncio and for concurrent.futures."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import time
from collections.abc import Generator
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from . import _c
from ._errors import CancelledError, Error

if TYPE_CHECKING:
    from ._connection import Connection

T = TypeVar("T")

GRACE = 1.0  # seconds for the daemon to confirm a cancellation
_BASE_ATTRIBUTES = frozenset(vars(concurrent.futures.Future()))


class _Figures(NamedTuple):
    kernel: str
    total_ns: int
    queue_ns: int
    transfer_ns: int
    kernel_ns: int
    merged: int
    non_finite: int
    clipped: int
    squared_error: float
    squared_signal: float
    largest: float


class Report(_Figures):
    """How a request went in the daemon. Transfers and kernels overlap."""

    # Not among the items of the tuple, which callers unpack.
    bad_indices: int = 0


class Future(concurrent.futures.Future[T]):
    """A request under way, which can be awaited. Leave its host arrays alone until it has ended."""

    # The base class costs more than a small request, and needs a thread to tell it of the end. So it is
    # initialized only when something reads one of its attributes.
    _watched = False
    _announced = False

    def __init__(self, connection: Connection, value: T, operands: object, cause: Future[Any] | None) -> None:
        self._connection = connection
        self._value = value
        self._operands = operands
        self._cause = cause  # an earlier request whose failure would explain this one's
        self._request: c_void_p | None = c_void_p()
        self._outcome: _c.Result | None = None

    @classmethod
    def ended(cls, connection: Connection, value: T) -> Future[T]:
        future = cls(connection, value, None, None)
        future._outcome = _c.Result(kernel=b"")
        return future

    def done(self) -> bool:
        """Moves what data it can, without waiting."""
        return self._wait(0)

    def running(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        """Asks for an early end. The request may still succeed; if not, its output is unspecified.

        Only the daemon can tell, so this is False unless the request is already known to be cancelled.
        """
        self._connection.cancel(self)
        return self._is_cancelled()

    def cancelled(self) -> bool:
        """Whether it has ended early, by `cancel` or because the client was closed."""
        return self.done() and self._is_cancelled()

    def result(self, timeout: float | None = None) -> T:
        """Waits for the output. After a TimeoutError or Ctrl-C the request runs on."""
        self._succeed(timeout)
        return self._value

    def exception(self, timeout: float | None = None) -> Error | None:
        """Waits as `result` does, and returns what that would raise. A CancelledError is raised even so."""
        self._end(timeout)
        error = self._error()
        if isinstance(error, CancelledError):
            raise error
        return error

    def report(self, timeout: float | None = None) -> Report:
        """Waits as `result` does."""
        result = self._succeed(timeout)
        report = Report(_c.decode(result.kernel), *(getattr(result, name) for name in Report._fields[1:]))
        report.bad_indices = result.bad_indices
        return report

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the task cancels the request."""
        import asyncio  # whoever awaits has loaded it

        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(ended.set)

        if self._outcome is None:
            self.add_done_callback(wake)
            try:
                yield from ended.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.result()

    def __repr__(self) -> str:
        state = "ended" if self._outcome or self._connection.closed else "under way"
        return f"<cktile.Future, {state}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in _BASE_ATTRIBUTES:
                raise AttributeError(f"'Future' object has no attribute {name!r}", name=name, obj=self)
            self._watch()
            return vars(self)[name]

    def _watch(self) -> None:
        ended = self._outcome is not None or self._connection.closed
        if not ended:
            self._connection.check_process()
        for name, value in vars(concurrent.futures.Future()).items():
            vars(self).setdefault(name, value)  # another thread may be here too
        self._watched = True
        if ended:
            self._announce()
        else:
            self._connection.watch(self)

    def _announce(self) -> None:
        """Tells the base class of the end, which wakes its waiters and runs the callbacks."""
        error = self._error()
        with self._condition:
            announced, self._announced = self._announced, True
        if announced:
            return
        if isinstance(error, CancelledError):
            super().cancel()
            self.set_running_or_notify_cancel()
        elif error:
            self.set_exception(error)
        else:
            self.set_result(self._value)

    def _wait(self, timeout: float | None) -> bool:
        ended = self._connection.wait(self, timeout)
        if ended and self._watched:
            self._announce()
        return ended

    def _end(self, timeout: float | None) -> None:
        if not self._wait(timeout):
            raise TimeoutError(f"the request has not ended within {timeout} s")

    def _is_cancelled(self) -> bool:
        return self._outcome.status == _c.CANCELLED if self._outcome else self._connection.closed

    def _error(self) -> Error | None:
        """Of a request that has ended."""
        if self._outcome is None:
            return CancelledError("the client was closed before the request ended")
        if not self._outcome.status:
            return None
        earlier = self._cause._error() if self._cause and self._cause.done() else None
        return earlier or _c.failure(self._outcome.status, self._outcome.message)

    def _succeed(self, timeout: float | None) -> _c.Result:
        self._end(timeout)
        if self._outcome is None or self._outcome.status:
            if self._cause:
                self._cause._end(timeout)
            raise cast(Error, self._error())
        return self._outcome

    def _block(self, spin: float = 0) -> T:
        """For a caller who never sees the future, and so could not cancel it. It sleeps after `spin` seconds."""
        try:
            if spin:
                end = time.monotonic() + spin
                while not self._connection.wait(self, 0) and time.monotonic() < end:
                    os.sched_yield()
            self._connection.wait(self, None)
            if self._outcome is None or self._outcome.status:
                self._succeed(None)
        except BaseException:
            self.cancel()
            self._connection.wait(self, GRACE)
            raise
        return self._value
