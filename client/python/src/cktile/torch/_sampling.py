"""Draws a token on the device, from the distribution that transformers' logits processors would leave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from ._graph import Graph, Ref
from ._rules.indexing import top_k
from ._rules.products import product

MOST_KEPT = 1000  # so that the candidates are within the daemon's limit for top_k
# In the order in which generate() applies them.
_FIELDS = {
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
}


def _candidates(kept: int) -> int:
    """More than top-k keeps, since it also keeps every tie."""
    return max(1 << (kept * 3 // 2).bit_length(), 16)


class Sampling(NamedTuple):
    top_k: int
    temperature: float = 1
    top_p: float = 1
    min_p: float = 0

    @staticmethod
    def of(processors: Sequence[Any]) -> Sampling | None:
        """None where they need all the logits, or do something else."""
        kinds = [type(each) for each in processors]
        usual = kinds == [kind for kind in _FIELDS if kind in kinds] and all(
            getattr(each, "filter_value", -np.inf) == -np.inf and getattr(each, "min_tokens_to_keep", 1) == 1
            for each in processors
        )
        fields = {_FIELDS[type(it)]: getattr(it, _FIELDS[type(it)]) for it in processors} if usual else {}
        return Sampling(**fields) if fields.get("top_k", np.inf) <= MOST_KEPT else None

    def chance(self, length: int) -> NDArray[np.float32]:
        """For the input that `draw` adds: Gumbel noise from PyTorch's generator, and then the settings."""
        data = torch.empty(length, dtype=torch.float32).exponential_().log_().neg_().numpy()
        data[-3:] = self.temperature, 1 - self.top_p if self.top_p < 1 else -1, self.min_p
        return data

    def is_sure(self, best: NDArray[np.float32]) -> bool:
        """Not if more ties may lie beyond these logits, or if PyTorch would refuse them."""
        whole = best.shape[1] < _candidates(self.top_k)
        return bool(
            np.isfinite(best[:, 0]).all() and (whole or (best[:, self.top_k - 1] > best[:, -1]).all())
        )


def draw(g: Graph, logits: Ref, kept: int) -> tuple[Ref, Ref]:
    """A token for each row, and the best logits. The highest score after Gumbel noise is a fair draw."""
    f32 = torch.float32
    best, ids = top_k(g, logits.dtype, logits, min(_candidates(kept), logits.shape[1]))
    rows, count = best.shape
    chance = g.add("input", [rows * count + 3], f32, {"name": "chance"})
    noise = g.reshape(chance.along(0, slice(-3)), best.shape)
    temperature, least_tail, min_p = (chance.along(0, i) for i in (-3, -2, -1))

    last = best.select(slice(None), min(kept, count) - 1, None)
    scores = g.map("where({0} < {1}, -inf, {0} / {2})", f32, best, last, temperature)
    shares = g.add("softmax", best.shape, f32, {"x": scores})
    tails = product(g, f32, shares, torch.ones(count, count, dtype=f32).tril())
    operands = (tails, least_tail, shares, min_p, shares.along(1, slice(1)), scores, noise)
    noisy = g.map("where(gt({0}, {1}) * ge({2}, {3} * {4}), {5} + {6}, -inf)", f32, *operands)
    # Where top-p leaves nothing, the first of the equals is the best token, as it should be.
    _, place = top_k(g, f32, noisy, 1)
    return g.add("gather", place.shape, ids.dtype, {"x": ids, "indices": place, "axis": 1}), g.cast(best, f32)
