"""Recording a program with the calls that would otherwise run at once."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_void_p
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from . import _c
from ._connection import Connection, Handle, interruptibly
from ._future import Future
from ._operations import Operations, _Argument
from ._operator import Operator
from ._program import Program
from ._tensor import Tensor
from ._types import parse
from ._view import ShapeLike, as_shape

if TYPE_CHECKING:
    from ._client import Client

T = TypeVar("T")


class _Recording(Connection):
    """A recorder of the library, in the guise of a connection. It shares the lock of its client."""

    def __init__(self, parent: Connection) -> None:
        self.parent = parent
        self.library = parent.library
        self._tensors = {}  # they go with the recorder
        self._owner: Handle | None = Handle(parent, parent.library.cktile_disconnect)
        self.pointer = self._owner.pointer
        parent.call(self.library.cktile_record, parent.pointer, self.pointer)

    def __del__(self) -> None:
        pass

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        def checked() -> int:
            if self._owner is None:
                raise ValueError("the recording has ended")
            if status := function(*arguments):
                raise self._failure(status)
            return 0

        self.parent.call(checked)

    def submit(
        self,
        function: Callable[..., int],
        arguments: tuple[object, ...],
        value: T,
        keep: object,
        cause: Future[Any] | None,
    ) -> Future[T]:
        self.call(function, *arguments, None)
        return Future.ended(self.parent, value)

    def close(self) -> None:
        self._owner = None

    def _defer(self, chore: Callable[[], None], patience: float = 0) -> None:
        pass


class _Recorded(Operations):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._parent = recorder._client

    def _argument(self, value: Any, output: bool = False) -> _Argument:
        if not isinstance(value, Tensor):
            if output:
                raise TypeError(
                    "a program writes no host memory, and its tensors have no values until it runs"
                )
            value = self._parent.put(value)
        return Operations._argument(
            self._parent.submit if value.client is self._parent else self, value, output
        )


class Recorder(Operator):
    """Lists operations for a program. `Client.record` makes one.

    Results are temporaries, which exist only while the program runs. The client's resident tensors become the
    program's weights, and so does a copy of any host array.
    """

    _records = True

    def __init__(self, client: Client) -> None:
        super().__init__(_Recording(client._connection))
        self._client = client

    @property
    def submit(self) -> Operations:
        return _Recorded(self)

    def input(self, name: str, shape: ShapeLike, dtype: Any = np.float32) -> Tensor:
        """A parameter that each run is given."""
        return self._parameter(name, _c.INPUT, shape, dtype)

    def output(self, name: str, shape: ShapeLike, dtype: Any = np.float32) -> Tensor:
        """A parameter that each run gives back. Write it with `out=`."""
        return self._parameter(name, _c.OUTPUT, shape, dtype)

    def state(self, name: str, shape: ShapeLike, dtype: Any = np.float32) -> Tensor:
        """A parameter that each run is given, and updates in place."""
        return self._parameter(name, _c.INPUT | _c.OUTPUT, shape, dtype)

    def temporary(self, shape: ShapeLike, dtype: Any = np.float32) -> Tensor:
        """To be written before it is read. What no operation has written of it is zero."""
        return self.submit._create(parse(dtype), as_shape(shape))

    def put(self, x: Any, dtype: Any = None) -> Tensor:
        """A packed copy, in a temporary."""
        copy: Tensor = self.submit.put(x, dtype).result()
        return copy

    def finish(self, /, **outputs: Tensor) -> Program:
        """Has the daemon validate and keep the program. Each tensor named here is copied to a new output."""
        for name, value in outputs.items():
            if not hasattr(value, "shape"):
                raise TypeError(f'parameter "{name}": an output must be a tensor, not {type(value).__name__}')
        for name, value in outputs.items():
            self.copy(value, self.output(name, value.shape, value.dtype))
        handle = Handle(self._client._connection, self._library.cktile_program_free)
        function = self._library.cktile_program_create
        try:
            interruptibly(lambda: self._connection.call(function, self._connection.pointer, handle.pointer))
        finally:
            self.close()
        return Program(self._client, handle)

    def close(self) -> None:
        """Abandons the recording, and lets go of its weights."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _parameter(self, name: str, flags: int, shape: ShapeLike, dtype: Any) -> Tensor:
        kind, lengths, handle = parse(dtype), as_shape(shape), Handle(self._connection)
        pointer: c_void_p = self._connection.pointer
        arguments = (_c.encode(name), flags, kind, len(lengths), _c.int64s(lengths), None, handle.pointer)
        self._connection.call(self._library.cktile_parameter, pointer, *arguments)
        return Tensor(self, handle, kind, lengths, 1)
