"""A language model's steps as programs, with the key cache on the device.

A program has a fixed number of tokens, so fewer are padded on the left. All else that changes from step to step
is in one small input: the tokens, their positions, their slots in the cache, and the range of keys that count.
"""

from __future__ import annotations

import collections
import inspect
import itertools
import math
from collections.abc import Generator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._future import Future
from .._program import Parameter
from .._tensor import Tensor
from .._view import Shape
from . import _hooks
from ._cache import Keys, Pool
from ._capture import Capture
from ._emit import emit
from ._function import Compiled, Runtime
from ._graph import Graph, LoweringError
from ._rules.indexing import top_k
from ._sampling import Sampling, draw
from ._staging import Loan

MOST_TOKENS = 4096  # of one run, over all rows. A longer prompt takes several
Integers = NDArray[np.integer[Any]]
_Result = Literal["all logits", "last logits", "best"]
_Wanted = _Result | Sampling


def cache_argument(model: torch.nn.Module) -> str:
    """transformers has renamed it."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def _bucket(length: int) -> int:
    """Powers of two, and from 128 the numbers halfway between them too."""
    above = 1 << (length - 1).bit_length()
    return above * 3 // 4 if above > 128 and length <= above * 3 // 4 else above


def _shapes(batch: int, length: int) -> list[tuple[int, ...]]:
    """Of the tokens, positions, slots, begin and end."""
    return [(batch, length), (batch, length), (1, length), (batch,), (1,)]


class Step(NamedTuple):
    """New tokens, with their positions, and the number of each row's first key that is no padding."""

    tokens: Integers
    positions: Integers
    begin: Integers

    def cut(self, part: slice) -> Step:
        return Step(self.tokens[:, part], self.positions[:, part], self.begin)

    def parts(self) -> list[Step]:
        batch, length = self.tokens.shape
        most = 1 << max(MOST_TOKENS // batch, 1).bit_length() - 1
        return [self.cut(slice(start, start + most)) for start in range(0, length, most)]

    def then(self, tokens: Integers) -> Step:
        return Step(tokens, self.positions[:, -1:] + 1, self.begin)


class _Form(NamedTuple):
    """What tells one program from another."""

    batch: int
    length: int
    capacity: int
    result: _Result | int  # or a token that is drawn from so many of the best
    chained: bool


class _Traced(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        tokens, positions, slots, begin, end, span, kept = inputs
        cache, takes = (
            _hooks.TracedCache(slots, span, begin, end),
            inspect.signature(self.model.forward).parameters,
        )
        _hooks.TRACED.set(cache)
        options = {cache_argument(self.model): cache} | {
            name: value
            for name, value in (("position_ids", positions), ("logits_to_keep", kept))
            if name in takes
        }
        logits = self.model(input_ids=tokens, use_cache=True, return_dict=True, **options).logits
        if not cache.entries:
            raise LoweringError("it keeps no keys in its cache")
        return [logits if "logits_to_keep" in takes else logits[:, kept]]


class Decoder:
    def __init__(self, runtime: Runtime, traced: torch.nn.Module, path: str) -> None:
        self.pool = Pool(runtime.client)
        self._runtime, self._step, self._path = runtime, _Traced(traced), path
        self._captures: list[Capture] = []

    def logits(self, keys: Keys, step: Step, count: int) -> torch.Tensor:
        """Adds the tokens to the cache, and gives the logits of the last `count`."""
        unwanted, parts = step.tokens.shape[1] - count, []
        for part in step.parts():
            wanted, unwanted = part.tokens.shape[1] - unwanted, max(unwanted - part.tokens.shape[1], 0)
            kind: _Result = "all logits" if wanted > 1 else "last logits" if wanted > 0 else "best"
            with Loan(self._runtime.staging) as loan:
                result = self._runtime.finish(self._submit(keys, part, kind, loan=loan))
                parts += [loan.result(result, result.dtype)[:, -wanted:]] if wanted > 0 else []
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def tokens(
        self, keys: Keys, step: Step, fixed: Integers, most: float, sampling: Sampling | None
    ) -> Generator[Integers, None, Step]:
        """The best or drawn tokens, one after the other, but those of `fixed` in its rows that are not negative.

        Each step is queued while the one before runs, and takes its token from the device. So the device does
        not wait for this process, which may change `fixed` between two tokens.
        If a draw needs all the logits, this ends, and returns the step whose keys it has taken out again.
        """
        *earlier, last = step.parts()
        for part in earlier:
            self._runtime.finish(self._submit(keys, part, "best"))
        wanted: _Wanted = sampling or "best"
        under_way = collections.deque([self._submit(keys, last, wanted)])
        step, queued = step.cut(slice(-1, None)), 1
        latest: Tensor | None = None
        try:
            while True:
                made = self._runtime.finish(under_way[0])
                tokens, *others = made if isinstance(made, tuple) else (made,)
                if sampling and not sampling.is_sure(others[0]):
                    return step
                under_way.popleft()
                step = step.then(np.where(fixed < 0, tokens, fixed))
                yield step.tokens
                latest = self._runtime.client.zeros(tokens.shape, np.int32) if latest is None else latest
                while not under_way or (len(under_way) < 2 and queued < most):
                    under_way.append(
                        self._submit(keys, step.then(fixed) if under_way else step, wanted, latest)
                    )
                    queued += 1
        finally:
            keys.crop(-len(under_way))

    def _submit(
        self, keys: Keys, step: Step, wanted: _Wanted, latest: Tensor | None = None, loan: Loan | None = None
    ) -> Future[Any]:
        """With `latest`, a negative token stands for that tensor's, and the next token is written there.

        Logits go to the loan's memory.
        """
        batch, count = step.tokens.shape
        result = wanted.top_k if isinstance(wanted, Sampling) else wanted
        form = _Form(batch, _bucket(count), keys.capacity_for(count), result, latest is not None)
        compiled = self._runtime.compiled((self, form), lambda: self._compile(form))
        state, dtype, shape = compiled.detail

        data = np.zeros((2 * batch + 1) * form.length + batch + 1, np.int32)
        rows, end = data[: -batch - 1].reshape(-1, form.length), keys.length + count
        rows[:batch, -count:], rows[batch:-1, -count:] = step.tokens, step.positions
        rows[-1, :-count], rows[-1, -count:] = form.capacity - 1, np.arange(keys.length, end)
        data[-batch - 1 : -1], data[-1] = np.minimum(step.begin, end), end
        inputs: list[Any] = [data] if latest is None else [data, latest]
        if isinstance(wanted, Sampling):
            inputs.append(wanted.chance(*compiled.program.parameters[len(inputs)].shape))
        outputs: dict[str, Any] = {} if latest is None else {"next": latest}
        if loan and wanted != "best":
            outputs["logits"] = loan.output(shape, dtype)
        future = compiled.program.submit(*inputs, *keys.fit(state), **outputs)
        keys.length = end
        return future

    def _capture(self, form: _Form) -> Capture:
        """One graph serves sizes of 1 too, which torch.export would set apart."""
        batch, length = form.batch if form.batch > 1 else 3, form.length if form.length > 1 else 5
        shapes = [*_shapes(batch, length), (form.capacity,), (length if form.result == "all logits" else 2,)]
        if not any(each.serves(shapes) for each in self._captures):
            examples = [torch.zeros(each, dtype=torch.int64) for each in shapes]
            self._captures.append(Capture(self._step, examples))
        return next(each for each in self._captures if each.serves(shapes))

    def _compile(self, form: _Form) -> Compiled[tuple[list[Parameter], torch.dtype, Shape]]:
        graph, runtime, shapes = Graph(), self._runtime, _shapes(form.batch, form.length)
        ends = list(itertools.accumulate(map(math.prod, shapes), initial=0))
        data = graph.add("input", ends[-1:], torch.int64, {"name": "step"})
        parts = (data.along(0, slice(*part)) for part in itertools.pairwise(ends))
        tokens, *others = (graph.reshape(*each) for each in zip(parts, shapes, strict=True))
        if form.chained:
            latest = graph.add("input", tokens.shape, torch.int64, {"name": "latest"})
            tokens = graph.map("where({0} < 0, {1}, {0})", torch.int64, tokens, latest)
        span = torch.zeros(()).expand(form.capacity)
        kept = torch.arange(0 if form.result == "all logits" else form.length - 1, form.length)
        weights = runtime.weights_of(self._path)
        try:
            (logits,) = self._capture(form).lower(graph, weights, [tokens, *others, span, kept])
        except LoweringError as error:
            error.add_note("This was with a key cache. With use_cache=False, the model may still run.")
            raise
        outputs = {"logits": logits}
        if form.result == "best":
            outputs = {"ids": top_k(graph, logits.dtype, logits.along(1, 0), 1)[1]}
        elif isinstance(form.result, int):
            outputs = dict(zip(("ids", "best"), draw(graph, logits.along(1, 0), form.result), strict=True))
        if form.chained:
            outputs["next"] = outputs["ids"]
        program, statics = emit(runtime.client, graph, outputs, runtime.statics)
        state = [each for each in program.parameters if each.kind == "state"]
        return Compiled(program, statics, (state, logits.dtype, logits.shape))
