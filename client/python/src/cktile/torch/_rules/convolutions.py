"""Rules for convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._graph import Graph, LoweringError, Ref
from .joins import pad
from .products import linear, product
from .reductions import reduce, wide
from .registry import MUL, Type, rule
from .views import unfold


def _pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (*value, *value)[:2]


def _rows(g: Graph, weight: Ref) -> Ref:
    """A row for each filter. PyTorch has a filter's channels outermost, so this makes a copy, once."""
    return g.reshape(weight, (weight.shape[0], math.prod(weight.shape[1:])))


def _patches(g: Graph, dtype: Type, x: Ref, weight: Ref, bias: Any) -> Ref:
    """Windows that tile the image are the rows of a plain product. Each keeps the image's order in memory."""
    for i in (1, 2):
        x = unfold(g, dtype, x, i, weight.shape[i], weight.shape[i])
    x, weight = (x.move(3, -1), weight) if x.layout.strides[3] == 1 else (x, weight.move(-1, 1))
    rows = g.reshape(x, (*x.shape[:3], math.prod(x.shape[3:])))
    return linear(g, dtype, rows, _rows(g, weight), bias)


@rule("conv1d", "conv2d")
def _conv(
    g: Graph,
    dtype: Type,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    groups: int = 1,
) -> Ref:
    x, weight = g.tensor(x), g.tensor(weight)
    if x.ndim < weight.ndim:
        return _conv(g, dtype, x.select(None), weight, bias, stride, padding, dilation, groups).along(0, 0)
    if weight.ndim == 3:
        x, weight = (each.select(..., None, slice(None)) for each in (x, weight))
        padding = padding if isinstance(padding, str) else (0, *padding)
        return _conv(g, dtype, x, weight, bias, (1, *stride), padding, (1, *dilation), groups).along(2, 0)
    if weight.ndim != 4:
        raise LoweringError("cktile has convolutions in one and two dimensions")
    stride, dilation = _pair(stride), _pair(dilation)
    reach = [gap * (size - 1) for gap, size in zip(dilation, weight.shape[2:], strict=True)]
    if padding == "same":
        x = pad(g, dtype, x, [0, reach[1] % 2, 0, reach[0] % 2])
    padding = _pair(
        [each // 2 for each in reach] if padding == "same" else 0 if padding == "valid" else padding
    )
    sides = [(x.shape[2 + i] + 2 * padding[i] - reach[i] - 1) // stride[i] + 1 for i in (0, 1)]
    x, weight = x.move(1, -1), weight.move(1, -1)
    if stride == weight.shape[1:3] != (1, 1) and (padding, dilation, groups) == ((0, 0), (1, 1), 1):
        return _patches(g, dtype, x, weight, bias).move(-1, 1)
    arguments = {
        "x": x if x.layout.strides[-1] in (0, 1) else g.copy(x),
        "w": g.reshape(_rows(g, weight), weight.shape),
        "bias": None if bias is None else g.tensor(bias),
    }
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return g.add("conv2d", (x.shape[0], *sides, weight.shape[0]), dtype, arguments | options).move(-1, 1)


@rule("convolution")
def _convolution(
    g: Graph,
    dtype: Type,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    _: Any,
    groups: int,
) -> Ref:
    if transposed:
        raise LoweringError("cktile has no transposed convolutions")
    return _conv(g, dtype, x, weight, bias, stride, padding, dilation, groups)


def _pool(
    g: Graph, dtype: Type, x: Ref, how: str, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Ref:
    """Channels stay innermost, as convolutions have them."""
    size, stride, padding, dilation = _pair(size), _pair(stride or size), _pair(padding), _pair(dilation)
    widths = []
    for i in (1, 0):
        room = x.shape[i - 2] + 2 * padding[i] - dilation[i] * (size[i] - 1) - 1
        last = -(-room // stride[i]) * stride[i]
        widths += [
            padding[i],
            padding[i] + (last - room if ceil and last < x.shape[i - 2] + padding[i] else 0),
        ]
    windows = pad(g, dtype, x, widths, -math.inf if how == "max" else 0)
    for i in (0, 1):
        windows = unfold(g, dtype, windows, x.ndim - 2 + i, size[i], stride[i], dilation[i])
    return reduce(g, dtype, windows.move(-5, -3), how, (-2, -1)).move(-1, -3)


@rule("max_pool2d")
def _max_pool(
    g: Graph,
    dtype: Type,
    x: Ref,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Ref:
    return _pool(g, dtype, x, "max", size, stride, padding, dilation, ceil_mode)


@rule("avg_pool2d")
def _avg_pool(
    g: Graph,
    dtype: Type,
    x: Ref,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Ref:
    """What each sum is divided by comes from pooling an image of ones."""
    ones, options = (
        torch.ones(1, *x.shape[-2:], dtype=torch.float64),
        (size, stride or size, padding, ceil_mode, count_padding),
    )
    shares = torch.nn.functional.avg_pool2d(ones, *options, divisor) / torch.nn.functional.avg_pool2d(
        ones, *options, 1
    )
    return g.map(
        MUL,
        dtype,
        _pool(g, wide(dtype), x, "sum", size, stride, padding, 1, ceil_mode),
        shares.to(wide(dtype)),
    )


@rule("adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def _adaptive_pool(g: Graph, dtype: Type, x: Ref, sides: Sequence[int]) -> Ref:
    """Windows of unequal sizes are products with matrices of weights."""
    size = [length // side for length, side in zip(x.shape[-2:], sides, strict=True)]
    if [each * side for each, side in zip(size, sides, strict=True)] == list(x.shape[-2:]):
        return _pool(g, dtype, x, "mean", size, size, 0, 1, False)
    for side in reversed(sides):
        weights = torch.nn.functional.adaptive_avg_pool1d(torch.eye(x.shape[-1], dtype=wide(dtype)), side)
        x = product(g, dtype, x, weights).move(-1, -2)
    return x
