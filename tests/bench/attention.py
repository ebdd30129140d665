#!/usr/bin/env python3
"""Checks and times attention through a daemon, beside FlashAttention-2 and cuDNN as PyTorch has them.

It needs a GPU, and a running daemon, which it finds as any client does. The host's clock times a run of calls,
ours as one program and PyTorch's as one CUDA graph. Calls rotate over more keys than L2 holds.
Each ratio is the peer's time over ours. It fails on a wrong result.
"""

import argparse
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import cktile
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

ROUNDS = 7
ROTATED_BYTES, MOST_COPIES = 120 << 20, 64
PEERS = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
F32_PEERS = {"memory-efficient": SDPBackend.EFFICIENT_ATTENTION}


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    capacity: int = 0  # of a cache that `end` cuts down to the keys
    dtype: torch.dtype = torch.bfloat16

    def __str__(self) -> str:
        text = f"{self.batch} x {self.heads}/{self.key_heads} x {self.queries} x {self.keys} x {self.size}"
        text += ", causal" * self.causal + f", of {self.capacity}" * bool(self.capacity)
        return text + ", f32" * (self.dtype == torch.float32)

    @property
    def calls(self) -> int:
        pairs = self.batch * self.keys * (self.heads * self.queries + 64 * self.key_heads)
        return min(max(2**43 // (pairs * self.size * 8), 8), 256)


SETS = {
    "long": [
        Case(4, 32, 8, 4096, 4096, 128, True),
        Case(32, 12, 12, 512, 512, 64),
        Case(16, 32, 8, 1, 8192, 128),
    ],
    "tokens": [
        Case(1, 32, 8, 1, 512, 128, capacity=4096),
        Case(1, 32, 8, 1, 4096, 128),
        Case(1, 32, 8, 1, 32768, 128),
        Case(16, 32, 8, 1, 512, 128, capacity=1024),
        Case(8, 28, 4, 1, 4096, 128),
    ],
    "prompts": [
        Case(1, 32, 8, 512, 512, 128, True),
        Case(1, 16, 8, 4096, 4096, 256, True),
        Case(1, 64, 8, 2048, 2048, 64, True),
        Case(32, 12, 12, 128, 128, 64),
        Case(8, 12, 12, 512, 512, 64, dtype=torch.float32),
    ],
}


def check(case: Case, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, got: torch.Tensor) -> None:
    """The first and the last head, in float64."""
    for at in 0, -1:
        exact = scaled_dot_product_attention(
            *(x[at, at][None].double() for x in (q, k, v)), is_causal=case.causal
        )
        error = (got[at, at].cuda().double() - exact).norm() / exact.norm()
        if not error < max(torch.finfo(case.dtype).eps, 1e-5):
            sys.exit(f"{case}: the result is off by {error:.3g}")


def our_run(
    client: cktile.Client, case: Case, copies: int, *inputs: torch.Tensor
) -> tuple[Callable[[], None], str]:
    q, k, v = (client.put(x.cpu()) for x in inputs)
    caches = []
    for _ in range(copies):
        pair = [client.zeros((*k.shape[:2], case.capacity or case.keys, case.size), k.dtype) for _ in "kv"]
        for cache, filled in zip(pair, (k, v), strict=True):
            client.copy(filled, cache[:, :, : case.keys])
        caches.append(pair)
    end = client.put(torch.tensor([case.keys], dtype=torch.int32)) if case.capacity else None
    future = client.submit.attention(q, *caches[0], causal=case.causal, end=end)
    output, recorder = client.zeros(q.shape, q.dtype), client.record()
    for call in range(case.calls):
        recorder.attention(q, *caches[call % copies], output, causal=case.causal, end=end)
    program = recorder.finish()
    program()
    check(case, *inputs, client.copy(output, torch.empty(output.shape, dtype=case.dtype)))
    return program, future.report().kernel


def peer_run(backend: SDPBackend, case: Case, copies: int, *inputs: torch.Tensor) -> Callable[[], None]:
    q, k, v = inputs
    caches = [(k.clone(), v.clone()) for _ in range(copies)]

    def attend(call: int) -> torch.Tensor:
        grouped = case.heads > case.key_heads
        return scaled_dot_product_attention(
            q, *caches[call % copies], is_causal=case.causal, enable_gqa=grouped
        )

    graph = torch.cuda.CUDAGraph()
    with sdpa_kernel(backend):
        first = attend(0)
        with torch.cuda.graph(graph):
            for call in range(case.calls):
                attend(call)
    check(case, *inputs, first)

    def run(_: object = caches) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return run


def measure(client: cktile.Client, case: Case, with_peers: bool) -> None:
    shapes = [(case.heads, case.queries), (case.key_heads, case.keys), (case.key_heads, case.keys)]
    inputs = [torch.randn(case.batch, *shape, case.size, dtype=case.dtype, device="cuda") for shape in shapes]
    copies = min(math.ceil(ROTATED_BYTES / (2 * inputs[1].nbytes)), MOST_COPIES)
    ours, kernel = our_run(client, case, copies, *inputs)
    peers = {} if not with_peers else F32_PEERS if case.dtype == torch.float32 else PEERS
    runs = [ours, *(peer_run(backend, case, copies, *inputs) for backend in peers.values())]
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, samples in zip(runs, times, strict=True):
            run()  # the GPU takes a few hundred microseconds to change from one process to the other
            start = time.perf_counter()
            run()
            samples.append((time.perf_counter() - start) * 1e6 / case.calls)
    own, *others = map(statistics.median, times)
    text = "".join(f"  {name} {us:.1f} ({us / own:.2f})" for name, us in zip(peers, others, strict=True))
    print(f"{case!s:42} {kernel:27} {own:8.1f} us{text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", dest="sets", action="append", choices=list(SETS), help="by default, all")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with cktile.connect() as client:
        print(f"{client.info().device}; batch x heads/key heads x queries x keys x head size")
        for name in arguments.sets or SETS:
            for case in SETS[name]:
                measure(client, case, not arguments.alone)


if __name__ == "__main__":
    main()
