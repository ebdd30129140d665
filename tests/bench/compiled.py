"""The peer of models.py: the same models at PyTorch's best, in process.

A decoder's layers are written out with joined weights and a cache of fixed size. Each layer is compiled and tuned by
torch.compile, and a whole pass is replayed as one CUDA graph. Inputs and results stay on the GPU.
"""

import copy
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._inductor.config
import transformers
from torch import Tensor
from torch.nn import functional
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

KEYS, REPLAYS = 512, 21
Job = tuple[str, Callable[[], float]]


def tuned(function: Callable[..., Any]) -> Any:
    return torch.compile(function, dynamic=False, options={"coordinate_descent_tuning": True})


def replayed(work: Callable[[], object]) -> Callable[[], float]:
    """Captures the work, and returns what times it."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()  # compiles, which a capture would not allow
    with torch.cuda.graph(graph, stream=stream):
        work()

    def timer(held: object = work) -> float:  # the graph reads the work's tensors
        times = []
        for _ in range(REPLAYS):
            start = time.perf_counter()
            graph.replay()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return timer


def joined(*modules: Any) -> Tensor:
    """In memory of its own, so that no layer finds its weights in the cache."""
    return torch.cat([module.weight for module in modules])


class Layer(torch.nn.Module):
    def __init__(self, layer: Any, config: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self.epsilon = config.rms_norm_eps
        self.first_gain, self.second_gain = (
            joined(layer.input_layernorm),
            joined(layer.post_attention_layernorm),
        )
        self.qkv, self.o = (
            joined(attention.q_proj, attention.k_proj, attention.v_proj),
            joined(attention.o_proj),
        )
        self.head_gains = [
            joined(each) for name, each in attention.named_children() if name.endswith("_norm")
        ]
        self.gate_up, self.down = joined(mlp.gate_proj, mlp.up_proj), joined(mlp.down_proj)

    def normalize(self, x: Tensor, gain: Tensor) -> Tensor:
        return functional.rms_norm(x, gain.shape, gain, self.epsilon)

    def project(self, x: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
        return functional.linear(self.normalize(x, gain), weight)

    def forward(
        self, x: Tensor, keys: Tensor, values: Tensor, places: Tensor, cos: Tensor, sin: Tensor
    ) -> Tensor:
        """Several tokens are a prompt, which fills the cache. One token is the last that the cache holds."""
        heads = (
            self.project(x, self.first_gain, self.qkv).unflatten(-1, (sum(self.heads), -1)).transpose(1, 2)
        )
        q, k, v = heads.split(self.heads, dim=1)
        if self.head_gains:
            q, k = map(self.normalize, (q, k), self.head_gains)
        q, k = apply_rotary_pos_emb(q, k, cos, sin)
        keys[:, :, places] = k
        values[:, :, places] = v
        prompt = len(places) > 1
        attended = functional.scaled_dot_product_attention(
            q, k if prompt else keys, v if prompt else values, is_causal=prompt, enable_gqa=True
        )
        x = x + functional.linear(attended.transpose(1, 2).flatten(2), self.o)
        gate, up = self.project(x, self.second_gain, self.gate_up).chunk(2, dim=-1)
        return x + functional.linear(functional.silu(gate) * up, self.down)


class Decoder:
    def __init__(self, model: Any, run_layer: Callable[..., Tensor]) -> None:
        self.model, self.run_layer = model, run_layer
        self.layers = [Layer(layer, model.config) for layer in model.model.layers]

    def new_cache(self, batch: int, keys: int) -> list[list[Tensor]]:
        config, like = self.model.config, self.layers[0].qkv
        shape = batch, config.num_key_value_heads, keys, config.head_dim
        return [[like.new_empty(shape).normal_() for _ in "kv"] for _ in self.layers]

    def logits(self, ids: Tensor, cache: list[list[Tensor]], places: Tensor) -> Callable[[], Tensor]:
        """What computes the last token's logits."""
        inner = self.model.model
        angles = inner.rotary_emb(self.layers[0].qkv, places[None])

        def work() -> Tensor:
            x = inner.embed_tokens(ids)
            for layer, (keys, values) in zip(self.layers, cache, strict=True):
                x = self.run_layer(layer, x, keys, values, places, *angles)
            return functional.linear(
                functional.rms_norm(x[:, -1], x.shape[-1:], inner.norm.weight, inner.norm.variance_epsilon),
                self.model.lm_head.weight,
            )

        return work


def check_decoder(kind: str) -> None:
    """A prompt and then a token must give the logits of transformers' own small model."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 50, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config)
    ids, places = torch.randint(50, (3, 9)), torch.arange(9)
    peer, wanted = Decoder(model, Layer.forward), model(ids).logits
    cache = peer.new_cache(3, 9)
    for part, last in (slice(0, 8), 7), (slice(8, 9), 8):
        found = peer.logits(ids[:, part], cache, places[part])()
        torch.testing.assert_close(found, wanted[:, last], rtol=1e-4, atol=1e-4)


def decoder_jobs(model: Any) -> Iterator[Job]:
    check_decoder(model.config.model_type)
    peer = Decoder(model, tuned(Layer.forward))
    for name, batch, tokens in (
        ("a token, batch 1", 1, 1),
        ("a token, batch 16", 16, 1),
        ("512 tokens in", 1, KEYS),
    ):
        ids, places = torch.randint(1000, (batch, tokens)).cuda(), torch.arange(KEYS - tokens, KEYS).cuda()
        logits = peer.logits(ids, peer.new_cache(batch, KEYS), places)
        yield name, replayed(lambda logits=logits: logits().argmax(-1))


def encoder_jobs(name: str, batch: int, tokens: int, model: Any) -> Iterator[Job]:
    """The layers alone, without the embeddings and the pooler."""
    run_layer = tuned(lambda layer, x: layer(x))
    stack = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    layers = [copy.deepcopy(layer) for layer in stack]
    x = torch.randn(batch, tokens, model.config.hidden_size).to(model.device, model.dtype)
    yield name, replayed(lambda: functools.reduce(lambda y, layer: run_layer(layer, y), layers, x))


def resnet_jobs(model: Any) -> Iterator[Job]:
    for each in model.parameters():
        each.data = each.clone(memory_format=torch.channels_last if each.ndim == 4 else torch.preserve_format)
    run = torch.compile(lambda images: model(images).pooler_output, dynamic=False)
    images = torch.randn(64, 3, 224, 224).to(model.device, model.dtype, memory_format=torch.channels_last)
    with torch._inductor.config.patch(freezing=True):  # which folds batch norms, and joins weights
        timer = replayed(lambda: run(images))
    yield "64 images", timer


JOBS: dict[str, Callable[[Any], Iterator[Job]]] = {
    "llama": decoder_jobs,
    "qwen3": decoder_jobs,
    "bert": functools.partial(encoder_jobs, "32 x 128 tokens", 32, 128),
    "vit": functools.partial(encoder_jobs, "64 images", 64, 197),
    "resnet": resnet_jobs,
}
