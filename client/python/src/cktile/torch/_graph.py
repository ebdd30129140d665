"""The graph between PyTorch's operations and a program.

A node is one of the daemon's operations, or a tensor that is there from the start. A Ref is a view of a node's
result, so PyTorch's views cost nothing. On the device, int64 is i32 and bool is i8.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._errors import Error
from .._view import Layout, Shape, without_repeats

LEAVES = ("weight", "constant", "input", "state")
CAST = "{0}"
_SHORT, _LONG = (torch.uint8, torch.int8, torch.int16), (torch.int32, torch.int64)
_WRAPPING = ("{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {0}", "{0} * {0} * {0}", "-{0}", "pow({0}, {1})")
# The fraction has a map of integers compute in f64. PyTorch does not say what integer an infinity becomes.
_OUTSIDE = "ge(x, 2147483647.5) * lt(x, inf)"


class LoweringError(Error):
    """The model does something that a program cannot."""


def tidy(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Layout:
    """In one form, so that layouts which pick the same elements are equal."""
    steps = tuple(0 if length == 1 else stride for length, stride in zip(shape, strides, strict=True))
    return Layout(tuple(shape), steps, offset)


def packed(shape: Sequence[int], order: Sequence[int] | None = None) -> Layout:
    """`order` lists the dimensions from the outermost in memory."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim], step = step, step * shape[dim]
    return tidy(shape, strides)


def memory_order(layout: Layout) -> list[int]:
    """Dimensions that do not move stay where they are."""
    moving = [dim for dim, stride in enumerate(layout.strides) if stride]
    ranked = iter(sorted(moving, key=lambda dim: -abs(layout.strides[dim])))
    return [next(ranked) if stride else dim for dim, stride in enumerate(layout.strides)]


@functools.lru_cache(4096)
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """None where strides cannot express it."""
    if layout.shape == shape:
        return layout
    if math.prod(layout.shape) != math.prod(shape):
        return None
    if 0 in shape:
        return packed(shape)
    lowest = sum((length - 1) * min(stride, 0) for length, stride in zip(*layout[:2], strict=True))
    result = layout._replace(offset=-lowest).reshape(shape)
    return result and tidy(shape, result.strides, layout.offset)


@dataclasses.dataclass(eq=False)
class Node:
    """`op` is a leaf's kind or a method of the recorder. It runs on the shape `space`, a reshape of the result."""

    op: str
    args: dict[Any, Any]
    dtype: torch.dtype
    layout: Layout
    space: Shape
    origin: str = ""
    static: bool = False  # it depends on no input, and so runs only once
    order: Shape = ()  # of the result's dimensions, where they are permuted before that reshape
    arithmetic: set[type] = dataclasses.field(default_factory=set)  # int or float, once maps are joined

    def reads(self) -> Iterator[Ref]:
        return (each for each in self.args.values() if isinstance(each, Ref))

    @property
    def whole(self) -> Ref:
        return Ref(self, self.layout)

    @property
    def written(self) -> Ref:
        """The result, as the operation sees it."""
        result = self.whole.permute(self.order) if self.order else self.whole
        layout = reshaped(result.layout, self.space)
        assert layout
        return Ref(self, layout)


class Ref(NamedTuple):
    node: Node
    layout: Layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.node.dtype

    def strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Ref:
        return Ref(self.node, tidy(shape, strides, self.layout.offset + shift))

    def select(self, *key: Any) -> Ref:
        return Ref(self.node, tidy(*self.layout.select(key)))

    def along(self, dim: int, key: int | slice) -> Ref:
        return self.select(*[slice(None)] * (dim % self.ndim), key)

    def permute(self, order: Sequence[int]) -> Ref:
        return Ref(self.node, self.layout.permute(order))

    def move(self, source: int, target: int) -> Ref:
        order = list(range(self.ndim))
        order.insert(target % self.ndim, order.pop(source))
        return self.permute(order)

    def expand(self, shape: Sequence[int]) -> Ref:
        return self.strided(shape, (0,) * (len(shape) - self.ndim) + self.layout.strides)

    def view(self, shape: Sequence[int]) -> Ref | None:
        layout = reshaped(self.layout, tuple(shape))
        if self.node.op == "remember" and tuple(shape[:1]) != self.shape[:1]:
            return None  # other layers' heads lie between the rows of the batch
        return layout and Ref(self.node, layout)


class Graph:
    """Its nodes are in an order in which they can run. Asked for a node twice, it gives the same one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.origin = ""  # what is being lowered, for messages
        self.caches: dict[tuple[int, torch.dtype], int] = {}  # the heads so far, by their size and type
        self._known: dict[Any, Node] = {}

    def add(
        self,
        op: str,
        shape: Sequence[int],
        dtype: torch.dtype,
        args: dict[Any, Any],
        layout: Layout | None = None,
    ) -> Ref:
        if dtype.is_complex:
            raise LoweringError("cktile has no complex numbers")
        args = {name: value for name, value in args.items() if value is not None}
        layout = layout or packed(shape)
        key = (op, dtype, layout, *((name, identity(value)) for name, value in args.items()))
        if key not in self._known:
            node = self._known[key] = Node(op, args, dtype, layout, tuple(shape), self.origin)
            node.static = op not in ("input", "state") and all(each.node.static for each in node.reads())
            self.nodes.append(node)
        return self._known[key].whole

    def tensor(self, value: Any) -> Ref:
        """A Ref for what may be a constant on the host."""
        if isinstance(value, Ref):
            return value
        value = torch.as_tensor(value)
        once = value[without_repeats(value.stride())].contiguous()
        return self.add("constant", once.shape, value.dtype, {"value": once}).expand(value.shape)

    def map(
        self, template: str, dtype: torch.dtype, *operands: Any, shape: Sequence[int] | None = None
    ) -> Ref:
        """The result lies in memory as its first full operand does, so that a transpose survives."""
        shapes = [each.shape for each in operands if isinstance(each, Ref | torch.Tensor)]
        shape = tuple(torch.broadcast_shapes(*shapes) if shape is None else shape)
        values = [self._operand(each) for each in operands]
        if not dtype.is_floating_point and any(
            type(it) is int and not -(2**31) <= it < 2**31 for it in values
        ):
            raise LoweringError("its constant does not fit the 32 bits that integers have on the device")
        narrows = any(isinstance(it, Ref) and it.dtype in _LONG for it in values)
        if dtype in _SHORT and (narrows or template in _WRAPPING):
            raise LoweringError(f"its result may wrap around in {dtype}, which the device does not do")
        full = (each for each in values if isinstance(each, Ref) and each.shape == shape)
        order = next((memory_order(each.layout) for each in full), None)
        args: dict[Any, Any] = {"template": template, **dict(enumerate(values))}
        result = self.add("map", shape, dtype, args, packed(shape, order))
        return self.checked(result, template, *values) if template in _WRAPPING else result

    def checked(self, x: Ref, template: str, *operands: Any) -> Ref:
        """x, whose true values the map gives. Where an int64 has outgrown 32 bits, a run counts a bad index."""
        if x.dtype != torch.int64:
            return x
        outside = self.map(_OUTSIDE.replace("x", f"abs({template})"), torch.int32, *operands, shape=x.shape)
        indices = self.reshape(outside, [math.prod(x.shape)])
        source = self.tensor(torch.zeros(1, dtype=torch.int32))
        zeros = self.add("gather", indices.shape, torch.int32, {"x": source, "indices": indices, "axis": 0})
        return self.map("where({1}, 0, {0})", x.dtype, x, self.reshape(zeros, x.shape))

    def cast(self, x: Ref, dtype: torch.dtype) -> Ref:
        if x.dtype == dtype:
            return x
        if dtype == torch.bool:
            return self.map("{0} != 0", dtype, x)
        if x.dtype.is_floating_point and not dtype.is_floating_point:
            return self.checked(self.map("where({0} < 0, -floor(-{0}), floor({0}))", dtype, x), CAST, x)
        return self.map(CAST, dtype, x)

    def copy(self, x: Ref) -> Ref:
        """In row-major order."""
        return self.add("map", x.shape, x.dtype, {"template": CAST, 0: x})

    def reshape(self, x: Ref, shape: Sequence[int]) -> Ref:
        view = x.view(shape) or self.copy(x).view(shape)
        assert view
        return view

    def assemble(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        parts: Sequence[tuple[tuple[Any, ...], Any]],
        like: Ref | None = None,
    ) -> Ref:
        """A tensor that is written part by part. Each is an index, and a number or a tensor to put there."""
        layout = packed(shape, memory_order(like.layout) if like else None)
        places = tuple(tidy(*layout.select(index)) for index, _ in parts)
        values = {i: self._operand(value) for i, (_, value) in enumerate(parts)}
        return self.add("assemble", shape, dtype, {"places": places, **values}, layout)

    def _operand(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.numel() and bool((value == value.flatten()[0]).all()):
            value = value.flatten()[0].item()
        if isinstance(value, Ref | torch.Tensor):
            return self.tensor(value)
        return int(value) if isinstance(value, bool) else value


def as_bytes(x: torch.Tensor) -> NDArray[np.uint8]:
    return x.detach().contiguous().as_strided([x.numel()], [1]).view(torch.uint8).numpy()


def identity(value: Any) -> Any:
    """Types count, since 1 and 1.0 are equal in Python but not in a map."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, as_bytes(value).tobytes()
    return (type(value), value) if isinstance(value, int | float | str | tuple) else id(value)
