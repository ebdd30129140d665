"""Rules for joining and padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from .._graph import Graph, Ref
from .elementwise import map_parts, multiply
from .registry import ADD, NEG, SUB, Type, rule
from .views import unsqueeze


def _index(dim: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * dim, key)


def _paired(g: Graph, x: Any, y: Any, dim: int, depth: int = 3) -> Any:
    """x and y stacked before `dim`, where one view or one map gives both. RoPE's halves are such a pair."""
    if not (isinstance(x, Ref) and isinstance(y, Ref)):
        return x if (type(x), x) == (type(y), y) else None
    if x.shape != y.shape or x.dtype != y.dtype:
        return None
    if x.node is y.node and x.layout.strides == y.layout.strides:
        shape, strides = list(x.shape), list(x.layout.strides)
        shape.insert(dim, 2)
        strides.insert(dim, y.layout.offset - x.layout.offset)
        return x.strided(shape, strides)

    def signed(first: Ref, second: Ref) -> Ref | None:
        """The signs are whole rows, which a map reads far sooner than one number for each."""
        signs = torch.tensor([-1, 1], dtype=x.dtype).reshape(2, *[1] * (x.ndim - dim))
        signs = signs.repeat_interleave(x.shape[-1], -1)
        pair = _paired(g, first, second, dim, depth - 1)
        return pair and multiply(g, x.dtype, pair, g.tensor(signs))

    (template, ours), (other, theirs) = map_parts(x), map_parts(y)
    if not template or not depth:
        return None
    if template == NEG != other:
        return signed(ours[0], y)
    if template == other:
        operands = [_paired(g, *each, dim, depth - 1) for each in zip(ours, theirs, strict=True)]
    elif (template, other) == (SUB, ADD) and isinstance(ours[1], Ref):
        operands = [_paired(g, ours[0], theirs[0], dim, depth - 1), signed(ours[1], theirs[1])]
    else:
        return None
    return None if None in operands else g.map(str(other), x.dtype, *operands)


@rule("cat", "concat", "concatenate")
def _cat(g: Graph, dtype: Type, tensors: Sequence[Any], dim: int = 0) -> Ref:
    parts = [g.tensor(each) for each in tensors if tuple(each.shape) != (0,)]
    dim %= parts[0].ndim
    parts = [each for each in parts if each.shape[dim]] or parts[:1]
    if len(parts) == 1:
        return g.cast(parts[0], dtype)
    if len(parts) == 2 and (pair := _paired(g, parts[0], parts[1], dim)):
        return g.reshape(pair, (*pair.shape[:dim], 2 * pair.shape[dim + 1], *pair.shape[dim + 2 :]))
    ends = list(itertools.accumulate((each.shape[dim] for each in parts), initial=0))
    shape = (*parts[0].shape[:dim], ends[-1], *parts[0].shape[dim + 1 :])
    places = [_index(dim, slice(*each)) for each in itertools.pairwise(ends)]
    return g.assemble(
        shape, dtype, list(zip(places, parts, strict=True)), max(parts, key=lambda it: it.shape[dim])
    )


@rule("stack")
def _stack(g: Graph, dtype: Type, tensors: Sequence[Any], dim: int = 0) -> Ref:
    return _cat(g, dtype, [unsqueeze(g, dtype, g.tensor(each), dim) for each in tensors], dim)


@rule("constant_pad_nd")
def pad(g: Graph, dtype: Type, x: Ref, widths: Sequence[int], value: float = 0) -> Ref:
    sides = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2], strict=True))
    x = x.select(
        *(
            slice(max(-low, 0), length + min(high, 0))
            for length, (low, high) in zip(x.shape, sides, strict=True)
        )
    )
    if max(widths, default=0) <= 0:
        return x
    inside = tuple(
        slice(max(low, 0), max(low, 0) + length) for length, (low, _) in zip(x.shape, sides, strict=True)
    )
    shape = [each.stop + max(high, 0) for each, (_, high) in zip(inside, sides, strict=True)]
    return g.assemble(shape, dtype, [((), value), (inside, x)], x)


@rule("slice_scatter")
def _slice_scatter(
    g: Graph, dtype: Type, x: Any, part: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Ref:
    return g.assemble(x.shape, dtype, [((), x), (_index(dim % x.ndim, slice(start, end, step)), part)])


@rule("select_scatter")
def _select_scatter(g: Graph, dtype: Type, x: Any, part: Any, dim: int, index: int) -> Ref:
    return g.assemble(x.shape, dtype, [((), x), (_index(dim % x.ndim, index), part)])
