"""Maps, reductions, norms and softmax. They are methods of Operations."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _c, _host
from ._future import Future
from ._types import INTEGERS, Type, of_floats
from ._view import View, as_shape, broadcast

if TYPE_CHECKING:
    from ._operations import Operations, _Argument

Reduction = Literal["sum", "mean", "max", "min"]
NormKind = Literal["rms", "layer"]


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _typed(value: Any, others: Sequence[_Argument]) -> Any:
    """A Python number does not widen the arithmetic."""
    if isinstance(value, int) and -(2**31) <= value < 2**31:
        return np.int32(value)
    wide = any(each.type == Type.f64 for each in others) or all(each.type in INTEGERS for each in others)
    return np.float64(value) if wide else np.float32(value)


def map(
    self: Operations,
    expression: str,
    *inputs: Any,
    out: Any = None,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Any]:
    """An expression such as "silu(a) * b" for each element. The inputs are a, b, ... and are broadcast.

    The result has the inputs' float type. Where they have none, give `dtype` or `out`.
    """
    _host.refuse_bools(*inputs)
    arrays = [self._argument(each) for each in inputs if not _is_number(each)]
    if out is None and dtype is None and all(each.type in INTEGERS for each in arrays):
        raise TypeError("map needs dtype or out, since no input has a float type")
    shape = broadcast("map", *(each.shape for each in arrays))
    output = self._output(out, dtype, of_floats(*(each.type for each in arrays)), shape, *arrays)
    rest = iter(arrays)
    given = [self._argument(_typed(x, [*arrays, output])) if _is_number(x) else next(rest) for x in inputs]
    pointers = _c.operand_list([each.operand for each in given])
    text, function = _c.encode(expression), self._library.cktile_map

    def call(client: object, *others: object) -> Any:
        return function(client, text, pointers, len(given), *others)

    return self._start(call, [], output, _c.MapOptions(call=_c.call_options(deadline)), keep=given)


def _permuted(x: Any, order: Sequence[int]) -> Any:
    if _host.is_torch(x):
        return x.permute(order)
    return x.transpose(order) if isinstance(x, View) else np.transpose(x, order)


def reduce(
    self: Operations,
    x: Any,
    reduction: Reduction = "sum",
    out: Any = None,
    *,
    axis: int | Sequence[int] | None = -1,
    keepdims: bool = False,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Any]:
    """The sum, mean, max or min over some axes, or with None over all."""
    source = self._argument(x)
    rank = len(source.shape)
    asked = range(rank) if axis is None else as_shape(axis)
    axes = sorted({each % rank for each in asked if -rank <= each < rank})
    if len(axes) != len(asked):
        raise ValueError(f"reduce cannot take the axes {tuple(asked)} of shape {source.shape}")
    order = [*(each for each in range(rank) if each not in axes), *axes]
    lengths = [(1 if each in axes else length, each) for each, length in enumerate(source.shape)]
    shape = tuple(length for length, each in lengths if keepdims or each not in axes)

    options = _c.ReduceOptions(
        call=_c.call_options(deadline),
        reduction=_c.choice("reduction", reduction, _c.REDUCTIONS),
        axis_count=len(axes) or 1,
    )
    kind = of_floats(source.type)
    if source.type in INTEGERS and reduction != "mean":
        kind = Type.i32 if reduction == "sum" else source.type
    result = self._output(out, dtype, kind, shape, source)
    if result.shape != shape:
        raise ValueError(f"reduce gives shape {shape}, but out has {result.shape}")
    target = result
    if not axes:  # the daemon wants an axis
        source = self._argument(
            x[..., None] if isinstance(x, View) or _host.is_torch(x) else np.expand_dims(x, -1)
        )
    elif order != sorted(order):
        source = self._argument(_permuted(x, order))
        if keepdims:
            target = result._replace(operand=self._argument(_permuted(result.value, order)).operand)
    return self._start(self._library.cktile_reduce, [source], target, options)


def norm(
    self: Operations,
    x: Any,
    kind: NormKind = "rms",
    out: Any = None,
    *,
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Any]:
    """x / sqrt(mean(x * x) + epsilon) * weight + bias, along the last axis. "layer" first centres x."""
    _host.refuse_bools(weight, bias)
    source, terms = self._argument(x), self._terms(weight=weight, bias=bias)
    options = _c.NormOptions(
        call=_c.call_options(deadline),
        kind=_c.choice("kind", kind, _c.NORMS),
        epsilon=epsilon,
        **{name: ctypes.pointer(term.operand) for name, term in terms.items()},
    )
    target = self._output(out, dtype, of_floats(source.type), source.shape, source)
    return self._start(self._library.cktile_norm, [source], target, options, keep=terms)


def softmax(
    self: Operations,
    x: Any,
    out: Any = None,
    *,
    scale: float = 1.0,
    log: bool = False,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Any]:
    """The softmax of scale * x along the last axis, or its logarithm."""
    if scale == 0:
        raise ValueError("scale must not be 0")
    source = self._argument(x)
    options = _c.SoftmaxOptions(call=_c.call_options(deadline), scale=scale, log=bool(log))
    target = self._output(out, dtype, of_floats(source.type), source.shape, source)
    return self._start(self._library.cktile_softmax, [source], target, options)
