"""cktile-model calibrate: the mean square of the input that each column of each weight meets."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .._client import Client, connect
from ._files import draft_of, map_matrices
from ._load import load_original, read_config, read_windows
from ._products import Products, Source
from ._report import Progress, Refusal

# docs/files.md has the format, and common/files/importance.c reads it.
VERSION_KEY, VERSION = "cktile.importance", "1"
SAMPLES, SAMPLE_LENGTH = "cktile.samples", 32
BATCH_TOKENS = 4096


class _Squares:
    def __init__(self, client: Client | None) -> None:
        self._client = client
        self.sums: dict[str, NDArray[np.float64]] = {}
        self.counts: dict[str, NDArray[np.int64]] = {}

    def observe(self, x: torch.Tensor, source: Source) -> None:
        if source.name not in self.sums:
            self.sums[source.name] = np.zeros((source.experts, x.shape[1]))
            self.counts[source.name] = np.zeros((source.experts, 1), np.int64)
        self.sums[source.name][source.expert] += x.square().sum(0).numpy()
        self.counts[source.name][source.expert] += len(x)

    def multiply(self, x: torch.Tensor, weight: torch.Tensor, source: Source | None) -> torch.Tensor:
        return self._client.matmul(x, weight.T) if self._client else x @ weight.T

    def means(self, name: str, stacked: bool) -> NDArray[np.float32]:
        if name not in self.sums:
            return np.empty(0, np.float32)
        means = (self.sums[name] / np.maximum(self.counts[name], 1)).astype(np.float32)
        if not np.isfinite(means).all():
            raise Refusal(f"the inputs of {name} are not finite")
        return means if stacked else means[0]


def _samples(stored: dict[str, NDArray[Any]]) -> NDArray[np.float32]:
    """The start of each tensor's first row, by which the model is recognized later."""
    samples = np.zeros((len(stored), SAMPLE_LENGTH), np.float32)
    for sample, name in zip(samples, sorted(stored), strict=True):
        row = stored[name].reshape(-1, stored[name].shape[-1])[0, :SAMPLE_LENGTH]
        sample[: len(row)] = row
    return samples


def _check_replaceable(path: Path) -> None:
    """A slip of the hand must not cost the text or a shard of the model."""
    with contextlib.suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
        if VERSION_KEY in (file.metadata() or {}):
            return
    if path.exists() and (not path.is_file() or path.stat().st_size):
        raise Refusal(f"{path} exists and is no importance file of cktile-model, so it is not replaced")


def run(options: argparse.Namespace) -> None:
    _check_replaceable(options.output)
    config = read_config(options.model)
    windows = read_windows(options.model, config, options.text, options.tokens, options.window)
    offload = options.offload or options.server
    with (
        draft_of(options.output) as draft,
        connect(options.server) if offload else contextlib.nullcontext() as client,
    ):
        model = load_original(options.model, config)
        stored, squares = map_matrices(options.model), _Squares(client)
        products = Products(model, stored, squares)
        with Progress(windows.numel(), "tokens") as progress:
            for batch in windows.split(max(BATCH_TOKENS // windows.shape[1], 1)):
                products.run(batch)
                progress.advance(batch.numel(), "calibrating")
        if not squares.sums:
            raise Refusal(f"{options.model}: the text meets none of its matrices in a product")

        tensors = {name: squares.means(name, x.ndim == 3) for name, x in stored.items()}
        name = options.model.resolve().name.encode(errors="replace").decode()
        metadata = {VERSION_KEY: VERSION, "cktile.model": name, "cktile.tokens": str(windows.numel())}
        draft.touch()
        mode = draft.stat().st_mode
        save_file(tensors | {SAMPLES: _samples(stored)}, draft, metadata)
        draft.chmod(mode)  # safetensors makes its files private
    print(f"{len(squares.sums)} weights measured on {windows.numel()} tokens")
