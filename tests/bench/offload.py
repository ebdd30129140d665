#!/usr/bin/env python3
"""Checks and times cktile.torch.offload on a model of SmolLM2-135M's shape, with random weights.

It needs a daemon at $CKTILE_SERVER, and downloads nothing.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import cktile.torch
import torch
import transformers

SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
PROMPT, NEW_TOKENS, REPEATS = 256, 16, 3
TOLERANCE = 1e-4


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def with_values_of(offloaded: Any, model: Any) -> Any:
    """PyTorch's model, with the weights that the daemon holds."""
    model = copy.deepcopy(model)
    for layer, ours in zip(model.modules(), offloaded.modules(), strict=True):
        if isinstance(layer, torch.nn.Linear):
            layer.weight = torch.nn.Parameter(torch.from_numpy(ours.weight.tensor.numpy()))
    return model


def print_row(label: str, model: Any, reference: Any, tokens: torch.Tensor) -> bool:
    expected = reference(tokens).logits
    error = float((model(tokens).logits - expected).norm() / expected.norm())
    prompt = seconds(lambda: model(tokens, logits_to_keep=1))
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    token = seconds(lambda: model.generate(tokens[:, :1], do_sample=False, **lengths)) / NEW_TOKENS
    print(f"| {label} | {error:.1e} | {prompt * 1e3:.0f} ms | {token * 1e3:.1f} ms |", flush=True)
    return error < TOLERANCE


@torch.no_grad()
def main() -> int:
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE)).eval()
    tokens = torch.randint(model.config.vocab_size, (1, PROMPT))
    with cktile.connect() as client:
        print(f"{client.info().device}; PyTorch {torch.__version__} on {torch.get_num_threads()} threads\n")
        print(
            f"| linear layers | error of the logits | {PROMPT} tokens in | a token out |\n|---|---|---|---|"
        )
        right = print_row("PyTorch, f32", model, model, tokens)
        for format in "f32", "nvfp4", "mxfp4":
            offloaded = cktile.torch.offload(copy.deepcopy(model), format, client=client)
            reference = model if format == "f32" else with_values_of(offloaded, model)
            right &= print_row(f"offloaded, {format}", offloaded, reference, tokens)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
