"""Programs: many operations that one request runs."""

from __future__ import annotations

import copy
import ctypes
import functools
import operator
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _c, _host
from ._c import operand_list
from ._connection import Handle, interruptibly
from ._errors import about_file
from ._future import Future
from ._operations import note_writes
from ._tensor import Tensor
from ._types import NUMPY, Type
from ._view import Shape

if TYPE_CHECKING:
    from ._client import Client

Kind = Literal["input", "output", "state"]
_KINDS: dict[int, Kind] = {_c.INPUT: "input", _c.OUTPUT: "output", _c.INPUT | _c.OUTPUT: "state"}


class Parameter(NamedTuple):
    name: str
    kind: Kind
    dtype: np.dtype[Any] | str
    shape: Shape


class Program:
    """A program in the daemon, which goes when it has no name and no client has it open.

    `operations` has a line of text for each. `temporary_bytes` is the device memory that they work in.
    """

    def __init__(self, client: Client, handle: Handle) -> None:
        self.client = client
        self._handle = handle
        self._options: _c.RunOptions | None = None
        pointer = ctypes.POINTER(_c.ProgramInfo)()

        def describe() -> int:
            _c.call(client._library.cktile_program_describe, handle.pointer, pointer)
            return 0

        client._connection.call(describe)
        try:
            info = pointer.contents
            found = [each[0] for each in info.parameters[: info.parameter_count]]
            self._types = [Type(each.dtype) for each in found]
            self.parameters = tuple(
                Parameter(_c.decode(each.name), _KINDS[each.flags], NUMPY.get(kind, kind.name), _shape(each))
                for each, kind in zip(found, self._types, strict=True)
            )
            self._weights = [
                (Type(each[0].dtype), _shape(each[0]), each[0].tensor_scale_count)
                for each in info.weights[: info.weight_count]
            ]
            self.operations = tuple(_c.decode(line) for line in info.operations[: info.operation_count])
            self.temporary_bytes: int = info.temporary_bytes
        finally:
            client._library.cktile_release(pointer)
        numbered = list(enumerate(self.parameters))
        self._given = [(at, it.kind == "state", it.dtype) for at, it in numbered if it.kind != "output"]
        self._made = [(at, self._types[at], each.shape) for at, each in numbered if each.kind == "output"]
        self._no_outputs = (None,) * len(self._made)
        self._names = frozenset(each.name for each in self.parameters)

    @classmethod
    def _make(cls, client: Client, function: Callable[..., int], source: bytes | None) -> Program:
        connection, handle = (
            client._connection,
            Handle(client._connection, client._library.cktile_program_free),
        )
        interruptibly(lambda: connection.call(function, connection.pointer, source, handle.pointer))
        return cls(client, handle)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs it. Returns its one output, or a tuple of several in their order."""
        return self.submit(*inputs, **named)._block()

    def submit(self, /, *inputs: Any, **named: Any) -> Future[Any]:
        """The same without the wait. Inputs and state come in their order or by name, and outputs by name.

        An output that is not given is made: resident if all inputs are, a PyTorch tensor if any is, else NumPy's.
        """
        operations = self.client.submit
        if named or len(inputs) != len(self._given):
            inputs, outputs = self._match(inputs, named)
        else:
            outputs = self._no_outputs
        arguments: list[Any] = [None] * len(self.parameters)
        read: list[Any] = []
        written: list[Any] = []
        results = []
        try:
            for (at, is_state, dtype), value in zip(self._given, inputs, strict=False):
                if not (is_state or type(value) is Tensor or _same(getattr(value, "dtype", None), dtype)):
                    value = _converted(value, dtype)
                arguments[at] = argument = operations._argument(value, is_state)
                (written if is_state else read).append(argument)
            like = read or written[:]
            for (at, kind, shape), value in zip(self._made, outputs, strict=False):
                arguments[at] = argument = operations._output(value, None, kind, shape, *like)
                written.append(argument)
                results.append(argument.value)
        except (TypeError, ValueError, OverflowError) as error:
            error.args = (f'parameter "{self.parameters[at].name}": {re.sub("^out ", "it ", str(error))}',)
            raise
        value = tuple(results) if len(results) > 1 else results[0] if results else None
        operands = operand_list([each.operand for each in arguments])
        return self._start(operands, value, note_writes(written))

    def with_options(self, *, deadline: float | None = None) -> Program:
        """The same program, run with these options. They are no keywords of a call, where all are parameters."""
        program = copy.copy(self)
        program._options = _c.RunOptions(call=_c.call_options(deadline))
        return program

    def weights(self) -> list[Tensor]:
        """The resident tensors that it holds. Publish each of them before the program."""
        connection, tensors = self.client._connection, []
        for index, (kind, shape, scale_count) in enumerate(self._weights):
            handle = Handle(connection)
            connection.call(
                connection.library.cktile_program_weight, self._handle.pointer, index, handle.pointer
            )
            tensors.append(Tensor(self.client, handle, kind, shape, scale_count))
        return tensors

    def save(self, path: str | os.PathLike[str]) -> None:
        """With its weights, as one safetensors file."""
        connection = self.client._connection
        function = connection.library.cktile_program_save
        with about_file(path):
            interruptibly(lambda: connection.call(function, self._handle.pointer, _c.encode(path)))

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self.parameters)
        return f"Program({names}; {len(self.operations)} operations)"

    def _start(self, operands: ctypes.Array[Any], value: Any, cause: Future[Any] | None) -> Future[Any]:
        connection = self.client._connection
        arguments = (self._handle.pointer, operands, len(operands), self._options)
        function = connection.library.cktile_program_run
        return connection.submit(function, arguments, value, self, cause)

    def _name(self, name: str, flags: int) -> None:
        connection = self.client._connection
        function = connection.library.cktile_program_name
        connection.start(function, self._handle.pointer, _c.encode(name), flags, value=None)._block()

    def _match(
        self, inputs: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The inputs and state in their order, and the outputs in theirs, or None for one not given."""
        wanted = [self.parameters[at].name for at, _, _ in self._given]
        if len(inputs) > len(wanted):
            raise TypeError(f"the program takes {len(wanted)} inputs, but {len(inputs)} were given")
        values = dict(zip(wanted, inputs, strict=False))
        for name in named:
            if name in values:
                raise TypeError(f"{name!r} is given twice")
            if name not in self._names:
                hint = ": use with_options(deadline=...)" if name == "deadline" else ""
                raise TypeError(f"{name!r} is no parameter of the program{hint}")
        values |= named
        if missing := [name for name in wanted if name not in values]:
            raise TypeError(f"the program needs {', '.join(map(repr, missing))}")
        outputs = [values.get(self.parameters[at].name) for at, _, _ in self._made]
        return tuple([values[name] for name in wanted]), tuple(outputs)


@functools.lru_cache(256, typed=True)
def _same(given: object, dtype: np.dtype[Any] | str) -> bool:
    return str(given).removeprefix("torch.") == str(dtype)


def _converted(value: Any, dtype: np.dtype[Any] | str) -> Any:
    """Python's numbers take the parameter's type, and so do integers that fit it. No array is rounded."""
    if isinstance(dtype, str):
        return value
    if _host.is_torch(value):
        if dtype.kind != "i" or value.is_floating_point():
            return value
        return sys.modules["torch"].from_numpy(_narrowed(value.numpy(), dtype))
    _host.refuse_bools(value)
    _host.refuse_mask(value)
    is_python = type(value) in (int, float, list, tuple, range)
    if dtype.kind == "i" and (
        is_python or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu")
    ):
        return _narrowed(np.asarray(value), dtype)
    if is_python and (array := np.asarray(value)).dtype.kind in "iuf":
        return array.astype(dtype)
    return value


def _narrowed(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.size:
        if array.dtype.kind not in "iuO":  # Python's integers of over 64 bits become objects
            raise TypeError(f"it takes integers, not {array.dtype}")
        limits = np.iinfo(dtype)
        for each in array.min(), array.max():
            if not limits.min <= operator.index(each) <= limits.max:
                raise OverflowError(f"{each} does not fit {dtype}")
    return array.astype(dtype)


def _shape(variable: _c.VariableInfo) -> Shape:
    return tuple(variable.lengths[: variable.rank])
