"""gather, scatter, top_k and search."""

from __future__ import annotations

import ctypes
import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _c, _host
from ._future import Future
from ._types import BLOCK, Type, of_sums
from ._view import Shape, View, without_repeats

if TYPE_CHECKING:
    from ._operations import Operations, _Argument


class Best(NamedTuple):
    """What top_k and search find, the best first."""

    values: Any
    indices: Any


def as_indices(operations: Operations, value: Any) -> _Argument:
    """Integers on the host become int32. One that does not fit stays out of range."""
    if not isinstance(value, View):
        _host.refuse_mask(value)
        array = value.numpy() if _host.is_torch(value) else np.asanyarray(value)
        if array.dtype.kind not in "iu" and array.size:
            raise TypeError(f"indices must be integers, not {array.dtype}")
        value = array
        if array.dtype != np.int32:
            # Where it repeats, it goes on repeating: whole rows move faster than their elements.
            once = array[without_repeats(array.strides)]
            fitting = np.where((once >= 0) & (once < 2**31), once.astype(np.int32), np.int32(-1))
            value = np.broadcast_to(fitting, array.shape)
    return operations._argument(value)


def _axis(operation: str, axis: int, rank: int, indices: Shape) -> int:
    """Counted from the start. Indices that lack it would be broadcast to lie along some other axis."""
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"{operation}: axis {axis} is out of bounds for {rank} dimensions")
    at = operator.index(axis) % rank
    lacking = rank - at - len(indices)
    if lacking > 0 and math.prod(indices) != 1:
        example = ", ".join([":"] * len(indices) + ["None"] * lacking)
        raise ValueError(
            f"{operation}: indices of shape {indices} line up with the last of {rank} dimensions, "
            f"and so lack axis {axis}: give indices[{example}]"
        )
    return at


def _gathered_shape(source: Shape, indices: Shape, rank: int, axis: int) -> Shape:
    lengths = [*[1] * (rank - len(source)), *source]
    lengths[axis] = 1
    try:
        return np.broadcast_shapes(tuple(lengths), indices)
    except ValueError:
        shapes = f"x of shape {source} with indices of shape {indices}"
        raise ValueError(f"gather cannot broadcast {shapes} in the dimensions other than {axis}") from None


def _plain(kind: Type) -> Type:
    return Type.f32 if kind in BLOCK else kind


def gather(
    self: Operations,
    x: Any,
    indices: Any,
    out: Any = None,
    *,
    axis: int = 0,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Any]:
    """NumPy's take_along_axis, with both broadcast: gather(table, ids[:, None]) takes rows.

    An index that is negative or too large reads zero, and counts in the report's `bad_indices`.
    """
    x, indices = self._argument(x), as_indices(self, indices)
    rank = max(len(x.shape), len(indices.shape))
    axis = _axis("gather", axis, rank, indices.shape)
    shape = _gathered_shape(x.shape, indices.shape, rank, axis)
    output = self._output(out, dtype, _plain(x.type), shape, x, indices)
    options = _c.GatherOptions(call=_c.call_options(deadline), axis=axis - rank)
    return self._start(self._library.cktile_gather, [x, indices], output, options)


def scatter(
    self: Operations, x: Any, indices: Any, out: Any, *, axis: int = 0, deadline: float | None = None
) -> Future[Any]:
    """NumPy's put_along_axis(out, indices, x, axis). Among equal indices the last wins.

    An index that is negative or too large writes nothing, and counts in the report's `bad_indices`.
    """
    _host.refuse_bools(x)
    inputs = [self._argument(float(x) if isinstance(x, int) else x), as_indices(self, indices)]
    target = self._argument(out, output=True)
    axis = _axis("scatter", axis, len(target.shape), inputs[1].shape)
    options = _c.ScatterOptions(call=_c.call_options(deadline), axis=axis)
    return self._start(self._library.cktile_scatter, inputs, target, options)


def _rank(
    operations: Operations,
    function: Any,
    inputs: list[_Argument],
    k: int,
    out: tuple[Any, Any] | None,
    dtype: Any,
    kind: Type,
    options: object,
    keep: object = None,
) -> Future[Best]:
    if operator.index(k) < 0 or not inputs[0].shape:
        raise ValueError(f"cannot find the best {k} in a tensor of shape {inputs[0].shape}")
    shape = (*inputs[0].shape[:-1], operator.index(k))
    values, indices = (None, None) if out is None else out
    outputs = [
        operations._output(values, dtype, kind, shape, *inputs),
        operations._output(indices, None, Type.i32, shape, *inputs),
    ]
    if outputs[0].shape != shape:
        raise ValueError(f"out has the shape {outputs[0].shape}, not {shape}")
    operands = [each.operand for each in (*inputs, *outputs)]
    best = Best(*(each.value for each in outputs))
    return operations._write(function, [*operands, options], outputs, best, keep)


def top_k(
    self: Operations,
    x: Any,
    k: int,
    out: tuple[Any, Any] | None = None,
    *,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Best]:
    """The k greatest along the last axis, and their int32 indices. Among equals the first comes first."""
    x, options = self._argument(x), _c.TopKOptions(call=_c.call_options(deadline))
    return _rank(self, self._library.cktile_top_k, [x], k, out, dtype, _plain(x.type), options)


def search(
    self: Operations,
    queries: Any,
    base: Any,
    k: int,
    out: tuple[Any, Any] | None = None,
    *,
    dtype: Any = None,
    scale: Any = None,
    bias: Any = None,
    deadline: float | None = None,
) -> Future[Best]:
    """top_k(scale * (queries @ base.T) + bias, k), with a scale and a bias for each row of the base."""
    _host.refuse_bools(scale, bias)
    inputs, terms = [self._argument(queries), self._argument(base)], self._terms(scale=scale, bias=bias)
    kind = of_sums(inputs[0].type, inputs[1].type)
    kind = Type.f32 if kind == Type.i32 and terms else kind
    pointers = {name: ctypes.pointer(term.operand) for name, term in terms.items()}
    options = _c.SearchOptions(call=_c.call_options(deadline), **pointers)
    return _rank(self, self._library.cktile_search, inputs, k, out, dtype, kind, options, terms)
