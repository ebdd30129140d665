"""NumPy's views, for tensors that NumPy cannot hold."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np

from . import _c
from ._types import BLOCK, NUMPY, Type

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]


def as_shape(shape: ShapeLike) -> Shape:
    return tuple(map(operator.index, shape)) if isinstance(shape, Iterable) else (operator.index(shape),)


def broadcast(operation: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{operation} cannot broadcast {' with '.join(map(str, shapes))}") from None


def padded(length: int, kind: Type) -> int:
    return length + -length % BLOCK.get(kind, 1)


def without_repeats(strides: Iterable[int]) -> tuple[slice, ...]:
    """The index that keeps one element of each dimension with a stride of 0."""
    return tuple(slice(None if stride else 1) for stride in strides)


def _position(key: Any, length: int, axis: int) -> int:
    if isinstance(key, bool | np.bool_) or np.ndim(key) or not hasattr(key, "__index__"):
        raise IndexError("only integers, slices, `...` and None are valid indices of a cktile tensor")
    index = operator.index(key)
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index % length


class Layout(NamedTuple):
    """Counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    @functools.lru_cache(1024)
    def packed(shape: Shape, kind: Type) -> Layout:
        stored = [*shape[:-1], *(padded(length, kind) for length in shape[-1:])]
        return Layout(shape, tuple(math.prod(stored[axis + 1 :]) for axis in range(len(shape))))

    def operand(self, owner: object, **memory: Any) -> _c.Operand:
        operand = _c.copy_operand(template := _template(self))
        operand.owner = owner, template
        for name, value in memory.items():
            setattr(operand, name, value)
        return operand

    def select(self, key: Any) -> Layout:
        keys = list(key) if isinstance(key, tuple) else [key]
        ellipses = [at for at, each in enumerate(keys) if each is ...]
        used = sum(each is not None and each is not ... for each in keys)
        if len(ellipses) > 1:
            raise IndexError("an index can only have a single ellipsis")
        if used > len(self.shape):
            raise IndexError(f"too many indices: {used}, for {len(self.shape)} dimensions")
        at = ellipses[0] if ellipses else len(keys)
        keys[at : at + 1] = [slice(None)] * (len(self.shape) - used)

        axes, offset, old = [], self.offset, enumerate(zip(self.shape, self.strides, strict=True))
        for each in keys:
            if each is None:
                axes.append((1, 0))
                continue
            axis, (length, stride) = next(old)
            if isinstance(each, slice):
                taken = range(length)[each]
                axes.append((len(taken), stride * (taken.step if len(taken) > 1 else 1)))
                offset += stride * taken.start if taken else 0
            else:
                offset += stride * _position(each, length, axis)
        return Layout(tuple(axis[0] for axis in axes), tuple(axis[1] for axis in axes), offset)

    def permute(self, axes: Sequence[int]) -> Layout:
        rank = len(self.shape)
        if sorted(axis + rank if axis < 0 else axis for axis in axes) != list(range(rank)):
            raise ValueError(f"the axes {tuple(axes)} do not match a tensor of {rank} dimensions")
        return Layout(tuple(self.shape[i] for i in axes), tuple(self.strides[i] for i in axes), self.offset)

    def reshape(self, shape: Shape) -> Layout | None:
        """None where strides cannot express it."""
        library, view = _c.library(), ctypes.POINTER(_c.Operand)()
        step = _c.ViewStep(_c.VIEW_RESHAPE, len(shape), _c.int64s(shape))
        _c.call(library.cktile_view, self.operand(None, dtype=Type.i8), step, 1, view)
        try:
            _, shape, strides, offset, _ = _c.describe(view)
        finally:
            library.cktile_release(view)
        return None if strides is None else Layout(shape, strides, offset)


@functools.lru_cache(1024)
def _template(layout: Layout) -> _c.Operand:
    """Copying a struct is far quicker than filling one. A copy must keep this one, which owns the arrays."""
    lengths, strides = _c.int64s(layout.shape), _c.int64s(layout.strides)
    return _c.Operand(rank=len(lengths), lengths=lengths, strides=strides, offset=layout.offset)


class View:
    """A packed tensor, seen through a layout."""

    _passed: _c.Operand | None = None  # its operand, kept from one call to the next

    def __init__(self, kind: Type, shape: Shape) -> None:
        self._type = kind
        self._whole = self._layout = Layout.packed(shape, kind)

    def _operand(self) -> _c.Operand:
        raise NotImplementedError  # not an ABC, for which isinstance is slow

    def _through(self, layout: Layout) -> Self:
        view = object.__new__(type(self))
        vars(view).update(vars(self), _layout=layout, _passed=None)
        return view

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """NumPy's dtype, or the name of an FP4 format."""
        return NUMPY.get(self._type, self._type.name)

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Self:
        shape, strides, offset = self._layout
        return self._through(Layout(shape[::-1], strides[::-1], offset))

    @property
    def mT(self) -> Self:
        """With the last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def transpose(self, *axes: ShapeLike) -> Self:
        order = [axis for each in axes for axis in as_shape(each)]
        return self._through(self._layout.permute(order or range(self.ndim)[::-1]))

    def __getitem__(self, key: Any) -> Self:
        return self._through(self._layout.select(key))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"
