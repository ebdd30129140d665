"""Tensors that stay on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _c, _host
from ._connection import Handle
from ._types import NUMPY, Type
from ._view import Layout, Shape, ShapeLike, View, as_shape

if TYPE_CHECKING:
    from ._client import Client


class Tensor(View):
    """A resident tensor, or a view of one. The device frees it once no view and no name is left."""

    __array_priority__ = 100  # so that `array @ tensor` comes here instead of downloading the tensor

    def __init__(self, client: Client, handle: Handle, kind: Type, shape: Shape, scale_count: int) -> None:
        super().__init__(kind, shape)
        self.client = client
        self._handle = handle
        self._tensor_scale_count = max(scale_count, 1)

    def _operand(self) -> _c.Operand:
        return self._layout.operand(self._handle, tensor=self._handle.pointer)

    def numpy(self) -> NDArray[Any]:
        """Downloads it. FP4 becomes float32."""
        array = np.empty(self.shape, NUMPY.get(self._type, np.float32))
        self.client.copy(self, array)
        return array

    def astype(self, dtype: Any) -> Tensor:
        """A packed copy on the device."""
        return self.client.put(self, dtype)

    def reshape(self, *shape: ShapeLike) -> Tensor:
        """A view if strides can express it, and otherwise a copy, as in NumPy."""
        lengths = tuple(length for each in shape for length in as_shape(each))
        if layout := self._layout.reshape(lengths):
            return self._through(layout)
        if self._type not in NUMPY:
            raise ValueError(f"this view of {self.dtype} cannot take the shape {lengths} without a copy")
        return self.astype(self.dtype).reshape(lengths)

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        if isinstance(value, View):
            value = value._through(_broadcast(value._layout, target.shape))
        elif _host.is_torch(value):
            value = value.expand(target.shape)
        else:
            array = np.asarray(value)
            value = np.broadcast_to(array.astype(float) if array.dtype == int else array, target.shape)
        self.client.copy(value, target)

    @overload
    def __matmul__(self, other: Tensor) -> Tensor: ...
    @overload
    def __matmul__(self, other: NDArray[Any]) -> NDArray[Any]: ...
    @overload
    def __matmul__(self, other: object) -> Any: ...
    def __matmul__(self, other: object) -> Any:
        return self.client.matmul(self, other)

    def __rmatmul__(self, other: object) -> Any:
        return self.client.matmul(other, self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a resident tensor cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __bool__(self) -> bool:
        return bool(self.numpy())


def _broadcast(layout: Layout, shape: Shape) -> Layout:
    if np.broadcast_shapes(layout.shape, shape) != shape:
        raise ValueError(f"could not broadcast the shape {layout.shape} into {shape}")
    strides = [0 if n == 1 else stride for n, stride in zip(layout.shape, layout.strides, strict=True)]
    return Layout(shape, (*[0] * (len(shape) - len(strides)), *strides), layout.offset)
