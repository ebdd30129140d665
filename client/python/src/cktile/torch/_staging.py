"""Shared memory for large inputs and results. PyTorch's threads copy several times as fast as a socket does."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from .._client import Client

LEAST_BYTES, MOST_BYTES = 256 << 10, 256 << 20  # of a tensor. Buffers are kept, and pinned
Buffer = NDArray[np.uint8]


class Staging:
    """A model's buffers, whose sizes are powers of two."""

    def __init__(self, client: Client, address: str) -> None:
        self.client, self.is_local = client, address.startswith("unix:")
        self.idle = collections.defaultdict[int, list[Buffer]](list)

    def take(self, size: int) -> Buffer:
        size = 1 << (size - 1).bit_length()
        try:
            return self.idle[size].pop()
        except IndexError:
            return self.client.shared(size, np.int8).view(np.uint8)


class Loan:
    """The buffers of one request. After an exception they are not used again, since it may still run."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._taken: list[Buffer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for buffer in self._taken if kind is None else ():
            self._staging.idle[buffer.size].append(buffer)

    def _stages(self, size: int) -> bool:
        return self._staging.is_local and LEAST_BYTES <= size <= MOST_BYTES

    def output(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if not self._stages(size):
            return torch.empty(shape, dtype=dtype)
        self._taken.append(self._staging.take(size))
        return torch.from_numpy(self._taken[-1][:size]).view(dtype).view(shape)

    def input(self, x: torch.Tensor) -> torch.Tensor:
        if not self._stages(x.nbytes) or self._staging.client._connection.shares(x.data_ptr()):
            return x
        return self.output(x.shape, x.dtype).copy_(x)

    def result(self, output: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """What an output holds, in memory that outlasts the loan."""
        return output.to(dtype, copy=self._stages(output.nbytes))
