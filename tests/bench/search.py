#!/usr/bin/env python3
"""Times searches and large gathers through the daemon at $CKTILE_SERVER, beside PyTorch on the same GPU.

The sides take turns, and are timed by the host's clock. Ours is timed twice: as the blocking C call, and as the
Python method. A search takes its queries from the host and brings its results there. Every result is checked.
Each ratio is PyTorch's time over ours.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import cktile
import torch
from cktile import _c

# A base, and for each search of it the number of queries and k.
SEARCHES = {
    (2_000_000, 384, torch.float16): [(1, 10), (64, 10), (1000, 10)],
    (500_000, 768, torch.float16): [(1, 100), (32, 100), (256, 10)],
    (1_200_000, 100, torch.float16): [(16, 10)],
    (2_000_000, 300, torch.float16): [(1, 10), (64, 10)],
    (2_500_000, 200, torch.float16): [(1, 10)],
    (3_000_000, 50, torch.float16): [(8, 10)],
    (500_000, 384, torch.float32): [(4, 10), (100, 10)],
}
# The width of a table, and the type in which it is stored. Rows arrive as bf16.
GATHERS = [(width, "bf16") for width in (2048, 1001, 768, 333, 300, 131, 104, 64, 37)]
GATHERS += [(2048, "f32"), (2048, "f8e4m3"), (2048, "nvfp4"), (333, "f16"), (333, "f8e4m3")]
BITS = {"f32": 32, "f16": 16, "bf16": 16, "f8e4m3": 8, "nvfp4": 4.5}
TABLE_ELEMENTS, GATHERED_ELEMENTS = 1 << 28, 1 << 30
ROUNDS, CALLS = 5, 5


def medians(*sides: Callable[[], Any]) -> list[float]:
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, taken in zip(sides, times, strict=True):
            side()
            for _ in range(CALLS):
                start = time.perf_counter()
                side()
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def report(name: str, theirs: float, *ours: float) -> None:
    figures = "".join(f" {each * 1e6:6.0f} us {theirs / each:5.2f}" for each in ours)
    print(f"{name:42} {theirs * 1e6:6.0f} us{figures}", flush=True)


def c_call(client: cktile.Client, name: str, *values: Any) -> Callable[[], None]:
    """With its operands made beforehand, and no options."""
    function, connection = getattr(_c.library(), f"cktile_{name}"), client._connection
    operands = [client.submit._argument(value).operand for value in values]
    return lambda: connection.call(function, connection.pointer, *operands, None, None)


def search(client: cktile.Client, base: torch.Tensor, resident: cktile.Tensor, count: int, k: int) -> None:
    queries = torch.randn(count, base.shape[1], dtype=base.dtype)
    exact = queries.cuda().float() @ base.float().T
    array = queries.numpy()
    best = client.search(array, resident, k)
    scores, indices = (torch.from_numpy(each).cuda() for each in best)
    distinct = (indices.sort().values.diff() > 0).all()
    for expected in exact.topk(k).values, exact.gather(1, indices.long()):
        if not (distinct and torch.allclose(scores, expected, rtol=1e-5, atol=0)):
            sys.exit(f"the search for {count} queries is wrong")
    times = medians(
        lambda: [each.cpu() for each in (queries.cuda() @ base.T).topk(k)],
        c_call(client, "search", array, resident, *best),
        lambda: client.search(array, resident, k),
    )
    report(f"top {k} of {len(base)} x {base.shape[1]} f{8 * base.itemsize}, {count} queries", *times)


def gather(client: cktile.Client, width: int, stored: str) -> None:
    """The peer is a plain copy that reads and writes as many bytes."""
    rows, tokens = TABLE_ELEMENTS // width, GATHERED_ELEMENTS // width
    table = torch.randn(rows, width, dtype=torch.bfloat16, device="cuda").cpu()
    resident = client.put(table)
    resident = client.quantize(resident, "nvfp4") if stored == "nvfp4" else resident.astype(stored)
    ids = torch.randint(rows, (tokens, 1), dtype=torch.int32)
    expected = client.copy(resident, table)[ids[::101, 0]]
    operands = resident, client.put(ids), client.zeros((tokens, width), "bf16")
    client.gather(*operands)
    if not torch.equal(client.copy(operands[2][::101], torch.empty_like(expected)), expected):
        sys.exit("the gather is wrong")
    source = torch.randint(256, (int(tokens * width * (BITS[stored] + 16)) // 16,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    times = medians(
        lambda: (target.copy_(source), torch.cuda.synchronize()),
        c_call(client, "gather", *operands),
        lambda: client.gather(*operands),
    )
    report(f"gather of {tokens} rows of {width} {stored}", *times)


def main() -> None:
    torch.manual_seed(0)
    with cktile.connect() as client:
        print(
            f"{client.info().device}, PyTorch {torch.__version__}: PyTorch, then C and Python with their ratios"
        )
        for (vectors, depth, dtype), cases in SEARCHES.items():
            base = torch.randn(vectors, depth, dtype=dtype, device="cuda")
            resident = client.put(base.cpu())
            for count, k in cases:
                search(client, base, resident, count, k)
        for width, stored in GATHERS:
            gather(client, width, stored)


if __name__ == "__main__":
    main()
