"""Rules for norms and softmax."""

from __future__ import annotations

import math
from typing import Any

import torch

from .._graph import Graph, LoweringError, Ref
from .reductions import uncast, wide
from .registry import ADD, MUL, RULES, Type, rule


def norm(
    g: Graph, dtype: Type, x: Ref, kind: str, dims: int, epsilon: float, weight: Any = None, bias: Any = None
) -> Ref:
    length = math.prod(x.shape[x.ndim - dims :])
    rows = g.reshape(uncast(x), (*x.shape[: x.ndim - dims], length))
    terms = {
        name: g.reshape(g.tensor(it), [length])
        for name, it in (("weight", weight), ("bias", bias))
        if it is not None
    }
    return g.reshape(
        g.add("norm", rows.shape, dtype, {"x": rows, "kind": kind, "epsilon": epsilon, **terms}), x.shape
    )


@rule("layer_norm")
def _layer_norm(
    g: Graph,
    dtype: Type,
    x: Any,
    shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Ref:
    return norm(g, dtype, g.tensor(x), "layer", len(shape), eps, weight, bias)


@rule("rms_norm")
def _rms_norm(g: Graph, dtype: Type, x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Ref:
    return norm(
        g, dtype, g.tensor(x), "rms", len(shape), torch.finfo(wide(dtype)).eps if eps is None else eps, weight
    )


def _by_channel(g: Graph, x: Ref, vector: Any) -> Ref:
    return g.reshape(g.tensor(vector), (x.shape[1], *[1] * (x.ndim - 2)))


def _scaled_by_channel(g: Graph, dtype: Type, x: Ref, weight: Any, bias: Any) -> Ref:
    x = x if weight is None else g.map(MUL, dtype, x, _by_channel(g, x, weight))
    return x if bias is None else g.map(ADD, dtype, x, _by_channel(g, x, bias))


@rule("group_norm")
def _group_norm(
    g: Graph,
    dtype: Type,
    x: Ref,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Ref:
    rows = g.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    return _scaled_by_channel(
        g, dtype, g.reshape(norm(g, dtype, rows, "layer", 1, eps), x.shape), weight, bias
    )


@rule("batch_norm")
def _batch_norm(
    g: Graph,
    dtype: Type,
    x: Ref,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Ref:
    if training and mean is not None:
        raise LoweringError("it updates its running statistics: call eval() on the model first")
    if training:
        return _scaled_by_channel(
            g, dtype, norm(g, dtype, x.move(1, 0), "layer", x.ndim - 1, eps).move(0, 1), weight, bias
        )
    gain = g.map("{0} / sqrt({1} + {2})", wide(dtype), 1.0 if weight is None else weight, variance, eps)
    shift = g.map("{0} - {1} * {2}", wide(dtype), 0.0 if bias is None else bias, mean, gain)
    return g.map(ADD, dtype, g.map(MUL, wide(dtype), x, _by_channel(g, x, gain)), _by_channel(g, x, shift))


@rule("_native_batch_norm_legit_no_training")
def _inferring_batch_norm(
    g: Graph,
    dtypes: Any,
    x: Ref,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    momentum: float,
    eps: float,
) -> list[Ref]:
    """What batch_norm is decomposed into. Its further results are empty."""
    return [_batch_norm(g, x.dtype, x, weight, bias, mean, variance, False, momentum, eps)]


@rule("_native_batch_norm_legit")
def _batch_norm_without_statistics(
    g: Graph, dtypes: Any, x: Ref, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> list[Ref]:
    """The same for one that keeps none, such as an instance norm."""
    return [_batch_norm(g, x.dtype, x, weight, bias, None, None, training, momentum, eps)]


def _softmax(log: bool) -> Any:
    def lower(g: Graph, result: Type, x: Ref, dim: int, dtype: Any = None) -> Ref:
        rows = uncast(x).move(dim, -1)
        return g.add("softmax", rows.shape, result, {"x": rows, "log": log}).move(-1, dim)

    return lower


RULES |= dict.fromkeys(("softmax", "_softmax"), _softmax(False)) | dict.fromkeys(
    ("log_softmax", "_log_softmax"), _softmax(True)
)
