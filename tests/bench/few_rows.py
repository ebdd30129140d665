#!/usr/bin/env python3
"""Times a layer on the CPU back end, as a client sees it, beside PyTorch's bf16 on as many threads.

It starts the daemon of a build folder, and checks every result. Each ratio is PyTorch's time over ours.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sibling
import torch

# The package of this source tree, which goes with the build's library.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "client/python/src"))
import cktile

FORMATS = {"bf16": torch.bfloat16, "f16": torch.float16, "mxfp4": torch.bfloat16, "nvfp4": torch.bfloat16}
# Calls rotate over this many bytes of weights, so that no cache holds them.
ROTATED_BYTES, MOST_COPIES = 240 << 20, 128
CALLS = 8
# PyTorch's threads spin after a call, which would slow the other side.
SETTLE_SECONDS = 0.25
CHECKED_COLUMNS = 512

Product = Callable[[], Any]


def copies(make: Callable[[], Any], size: float) -> list[Any]:
    return [make() for _ in range(min(int(ROTATED_BYTES // size) + 1, MOST_COPIES))]


def rotating(multiply: Callable[[Any, Any], Any], x: torch.Tensor, weights: list[Any]) -> Product:
    turns = itertools.cycle(weights)
    return lambda: multiply(x, next(turns))


def ways_of_pytorch(x: torch.Tensor, weights: list[torch.Tensor]) -> list[Product]:
    """They take different paths inside PyTorch, and the fastest counts."""
    ways = [torch.nn.functional.linear, lambda x, w: w @ x.T]
    if len(x) == 1:
        ways.append(lambda x, w: torch.mv(w, x[0]))
    return [rotating(way, x, weights) for way in ways]


def check(client: cktile.Client, x: torch.Tensor, weight: Any) -> None:
    """By the bound in norm of docs/numerics.md, against f64 on the stored values."""
    columns = slice(None, None, max(weight.shape[0] // CHECKED_COLUMNS, 1))
    stored = torch.empty(weight[columns].shape, dtype=torch.float64)
    client.copy(weight[columns], stored)
    expected = x.double() @ stored.T
    error = (client.matmul(x, weight.T)[:, columns] - expected).norm() / expected.norm()
    if not error < torch.finfo(x.dtype).eps / 2 + 16 * x.shape[1] ** 0.5 * 2**-24:
        sys.exit(f"the product with {weight.dtype} weights is wrong by {error:.2g}")


def race(sides: list[Product], turns: int) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(turns):
        time.sleep(SETTLE_SECONDS)
        for side, seconds in zip(sides, times):
            side()
            for _ in range(CALLS):
                start = time.perf_counter()
                side()
                seconds.append(time.perf_counter() - start)
    return times


def time_layer(client: cktile.Client, n: int, k: int, options: argparse.Namespace) -> list[sibling.Entry]:
    """Gives the medians."""
    cases = []
    values = torch.randn(n, k, dtype=torch.bfloat16)
    theirs = copies(values.clone, 2 * n * k)
    ours = {
        format: copies(functools.partial(client.put, values, format), n * k * (0.5 if "fp4" in format else 2))
        for format in FORMATS
    }
    for m in options.rows:
        x = torch.randn(m, k, dtype=torch.bfloat16)
        sides = []
        for format, dtype in FORMATS.items():
            check(client, x.to(dtype), ours[format][0])
            sides.append(rotating(client.matmul, x.to(dtype), [weight.T for weight in ours[format]]))
        times = race(sides + ways_of_pytorch(x, theirs), options.turns)
        for format, seconds in zip(FORMATS, times):
            cells = []
            for summary in statistics.median, min:
                own, peer = summary(seconds), min(map(summary, times[len(FORMATS) :]))
                cells.append(f"{own * 1e3:.2f} | {peer * 1e3:.2f} | {peer / own:.2f}")
                if summary is not min:
                    cases.append(sibling.case(f"{m}x{n}x{k},{format}", "", own, peer))
            if not options.json:
                print(f"| {m} x {n} x {k} | {format} | {' | '.join(cells)} |", flush=True)
    return cases


def rows_of(cases: list[sibling.Entry]) -> list[sibling.Entry]:
    packed = [case for case in cases if case["name"].startswith("1x") and case["name"].endswith("fp4")]
    others = [case for case in cases if case not in packed]
    return [
        sibling.row("CPU, one row times FP4 weights", packed, must=1.5, aim=3, least=1.5),
        sibling.row("CPU, other few rows", others, must=0.7, aim=1, least=0.7),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on each side")
    parser.add_argument("--layers", nargs="+", default=["14336x4096"], metavar="NxK")
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 8], metavar="M")
    parser.add_argument("--turns", type=int, default=5, help=f"of {CALLS} calls on each side")
    parser.add_argument("--json", action="store_true", help="print rows for bench-table")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    os.environ["CKTILE_LIBRARY"] = sibling.library_of(options.build)
    daemon = sibling.new_daemon(options.build, "--device", "cpu", "--set", f"threads={options.threads}")
    cases = []
    with daemon as address, cktile.connect(address) as client:
        if not options.json:
            print(f"{client.info().device}; PyTorch {torch.__version__}\n")
            print("| M x N x K | weights | median, ms | PyTorch | ratio | best, ms | PyTorch | ratio |")
            print("|---" * 8 + "|")
        for layer in options.layers:
            n, k = map(int, layer.split("x"))
            cases += time_layer(client, n, k, options)
    if options.json:
        print(json.dumps(rows_of(cases)))


if __name__ == "__main__":
    main()
