"""cktile.h for ctypes, which lets go of the GIL during every call. A test holds the structs to the header."""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from ._errors import Error, LibraryNotFoundError, error_for

RULES = (None, "floor", "even", "rceil", "ceil", "best", "max")
ACTIVATIONS = (None, "relu", "gelu", "silu", "gelu_tanh", "gelu_sigmoid")
GATES = (None, "halves", "interleaved")
REDUCTIONS = ("sum", "mean", "max", "min")
NORMS = ("rms", "layer")
INFO_KERNELS, INFO_TENSORS = 1, 2
CANCELLED = 1
NAME_PUBLISH = 1
INPUT, OUTPUT = 1, 2
VIEW_RESHAPE = 6

Int64s = POINTER(c_int64)


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class Sized(ctypes.Structure):
    """A struct that starts with its size. It keeps alive the ctypes objects that it points to."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class ErrorText(ctypes.Structure):
    _fields_ = _fields(message=ctypes.c_char * 512)


class Result(ctypes.Structure):
    _fields_ = _fields(
        size=c_size_t, status=c_int, message=c_char_p, kernel=c_char_p,
        total_ns=c_uint64, queue_ns=c_uint64, transfer_ns=c_uint64, kernel_ns=c_uint64, merged=c_uint32,
        non_finite=c_uint64, clipped=c_uint64, squared_error=c_double, squared_signal=c_double,
        largest=c_float, unused=c_uint32, bad_indices=c_uint64,
    )  # fmt: skip


class Operand(Sized):
    _fields_ = _fields(
        size=c_size_t, tensor=c_void_p, dtype=c_int, data=c_void_p, bytes=c_size_t,
        scales=c_void_p, tensor_scales=c_void_p, tensor_scale_count=c_size_t,
        rank=c_size_t, lengths=Int64s, strides=Int64s, offset=c_int64,
        transforms=c_void_p, transform_count=c_size_t,
    )  # fmt: skip

    owner: object  # of the memory or the handle that the addresses stand for


copy_operand = Operand.from_buffer_copy


class ViewStep(ctypes.Structure):
    _fields_ = _fields(kind=c_int, count=c_size_t, values=Int64s)


class Description(ctypes.Structure):
    _fields_ = _fields(
        size=c_size_t, dtype=c_int, rank=c_size_t, lengths=Int64s, strides=Int64s, offset=c_int64,
        bytes=c_size_t, scale_bytes=c_size_t, tensor_scale_count=c_size_t,
    )  # fmt: skip


class ConnectOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, address=c_char_p, timeout_ms=c_uint32, token=c_char_p, ca_file=c_char_p,
        deadline_ms=c_uint32, unused=c_uint32,
    )  # fmt: skip


class Limit(ctypes.Structure):
    _fields_ = _fields(name=c_char_p, value=c_uint64)


class KernelInfo(ctypes.Structure):
    _fields_ = _fields(size=c_size_t, name=c_char_p)


class TensorInfo(ctypes.Structure):
    _fields_ = _fields(size=c_size_t, name=c_char_p)


class Info(ctypes.Structure):
    _fields_ = _fields(
        size=c_size_t, address=c_char_p, version=c_char_p, tenant=c_char_p,
        device=c_char_p, arch=c_char_p, runtime=c_char_p, gpu=c_int,
        memory_budget=c_uint64, memory_resident=c_uint64, memory_working=c_uint64,
        requests_served=c_uint64, connections=c_uint64,
        limit_count=c_size_t, kernel_count=c_size_t, tensor_count=c_size_t,
        limits=POINTER(Limit), kernels=POINTER(POINTER(KernelInfo)), tensors=POINTER(POINTER(TensorInfo)),
        f64_flops=c_double, feature_count=c_size_t, features=POINTER(c_char_p),
    )  # fmt: skip


class CallOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, deadline_ms=c_uint32, on_chunk=c_void_p, on_done=c_void_p, context=c_void_p
    )


class TensorOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions), tensor_scale_count=c_size_t)


class ConvertOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, call=POINTER(CallOptions), rule=c_int, scale=c_float, measure=c_int,
        stochastic=c_int, seed=c_uint64, first_index=c_uint64, importance=POINTER(Operand),
    )  # fmt: skip


class MapOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions))


class ReduceOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions), reduction=c_int, axis_count=c_uint32)


class NormOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, call=POINTER(CallOptions), kind=c_int, epsilon=c_double,
        weight=POINTER(Operand), bias=POINTER(Operand),
    )  # fmt: skip


class SoftmaxOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions), log=c_int, scale=c_double)


class GemmOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, call=POINTER(CallOptions), alpha=POINTER(c_double), beta=c_double,
        c=POINTER(Operand), bias=POINTER(Operand), scale_a=POINTER(Operand), scale_b=POINTER(Operand),
        activation=c_int, allow_tf32=c_int, split_k=c_int32, kernel=c_char_p,
        ids=POINTER(Operand), gate_limit=c_double, up_offset=c_double, gate=c_int, unused=c_uint32,
    )  # fmt: skip


class Conv2dOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, gemm=POINTER(GemmOptions),
        stride=c_int64 * 2, dilation=c_int64 * 2, pad_before=c_int64 * 2, pad_after=c_int64 * 2,
        groups=c_int64,
    )  # fmt: skip


class AttentionOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, call=POINTER(CallOptions), bias=POINTER(Operand), sinks=POINTER(Operand),
        begin=POINTER(Operand), end=POINTER(Operand), scale=c_double, soft_cap=c_double,
        window=c_int64, causal=c_int, unused=c_uint32,
    )  # fmt: skip


class Product(Sized):
    _fields_ = _fields(
        size=c_size_t, a=POINTER(Operand), b=POINTER(Operand), d=POINTER(Operand),
        c=POINTER(Operand), bias=POINTER(Operand), scale_a=POINTER(Operand), scale_b=POINTER(Operand),
    )  # fmt: skip


class GatherOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions), axis=c_int32, unused=c_uint32)


class ScatterOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions), axis=c_int32, unused=c_uint32)


class TopKOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions))


class SearchOptions(Sized):
    _fields_ = _fields(
        size=c_size_t, call=POINTER(CallOptions), scale=POINTER(Operand), bias=POINTER(Operand)
    )


class RunOptions(Sized):
    _fields_ = _fields(size=c_size_t, call=POINTER(CallOptions))


class VariableInfo(ctypes.Structure):
    _fields_ = _fields(
        size=c_size_t, name=c_char_p, flags=c_uint, dtype=c_int, rank=c_size_t, lengths=Int64s,
        tensor_scale_count=c_size_t,
    )  # fmt: skip


class ProgramInfo(ctypes.Structure):
    _fields_ = _fields(
        size=c_size_t, parameter_count=c_size_t, weight_count=c_size_t, operation_count=c_size_t,
        parameters=POINTER(POINTER(VariableInfo)), weights=POINTER(POINTER(VariableInfo)),
        operations=POINTER(c_char_p), temporary_bytes=c_uint64,
    )  # fmt: skip


_OPERAND, _OUT, _ERROR = POINTER(Operand), POINTER(c_void_p), POINTER(ErrorText)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {  # the result, then the parameters
    "status_name": (c_char_p, c_int),
    "view": (c_int, _OPERAND, POINTER(ViewStep), c_size_t, POINTER(_OPERAND), _ERROR),
    "describe": (c_int, _OPERAND, POINTER(POINTER(Description)), _ERROR),
    "release": (None, c_void_p),
    "connect": (c_int, POINTER(ConnectOptions), _OUT, _ERROR),
    "disconnect": (None, c_void_p),
    "last_result": (POINTER(Result), c_void_p),
    "get_info": (c_int, c_void_p, c_uint, POINTER(POINTER(Info))),
    "alloc": (c_int, c_void_p, c_size_t, _OUT),
    "free": (None, c_void_p, c_void_p),
    "fd": (c_int, c_void_p),
    "process": (c_int, c_void_p, c_int),
    "request_result": (POINTER(Result), c_void_p),
    "cancel": (None, c_void_p),
    "request_free": (None, c_void_p),
    "tensor_create": (c_int, c_void_p, c_int, c_size_t, Int64s, POINTER(TensorOptions), _OUT, _OUT),
    "tensor_open": (c_int, c_void_p, c_char_p, _OUT),
    "tensor_name": (c_int, c_void_p, c_char_p, c_uint, _OUT),
    "tensor_remove": (c_int, c_void_p, c_char_p, _OUT),
    "tensor_free": (None, c_void_p),
    "record": (c_int, c_void_p, _OUT),
    "parameter": (c_int, c_void_p, c_char_p, c_uint, c_int, c_size_t, Int64s, c_void_p, _OUT),
    "program_create": (c_int, c_void_p, _OUT),
    "program_run": (c_int, c_void_p, c_void_p, c_size_t, POINTER(RunOptions), _OUT),
    "program_name": (c_int, c_void_p, c_char_p, c_uint, _OUT),
    "program_open": (c_int, c_void_p, c_char_p, _OUT),
    "program_weight": (c_int, c_void_p, c_size_t, _OUT),
    "program_save": (c_int, c_void_p, c_char_p),
    "program_load": (c_int, c_void_p, c_char_p, _OUT),
    "program_free": (None, c_void_p),
    "program_describe": (c_int, c_void_p, POINTER(POINTER(ProgramInfo)), _ERROR),
    "copy": (c_int, c_void_p, _OPERAND, _OPERAND, c_void_p, _OUT),
    "convert": (c_int, c_void_p, _OPERAND, _OPERAND, POINTER(ConvertOptions), _OUT),
    "map": (c_int, c_void_p, c_char_p, c_void_p, c_size_t, _OPERAND, POINTER(MapOptions), _OUT),
    "reduce": (c_int, c_void_p, _OPERAND, _OPERAND, POINTER(ReduceOptions), _OUT),
    "norm": (c_int, c_void_p, _OPERAND, _OPERAND, POINTER(NormOptions), _OUT),
    "softmax": (c_int, c_void_p, _OPERAND, _OPERAND, POINTER(SoftmaxOptions), _OUT),
    "gemm": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, POINTER(GemmOptions), _OUT),
    "conv2d": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, POINTER(Conv2dOptions), _OUT),
    "attention": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, _OPERAND, POINTER(AttentionOptions), _OUT),
    "gemm_grouped": (c_int, c_void_p, POINTER(Product), c_size_t, POINTER(GemmOptions), _OUT),
    "gather": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, POINTER(GatherOptions), _OUT),
    "scatter": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, POINTER(ScatterOptions), _OUT),
    "top_k": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, POINTER(TopKOptions), _OUT),
    "search": (c_int, c_void_p, _OPERAND, _OPERAND, _OPERAND, _OPERAND, POINTER(SearchOptions), _OUT),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Loaded at first use, so that a process which only builds Dask graphs needs none."""
    path = os.environ.get("CKTILE_LIBRARY") or "libcktile.so.0"
    try:
        loaded = ctypes.CDLL(path)
        for name, (result, *parameters) in _PROTOTYPES.items():
            function = getattr(loaded, f"cktile_{name}")
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as cause:
        raise LibraryNotFoundError(
            f"cktile needs the C library libcktile 0.2 or later, which pip does not install ({cause}). "
            "Install the package libcktile0, or run `make install` and `ldconfig`, "
            "or set CKTILE_LIBRARY to the path of libcktile.so.0."
        ) from None
    return loaded


def int64s(values: Sequence[int]) -> ctypes.Array[c_int64]:
    """ctypes would wrap a larger number around in silence."""
    if values and not -(2**63) <= min(values) <= max(values) < 2**63:
        raise OverflowError(f"{tuple(values)} does not fit 64 bits")
    return (c_int64 * len(values))(*values)


def operand_list(operands: list[Operand]) -> ctypes.Array[Any]:
    """Their addresses, in an array that keeps them alive."""
    pointers: Any = (c_void_p * len(operands))()
    pointers[:] = [*map(ctypes.addressof, operands)]
    pointers.operands = operands
    return pointers  # type: ignore[no-any-return]


def milliseconds(seconds: float | None) -> int:
    """None is the library's default, which it spells 0."""
    if seconds is None:
        return 0
    if not seconds > 0:
        raise ValueError(f"a time limit must be above 0, not {seconds}")
    return max(1, round(min(seconds * 1000, 2**32 - 1)))


def call_options(deadline: float | None) -> Any:
    return None if deadline is None else ctypes.pointer(CallOptions(deadline_ms=milliseconds(deadline)))


def choice(what: str, name: str | None, names: Sequence[str | None]) -> int:
    if name not in names:
        raise ValueError(f"{what} must be one of {', '.join(filter(None, names))}, not {name!r}")
    return names.index(name)


def encode(text: str | os.PathLike[str] | None) -> bytes | None:
    if text is None:
        return None
    encoded = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise ValueError("embedded null character")
    return encoded


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def failure(status: int, message: bytes) -> Error:
    return error_for(decode(library().cktile_status_name(status)), decode(message))


def call(function: Any, *arguments: object) -> None:
    """For the functions that end in a cktile_error."""
    error = ErrorText()
    if status := function(*arguments, error):
        raise failure(status, error.message)


def describe(operand: Any) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, int, int]:
    """An operand's type, shape, strides (None if it needs more than strides), offset and tensor scales."""
    pointer = POINTER(Description)()
    call(library().cktile_describe, operand, pointer)
    try:
        it = pointer.contents
        strides = tuple(it.strides[: it.rank]) if it.strides else None
        return it.dtype, tuple(it.lengths[: it.rank]), strides, it.offset, it.tensor_scale_count
    finally:
        library().cktile_release(pointer)
