"""Rules for what works element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._view import without_repeats
from .._graph import Graph, LoweringError, Ref
from .registry import ADD, MAX, MIN, MUL, NEG, RSQRT, RULES, SUB, Type, rule

_TEMPLATES = {
    **{name: name + "({0})" for name in ("abs", "cos", "erf", "exp", "floor", "log", "relu", "rsqrt", "sigmoid", "silu", "sin", "sqrt", "tanh")},
    **{name: name + "({0}, {1})" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("minimum", "clamp_max"), MIN),
    **dict.fromkeys(("maximum", "clamp_min"), MAX),
    "neg": NEG,
    "true_divide": "{0} / {1}",
    "floor_divide": "floor({0} / {1})",
    "remainder": "{0} - {1} * floor({0} / {1})",
    "reciprocal": "1.0 / {0}",
    "square": "{0} * {0}",
    "ceil": "-floor(-{0})",
    "sign": "gt({0}, 0) - lt({0}, 0)",
    "isnan": "{0} != {0}",
    "isinf": "abs({0}) == inf",
    "where": "where({0}, {1}, {2})",
    "masked_fill": "where({1}, {2}, {0})",
    "logical_not": "{0} == 0",
    "logical_and": "ne({0}, 0) * ne({1}, 0)",
    "logical_or": "max(ne({0}, 0), ne({1}, 0))",
    "logical_xor": "ne({0}, 0) != ne({1}, 0)",
}  # fmt: skip


def _elementwise(template: str) -> Callable[..., Ref]:
    def lower(g: Graph, dtype: Type, *operands: Any) -> Ref:
        if len(operands) <= max(i for i in range(3) if f"{{{i}}}" in template):
            raise LoweringError("the shape of its result depends on the data")
        return g.map(template, dtype, *operands)

    return lower


def _on_bools(name: str) -> Callable[..., Ref]:
    def lower(g: Graph, dtype: Type, *operands: Any) -> Ref:
        if dtype != torch.bool:
            raise LoweringError("cktile has it for bools, but not for the bits of integers")
        return g.map(_TEMPLATES[f"logical_{name}"], dtype, *operands)

    return lower


RULES |= {name: _elementwise(template) for name, template in _TEMPLATES.items()}
RULES |= {
    form.format(name): _on_bools(name) for name in ("and", "or", "xor") for form in ("bitwise_{}", "__{}__")
}
RULES["bitwise_not"] = _on_bools("not")


@rule("to", "_to_copy", "type_as", "convert_element_type")
def _to(g: Graph, dtype: Type, x: Any, *_: Any, **__: Any) -> Any:
    return g.cast(x, dtype) if isinstance(x, Ref) else x.to(dtype)


@rule("copy")
def _copy(g: Graph, dtype: Type, target: Any, source: Any, *_: Any) -> Any:
    return _to(g, dtype, source).expand(target.shape)


@rule("fill")
def _fill(g: Graph, dtype: Type, x: Any, value: Any) -> Any:
    return _copy(g, dtype, x, value if isinstance(value, Ref) else torch.as_tensor(value, dtype=dtype))


def map_parts(x: Any) -> tuple[str | None, list[Any]]:
    """The template and the operands of the map that made all of x."""
    if not isinstance(x, Ref) or x != x.node.whole or x.node.op != "map":
        return None, []
    operands = [each for name, each in x.node.args.items() if name != "template"]
    return x.node.args["template"], [it.expand(x.shape) if isinstance(it, Ref) else it for it in operands]


def _is_signs(x: Ref) -> bool:
    return x.node.op == "constant" and bool((x.node.args["value"].abs() == 1).all())


def _with_signs_moved(g: Graph, dtype: Type, x: Any, y: Any) -> Ref | None:
    """(a * b) * y as a * (b * y), which is exact if b or y has only signs. All layers' RoPE then shares b * y."""
    if not isinstance(x, Ref) or not isinstance(y, Ref) or not x.dtype == y.dtype == dtype:
        return None
    product = x.node.whole
    template, factors = map_parts(product)
    if template != MUL or x != product.view(x.shape) or x.shape != torch.broadcast_shapes(x.shape, y.shape):
        return None
    (a, b), last = factors, y.expand(x.shape).view(product.shape)
    if not (last and all(isinstance(it, Ref) and it.dtype == dtype for it in factors)):
        return None
    b, last = (each.select(*without_repeats(each.layout.strides)) for each in (b, last))
    if not (_is_signs(b) or _is_signs(last)) or torch.broadcast_shapes(b.shape, last.shape) == product.shape:
        return None
    return g.map(MUL, dtype, a, g.map(MUL, dtype, b, last)).view(x.shape)


@rule("mul")
def multiply(g: Graph, dtype: Type, x: Any, y: Any) -> Ref:
    return (dtype.is_floating_point and _with_signs_moved(g, dtype, x, y)) or g.map(MUL, dtype, x, y)


def _scaled(g: Graph, dtype: Type, x: Any, factor: float) -> Any:
    return x if factor == 1 else g.map(MUL, dtype, x, factor) if isinstance(x, Ref) else x * factor


@rule("add")
def add(g: Graph, dtype: Type, x: Any, y: Any, alpha: float = 1) -> Ref:
    return g.map(
        _TEMPLATES["logical_or"] if dtype == torch.bool else ADD, dtype, x, _scaled(g, dtype, y, alpha)
    )


@rule("sub")
def _sub(g: Graph, dtype: Type, x: Any, y: Any, alpha: float = 1) -> Ref:
    return g.map(SUB, dtype, x, _scaled(g, dtype, y, alpha))


RULES["rsub"] = lambda g, dtype, x, y, alpha=1: _sub(g, dtype, y, x, alpha)


@rule("div")
def _div(g: Graph, dtype: Type, x: Any, y: Any, rounding_mode: str | None = None) -> Ref:
    truncated = "where({0} / {1} < 0, -floor(-({0} / {1})), floor({0} / {1}))"
    return g.map(
        {None: "{0} / {1}", "floor": "floor({0} / {1})", "trunc": truncated}[rounding_mode], dtype, x, y
    )


@rule("pow")
def power(g: Graph, dtype: Type, x: Any, y: Any) -> Ref:
    simple = {2: "{0} * {0}", 3: "{0} * {0} * {0}", 0.5: "sqrt({0})", -0.5: RSQRT}
    if isinstance(y, int | float) and y in simple:
        return g.map(simple[y], dtype, x)
    return g.map("pow({0}, {1})", dtype, x, y)


@rule("clamp", "clip")
def _clamp(g: Graph, dtype: Type, x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else g.map(MAX, dtype, x, min)
    return x if max is None else g.map(MIN, dtype, x, max)


RULES["hardtanh"] = lambda g, dtype, x, low=-1, high=1: _clamp(g, dtype, x, low, high)


@rule("gelu")
def _gelu(g: Graph, dtype: Type, x: Ref, approximate: str = "none") -> Ref:
    return g.map("gelu({0})" if approximate == "none" else "gelu_tanh({0})", dtype, x)


# These two keep their precision near 0, where 1 + x has lost it.
RULES["log1p"] = lambda g, dtype, x: g.map(
    "where(1 + {0} == 1, {0}, where({0} == inf, inf, log(1 + {0}) * ({0} / (1 + {0} - 1))))", dtype, x
)
RULES["expm1"] = lambda g, dtype, x: g.map("tanh({0} / 2) * (exp({0}) + 1)", dtype, x)
