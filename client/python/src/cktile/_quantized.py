"""FP4 tensors in host memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _c
from ._types import BLOCK, Format, Type, parse_format
from ._view import Shape, ShapeLike, View, as_shape, padded


def plane_shapes(kind: Type, shape: Shape) -> tuple[Shape, Shape]:
    """Of the codes and of the block scales."""
    if not shape:
        raise ValueError(f"{kind.name} needs at least one dimension")
    row = padded(shape[-1], kind)
    return (*shape[:-1], row // 2), (*shape[:-1], 0 if kind == Type.fp4 else row // BLOCK[kind])


def _plane(name: str, given: ArrayLike, shape: Shape) -> NDArray[np.uint8]:
    plane = np.ascontiguousarray(given)
    if plane.itemsize != 1 or plane.shape != shape:
        raise ValueError(f"{name} must be bytes of shape {shape}, not {plane.dtype} of shape {plane.shape}")
    return plane.view(np.uint8)


class Quantized(View):
    """An FP4 tensor in host memory, with its blocks along the last axis.

    `.T` and slices are views, whose planes are still those of the whole tensor.
    """

    def __init__(
        self,
        format: Format,
        shape: ShapeLike,
        codes: ArrayLike,
        scales: ArrayLike | None = None,
        tensor_scales: ArrayLike = 1.0,
    ) -> None:
        super().__init__(parse_format(format), as_shape(shape))
        of_codes, of_scales = plane_shapes(self._type, self.shape)
        if scales is None and self._type != Type.fp4:
            raise ValueError(f"{format} needs block scales")
        self._codes = _plane("codes", codes, of_codes)
        self._scales = _plane(
            "scales", np.empty(of_scales, np.uint8) if scales is None else scales, of_scales
        )
        self._tensor_scales = np.array(tensor_scales, np.float32).ravel()
        if self._tensor_scales.size == 0:
            raise ValueError("tensor_scales is empty")
        if self._type == Type.mxfp4 and self._tensor_scales.tolist() != [1]:
            raise ValueError("mxfp4 has no tensor scale")

    @classmethod
    def _empty(cls, kind: Type, shape: Shape, tensor_scale_count: int = 1) -> Quantized:
        codes, scales = (np.zeros(each, np.uint8) for each in plane_shapes(kind, shape))
        format: Any = kind.name
        return cls(format, shape, codes, scales, np.ones(tensor_scale_count))

    @property
    def codes(self) -> NDArray[np.uint8]:
        """Two to a byte, the even element in the low nibble."""
        return self._codes

    @property
    def scales(self) -> NDArray[np.uint8]:
        """A byte for each block: E8M0 in MXFP4, E4M3 in NVFP4. Plain FP4 has none."""
        return self._scales

    @property
    def tensor_scales(self) -> NDArray[np.float32]:
        """Each serves an equal share of the rows. MXFP4's is always 1."""
        return self._tensor_scales

    @property
    def _tensor_scale_count(self) -> int:
        return self._tensor_scales.size

    def _operand(self) -> _c.Operand:
        operand = self._layout.operand(
            self, dtype=self._type, data=self._codes.ctypes.data, bytes=self._codes.nbytes
        )
        if self._type != Type.fp4:
            operand.scales = self._scales.ctypes.data
        if self._type != Type.mxfp4:
            operand.tensor_scales = self._tensor_scales.ctypes.data
            operand.tensor_scale_count = self._tensor_scale_count
        return operand

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray[Any]:
        raise TypeError("a Quantized is no NumPy array: Client.dequantize makes one of it")
