"""The operators of resident tensors, as maps with NumPy's types."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ._host import refuse_bools
from ._types import NUMPY
from ._view import View, broadcast

if TYPE_CHECKING:
    from ._tensor import Tensor

Method = Callable[["Tensor", Any], Any]

FORMS: dict[np.ufunc, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.power: "pow({}, {})",
    np.negative: "-{}",
    np.positive: "{}",
    np.absolute: "abs({})",
}
# These are correctly rounded, and NumPy too takes them in place of pow.
_POWERS = {2: "{0} * {0}", 0.5: "sqrt({0})", -1: "1 / {0}"}
_NUMBERS = (int, float)
_DTYPES = frozenset(NUMPY.values())


def _is_tensor(value: object) -> bool:
    return isinstance(value, View) and hasattr(value, "client")


def _is_numpy(value: object) -> bool:
    return type(value) is np.ndarray or isinstance(value, np.generic)


def _dtype(value: Any) -> Any:
    """The type of a Python number stands for itself, and gives way to that of an array."""
    if isinstance(value, View):
        return NUMPY.get(value._type, np.dtype(np.float32))
    return type(value) if type(value) in _NUMBERS else value.dtype


def _result_type(ufunc: np.ufunc, *values: Any) -> np.dtype[Any]:
    return ufunc.resolve_dtypes((*map(_dtype, values), None))[-1]


def _runs_on_device(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """A map's pow is of floats, so it would not wrap as integers do."""
    return ufunc in FORMS and dtype in _DTYPES and not (ufunc is np.power and dtype.kind == "i")


def compute(ufunc: np.ufunc, *values: Any, out: Tensor | None = None) -> Tensor:
    dtype = _result_type(ufunc, *values)
    if not _runs_on_device(ufunc, dtype):
        raise TypeError(f"the device has no {ufunc.__name__} of {dtype}: use astype")
    form, terms = FORMS[ufunc], []
    inputs: list[Any] = []
    for at, value in enumerate(values):
        if _is_tensor(value) or np.ndim(value):
            name = "ab"[len(inputs)]
            terms.append(f"f64({name})" if dtype == np.float64 else name)
            inputs.append(value if _is_tensor(value) else np.asarray(value, dtype))
        else:
            number = float(np.asarray(value, dtype))  # a constant, so that a program needs no weight for it
            terms.append(f"({number!r})")
            if ufunc is np.power and at == 1:
                form = _POWERS.get(number, form)
    expression = form.format(*terms)
    if (dtype if out is None else out.dtype) == np.int8:  # a map would saturate
        expression = f"t = {expression}; t - 256 * floor((t + 128) / 256)"
    tensors = [each for each in values if _is_tensor(each)]
    client = tensors[0]._with(tensors[-1])
    result: Tensor = client.map(expression, *inputs, out=out, dtype=dtype if out is None else None)
    return result


def _takes(tensor: Tensor, other: object) -> bool:
    """With an array, NumPy goes on to compute on the host, except in a program, which has no values."""
    if type(other) in _NUMBERS or _is_tensor(other):
        return True
    refuse_bools(other)
    return tensor.client._records and _is_numpy(other)


def methods(ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    """Such as __add__, __radd__ and __iadd__."""

    def forward(tensor: Tensor, other: Any) -> Any:
        return compute(ufunc, tensor, other) if _takes(tensor, other) else NotImplemented

    def reflected(tensor: Tensor, other: Any) -> Any:
        return compute(ufunc, other, tensor) if _takes(tensor, other) else NotImplemented

    return forward, reflected, in_place(ufunc)


def _fits(tensor: Tensor, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
    return tensor._type in NUMPY and np.can_cast(dtype, tensor.dtype, "same_kind") and shape == tensor.shape


def _on_host(ufunc: np.ufunc, tensor: Tensor, other: Any) -> Any:
    if tensor._with(other)._records:
        operand = getattr(other, "dtype", type(other).__name__)
        raise TypeError(f"a program has no {ufunc.__name__} of {tensor.dtype} and {operand}")
    result = ufunc(tensor.numpy(), np.asarray(other) if _is_tensor(other) else other)
    if not _fits(tensor, result.dtype, result.shape):
        return result
    tensor[...] = np.asarray(result).astype(tensor.dtype)
    return tensor


def misfit(name: str, target: Any, dtype: object, shape: tuple[int, ...]) -> Exception:
    """In a recording, to rebind the variable would be to drop the update from the program."""
    if shape != target.shape:
        return ValueError(f"{name} gives the shape {shape}, which does not fit in place of {target.shape}")
    return TypeError(f"{name} gives {dtype}, which cannot be written in place to {target.dtype}: use out=")


def in_place(ufunc: np.ufunc) -> Method:
    """Such as __iadd__. Without one, Python would rebind the name, and leave views and names as they were."""

    def method(tensor: Tensor, other: Any) -> Any:
        if not (_takes(tensor, other) or _is_numpy(other)):
            return _on_host(ufunc, tensor, other)
        dtype = _result_type(ufunc, tensor, other)
        if not _runs_on_device(ufunc, dtype):
            return _on_host(ufunc, tensor, other)
        shape = broadcast(ufunc.__name__, tensor.shape, getattr(other, "shape", ()))
        if not _fits(tensor, dtype, shape):
            if tensor._with(other)._records:
                raise misfit(ufunc.__name__, tensor, dtype, shape)
            return compute(ufunc, tensor, other) if _takes(tensor, other) else _on_host(ufunc, tensor, other)
        if _is_tensor(other) and other._handle is tensor._handle and other._layout != tensor._layout:
            other = other.astype(other.dtype)  # the two may overlap
        return compute(ufunc, tensor, other, out=tensor)

    return method
