"""Element types, and their names in cktile, NumPy and PyTorch."""

import enum
import functools
from typing import Any, Literal

import ml_dtypes
import numpy as np

Format = Literal["fp4", "mxfp4", "nvfp4"]
Rule = Literal["floor", "even", "rceil", "ceil", "best", "max"]
Activation = Literal["relu", "gelu", "silu"]


class Type(enum.IntEnum):
    """cktile_dtype."""

    f64, f32, f16, bf16, f8e4m3, f8e5m2, i32, i8, fp4, mxfp4, nvfp4 = range(1, 12)


NUMPY: dict[Type, np.dtype[Any]] = {
    Type.f64: np.dtype(np.float64),
    Type.f32: np.dtype(np.float32),
    Type.f16: np.dtype(np.float16),
    Type.bf16: np.dtype(ml_dtypes.bfloat16),
    Type.f8e4m3: np.dtype(ml_dtypes.float8_e4m3fn),
    Type.f8e5m2: np.dtype(ml_dtypes.float8_e5m2),
    Type.i32: np.dtype(np.int32),
    Type.i8: np.dtype(np.int8),
}
BLOCK = {Type.fp4: 2, Type.mxfp4: 32, Type.nvfp4: 16}  # rows are padded to a multiple of it

_BY_NAME = {**Type.__members__, **{dtype.name: kind for kind, dtype in NUMPY.items()}}


@functools.lru_cache(64)
def parse(dtype: Any) -> Type:
    """Takes a dtype of NumPy or PyTorch, or a name. As names, "i8" and "f16" count bits and not bytes."""
    named = isinstance(dtype, str) or type(dtype).__module__ == "torch"
    name = str(dtype).removeprefix("torch.") if named else np.dtype(dtype).name
    if name not in _BY_NAME:
        known = [each.name for each in NUMPY.values()] + [each.name for each in BLOCK]
        raise TypeError(f"cktile has no type {name}; it has {', '.join(known)}")
    return _BY_NAME[name]


def parse_format(name: str) -> Type:
    if _BY_NAME.get(name) not in BLOCK:
        raise ValueError(f"the format must be fp4, mxfp4 or nvfp4, not {name!r}")
    return _BY_NAME[name]


def of_sums(a: Type, b: Type) -> Type:
    return Type.i32 if a == b == Type.i8 else Type.f64 if Type.f64 in (a, b) else Type.f32


def of_product(a: Type, b: Type) -> Type:
    """The one type of 16 bits or more among the operands, or else that of the sums."""
    wide = {a, b} & {Type.f64, Type.f32, Type.f16, Type.bf16}
    return wide.pop() if len(wide) == 1 else of_sums(a, b)
