"""`forward` and `generate` for a language model of transformers, on a Decoder."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import CausalLMOutputWithPast

from ._cache import Keys
from ._decoder import Decoder, Integers, Step, cache_argument
from ._graph import LoweringError
from ._sampling import Sampling

_UNDERSTOOD = {"input_ids", "attention_mask", "position_ids", "use_cache", "logits_to_keep", "return_dict"}


def _step(tokens: torch.Tensor, past: int, mask: Any, positions: Any) -> Step | str:
    """Or what a Decoder cannot do."""
    if tokens.ndim != 2 or not tokens.numel() or tokens.is_floating_point():
        raise ValueError(
            f"input_ids must be integers of [batch, length], not {tokens.dtype} of {list(tokens.shape)}"
        )
    ids = tokens.cpu().numpy()
    if ids.min() < 0 or ids.max() >= 2**31:
        raise IndexError("a token id is out of range")
    batch, length = ids.shape
    begin = np.zeros(batch, np.int64)
    if mask is not None:
        if not isinstance(mask, torch.Tensor) or mask.shape != (batch, past + length):
            return "an attention mask that is not [batch, cached and new tokens]"
        seen = (mask != 0).cpu().numpy()
        if (seen[:, :-1] > seen[:, 1:]).any():
            return "padding after a token: set the tokenizer's padding_side to 'left'"
        begin = past + length - seen.sum(1)
    if positions is None:
        return Step(ids, np.arange(past, past + length)[None], begin)
    if positions.ndim != 2 or positions.shape[1] != length:
        return "position_ids that are not [batch, length]"
    return Step(ids, positions.cpu().numpy(), begin)


def _is_nothing(value: Any) -> bool:
    return (
        value is None or value is False or (isinstance(value, dict) and all(map(_is_nothing, value.values())))
    )


class Generation:
    """`whole` runs the model with no cache, for the calls that a Decoder cannot serve."""

    def __init__(self, decoder: Decoder, traced: Any, whole: Callable[..., Any], caches: bool) -> None:
        self._decoder, self._whole, self._caches = decoder, whole, caches
        self._cache = cache_argument(traced)
        self._names = list(inspect.signature(traced.forward).parameters)

    def _others(self, options: dict[str, Any]) -> list[str]:
        given = (name for name, each in options.items() if not _is_nothing(each))
        return [name for name in given if name not in (*_UNDERSTOOD, self._cache)]

    def _step_of(self, options: dict[str, Any], past: int) -> Step | str:
        if others := self._others(options):
            return others[0]
        if isinstance(options.get("logits_to_keep"), torch.Tensor):
            return "logits_to_keep as a tensor"
        return _step(options["input_ids"], past, options.get("attention_mask"), options.get("position_ids"))

    def forward(self, *args: Any, **options: Any) -> Any:
        options |= dict(zip(self._names, args, strict=False))
        given = [options.pop(name, None) for name in ("past_key_values", self._cache)]
        cache = next((each for each in given if each is not None), None)
        asked = options.pop("use_cache", None)
        needed = cache is not None or asked
        if not needed and not (asked is None and self._caches):
            return self._whole(**options, use_cache=False)
        keys = Keys.of(made := transformers.DynamicCache() if cache is None else cache, self._decoder.pool)
        step = self._step_of(options, keys.length)
        if isinstance(step, str):
            if needed:
                raise LoweringError(f"with a key cache, the model cannot take {step}. Pass use_cache=False")
            return self._whole(**options, use_cache=False)
        length = step.tokens.shape[1]
        logits = self._decoder.logits(keys, step, min(options.get("logits_to_keep") or length, length))
        output = CausalLMOutputWithPast(logits=logits, **{self._cache: made})  # type: ignore[arg-type, unused-ignore]
        return output.to_tuple() if options.get("return_dict") is False else output

    def sample(
        self,
        input_ids: torch.Tensor,
        processors: Any,
        criteria: Any,
        config: Any,
        streamer: Any,
        options: dict[str, Any],
    ) -> torch.Tensor | None:
        """generate()'s loop, with the tokens chosen on the device. None where it needs the logits."""
        possible = Sampling.of(processors) if config.do_sample else not processors
        cache = options.get(self._cache)
        mask, positions = options.get("attention_mask"), options.get("position_ids")
        if not possible or cache is None or config.return_dict_in_generate or self._others(options):
            return None
        keys = Keys.of(cache, self._decoder.pool)
        past = keys.length
        if past >= input_ids.shape[1] or (past and (mask is None or mask.shape != input_ids.shape)):
            return None
        step = _step(input_ids[:, past:], past, mask, None if positions is None else positions[..., past:])
        if isinstance(step, str):
            return None
        pads = any(hasattr(each, "eos_token_id") for each in criteria)
        ended, fixed = np.zeros(len(input_ids), bool), np.full((len(input_ids), 1), -1)
        most = (criteria.max_length or np.inf) - input_ids.shape[1]
        with contextlib.closing(self._tokens(keys, step, fixed, most, processors)) as source:
            while not ended.all():
                tokens = torch.from_numpy(next(source).astype(np.int64))
                input_ids = torch.cat((input_ids, tokens), 1)
                if streamer is not None:
                    streamer.put(tokens[:, 0])
                ended |= criteria(input_ids, None).numpy()
                if pads and ended.any():
                    fixed[ended] = int(config._pad_token_tensor)
        if streamer is not None:
            streamer.end()
        return input_ids

    def _tokens(
        self, keys: Keys, step: Step, fixed: Integers, most: float, processors: Any
    ) -> Generator[Integers, None, None]:
        while True:
            step = yield from self._decoder.tokens(keys, step, fixed, most, Sampling.of(processors))
            scores = processors(None, self._decoder.logits(keys, step, 1)[:, 0].float())
            drawn = torch.multinomial(scores.softmax(-1), 1).numpy()
            step = step.then(np.where(fixed < 0, drawn, fixed))
            yield step.tokens
