"""Attention."""

from __future__ import annotations

import ctypes
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _c, _host
from ._future import Future
from ._types import of_floats
from ._view import View

if TYPE_CHECKING:
    from ._operations import Operations


def _key_limit(value: Any) -> Any:
    """Integers on the host become int32, or raise if they do not fit."""
    if value is None or isinstance(value, View):
        return value
    array = np.asanyarray(value)
    if array.dtype.kind not in "iuO" or array.dtype == np.int32:
        return array
    limits = [operator.index(each) for each in array.flat]
    if not all(-(2**31) <= each < 2**31 for each in limits):
        raise OverflowError(f"begin and end must fit int32, but one is {max(limits, key=abs)}")
    return array.astype(np.int32)


def attention(
    self: Operations,
    q: Any,
    k: Any,
    v: Any,
    out: Any = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    soft_cap: float | None = None,
    sinks: Any = None,
    bias: Any = None,
    begin: Any = None,
    end: Any = None,
    dtype: Any = None,
    deadline: float | None = None,
) -> Future[Any]:
    """softmax(scale * q @ k.T + bias) @ v, for q [B, H, S, D], k [B, Hk, T, D] and v [B, Hk, T, Dv].

    Only the keys from `begin` up to `end` count; both are integers, broadcast to [B]. The last query stands
    at key end - 1. With `causal` a query sees no later key, and with `window` none that far from it or more.
    `soft_cap` bounds the scores by a tanh. `sinks` [H] are scores of keys whose values are zero.
    The result has q's type, or float32 if that is FP8 or FP4.
    """
    q, k, v = self._argument(q), self._argument(k), self._argument(v)
    if any(len(each.shape) != 4 for each in (q, k, v)):
        shapes = f"{q.shape}, {k.shape} and {v.shape}"
        raise ValueError(f"attention takes arrays of [batch, heads, length, head size], not {shapes}")
    for name, value in (("scale", scale), ("window", window), ("soft_cap", soft_cap)):
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be above 0, not {value}")
    _host.refuse_bools(bias, sinks, begin, end)
    terms = self._terms(bias=bias, sinks=sinks, begin=_key_limit(begin), end=_key_limit(end))
    options = _c.AttentionOptions(
        call=_c.call_options(deadline),
        scale=scale or 0,
        soft_cap=soft_cap or 0,
        window=min(operator.index(window or 0), 2**63 - 1),
        causal=bool(causal),
        **{name: ctypes.pointer(term.operand) for name, term in terms.items()},
    )
    output = self._output(out, dtype, of_floats(q.type), (*q.shape[:3], v.shape[3]), q, k, v)
    return self._start(self._library.cktile_attention, [q, k, v], output, options, keep=terms)
