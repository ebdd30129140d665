"""A cktile_client made safe for threads, signals, forks and the garbage collector.

- One lock covers every call on the client. A finalizer may run at any point of any thread, so it never waits
  for the lock: it leaves its work in a queue, which whoever next lets go of the lock empties.
- A request is recorded, with its operands, before the library sees it. So no KeyboardInterrupt can leave the
  library with memory that Python has freed.
- There are no callbacks, since ctypes would swallow a KeyboardInterrupt in one.
"""

from __future__ import annotations

import collections
import concurrent.futures
import os
import select
import threading
import time
from collections.abc import Callable
from ctypes import c_void_p
from functools import partial
from typing import Any, NoReturn, TypeVar

from . import _c
from ._errors import UnavailableError
from ._future import GRACE, Future
from ._watcher import Watcher

T = TypeVar("T")

_TURN_MS = 1  # a wait inside the library, which holds the lock
_NAP_MS = 10  # a wait outside it, during which another thread may read our reply
_copy_result = _c.Result.from_buffer_copy


def interruptibly(work: Callable[[], T]) -> T:
    """Runs a call that no signal ends on a thread of its own, so that Ctrl-C can leave it behind."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 (it is raised again below)
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="cktile", daemon=True)
    thread.start()
    thread.join()
    return outcome.result()


class Connection:
    def __init__(self, options: _c.ConnectOptions) -> None:
        self.pointer = c_void_p()
        self.library = _c.library()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._chores: collections.deque[Callable[[], None]] = collections.deque()
        self._pending: collections.OrderedDict[Future[Any], None] = collections.OrderedDict()
        self._tensors: dict[int, tuple[Callable[[c_void_p], None], c_void_p]] = {}
        self._regions: dict[int, tuple[c_void_p, int]] = {}
        self._watchers: dict[None, Watcher] = {}  # at most one, which setdefault makes safe
        self.closed = False
        _c.call(self.library.cktile_connect, options, self.pointer)
        self.fd = self.library.cktile_fd(self.pointer)

    def __del__(self) -> None:
        self._disconnect()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a cktile client and its resident tensors cannot be pickled or copied: name the tensor"
        )

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        """Calls a function of the library that leaves its error in cktile_last_result."""
        self.check_process()
        try:
            with self._lock:
                self._call(function, *arguments)
        finally:
            self._wake_watcher()
            self._do_chores()

    def start(self, function: Callable[..., int], *arguments: object, value: T) -> Future[T]:
        return self.submit(function, arguments, value, None, None)

    def submit(
        self,
        function: Callable[..., int],
        arguments: tuple[object, ...],
        value: T,
        keep: object,
        cause: Future[Any] | None,
    ) -> Future[T]:
        """Queues a request, and keeps its arguments until it has ended."""
        if os.getpid() != self._process:
            self.check_process()
        future = Future(self, value, (arguments, keep), cause)
        pending, request = self._pending, future._request
        with self._lock:
            if self.closed:
                raise UnavailableError("the client is closed")
            pending[future] = None
            try:
                if status := function(*arguments, request):
                    raise self._failure(status)
            finally:
                if not request:
                    del pending[future]
            if len(pending) > 1:
                self._reap_oldest()
        if self._chores:
            self._do_chores()
        return future

    def wait(self, future: Future[Any], timeout: float | None) -> bool:
        """False if the time ran out. Closing the client ends the wait too."""
        end = None if timeout is None else time.monotonic() + timeout
        while future._outcome is None and not self.closed:
            if os.getpid() != self._process:
                self.check_process()
            with self._lock:
                # With no other request under way, the library will not wait if this one has ended.
                alone = len(self._pending) == 1 and future._outcome is None
                if not self.closed and (alone or not self._reap(future)):
                    self.library.cktile_process(self.pointer, 0 if timeout == 0 else _TURN_MS)
                    self._reap(future)
                    if not alone:
                        self._reap_oldest()
            if self._watchers:
                self._wake_watcher()
            if self._chores:
                self._do_chores()
            if future._outcome is not None:
                break
            if end is not None and time.monotonic() >= end:
                return False
            watch = select.poll()
            watch.register(self.fd, select.POLLIN)
            watch.poll(_NAP_MS)
        return True

    def watch(self, future: Future[Any]) -> None:
        """Has a thread move its data and announce its end."""
        watcher = self._watchers.get(None) or self._watchers.setdefault(None, Watcher())
        watcher.add(future)

    def collect(self, futures: list[Future[Any]]) -> list[Future[Any]]:
        """Moves what data it can, and returns those that have ended."""
        self._do_chores()
        with self._lock:
            if not self.closed:
                self.library.cktile_process(self.pointer, 0)
                self._reap_oldest()
            ended = [each for each in futures if (self.pointer and self._reap(each)) or self.closed]
        self._do_chores()
        return ended

    def wait_for_all(self) -> None:
        if os.getpid() == self._process:
            for future in list(self._pending):
                self.wait(future, None)

    def cancel(self, future: Future[Any]) -> None:
        self._defer(lambda: self.library.cktile_cancel(future._request))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._defer(self._shut, GRACE)
            self._wake_watcher()

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise UnavailableError("this client belongs to the parent process: connect anew after a fork")

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        if self.closed:
            raise UnavailableError("the client is closed")
        if status := function(*arguments):
            raise self._failure(status)

    def _failure(self, status: int) -> Exception:
        return _c.failure(status, self.library.cktile_last_result(self.pointer).contents.message)

    def _wake_watcher(self) -> None:
        if watcher := self._watchers.get(None):
            watcher.wake()

    def _defer(self, chore: Callable[[], None], patience: float = 0) -> None:
        if os.getpid() == self._process:
            self._chores.append(chore)
            self._do_chores(patience)

    def _do_chores(self, patience: float = 0) -> None:
        while self._chores and self._is_free(patience):
            with self._lock:
                while self._chores:
                    chore = self._chores.popleft()
                    if self.pointer:
                        chore()

    def _is_free(self, patience: float) -> bool:
        """Only `with` takes a lock so that no signal can leave it held, and `with` has no timeout."""
        end = time.monotonic() + patience
        while self._lock.locked():
            if time.monotonic() >= end:
                return False
            time.sleep(_TURN_MS / 1000)
        return True

    def _reap(self, future: Future[Any]) -> bool:
        """Takes the result of a request that has ended, and lets go of its operands."""
        request = future._request
        if future._outcome is None:
            ended = self.library.cktile_request_result(request)
            if not ended:
                return False
            result = _copy_result(ended[0])
            result.kernel = result.kernel  # now Python's own bytes
            if result.status:
                result.message = result.message
            future._outcome = result
        future._request = future._operands = None
        self._pending.pop(future, None)
        self.library.cktile_request_free(request)
        return True

    def _reap_oldest(self) -> None:
        while self._pending and self._reap(next(iter(self._pending))):
            pass

    def _shut(self) -> None:
        """Disconnecting would unmap shared arrays. While there are any, give back all else."""
        for future in list(self._pending):
            if not self._reap(future) and self._regions:
                self.library.cktile_cancel(future._request)
        if not self._regions:
            self._disconnect()
            return
        for key in list(self._tensors):
            self._free_tensor(key)
        end = time.monotonic() + GRACE
        while self._pending and time.monotonic() < end:
            self.library.cktile_process(self.pointer, _NAP_MS)
            self._reap_oldest()

    def _disconnect(self) -> None:
        pointer, self.pointer = self.pointer, c_void_p()
        if pointer:
            self.library.cktile_disconnect(pointer)
            self._pending.clear()

    def _free_tensor(self, key: int) -> None:
        if handle := self._tensors.pop(key, None):
            handle[0](handle[1])

    def shares(self, address: int) -> bool:
        """Whether the address lies in a Region."""
        return any(0 <= address - (start.value or 0) < size for start, size in list(self._regions.values()))

    def _free_region(self, key: int) -> None:
        self.library.cktile_free(self.pointer, self._regions.pop(key)[0])
        if self.closed and not self._regions:
            self._disconnect()


class Handle:
    """Owns a cktile_tensor, for all views of it, or whatever else `free` frees."""

    def __init__(self, connection: Connection, free: Callable[[c_void_p], None] | None = None) -> None:
        self.connection = connection
        self.pointer = c_void_p()
        self.created: Future[None] | None = None
        self.writes = 0  # requests with it as their output
        connection._tensors[id(self.pointer)] = (free or connection.library.cktile_tensor_free, self.pointer)

    def __del__(self) -> None:
        self.connection._defer(partial(self.connection._free_tensor, id(self.pointer)))


class Region:
    """Owns memory from cktile_alloc, as the base of NumPy arrays."""

    def __init__(self, connection: Connection, size: int) -> None:
        self.connection = connection
        self.pointer = c_void_p()
        connection._regions[id(self.pointer)] = self.pointer, size
        connection.call(connection.library.cktile_alloc, connection.pointer, size, self.pointer)
        data = (self.pointer.value, False)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}

    def __del__(self) -> None:
        self.connection._defer(partial(self.connection._free_region, id(self.pointer)))
