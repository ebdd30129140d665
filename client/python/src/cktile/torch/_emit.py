"""From a graph to a program. What depends on no input runs at once, and its result becomes a weight."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from .._client import Client
from .._errors import InvalidArgumentError, ResourceExhaustedError
from .._program import Program
from .._tensor import Tensor
from .._view import Layout
from ._fuse import fuse, leaves
from ._graph import CAST, Graph, LoweringError, Node, Ref, identity, memory_order, packed
from ._merge import merge

_NARROWER = {
    torch.bool: torch.int8,
    torch.int64: torch.int32,
    torch.int16: torch.int32,
    torch.uint8: torch.int32,
}

# The results of static nodes, for as long as some program holds them.
Statics = weakref.WeakValueDictionary[Hashable, Tensor]


def device_type(dtype: torch.dtype) -> torch.dtype:
    return _NARROWER.get(dtype, dtype)


def for_device(x: torch.Tensor) -> torch.Tensor:
    result = x.detach().to(device_type(x.dtype))
    if x.dtype == torch.int64 and (result.numpy() != x.numpy(force=True)).any():
        raise OverflowError("an integer does not fit the 32 bits that it has on the device")
    return result


def _spell(tree: Any, inputs: list[Ref]) -> str:
    lines: dict[str, str] = {}

    def name(part: Any) -> str:
        if isinstance(part, Ref):
            return "abcdefgh"[inputs.index(part)]
        if not isinstance(part, tuple):
            return f"({part!r})"
        text = part[0].format(*map(name, part[1:]))
        return text if part[0] == CAST else lines.setdefault(text, f"t{len(lines)}")

    last = name(tree)
    return "".join(f"{each} = {text}; " for text, each in lines.items()) + last


class _Emitter:
    def __init__(self, client: Client, graph: Graph, statics: Statics) -> None:
        self.client, self.graph, self.statics = client, graph, statics
        self.recorder = client.record()
        self.tensors: dict[Node, Tensor] = {}
        self.keys: dict[Node, Hashable] = {}
        self.origins: list[str] = []  # of each recorded operation

    def view(self, ref: Ref) -> Tensor:
        node, layout = ref
        if node.op == "remember":
            return self._in_cache(node, layout)
        return self.tensors[node]._through(layout)

    def _in_cache(self, node: Node, layout: Layout) -> Tensor:
        """The node's layout is as if its heads were the only ones, so the batch's stride must grow."""
        cache = self.tensors[node.args["state"].node]
        own, heads = math.prod(node.space[1:]), math.prod(cache.shape[1:])
        if node.space[0] > 1 and (layout.shape[:1], layout.strides[:1]) != (node.space[:1], (own,)):
            raise LoweringError("the key cache is viewed in a way that mixes the rows of the batch")
        strides = (heads, *layout.strides[1:]) if node.space[0] > 1 else layout.strides
        start = node.args["first"] * math.prod(node.space[2:])
        return cache._through(Layout(layout.shape, strides, layout.offset + start))

    def call(self, node: Node, method: str, *arguments: Any, **options: Any) -> None:
        if not node.static:
            self.origins.append(node.origin)
        getattr(self.client if node.static else self.recorder, method)(*arguments, **options)

    def map(self, node: Node, tree: Any, out: Tensor) -> None:
        """In the order of the result's memory."""
        order, inputs = memory_order(out._layout), leaves(tree)
        operands = [self.view(each.expand(out.shape)).transpose(order) for each in inputs]
        if out.size:
            self.call(node, "map", _spell(tree, inputs), *operands, out=out.transpose(order))

    def allocate(self, node: Node) -> None:
        if node not in self.tensors:
            make = self.client.zeros if node.static else self.recorder.temporary
            self.tensors[node] = make(math.prod(node.space), device_type(node.dtype))

    def result(self, node: Node) -> Tensor:
        self.allocate(node)
        return self.view(node.written)

    def compute(self, node: Node, indices: Node | None) -> None:
        args = {name: self.view(each) if isinstance(each, Ref) else each for name, each in node.args.items()}
        if node.op == "remember":
            slots = args["slots"][:, None, :, None]
            self.call(node, "scatter", args["x"], slots, self.view(node.whole), axis=2)
        elif node.op == "map":
            self.map(node, node.args["tree"], self.result(node))
        elif node.op == "assemble":
            self.allocate(node)
            for i, place in enumerate(node.args["places"]):
                self.map(node, (CAST, node.args[i]), self.view(Ref(node, place)))
        elif node.op == "scatter":
            self.map(node, (CAST, node.args["base"]), self.result(node))
            self.call(node, "scatter", args["x"], args["indices"], self.result(node), axis=args["axis"])
        elif node.op == "top_k":
            assert indices
            self.call(node, "top_k", **args, out=(self.result(node), self.result(indices)))
        elif node.op != "indices":
            self.call(node, node.op, **args, out=self.result(node))

    def key(self, node: Node) -> Hashable:
        def of(value: Any) -> Hashable:
            if isinstance(value, Ref):
                return self.keys[value.node], value.layout
            return tuple(map(of, value)) if type(value) is tuple else identity(value)

        return _Key(
            (node.op, node.dtype, node.layout, *((name, of(each)) for name, each in node.args.items()))
        )

    def emit(self, node: Node, indices: Node | None) -> None:
        if node.static:
            self.keys[node] = self.key(node)
        kept = node.static and node.op not in ("weight", "top_k", "indices")
        if kept and (known := self.statics.get(self.keys[node])) is not None:
            self.tensors[node] = known
        elif node.op == "weight":
            self.tensors[node] = node.args["tensor"]
        elif node.op == "constant":
            self.tensors[node] = self.client.put(for_device(node.args["value"]))
        elif node.op not in ("input", "state"):
            self.compute(node, indices)
        if kept:
            self.statics[self.keys[node]] = self.tensors[node]

    def declare(self, outputs: Mapping[str, Ref]) -> list[tuple[Ref, Tensor]]:
        """Inputs, then caches, then outputs. Returns those outputs that no node writes in place."""
        for node in (each for each in self.graph.nodes if each.op == "input"):
            self.tensors[node] = self.recorder.input(node.args["name"], node.space, device_type(node.dtype))
        for i, node in enumerate(each for each in self.graph.nodes if each.op == "state"):
            size = node.args["size"]
            shape = (node.args["batch"], self.graph.caches[size, node.dtype], node.args["capacity"], size)
            self.tensors[node] = self.recorder.state(f"cache.{i}", shape, node.dtype)
        left: list[tuple[Ref, Tensor]] = []
        for name, ref in outputs.items():
            tensor, node = self.recorder.output(name, ref.shape, device_type(ref.dtype)), ref.node
            whole = ref.layout == packed(ref.shape) and math.prod(ref.shape) == math.prod(node.space)
            if whole and node not in self.tensors and not node.static and node.op != "remember":
                self.tensors[node] = tensor
            else:
                left.append((ref, tensor))
        return left


class _Key(tuple[Any, ...]):
    """It is hashed once, since keys hold the keys of their operands."""

    def __hash__(self) -> int:
        if "hash" not in vars(self):
            vars(self)["hash"] = super().__hash__()
        return int(vars(self)["hash"])


def emit(
    client: Client, graph: Graph, outputs: Mapping[str, Ref], statics: Statics
) -> tuple[Program, object]:
    """Returns the program, and what to keep so that later programs share its static results."""
    nodes = merge(fuse(graph, list(outputs.values())), list(outputs.values()))
    indices = {each.args["of"].node: each for each in graph.nodes if each.op == "indices"}
    self = _Emitter(client, graph, statics)
    with self.recorder:
        left = self.declare(outputs)
        for node in nodes:
            try:
                self.emit(node, indices.get(node))
            except (InvalidArgumentError, ValueError, TypeError, OverflowError) as error:
                raise LoweringError(f"cannot lower {node.origin}: {error}") from error
        for ref, tensor in left:
            self.recorder.copy(self.view(ref), tensor)
        try:
            program = self.recorder.finish()
        except (InvalidArgumentError, ResourceExhaustedError) as error:
            if not (found := re.match(r"operation (\d+): (.*)", str(error))) or int(found[1]) >= len(
                self.origins
            ):
                raise
            raise LoweringError(f"cannot lower {self.origins[int(found[1])]}: {found[2]}") from error
    return program, [tensor for node, tensor in self.tensors.items() if node.static]
