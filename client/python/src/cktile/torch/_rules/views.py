"""Rules for views and sizes, which cost nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .._graph import Graph, LoweringError, Ref
from .reductions import chosen_dims
from .registry import RULES, Type, rule


@rule("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "resolve_conj", "resolve_neg")
def _same(g: Graph, dtype: Type, x: Ref, **_: Any) -> Ref:
    return x


@rule("dropout", "feature_dropout", "alpha_dropout")
def _dropout(g: Graph, dtype: Type, x: Ref, p: float, train: bool) -> Ref:
    if train and p:
        raise LoweringError("it is random: call eval() on the model first")
    return x


@rule("view", "reshape", "_unsafe_view")
def _reshape(g: Graph, dtype: Type, x: Ref, shape: Sequence[int]) -> Ref:
    if isinstance(shape, torch.dtype):
        raise LoweringError("the bits of one type cannot be viewed as another")
    known = math.prod(length for length in shape if length != -1)
    return g.reshape(x, [math.prod(x.shape) // known if length == -1 else length for length in shape])


@rule("view_as", "reshape_as")
def _reshape_as(g: Graph, dtype: Type, x: Any, other: Any) -> Ref:
    return g.reshape(g.tensor(x), other.shape)


@rule("flatten")
def flatten(g: Graph, dtype: Type, x: Ref, start: int = 0, end: int = -1) -> Ref:
    start, end = start % max(x.ndim, 1), end % max(x.ndim, 1) + 1
    return g.reshape(x, (*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:]))


@rule("unflatten")
def _unflatten(g: Graph, dtype: Type, x: Ref, dim: int, sizes: Sequence[int]) -> Ref:
    return _reshape(g, dtype, x, (*x.shape[:dim], *sizes, *x.shape[dim % x.ndim + 1 :]))


@rule("unsqueeze")
def unsqueeze(g: Graph, dtype: Type, x: Ref, dim: int) -> Ref:
    return x.select(*[slice(None)] * (dim % (x.ndim + 1)), None)


@rule("squeeze")
def _squeeze(g: Graph, dtype: Type, x: Ref, dims: int | Sequence[int] | None = None) -> Ref:
    chosen = chosen_dims(x, [dims] if isinstance(dims, int) else dims)
    return x.select(
        *(0 if dim in chosen and length == 1 else slice(None) for dim, length in enumerate(x.shape))
    )


@rule("permute")
def _permute(g: Graph, dtype: Type, x: Ref, order: Sequence[int]) -> Ref:
    return x.permute(order)


@rule("transpose", "t")
def _transpose(g: Graph, dtype: Type, x: Ref, first: int = 0, second: int = -1) -> Ref:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


@rule("expand", "broadcast_to")
def _expand(g: Graph, dtype: Type, x: Ref, shape: Sequence[int], **_: Any) -> Ref:
    return x.expand([x.shape[i - len(shape)] if length == -1 else length for i, length in enumerate(shape)])


@rule("broadcast_in_dim")
def _broadcast_in_dim(g: Graph, dtype: Type, x: Ref, shape: Sequence[int], dims: Sequence[int]) -> Ref:
    return x.select(*(slice(None) if dim in dims else None for dim in range(len(shape)))).expand(shape)


@rule("expand_as")
def _expand_as(g: Graph, dtype: Type, x: Any, other: Any) -> Any:
    return x.expand(other.shape)


@rule("select")
def _select(g: Graph, dtype: Type, x: Ref, dim: int, index: int) -> Ref:
    return x.along(dim, index)


@rule("slice")
def _slice(
    g: Graph, dtype: Type, x: Ref, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Ref:
    return x.along(dim, slice(start, end, step))


@rule("split", "split_with_sizes")
def _split(g: Graph, dtype: Type, x: Ref, sizes: int | Sequence[int], dim: int = 0) -> list[Ref]:
    lengths = [sizes] * max(-(-x.shape[dim] // sizes), 1) if isinstance(sizes, int) else sizes
    return [
        x.along(dim, slice(*ends)) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))
    ]


@rule("chunk")
def _chunk(g: Graph, dtype: Type, x: Ref, count: int, dim: int = 0) -> list[Ref]:
    return _split(g, dtype, x, -(-x.shape[dim] // count), dim)


@rule("unbind")
def _unbind(g: Graph, dtype: Type, x: Ref, dim: int = 0) -> list[Ref]:
    return [x.along(dim, i) for i in range(x.shape[dim])]


@rule("flip")
def _flip(g: Graph, dtype: Type, x: Ref, dims: Sequence[int]) -> Ref:
    for dim in dims:
        x = x.along(dim, slice(None, None, -1))
    return x


@rule("repeat")
def _repeat(g: Graph, dtype: Type, x: Ref, counts: Sequence[int]) -> Ref:
    x = x.select(*[None] * (len(counts) - x.ndim))
    for dim, count in enumerate(counts):
        before, after = x.shape[:dim], x.shape[dim + 1 :]
        copies = unsqueeze(g, dtype, x, dim).expand((*before, count, x.shape[dim], *after))
        x = g.reshape(copies, (*before, count * x.shape[dim], *after))
    return x


@rule("unfold")
def unfold(g: Graph, dtype: Type, x: Ref, dim: int, size: int, step: int, dilation: int = 1) -> Ref:
    shape, strides = list(x.shape), list(x.layout.strides)
    shape[dim], strides[dim] = (shape[dim] - dilation * (size - 1) - 1) // step + 1, strides[dim] * step
    return x.strided((*shape, size), (*strides, x.layout.strides[dim] * dilation))


# ---- Sizes, and tensors that depend on them alone ----

RULES["sym_size"] = lambda g, dtype, x, dim: x.shape[dim]
RULES["sym_numel"] = lambda g, dtype, x: math.prod(x.shape)
RULES["_assert_tensor_metadata"] = lambda *_, **__: None


def _filled(value: float) -> None:
    name = "ones" if value else "zeros"
    RULES[f"{name}_like"] = lambda g, dtype, x, **_: torch.full((), value, dtype=dtype).expand(x.shape)
    RULES[f"new_{name}"] = lambda g, dtype, x, shape, **_: torch.full((), value, dtype=dtype).expand(shape)


_filled(0)
_filled(1)
RULES["empty_like"], RULES["new_empty"] = RULES["zeros_like"], RULES["new_zeros"]
RULES["full_like"] = lambda g, dtype, x, value, **_: torch.full((), value, dtype=dtype).expand(x.shape)
RULES["new_full"] = lambda g, dtype, x, shape, value, **_: torch.full((), value, dtype=dtype).expand(shape)
