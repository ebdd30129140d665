"""Tensors that stay on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arithmetic, _c, _dlpack, _host
from ._connection import Handle
from ._types import NUMPY, Type, parse
from ._view import Layout, Shape, ShapeLike, View, as_shape

if TYPE_CHECKING:
    from ._operator import Operator

_FLOATS = NUMPY.keys() - {Type.i32, Type.i8}
_NO_EQUALITY = f"== and != are not recorded: {_host.TO_COMPARE}"


class Tensor(View):
    """A resident tensor, or a view of one. The device frees it once no view and no name is left."""

    def __init__(self, client: Operator, handle: Handle, kind: Type, shape: Shape, scale_count: int) -> None:
        super().__init__(kind, shape)
        self.client: Any = client
        self._handle = handle
        self._tensor_scale_count = max(scale_count, 1)

    def _operand(self) -> _c.Operand:
        return self._layout.operand(self._handle, tensor=self._handle.pointer)

    def _with(self, other: object) -> Any:
        """Who takes an operation on the two: a recorder, if either is one of its tensors."""
        return other.client if isinstance(other, Tensor) and other.client._records else self.client

    def numpy(self) -> NDArray[Any]:
        """Downloads it. FP4 becomes float32."""
        array = np.empty(self.shape, NUMPY.get(self._type, np.float32))
        self.client.copy(self, array)
        return array

    def astype(self, dtype: Any) -> Tensor:
        """A packed copy on the device."""
        copy: Tensor = self.client.put(self, dtype)
        return copy

    def reshape(self, *shape: ShapeLike) -> Tensor:
        """A view if strides can express it, and otherwise a copy, as in NumPy."""
        lengths = tuple(length for each in shape for length in as_shape(each))
        if layout := self._layout.reshape(lengths):
            return self._through(layout)
        if self._type not in NUMPY:
            raise ValueError(f"this view of {self.dtype} cannot take the shape {lengths} without a copy")
        return self.astype(self.dtype).reshape(lengths)

    def __setitem__(self, key: Any, value: Any) -> None:
        target, client = self[key], self._with(value)
        if isinstance(value, Tensor) and value._handle is self._handle and value._layout == target._layout:
            return  # `t[key] += x` ends by assigning the view to itself
        if isinstance(value, View):
            value = value._through(_broadcast(value._layout, target.shape))
        elif _host.is_torch(value):
            value = value.expand(target.shape)
        else:
            array = np.asarray(value)
            value = np.broadcast_to(array.astype(float) if array.dtype == int else array, target.shape)
        client.copy(value, target)

    @overload
    def __matmul__(self, other: Tensor) -> Tensor: ...
    @overload
    def __matmul__(self, other: NDArray[Any]) -> NDArray[Any]: ...
    @overload
    def __matmul__(self, other: object) -> Any: ...
    def __matmul__(self, other: object) -> Any:
        return self._with(other).matmul(self, other)

    def __rmatmul__(self, other: object) -> Any:
        return self.client.matmul(other, self)

    def __imatmul__(self, other: object) -> Any:  # type: ignore[misc]
        client = self._with(other)
        product = client.matmul(self, other)
        if product.shape == self.shape and self._type in _FLOATS:
            return client.copy(product, self)
        if client._records:
            raise _arithmetic.misfit("matmul", self, product.dtype, product.shape)
        return product

    __add__, __radd__, __iadd__ = _arithmetic.methods(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic.methods(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic.methods(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic.methods(np.divide)
    __pow__, __rpow__, __ipow__ = _arithmetic.methods(np.power)
    __ifloordiv__ = _arithmetic.in_place(np.floor_divide)
    __imod__ = _arithmetic.in_place(np.remainder)
    __iand__ = _arithmetic.in_place(np.bitwise_and)
    __ior__ = _arithmetic.in_place(np.bitwise_or)
    __ixor__ = _arithmetic.in_place(np.bitwise_xor)
    __ilshift__ = _arithmetic.in_place(np.left_shift)
    __irshift__ = _arithmetic.in_place(np.right_shift)

    def __eq__(self, other: object) -> bool:
        """By identity, so that tensors can be kept in lists and sets. In a recording that would be a mistake."""
        has_values = isinstance(other, int | float | list | tuple) or hasattr(other, "shape")
        if has_values and other is not self and self._with(other)._records:
            raise TypeError(_NO_EQUALITY)
        return NotImplemented

    __hash__ = View.__hash__

    def __neg__(self) -> Tensor:
        return _arithmetic.compute(np.negative, self)

    def __pos__(self) -> Tensor:
        return _arithmetic.compute(np.positive, self)

    def __abs__(self) -> Tensor:
        return _arithmetic.compute(np.absolute, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """`array @ tensor` and `array @= tensor` run on the device. All else gets a download."""
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(each, Tensor) for each in written):
            return NotImplemented
        if self.client._records and method == "__call__" and not options and ufunc in _arithmetic.FORMS:
            _host.refuse_bools(*inputs)
            return _arithmetic.compute(ufunc, *inputs)
        if self.client._records and ufunc in (np.equal, np.not_equal):
            raise TypeError(_NO_EQUALITY)
        array = inputs[0]
        if ufunc is np.matmul and isinstance(array, np.ndarray) and inputs[1] is self and _is_operand(array):
            if not options:
                return self.client.matmul(array, self)
            in_place = options.keys() == {"out", "axes"} and written[0] is array  # how NumPy spells @=
            if in_place and not self.client._records:
                product = self.client.matmul(array, self)
                if product.shape != array.shape or parse(array.dtype) not in _FLOATS:
                    return product
                array[...] = product
                return array
        arrays = [each.numpy() if isinstance(each, Tensor) else each for each in inputs]
        if ufunc in (np.equal, np.not_equal) and method == "__call__" and not options:
            return _compared(ufunc, *arrays)
        return getattr(ufunc, method)(*arrays, **options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a resident tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, stream: None = None, copy: bool | None = None, **options: Any) -> Any:
        """Exports a download. FP4 becomes float32."""
        if copy is False:
            raise BufferError("a resident tensor cannot be exported without a copy")
        return _dlpack.export(self.numpy(), stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU, 0

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __bool__(self) -> bool:
        return bool(self.numpy())


class _Comparison(np.ndarray[Any, Any]):
    """Where NumPy finds its truth ambiguous, a tensor is unequal to an array, so `t in [array, t]` works."""

    truth: bool | None = None  # what is computed from it has none

    def __bool__(self) -> bool:
        return super().__bool__() if self.truth is None else self.truth


def _compared(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """NumPy asks in the same way for `array == tensor` and for `np.equal(array, tensor)`."""
    try:
        result = ufunc(a, b)
    except ValueError:  # the shapes differ
        return ufunc is np.not_equal
    if type(result) is np.ndarray and result.size != 1:
        comparison = result.view(_Comparison)
        comparison.truth = ufunc is np.not_equal
        return comparison
    return result


def _is_operand(array: NDArray[Any]) -> bool:
    return array.dtype.newbyteorder("=") in NUMPY.values()


def _broadcast(layout: Layout, shape: Shape) -> Layout:
    if np.broadcast_shapes(layout.shape, shape) != shape:
        raise ValueError(f"could not broadcast the shape {layout.shape} into {shape}")
    strides = [0 if n == 1 else stride for n, stride in zip(layout.shape, layout.strides, strict=True)]
    return Layout(shape, (*[0] * (len(shape) - len(strides)), *strides), layout.offset)
