"""Rules for indexing and ranking."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._graph import Graph, LoweringError, Ref
from .reductions import reduce
from .registry import MAX, MIN, NEG, RULES, Type, rule
from .views import flatten


@rule("embedding")
def _embedding(g: Graph, dtype: Type, table: Any, ids: Any, *_: Any) -> Ref:
    rows = _index_select(g, dtype, table, 0, g.reshape(g.tensor(ids), [math.prod(ids.shape)]))
    return g.reshape(rows, (*ids.shape, table.shape[1]))


@rule("index_select")
def _index_select(g: Graph, dtype: Type, x: Any, dim: int, index: Any) -> Ref:
    dim %= x.ndim
    indices = g.reshape(g.tensor(index), [math.prod(index.shape) if i == dim else 1 for i in range(x.ndim)])
    shape = (*x.shape[:dim], indices.shape[dim], *x.shape[dim + 1 :])
    return g.add("gather", shape, dtype, {"x": g.tensor(x), "indices": indices, "axis": dim})


def _as_far_as(x: Ref, shape: Sequence[int], but: int | None) -> Ref:
    return x.select(*(slice(None if dim == but else length) for dim, length in enumerate(shape)))


@rule("gather")
def _gather(g: Graph, dtype: Type, x: Any, dim: int, index: Any, **_: Any) -> Ref:
    source = _as_far_as(g.tensor(x), index.shape, dim % x.ndim)
    return g.add(
        "gather", index.shape, dtype, {"x": source, "indices": g.tensor(index), "axis": dim % x.ndim}
    )


@rule("index", "_unsafe_index")
def _advanced_index(g: Graph, dtype: Type, x: Any, indices: Sequence[Any]) -> Ref:
    """The indexed dimensions become one. An index that is out of range stays so."""
    used = {dim: each for dim, each in enumerate(indices) if each is not None}
    if any(each.dtype in (torch.bool, torch.uint8) for each in used.values()):
        raise LoweringError("with a mask as an index, the shape of the result depends on the data")
    (dim, only), *more = used.items()
    if not more and isinstance(only, torch.Tensor) and only.ndim == 1 and only.numel():
        wanted = range(int(only[0]), int(only[0]) + len(only))
        if 0 <= wanted.start and wanted.stop <= x.shape[dim] and only.tolist() == list(wanted):
            return g.tensor(x).along(dim, slice(wanted.start, wanted.stop))
    flat: Any = 0
    for dim, each in used.items():
        length = x.shape[dim]
        wrapped = g.map("where({0} < 0, {0} + {1}, {0})", torch.int64, g.tensor(each), length)
        flat = g.map(
            "where(min({0}, {1}) < 0, -1, where({1} < {2}, {0} * {2} + {1}, -1))",
            torch.int64,
            flat,
            wrapped,
            length,
        )
    rest = [dim for dim in range(x.ndim) if dim not in used]
    table = g.reshape(
        g.tensor(x).permute([*used, *rest]),
        (math.prod(x.shape[dim] for dim in used), *(x.shape[dim] for dim in rest)),
    )
    result = g.reshape(_index_select(g, dtype, table, 0, flat), (*flat.shape, *table.shape[1:]))
    first = min(used) if max(used) - min(used) < len(used) else 0
    return result.permute(
        [*range(flat.ndim, flat.ndim + first), *range(flat.ndim), *range(flat.ndim + first, result.ndim)]
    )


@rule("index_put")
def _index_put(
    g: Graph, dtype: Type, x: Any, indices: Sequence[Any], value: Any, accumulate: bool = False
) -> Ref:
    """x[mask] = value, or with whole slices before the mask."""
    *before, mask = indices
    if accumulate or any(each is not None for each in before) or mask.dtype != torch.bool:
        raise LoweringError("cktile has it only for one mask, and without accumulation")
    rest = x.ndim - len(before) - mask.ndim
    if math.prod(value.shape[: max(value.ndim - rest, 0)]) != 1:
        raise LoweringError("the number of its values depends on the data")
    value = g.reshape(g.tensor(value), value.shape[max(value.ndim - rest, 0) :])
    return g.map("where({1}, {2}, {0})", dtype, x, g.tensor(mask).select(..., *[None] * rest), value)


@rule("scatter")
def _scatter(
    g: Graph, dtype: Type, x: Any, dim: int, index: Any, source: Any, reduce: str | None = None
) -> Ref:
    dim %= x.ndim
    if reduce or any(i != dim and length != x.shape[i] for i, length in enumerate(index.shape)):
        raise LoweringError("it may not reduce, and its index must span the other dimensions")
    values = g.tensor(
        source
        if isinstance(source, Ref | torch.Tensor)
        else torch.tensor(source, dtype=dtype).expand(index.shape)
    )
    arguments = {"x": _as_far_as(values, index.shape, None), "indices": g.tensor(index), "axis": dim}
    return g.add("scatter", x.shape, dtype, {"base": g.tensor(x), **arguments})


@rule("topk")
def top_k(
    g: Graph, dtype: Type, x: Ref, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Ref, Ref]:
    rows = x.move(dim, -1)
    source = rows if largest else g.map(NEG, x.dtype, rows)
    values = g.add("top_k", (*rows.shape[:-1], k), x.dtype, {"x": source, "k": k})
    indices = g.add("indices", values.shape, torch.int64, {"of": values})
    return (values if largest else g.map(NEG, x.dtype, values)).move(-1, dim), indices.move(-1, dim)


@rule("sort")
def _sort(
    g: Graph, dtype: Type, x: Ref, dim: int = -1, descending: bool = False, **_: Any
) -> tuple[Ref, Ref]:
    return top_k(g, dtype, x, x.shape[dim], dim, descending)


def _extreme(largest: bool) -> None:
    name = "max" if largest else "min"

    def with_index(g: Graph, dtype: Type, x: Ref, dim: int | None = None, keepdim: bool = False) -> list[Ref]:
        if dim is None:
            kept = [1] * x.ndim if keepdim else []
            return [g.reshape(each, kept) for each in top_k(g, dtype, flatten(g, dtype, x), 1, 0, largest)]
        return [each if keepdim else each.along(dim, 0) for each in top_k(g, dtype, x, 1, dim, largest)]

    def lower(g: Graph, dtype: Type, x: Any, other: Any = None, keepdim: bool = False) -> Any:
        if isinstance(other, int):
            return with_index(g, dtype, x, other, keepdim)
        return reduce(g, dtype, x, name) if other is None else g.map(MAX if largest else MIN, dtype, x, other)

    RULES[name] = lower
    RULES[f"arg{name}"] = lambda *arguments, **options: with_index(*arguments, **options)[1]


_extreme(True)
_extreme(False)
