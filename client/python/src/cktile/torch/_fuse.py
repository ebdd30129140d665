"""Rewrites a graph into fewer operations. A fused result is rounded once, where PyTorch rounds each step."""

from __future__ import annotations

import collections
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .._view import Shape
from ._graph import CAST, Graph, Node, Ref, memory_order, reshaped
from ._rules.reductions import uncast, wide
from ._rules.registry import ADD, MAX, MIN, MUL, RSQRT

# The daemon's limits for a map.
MOST_INPUTS, MOST_STEPS, MOST_CONSTANTS = 8, 16, 16

GELU_SIGMOID = "{0} * sigmoid(1.702 * {0})"
ACTIVATIONS = {f"{name}({{0}})": name for name in ("relu", "gelu", "silu", "gelu_tanh")} | {
    GELU_SIGMOID: "gelu_sigmoid"
}

# A pattern is a map's template with patterns for its operands, or a number, or a name that takes any operand.
_CUBIC = (MUL, (ADD, "x", (MUL, ("{0} * {0} * {0}", "x"), 0.044715)), math.sqrt(2 / math.pi))
_SPELLED_OUT = {
    "gelu_tanh({0})": (MUL, (MUL, "x", 0.5), (ADD, ("tanh({0})", _CUBIC), 1.0)),
    GELU_SIGMOID: (MUL, "x", ("sigmoid({0})", (MUL, "x", 1.702))),
    "silu({0})": (MUL, "x", ("sigmoid({0})", "x")),
}

Readers = collections.Counter[Node]
Found = dict[str, Any]


def live(graph: Graph, outputs: Iterable[Ref]) -> tuple[list[Node], Readers]:
    """The nodes that the outputs and the caches need, and how many others read each."""
    readers = Readers(each.node for each in outputs)
    nodes = []
    for node in reversed(graph.nodes):
        if readers[node] or node.op == "remember":
            nodes.append(node)
            readers.update({each.node for each in node.reads()})
    return nodes[::-1], readers


def _matches(pattern: Any, value: Any, found: Found) -> Iterator[Found]:
    if isinstance(pattern, str):
        if found.get(pattern, value) == value:
            yield found | {pattern: value}
    elif isinstance(pattern, float):
        if isinstance(value, int | float) and math.isclose(value, pattern, rel_tol=1e-7):
            yield found
    elif (
        isinstance(value, Ref) and value == value.node.whole and value.node.args.get("template") == pattern[0]
    ):
        operands = [value.node.args[i] for i in range(len(pattern) - 1)]
        for first, *rest in [operands, operands[::-1]] if pattern[0] in (ADD, MUL) else [operands]:
            for partly in _matches(pattern[1], first, found):
                yield from _matches(pattern[2], rest[0], partly) if rest else [partly]


def _match(pattern: Any, value: Any) -> Iterator[Found]:
    return _matches(pattern, value, {})


# ---- Functions that models spell out ----


def _name_activation(node: Node, _: Readers) -> None:
    for template, pattern in _SPELLED_OUT.items():
        for found in _match(pattern, node.whole):
            node.args = {"template": template, 0: found["x"]}
            return


def _name_rms_norm(node: Node, _: Readers) -> None:
    for found in _match((MUL, "x", (RSQRT, (ADD, "mean", "epsilon"))), node.whole):
        x, mean = found["x"], found["mean"]
        if not (isinstance(x, Ref) and isinstance(mean, Ref) and isinstance(found["epsilon"], float)):
            continue
        wanted = {"reduction": "mean", "axis": (x.ndim - 1,), "keepdims": True}
        if mean == mean.node.whole and wanted.items() <= mean.node.args.items():
            squared = next(_match(("{0} * {0}", "x"), mean.node.args["x"]), None)
            if squared and uncast(squared["x"]) == uncast(x) and x.shape == node.space:
                node.op, node.args = "norm", {"x": uncast(x), "kind": "rms", "epsilon": found["epsilon"]}
                return


# ---- Epilogues ----


def _is_coarse(dtype: torch.dtype) -> bool:
    """Whoever rounds to FP8 means it."""
    return dtype.is_floating_point and dtype.itemsize == 1


class _Producer(NamedTuple):
    """What made all of an operand of a map, and the order in which it sees the map's dimensions."""

    node: Node
    order: Shape

    def sees(self, value: Ref) -> Ref | None:
        return value.permute(self.order).view(self.node.space)


def _producer(node: Node, value: Any, readers: Readers, *ops: str) -> _Producer | None:
    """If only this node reads it, and can take its place."""
    if not isinstance(value, Ref) or value.node.op not in ops or readers[value.node] != 1:
        return None
    if _is_coarse(value.dtype) or value.node.static != node.static or not node.dtype.is_floating_point:
        return None
    for order in range(value.ndim), memory_order(value.layout):
        found = _Producer(value.node, tuple(order))
        if (
            value.shape == node.layout.shape
            and found.sees(value) == value.node.written
            and found.sees(node.whole)
        ):
            return found
    return None


def _become(node: Node, producer: _Producer, **more: Any) -> None:
    node.op, node.args = producer.node.op, producer.node.args | more
    node.order, node.space = producer.order, producer.node.space


def _beside(node: Node, producer: _Producer, value: Any) -> Ref | None:
    """Another operand of the node, in the shape that the producer works in."""
    if not isinstance(value, Ref) or value.node is producer.node or not value.dtype.is_floating_point:
        return None
    return producer.sees(uncast(value).expand(node.layout.shape))


def _row(value: Ref) -> Ref | None:
    same = not any(value.layout.strides[:-1]) and 0 not in value.shape
    return value.select(*[0] * (value.ndim - 1)) if same else None


def _add_epilogue(graph: Graph, node: Node, readers: Readers) -> None:
    template, first = node.args["template"], node.args.get(0)
    if template == CAST and (producer := _producer(node, first, readers, "matmul", "norm", "softmax")):
        if node.dtype != torch.float64:
            _become(node, producer)
    elif template in ACTIVATIONS and (producer := _producer(node, first, readers, "matmul", "conv2d")):
        if "activation" not in producer.node.args:
            _become(node, producer, activation=ACTIVATIONS[template])
    elif template in (ADD, MUL):
        for own, other in (first, node.args[1]), (node.args[1], first):
            producer = _producer(node, own, readers, "matmul", "conv2d", "norm")
            value = producer and _beside(node, producer, other)
            if producer and value and (terms := _terms(graph, producer.node, template, value)):
                _become(node, producer, **terms)
                return


def _terms(graph: Graph, producer: Node, template: str, value: Ref) -> dict[str, Ref]:
    """The arguments that have the producer add the value, or multiply by it."""
    has, row = producer.args.keys(), _row(value)
    if producer.op == "norm":
        name = "bias" if template == ADD else "weight"
        return {name: row} if row and not has & {name, "bias"} else {}
    if has & {"activation", "ids"}:
        return {}
    if row and producer.op == "conv2d" and (terms := _folded(graph, producer, template, row)):
        return terms
    if template != ADD:
        return {}
    return (
        {"bias": row} if row and "bias" not in has and row.node.static else {} if "c" in has else {"c": value}
    )


def _folded(graph: Graph, conv: Node, template: str, row: Ref) -> dict[str, Ref]:
    """A step of a batch norm, done once to a convolution's filters and bias. f16 has too little range for it."""
    w, bias = conv.args["w"], conv.args.get("bias")
    known = all(each.node.static for each in (row, w, bias) if each)
    if not known or conv.static or (template == MUL and conv.args.keys() & {"c", "scale_b"}):
        return {}
    terms = {"bias": graph.map(template, wide(conv.dtype), bias, row)} if bias else {}
    if template == MUL and w.dtype == torch.float16:
        terms["scale_b"] = row
    elif template == MUL:
        terms["w"] = graph.map(MUL, w.dtype, w, row.select(slice(None), None, None, None))
    return terms


def _peel(template: str, value: Any, readers: Readers) -> tuple[Any, float | None]:
    for found in _match((template, "x", "number"), value):
        if isinstance(found["number"], int | float) and readers[value.node] == 1:
            return found["x"], found["number"]
    return value, None


def _add_gate(node: Node, readers: Readers) -> None:
    """activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset), on the columns of one product."""
    for template, activation in ACTIVATIONS.items():
        for found in _match((MUL, (template, "gate"), "up"), node.whole):
            gate, limit = _peel(MIN, found["gate"], readers)
            up, offset = _peel(ADD, found["up"], readers)
            up, high = _peel(MIN, up, readers)
            up, low = _peel(MAX, up, readers)
            if (
                not isinstance(up, Ref)
                or up.node is not gate.node
                or (high, low) != (limit, limit and -limit)
            ):
                continue
            producer = gate.node
            if (
                producer.op != "matmul"
                or readers[producer] != 2
                or "activation" in producer.args
                or (limit or 1) <= 0
            ):
                continue
            half = node.space[-1]
            columns = (
                producer.whole.view((*node.space[:-1], 2 * half)) if producer.space[-1] == 2 * half else None
            )
            splits = {
                "halves": (slice(half), slice(half, None)),
                "interleaved": (slice(0, None, 2), slice(1, None, 2)),
            }
            for name, parts in splits.items():
                space = (*producer.space[:-1], half)
                if (
                    columns
                    and [gate, up] == [columns.along(-1, each) for each in parts]
                    and reshaped(node.layout, space)
                ):
                    _become(
                        node,
                        _Producer(producer, ()),
                        activation=activation,
                        gate=name,
                        gate_limit=limit,
                        up_offset=offset or 0,
                    )
                    node.space = space
                    return


# ---- Maps within maps ----


@functools.cache
def _cost(template: str) -> tuple[int, int]:
    """Its steps and its constants, at most."""
    text = re.sub(r"\{\d\}", "x", template)
    return len(re.findall(r"\w\(|[-+*/<>]|[=!]=", text)), len(re.findall(r"\b(\d[\d.]*|inf)", text))


def _within_limits(tree: Any, inputs: int) -> bool:
    steps, constants, seen, waiting = 0, 0, set(), [tree]
    while waiting:
        part = waiting.pop()
        if type(part) is tuple and id(part) not in seen:
            seen.add(id(part))
            steps, constants = steps + _cost(part[0])[0], constants + _cost(part[0])[1]
            waiting += part[1:]
        constants += not isinstance(part, tuple | Ref)
    return inputs <= MOST_INPUTS and steps <= MOST_STEPS and constants <= MOST_CONSTANTS


def with_leaves(tree: Any, change: Callable[[Ref], Any]) -> Any:
    if isinstance(tree, Ref):
        return change(tree)
    return (tree[0], *(with_leaves(each, change) for each in tree[1:])) if isinstance(tree, tuple) else tree


def leaves(tree: Any) -> list[Ref]:
    found: dict[Ref, None] = {}
    with_leaves(tree, found.setdefault)
    return list(found)


def _in_space(tree: Any, space: Shape) -> Any:
    views = {leaf: leaf.view(space) for leaf in leaves(tree)}
    return with_leaves(tree, views.get) if all(views.values()) else None


def _arithmetic(node: Node) -> set[type]:
    """What a map must compute in. Bools and short integers are exact in either."""
    types = [node.dtype, *(each.dtype for each in node.reads())]
    if any(each.is_floating_point for each in types):
        return {float}
    return {int} if any(each.itemsize > 2 for each in types) else set()


def _can_inline(node: Node, operand: Ref, readers: Readers) -> bool:
    """An integer that passes through floats would lose its low bits, and a float through an integer its fraction."""
    child = operand.node
    if child.op != "map" or readers[child] != 1 or child.static != node.static or _is_coarse(child.dtype):
        return False
    if child.args["template"] == node.args["template"] == CAST and child.dtype.itemsize < node.dtype.itemsize:
        return False  # a cast there and back is meant to round
    exact = (
        child.dtype == torch.bool
        or (child.dtype.is_floating_point and node.dtype != torch.float64)
        or float not in node.arithmetic | child.arithmetic
    )
    keeps_whole = (
        child.dtype.is_floating_point or child.dtype == torch.bool or "/" not in child.args["template"]
    )
    same = sum(each.node is child for each in set(node.reads())) == 1
    return exact and keeps_whole and same and operand.layout == reshaped(child.layout, node.layout.shape)


def _inline(node: Node, readers: Readers) -> None:
    shape = node.layout.shape
    operands = [value for name, value in node.args.items() if name != "template"]
    node.arithmetic = _arithmetic(node)
    candidates = [each for each in dict.fromkeys(node.reads()) if _can_inline(node, each, readers)]
    tree = with_leaves((node.args["template"], *operands), lambda leaf: leaf.expand(shape))
    for operand in candidates:
        child = operand.node
        if len(node.arithmetic | child.arithmetic) > 1:
            continue
        for space in node.space, child.space:
            outer, inner, place = (
                _in_space(tree, space),
                _in_space(child.args["tree"], space),
                operand.view(space),
            )
            if outer and inner and reshaped(node.layout, space):
                merged = with_leaves(outer, lambda leaf, it=inner, at=place: it if leaf == at else leaf)  # type: ignore[misc]
                if _within_limits(merged, len(leaves(merged))):
                    tree, node.space = merged, space
                    node.arithmetic |= child.arithmetic
                break
    node.args = {"template": node.args["template"], "tree": tree, **dict(enumerate(leaves(tree)))}


def fuse(graph: Graph, outputs: list[Ref]) -> list[Node]:
    """Returns the nodes to run. Each map among them has a `tree`: a template, then its operands or their trees."""
    for rewrite in (
        _name_activation,
        _name_rms_norm,
        _add_gate,
        functools.partial(_add_epilogue, graph),
        _inline,
    ):
        graph.nodes.sort(key=lambda node: not node.static)  # a rewrite adds its static nodes at the end
        nodes, readers = live(graph, outputs)
        for node in nodes:
            if node.op == "map":
                rewrite(node, readers)
    return live(graph, outputs)[0]
