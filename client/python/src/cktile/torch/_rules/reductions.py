"""Rules for reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._graph import CAST, Graph, LoweringError, Ref
from .elementwise import power
from .registry import RULES, Type, rule


def chosen_dims(x: Ref, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    chosen = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return tuple(sorted(dim % max(x.ndim, 1) for dim in chosen))


def uncast(x: Ref) -> Ref:
    """What x was widened from, for the operations that compute in f32 anyway."""
    source = x.node.args.get(0)
    widened = x == x.node.whole and x.node.args.get("template") == "{0}" and x.dtype == torch.float32
    return (
        source
        if widened and isinstance(source, Ref) and source.dtype in (torch.float16, torch.bfloat16)
        else x
    )


def reduce(g: Graph, dtype: Type, x: Ref, how: str, dims: Any = None, keepdim: bool = False) -> Ref:
    if x.ndim == 0:
        return g.cast(x, dtype)
    axes = chosen_dims(x, dims)
    shape = [1 if dim in axes else length for dim, length in enumerate(x.shape) if keepdim or dim not in axes]
    result = g.add("reduce", shape, dtype, {"x": x, "reduction": how, "axis": axes, "keepdims": keepdim})
    if how == "sum" and dtype == torch.int64 and x.dtype != torch.bool:
        return g.checked(result, CAST, reduce(g, torch.float64, g.cast(x, torch.float64), how, dims, keepdim))
    return result


def _reduction(how: str, of_truth: bool = False) -> Callable[..., Ref]:
    def lower(
        g: Graph, result: Type, x: Ref, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Ref:
        source = (
            g.cast(x, torch.bool)
            if of_truth
            else g.cast(x, dtype)
            if dtype and not dtype.is_floating_point
            else x
        )
        return reduce(g, result, source, how, dim, keepdim)

    return lower


RULES |= {
    "sum": _reduction("sum"),
    "mean": _reduction("mean"),
    "amax": _reduction("max"),
    "amin": _reduction("min"),
}
RULES |= {"any": _reduction("max", True), "all": _reduction("min", True)}


def wide(dtype: Type) -> Type:
    return torch.promote_types(dtype, torch.float32)


@rule("var")
def _var(
    g: Graph,
    dtype: Type,
    x: Ref,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Ref:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    mean = reduce(g, wide(dtype), x, "mean", dim, True)
    squares = reduce(
        g, wide(dtype), g.map("({0} - {1}) * ({0} - {1})", wide(dtype), x, mean), "sum", dim, keepdim
    )
    count = math.prod(x.shape[each] for each in chosen_dims(x, dim))
    return g.map(
        "{0} / {1}", dtype, squares, float(max(count - (unbiased if correction is None else correction), 0))
    )


@rule("linalg_vector_norm")
def _vector_norm(
    g: Graph, result: Type, x: Ref, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Ref:
    size = g.map("abs({0})", wide(result), x)
    if math.isinf(ord):
        return reduce(g, result, size, "max" if ord > 0 else "min", dim, keepdim)
    total = reduce(
        g,
        wide(result),
        power(g, wide(result), size, ord) if ord else g.cast(size, torch.bool),
        "sum",
        dim,
        keepdim,
    )
    return power(g, result, total, 1 / (ord or 1))


@rule("cumsum")
def _cumsum(g: Graph, result: Type, x: Ref, dim: int, dtype: Any = None) -> Ref:
    """A product with a triangle of ones. Integers are exact in f64."""
    length = x.shape[dim]
    if result.is_floating_point or length > 4096:
        raise LoweringError("cktile has it only for integers, and up to 4096 of them")
    rows = g.cast(g.cast(x, result), torch.float64).move(dim, -1)
    total = RULES["matmul"](g, torch.float64, rows, torch.ones(length, length, dtype=torch.float64).triu())
    return g.cast(total, result).move(-1, dim)
