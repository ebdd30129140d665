#!/usr/bin/env python3
"""Times whole models through the daemon at $CKTILE_SERVER, from token ids or images in to the result out.

Weights are random, in the true shapes. A token's time is the median gap between two tokens of a stock
generate(), after a prompt of about 480. "eager" is the same call on the model itself, on the GPU if there is one.
"compiled" is PyTorch at its best (compiled.py), on a GPU.
    models.py [MODEL[:FORMAT|eager|eager-f32|compiled]]...
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import cktile.torch
import compiled
import torch
import transformers

GPU = torch.cuda.is_available()
PROMPT, TOKENS, CALLS = 476, 32, 21


def llama(layers: int, hidden: int, inner: int, heads: int, shared: int, words: int, tied: bool) -> Any:
    sizes = {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "vocab_size": words,
    }
    return transformers.LlamaConfig(
        **sizes, num_attention_heads=heads, num_key_value_heads=shared, tie_word_embeddings=tied
    )


CONFIGS = {
    "llama-8b": lambda: llama(32, 4096, 14336, 32, 8, 128256, False),
    "llama-135m": lambda: llama(30, 576, 1536, 9, 3, 49152, True),
    "gpt-oss-20b": lambda: transformers.GptOssConfig(num_hidden_layers=24, num_local_experts=32),
    "qwen3-4b": lambda: transformers.Qwen3Config(
        num_hidden_layers=36,
        hidden_size=2560,
        intermediate_size=9728,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    ),
    "bert-base": transformers.BertConfig,
    "vit-base": transformers.ViTConfig,
    "resnet-50": transformers.ResNetConfig,
}
IMAGES = "64 images", lambda: torch.randn(64, 3, 224, 224, dtype=torch.bfloat16)
# What each encoder is given.
INPUTS = {
    "bert-base": ("32 x 128 tokens", lambda: torch.randint(1000, (32, 128))),
    "vit-base": IMAGES,
    "resnet-50": IMAGES,
}


class Clock:
    """A streamer that notes when each token comes."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def generate(model: Any, batch: int, prompt: int, tokens: int, **options: Any) -> float:
    """The time of a later token, or of the first where there is only one."""
    ids, clock = torch.randint(1000, (batch, prompt), device=model.device), Clock()
    model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=tokens,
        eos_token_id=None,
        streamer=clock,
        **options,
    )
    return float(torch.tensor(clock.times[-tokens - 1 :], dtype=torch.float64).diff().median())


def encode(model: Any, batch: torch.Tensor) -> float:
    times = []
    for _ in range(CALLS if GPU else 1):
        start = time.perf_counter()
        model(batch.to(model.device)).cpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Pooled(torch.nn.Module):
    """One vector for each text or image, as a search or a classifier wants."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.inner = model

    def forward(self, batch: torch.Tensor) -> Any:
        return self.inner(batch).pooler_output


def build(name: str) -> Any:
    """On a GPU, like layers share their memory, though not on the daemon, so that both fit there."""
    kind: Any = transformers.AutoModel if name in INPUTS else transformers.AutoModelForCausalLM
    with torch.device("meta" if GPU else "cpu"):
        model = kind.from_config(CONFIGS[name](), dtype=torch.bfloat16).eval()
    if GPU:
        memory = functools.cache(lambda _, shape, dtype: torch.empty(shape, dtype=dtype, device="cuda"))
        for module in model.modules():
            for key, each in module.named_parameters(recurse=False):
                setattr(module, key, torch.nn.Parameter(memory((type(module), key), each.shape, each.dtype)))
            for key, each in module.named_buffers(recurse=False):
                setattr(module, key, torch.zeros_like(each, device="cuda"))
        model.initialize_weights()
        model.tie_weights()
    return model


def jobs(choice: str) -> Iterator[tuple[str, Callable[[], float]]]:
    name, _, format = choice.partition(":")
    model = build(name)
    if format == "compiled":
        if not GPU or model.config.model_type not in compiled.JOBS:
            sys.exit(f"{choice}: the compiled peer needs a GPU, and has no experts")
        yield from compiled.JOBS[model.config.model_type](model)
        return
    if format == "eager-f32":
        model, format = model.float(), "eager"
    if name in INPUTS:
        model = Pooled(model)
        model.device = torch.device("cuda" if GPU and format == "eager" else "cpu")
    if format != "eager":
        model = cktile.torch.remote(model, format or None)
        torch.cuda.empty_cache()
    if name in INPUTS:
        work, draw = INPUTS[name]
        yield work, functools.partial(encode, model, draw())
        return
    yield "a token, batch 1", functools.partial(generate, model, 1, PROMPT, TOKENS)
    if GPU and format != "eager":
        yield (
            "a sampled token, batch 1",
            functools.partial(generate, model, 1, PROMPT, TOKENS, do_sample=True, top_p=0.9),
        )
        yield "a token, batch 16", functools.partial(generate, model, 16, PROMPT, TOKENS)
        yield "512 tokens in", functools.partial(generate, model, 1, 512, 1)


def report(choice: str, name: str, job: Callable[[], float]) -> None:
    print(f"{choice:22} {name:26} {statistics.median(job() for _ in range(5)) * 1e6:9.0f} us", flush=True)


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    for choice in sys.argv[1:] or [f"{name}{how}" for name in CONFIGS for how in (":eager", "", ":mxfp4")]:
        for name, job in jobs(choice):
            job()
            report(choice, name, job)


if __name__ == "__main__":
    main()
