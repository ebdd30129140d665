"""What transformers is given in place of its attention, masks, cache and experts, while a model is traced."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import torch
import transformers
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

from ._graph import LoweringError

NAME = "cktile"

# They have shapes here, and their meaning in _rules.
_LIBRARY = torch.library.Library(NAME, "DEF")
_LIBRARY.define("routed(Tensor x, Tensor ids, Tensor weights, Tensor? bias) -> Tensor")
_LIBRARY.define("remember(Tensor x, Tensor slots, Tensor span, int entry) -> Tensor")
_LIBRARY.define(
    "attend(Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? sinks, Tensor begin, Tensor end, float? scale,"
    " bool causal, int? window, float? soft_cap) -> Tensor"
)
_LIBRARY.impl("routed", lambda x, ids, weights, _: x.new_empty((*ids.shape, weights.shape[-1])), "Meta")
_LIBRARY.impl(
    "remember", lambda x, _, span, __: x.new_empty((*x.shape[:2], span.shape[0], x.shape[3])), "Meta"
)
_LIBRARY.impl("attend", lambda q, _, v, *__: q.new_empty((*q.shape[:3], v.shape[3])), "Meta")


class _NoLayers(list[Any]):
    """A model reaches for a cache's layers to keep something there that `update` does not."""

    def __getitem__(self, _: object) -> NoReturn:
        raise LoweringError("it keeps more in the cache than keys and values")


class TracedCache(transformers.Cache):
    """`span` has the cache's capacity as its length. The keys that count are from `begin` to `end`."""

    is_compileable = False

    def __init__(self, slots: Tensor, span: Tensor, begin: Tensor, end: Tensor) -> None:
        super().__init__(layers=_NoLayers())
        self.slots, self.span, self.begin, self.end = slots, span, begin, end
        self.entries = 0

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.entries += 2
        keys = torch.ops.cktile.remember(key_states, self.slots, self.span, self.entries - 2)
        return keys, torch.ops.cktile.remember(value_states, self.slots, self.span, self.entries - 1)

    def get_seq_length(self, *_: Any, **__: Any) -> Any:
        """A tensor, so that no program has the length built in."""
        return self.end[0] - self.slots.shape[1]

    def get_mask_sizes(self, *_: Any, **__: Any) -> tuple[int, int]:
        return self.span.shape[0], 0


TRACED = contextvars.ContextVar[TracedCache]("cache")


class _Causal:
    """In place of a mask. It is no tensor, so a model that does its own attention fails on it."""

    def __init__(self, window: int | None) -> None:
        self.window = window

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"it reads the {name} of its mask, but with a key cache the mask is no tensor")


def _is_causal(mask_function: Callable[..., Tensor], window: int | None) -> bool:
    reach = window or 4096
    queries = torch.tensor([0, 1, 2, reach - 1, reach, reach + 1, 2 * reach + 1])[:, None]
    keys, zero = torch.arange(2 * reach + 3), torch.tensor([[0]])
    wanted = (keys <= queries) & (keys > queries - (window or 3 * reach))
    found = mask_function(zero, zero, queries, keys)
    return type(found) is Tensor and bool((found == wanted).all())  # a traced one depends on the inputs


def _mask(mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> object:
    """A model may make masks that no layer uses, so it is attention that refuses another kind."""
    with ThreadPoolExecutor(1) as untraced:
        tried = untraced.submit(_is_causal, mask_function, local_size)
    return _Causal(local_size) if not tried.exception() and tried.result() else object()


def _attention(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Any,
    dropout: float = 0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    unknown = [
        name
        for name, each in others.items()
        if isinstance(each, Tensor)
        and not name.endswith(("position_ids", "cache_position", "logits_to_keep"))
    ]
    if dropout or unknown or not isinstance(attention_mask, _Causal):
        what = (
            "dropout: call eval() on the model first"
            if dropout
            else unknown[0]
            if unknown
            else "a mask that is neither causal nor a window"
        )
        raise LoweringError(f"its attention has {what}")
    cache = TRACED.get()
    options = (scaling, True, attention_mask.window, softcap)
    result = torch.ops.cktile.attend(q, k, v, None, s_aux, cache.begin, cache.end, *options)
    return result.transpose(1, 2).contiguous(), None


def _experts(module: Any, x: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    def layer(name: str, rows: Tensor) -> Any:
        weights, bias = getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None
        return torch.ops.cktile.routed(
            rows, top_k_index, weights if module.is_transposed else weights.transpose(1, 2), bias
        )

    if getattr(module, "has_post_expert_norm", False):
        raise LoweringError("it has a norm for each expert")
    hidden = (
        module._apply_gate(layer("gate_up_proj", x))
        if module.has_gate
        else module.act_fn(layer("up_proj", x))
    )
    return torch.bmm(top_k_weights.to(x.dtype).unsqueeze(1), layer("down_proj", hidden)).squeeze(1)


transformers.AttentionInterface.register(NAME, _attention)
transformers.AttentionMaskInterface.register(NAME, _mask)
ExpertsInterface.register(NAME, _experts)


def install(model: torch.nn.Module, attention: bool) -> None:
    """Into a copy of a model that is only ever traced."""
    for module in model.modules():
        if isinstance(config := getattr(module, "config", None), transformers.PreTrainedConfig):
            config._experts_implementation_internal = NAME
            if attention:
                config._attn_implementation_internal = NAME
            elif config._attn_implementation not in ("eager", "sdpa"):
                config._attn_implementation_internal = "eager"
            if getattr(config, "use_cache", False):
                config.use_cache = False
        if isinstance(module, transformers.PreTrainedModel):
            vars(module)["warn_if_padding_and_no_attention_mask"] = lambda *_, **__: None  # it reads values
