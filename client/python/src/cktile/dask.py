"""Products and quantization of Dask arrays. Each task uses the daemon of the worker that runs it."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ._client import Client, connect
from ._errors import UnavailableError
from ._operations import product_shape
from ._quantized import Quantized, plane_shapes
from ._types import NUMPY, Format, Rule, Type, of_product, of_sums, parse, parse_format

__all__ = ["QuantizedArray", "matmul", "quantize"]

T = TypeVar("T")


class QuantizedArray(NamedTuple):
    """The planes of a `cktile.Quantized`, as Dask arrays."""

    format: Format
    shape: tuple[int, ...]
    codes: da.Array
    scales: da.Array
    tensor_scale: da.Array

    def compute(self, **options: Any) -> Quantized:
        planes = dask.compute(self.codes, self.scales, self.tensor_scale, **options)
        return Quantized(self.format, self.shape, *planes)


def matmul(a: Any, b: Any, *, dtype: Any = None, allow_tf32: bool = False) -> da.Array:
    """a @ b: a request for each pair of chunks. Dask adds them up at the width of the daemon's sums."""
    a, b = da.asarray(a), da.asarray(b)
    shape = product_shape(a.shape, b.shape)
    types = parse(a.dtype), parse(b.dtype)
    sums, result = NUMPY[of_sums(*types)], NUMPY[of_product(*types)] if dtype is None else dtype
    vectors = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b

    batch = tuple(f"batch{i}" for i in range(max(a.ndim, b.ndim) - 2))
    parts = da.blockwise(
        _multiply, (*batch, "k", "m", "n"),
        a, (*batch[len(batch) + 2 - a.ndim :], "m", "k"),
        b, (*batch[len(batch) + 2 - b.ndim :], "k", "n"),
        adjust_chunks={"k": 1}, meta=np.empty((0,) * (len(batch) + 3), sums),
        sums=sums, allow_tf32=allow_tf32,
    )  # fmt: skip
    product: da.Array = parts.sum(axis=-3, dtype=sums).astype(NUMPY[parse(result)]).squeeze(vectors)
    assert product.shape == shape
    return product


def quantize(
    x: Any, format: Format, *, rule: Rule | None = None, scale: float | None = None, seed: int | None = None
) -> QuantizedArray:
    """The bits that `Client.quantize` gives for the whole array. Only the first axis stays chunked."""
    x, kind = da.asarray(x), parse_format(format)
    parse(x.dtype)
    code_shape, scale_shape = plane_shapes(kind, x.shape)
    if max(x.numblocks[1:] or x.numblocks) > 1:
        x = x.rechunk(("auto", *[-1] * (x.ndim - 1)) if x.ndim > 1 else -1)

    if kind == Type.nvfp4 and scale is None:
        largest = x.map_blocks(_largest, chunks=(1,) * x.ndim, meta=np.empty((0,) * x.ndim, np.float32)).max()
        tensor_scale = largest.map_blocks(_nvfp4_scale, meta=np.empty((), np.float32))
    else:
        tensor_scale = da.from_array(np.array(1 if scale is None else scale, np.float32))

    # A task has one output, so each row of it is the codes and then the scales.
    cut = code_shape[-1]
    both = da.map_blocks(
        _quantize, x, None if kind == Type.mxfp4 and scale is None else tensor_scale,
        chunks=(*x.chunks[:-1], (cut + scale_shape[-1],)), meta=np.empty((0,) * x.ndim, np.uint8),
        format=format, rule=rule, seed=seed,
    )  # fmt: skip
    return QuantizedArray(format, x.shape, both[..., :cut], both[..., cut:], tensor_scale)


_thread = threading.local()


def _with_client(work: Callable[[Client], T]) -> T:
    """Each thread keeps a client, and replaces it if the daemon has restarted or the process has forked."""
    address = os.environ.get("CKTILE_SERVER")
    if hasattr(_thread, "client") and _thread.address == address:
        try:
            return work(_thread.client)
        except UnavailableError:
            del _thread.client
    _thread.client, _thread.address = connect(), address
    return work(_thread.client)


def _multiply(a: NDArray[Any], b: NDArray[Any], sums: np.dtype[Any], allow_tf32: bool) -> NDArray[Any]:
    product: NDArray[Any] = _with_client(lambda c: c.matmul(a, b, dtype=sums, allow_tf32=allow_tf32))
    return product[..., None, :, :]


def _largest(x: NDArray[Any]) -> NDArray[np.float32]:
    return np.full((1,) * x.ndim, _with_client(lambda c: c.largest(x)), np.float32)


def _nvfp4_scale(largest: np.float32) -> NDArray[np.float32]:
    """The formula of docs/numerics.md."""
    return np.array(max(np.float32(largest) / np.float32(2688), 2.0**-126) if largest else 1, np.float32)


def _quantize(x: NDArray[Any], scale: Any, block_info: Any = None, **options: Any) -> NDArray[np.uint8]:
    first_index = block_info[0]["array-location"][0][0] * math.prod(x.shape[1:])
    scale = None if scale is None else float(scale)
    part = _with_client(lambda c: c.quantize(x, scale=scale, first_index=first_index, **options))
    return np.concatenate([part.codes, part.scales], axis=-1)
