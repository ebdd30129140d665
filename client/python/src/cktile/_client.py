"""Connecting, and the calls that block."""

from __future__ import annotations

import ctypes
import math
import os
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from . import _c
from ._connection import Connection, Handle, Region, interruptibly
from ._errors import about_file
from ._operations import Operations
from ._operator import Operator, blocking
from ._program import Program
from ._recorder import Recorder
from ._tensor import Tensor
from ._types import NUMPY, Type, parse
from ._view import ShapeLike, as_shape


class _InfoItems(NamedTuple):
    address: str
    version: str
    tenant: str
    device: str
    arch: str
    runtime: str
    gpu: bool
    memory_budget: int
    memory_resident: int
    memory_working: int
    requests_served: int
    connections: int
    limits: dict[str, int]
    kernels: list[str]
    tensors: list[str]


class Info(_InfoItems):
    """The daemon. Memory is in bytes on the device, and `tensors` are the names that this tenant can open."""

    # What it can do, such as "attention". Not among the items of the tuple, which callers unpack.
    features: tuple[str, ...] = ()


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Client:
    """To "unix:PATH", "tcp:HOST:PORT" or "tls:HOST:PORT"; by default to $CKTILE_SERVER or this host."""
    options = _c.ConnectOptions(
        address=_c.encode(address),
        timeout_ms=_c.milliseconds(timeout),
        token=_c.encode(token),
        ca_file=_c.encode(ca_file),
    )
    return Client(interruptibly(lambda: Connection(options)))


class Client(Operator):
    """A connection to a daemon, made by `connect`. Threads may share it."""

    put = blocking(Operations.put)
    get = blocking(Operations.get)

    def largest(self, x: Any) -> float:
        """The largest finite magnitude in x, as a float32."""
        future = self.submit._largest(x)
        future._block()
        return future.report().largest

    def zeros(self, shape: ShapeLike, dtype: Any = np.float32) -> Tensor:
        """A new resident tensor."""
        tensor = self.submit._create(parse(dtype), as_shape(shape))
        assert tensor._handle.created
        tensor._handle.created._block()
        return tensor

    def shared(self, shape: ShapeLike, dtype: Any = np.float32) -> NDArray[Any]:
        """A NumPy array of zeros, which a daemon on this host reads and writes in place.

        It stays valid for as long as it is referred to, whatever becomes of the client.
        """
        kind, lengths = parse(dtype), as_shape(shape)
        if kind not in NUMPY:
            raise TypeError(f"NumPy has no arrays of {kind.name}")
        size = math.prod(lengths) * NUMPY[kind].itemsize
        if min(lengths, default=0) < 0 or size >= 2**63:
            raise ValueError(f"there can be no array of shape {lengths}")
        region = interruptibly(lambda: Region(self._connection, size))
        return np.asarray(region).view(NUMPY[kind]).reshape(lengths)

    def record(self) -> Recorder:
        """Starts a program. The recorder has this client's operations, which it lists and does not run."""
        return Recorder(self)

    def open_program(self, name: str) -> Program:
        """The program that has the name now."""
        return Program._make(self, self._library.cktile_program_open, _c.encode(name))

    def load_program(self, path: str | os.PathLike[str]) -> Program:
        """From a file that `Program.save` wrote."""
        with about_file(path):
            return Program._make(self, self._library.cktile_program_load, _c.encode(path))

    def name(self, tensor: Tensor | Program, name: str, *, publish: bool = False) -> None:
        """Lets a tensor or a program outlive the client, in place of any of that name.

        `publish` lets all read it. Only a program whose weights are all published can be.
        """
        if isinstance(tensor, Program):
            tensor._name(name, _c.NAME_PUBLISH if publish else 0)
            return
        if not isinstance(tensor, Tensor) or tensor._layout != tensor._whole:
            raise ValueError("only a whole resident tensor can be named: put() makes one")
        operand, flags = self.submit._argument(tensor).operand, _c.NAME_PUBLISH if publish else 0
        function = self._library.cktile_tensor_name
        self._connection.start(function, operand.tensor, _c.encode(name), flags, value=None)._block()

    def open(self, name: str) -> Tensor:
        """The tensor that has the name now."""
        connection, handle = self._connection, Handle(self._connection)

        def open_and_describe() -> int:
            status: int = self._library.cktile_tensor_open(
                connection.pointer, _c.encode(name), handle.pointer
            )
            if not status:
                found.append(_c.describe(_c.Operand(tensor=handle.pointer)))
            return status

        found: list[Any] = []
        interruptibly(lambda: connection.call(open_and_describe))
        kind, shape, _, _, scale_count = found[0]
        return Tensor(self, handle, Type(kind), shape, scale_count)

    def remove(self, name: str) -> None:
        """Takes the name away. The tensor lasts while any client has it open."""
        function = self._library.cktile_tensor_remove
        self._connection.start(function, self._connection.pointer, _c.encode(name), value=None)._block()

    def info(self) -> Info:
        return interruptibly(self._read_info)

    def close(self) -> None:
        """Abandons what is under way, and frees the resident tensors that have no name."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Unless there is an exception, what is under way ends first."""
        try:
            if kind is None:
                self._connection.wait_for_all()
        finally:
            self.close()

    def _read_info(self) -> Info:
        pointer, flags = ctypes.POINTER(_c.Info)(), _c.INFO_KERNELS | _c.INFO_TENSORS
        self._connection.call(self._library.cktile_get_info, self._connection.pointer, flags, pointer)
        try:
            it = pointer.contents
            fields = {name: getattr(it, name) for name in Info._fields}
            fields |= {name: _c.decode(value) for name, value in fields.items() if isinstance(value, bytes)}
            fields["gpu"] = bool(it.gpu)
            fields["limits"] = {_c.decode(each.name): each.value for each in it.limits[: it.limit_count]}
            fields["kernels"] = [_c.decode(each[0].name) for each in it.kernels[: it.kernel_count]]
            fields["tensors"] = [_c.decode(each[0].name) for each in it.tensors[: it.tensor_count]]
            info = Info(**fields)
            info.features = tuple(map(_c.decode, it.features[: it.feature_count]))
            return info
        finally:
            self._library.cktile_release(pointer)
