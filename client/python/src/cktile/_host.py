"""NumPy arrays and PyTorch tensors as operands, where they lie."""

import ctypes
import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from . import _c
from ._quantized import Quantized
from ._types import BLOCK, NUMPY, Type, parse
from ._view import Layout, Shape

# NumPy's C ABI has an array's address right after the object's header, where PyArray_DATA reads it.
# `array.ctypes.data` gives the same, and takes five times as long.
_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_void_p.from_address
new_tuple = tuple.__new__  # a NamedTuple's own constructor is a Python function

TO_COMPARE = 'use a map, such as map("a != 0", t, dtype="f32")'


def is_torch(value: object) -> bool:
    """Without importing PyTorch: whoever has a tensor has done so."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def refuse_bools(*values: object) -> None:
    """`tensor == 0` is a bool, which as a number would stand in silence for the comparison of each element."""
    if bool in map(type, values):
        raise TypeError(f"a Python bool is no operand, since == and != do not compare elements: {TO_COMPARE}")


def refuse_mask(value: object) -> None:
    if type(value).__name__ == "MaskedArray":
        raise TypeError("cktile would ignore the mask of a masked array: pass its filled()")


def empty(like: object, kind: Type, shape: Shape) -> Any:
    if kind in BLOCK:
        return Quantized._empty(kind, shape)
    if like is not None and is_torch(like):
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, NUMPY[kind].name), device="cpu")
    return np.empty(shape, NUMPY[kind])


def note_write(value: object) -> None:
    """Autograd refuses a backward pass through a saved tensor that it knows to have changed."""
    if is_torch(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


class Argument(NamedTuple):
    """A value that an operation was given, and how the library sees it."""

    value: Any
    operand: _c.Operand
    type: Type
    shape: Shape


class _Form(NamedTuple):
    """All of an array but its address. Programs repeat their shapes, so these are cached."""

    template: _c.Operand
    type: Type
    below: int  # bytes from the lowest address, which the library wants, to the first element


@functools.lru_cache(1024)
def _form(dtype: Any, shape: Shape, strides: Shape) -> _Form:
    kind, width = parse(dtype), 1
    if isinstance(dtype, np.dtype):  # PyTorch counts elements, and NumPy bytes
        width = dtype.itemsize
    strides = tuple(stride // width for stride in strides)
    below = sum((1 - n) * stride for n, stride in zip(shape, strides, strict=True) if n and stride < 0)
    return _Form(Layout(shape, strides, below).operand(None, dtype=kind), kind, below * width)


def _of_torch(value: Any, output: bool) -> Argument:
    torch = sys.modules["torch"]
    if not value.is_cpu or value.layout != torch.strided:
        raise TypeError(f"cktile takes strided CPU tensors, not {value.layout} on {value.device}")
    if output and (value.requires_grad or value.is_neg()):
        raise ValueError("out must not require a gradient or be a negated view")
    if output and torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise ValueError("out must not have a forward-mode gradient")
    tensor = value.resolve_neg() if value.is_neg() else value
    shape = tuple(tensor.shape)
    template, kind, _ = _form(tensor.dtype, shape, tensor.stride())
    operand = _c.copy_operand(template)
    operand.data, operand.owner = tensor.data_ptr(), (tensor, template)
    return Argument(value, operand, kind, shape)


def of_numpy(value: Any, array: np.ndarray[Any, Any], output: bool) -> Argument:
    dtype, shape, flags = array.dtype, array.shape, array.flags
    template, kind, below = _form(dtype, shape, array.strides)
    if output and not flags.writeable:
        raise ValueError("out is read-only")
    if not (dtype.isnative and flags.aligned):
        if output:
            raise ValueError("out must be aligned and in the machine's byte order")
        return of_numpy(value, array.astype(NUMPY[kind]), False)
    operand = _c.copy_operand(template)
    operand.data = (_pointer_at(id(array) + _DATA_OFFSET).value or 0) - below
    operand.owner = array, template
    return new_tuple(Argument, (value, operand, kind, shape))


def argument(value: Any, output: bool) -> Argument:
    if isinstance(value, Quantized):
        if output and not (value.codes.flags.writeable and value.scales.flags.writeable):
            raise ValueError("out is read-only")
        return Argument(value, value._operand(), value._type, value.shape)
    if is_torch(value):
        return _of_torch(value, output)
    if output and not isinstance(value, np.ndarray):
        raise TypeError(f"out must be an array or a tensor, not {type(value).__name__}")
    refuse_mask(value)
    return of_numpy(value, np.asarray(value), output)
