"""Element types, and their names in cktile, NumPy and PyTorch."""

import enum
import functools
import re
from importlib import resources
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import ml_dtypes  # noqa: F401 - it teaches NumPy the names of its types
import numpy as np

Format = Literal["fp4", "mxfp4", "nvfp4"]
Rule = Literal["floor", "even", "rceil", "ceil", "best", "max"]
Activation = Literal["relu", "gelu", "silu", "gelu_tanh", "gelu_sigmoid"]
Gate = Literal["halves", "interleaved"]


class _Row(NamedTuple):
    """A row of formats.def, the table that the daemon and its kernels are compiled from."""

    id: str
    number: str
    name: str
    numpy: str
    bits: str
    block: str
    block_scale: str
    tensor_scale: str
    accumulator: str


_TABLE = resources.files(__package__).joinpath("formats.def").read_text()
_ROWS = [_Row(*re.split(r", *", row.replace('"', ""))) for row in re.findall(r"CK_FORMAT\((.*)\)", _TABLE)]

if TYPE_CHECKING:

    class Type(enum.IntEnum):
        """cktile_dtype. These are the members that code names."""

        f64, f32, f16, bf16, i32, i8, fp4, mxfp4, nvfp4 = range(9)

else:
    Type = enum.IntEnum("Type", {row.name: int(row.number) for row in _ROWS}, module=__name__)

NUMPY: dict[Type, np.dtype[Any]] = {Type[row.name]: np.dtype(row.numpy) for row in _ROWS if row.numpy}
# Rows are padded to a multiple of it.
BLOCK = {Type[row.name]: int(row.block) for row in _ROWS if row.block != "1"}
INTEGERS = (Type.i32, Type.i8)
_BITS = {Type[row.name]: int(row.bits) for row in _ROWS}
_ACCUMULATORS = {Type[row.name]: Type[row.accumulator.lower()] for row in _ROWS}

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
    return max(_ACCUMULATORS[a], _ACCUMULATORS[b], key=_BITS.__getitem__)


@functools.cache
def of_product(a: Type, b: Type) -> Type:
    """The one type of 16 bits or more among the operands, or else that of the sums."""
    wide = {kind for kind in (a, b) if _BITS[kind] >= 16 and _ACCUMULATORS[kind] != Type.i32}
    return wide.pop() if len(wide) == 1 else of_sums(a, b)


def of_floats(*kinds: Type) -> Type:
    """As for a product, but that integers and narrow floats do not count."""
    wide = [kind for kind in kinds if of_product(kind, kind) == kind and kind not in INTEGERS]
    return functools.reduce(of_product, wide) if wide else Type.f32
