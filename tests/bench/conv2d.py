#!/usr/bin/env python3
"""Checks and times conv2d beside PyTorch, on ResNet-50's layer shapes in bf16, NHWC.

It needs PyTorch, and starts the daemon of a build folder. Both sides queue many
convolutions of tensors that are on the device already, and are timed by the host's clock until the last
has ended. It fails on a wrong result.
"""

import argparse
import ctypes
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import sibling
import torch

BF16 = 4
ROUNDS = 5
CHECKED_IMAGES = 8


class Layer(NamedTuple):
    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    dilation: int = 1

    @property
    def pad(self) -> int:
        return self.dilation * (self.window // 2)

    def __str__(self) -> str:
        text = f"{self.side}x{self.side}x{self.channels} to {self.filters}, {self.window}x{self.window}"
        text += f", stride {self.stride}" if self.stride > 1 else ""
        return text + (f", dilation {self.dilation}" if self.dilation > 1 else "")


def resnet_layers() -> list[Layer]:
    """Each distinct convolution of ResNet-50 v1.5, then the two of its dilated form."""
    layers = [Layer(224, 3, 64, 7, 2), Layer(56, 64, 64, 1)]
    for side, width in ((56, 64), (28, 128), (14, 256), (7, 512)):
        if width > 64:
            layers += [
                Layer(2 * side, 2 * width, width, 1),
                Layer(2 * side, width, width, 3, 2),
                Layer(2 * side, 2 * width, 4 * width, 1, 2),
            ]
        layers += [
            Layer(side, width, width, 3),
            Layer(side, width, 4 * width, 1),
            Layer(side, 4 * width, width, 1),
        ]
    return [*layers, Layer(28, 256, 256, 3, dilation=2), Layer(28, 512, 512, 3, dilation=4)]


# As in cktile.h; of a result, only the leading fields.
class Operand(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("tensor", c_void_p),
        ("dtype", c_int),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("scales", c_void_p),
        ("tensor_scales", c_void_p),
        ("tensor_scale_count", c_size_t),
        ("rank", c_size_t),
        ("lengths", POINTER(c_int64)),
        ("strides", c_void_p),
        ("offset", c_int64),
        ("transforms", c_void_p),
        ("transform_count", c_size_t),
    )


class ConvOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("gemm", c_void_p),
        *((name, c_int64 * 2) for name in ("stride", "dilation", "pad_before", "pad_after")),
    )


class Result(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("status", c_int), ("message", c_char_p), ("kernel", c_char_p))


class Error(ctypes.Structure):
    _fields_ = (("message", c_char * 512),)


def lengths_of(shape: torch.Size) -> ctypes.Array[c_int64]:
    return (c_int64 * len(shape))(*shape)


def host_operand(tensor: torch.Tensor) -> Operand:
    return Operand(
        ctypes.sizeof(Operand),
        None,
        BF16,
        tensor.data_ptr(),
        rank=tensor.dim(),
        lengths=lengths_of(tensor.shape),
    )


class Client:
    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self.library.cktile_last_result.restype = POINTER(Result)
        self.handle = c_void_p()
        error = Error()
        if self.library.cktile_connect(None, byref(self.handle), byref(error)):
            sys.exit(error.message.decode())

    def last_result(self) -> Result:
        return self.library.cktile_last_result(self.handle).contents

    def check(self, status: int) -> None:
        if status:
            sys.exit(self.last_result().message.decode())

    def create(self, shape: torch.Size) -> Operand:
        tensor = c_void_p()
        rank = c_size_t(len(shape))
        self.check(
            self.library.cktile_tensor_create(
                self.handle, BF16, rank, lengths_of(shape), None, byref(tensor), None
            )
        )
        return Operand(ctypes.sizeof(Operand), tensor)

    def copy(self, source: Operand, target: Operand) -> None:
        self.check(self.library.cktile_copy(self.handle, byref(source), byref(target), None, None))

    def put(self, tensor: torch.Tensor) -> Operand:
        host, resident = tensor.cpu(), self.create(tensor.shape)
        self.copy(host_operand(host), resident)
        return resident

    def get(self, resident: Operand, shape: torch.Size) -> torch.Tensor:
        host = torch.empty(shape, dtype=torch.bfloat16)
        self.copy(resident, host_operand(host))
        return host

    def convolve(self, layer: Layer, x: Operand, w: Operand, outputs: list[Operand], count: int) -> None:
        pairs = [(value, value) for value in (layer.stride, layer.dilation, layer.pad, layer.pad)]
        options = ConvOptions(ctypes.sizeof(ConvOptions), None, *pairs)
        requests = [c_void_p() for _ in range(count)]
        for i, request in enumerate(requests):
            y = outputs[i % len(outputs)]
            self.check(
                self.library.cktile_conv2d(
                    self.handle, byref(x), byref(w), byref(y), byref(options), byref(request)
                )
            )
        for request in requests:
            self.check(self.library.cktile_wait(request))

    def free(self, *residents: Operand) -> None:
        for resident in residents:
            self.library.cktile_tensor_free(c_void_p(resident.tensor))


def torch_conv(layer: Layer, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
    return torch.nn.functional.conv2d(x, w, None, layer.stride, layer.pad, layer.dilation).permute(0, 2, 3, 1)


def is_right(layer: Layer, x: torch.Tensor, w: torch.Tensor, y: torch.Tensor) -> bool:
    """The bound of docs/numerics.md, against float64, for each element of a few images."""
    images = torch.linspace(0, len(x) - 1, CHECKED_IMAGES).long()
    x, y = x[images], y[images]
    torch.backends.cudnn.benchmark = False
    exact = torch_conv(layer, x.double(), w.double())
    magnitude = torch_conv(layer, x.double().abs(), w.double().abs())
    bound = 2**-8 * exact.abs() + 2**-133 + (w[0].numel() + 16) * 4 * 2**-24 * magnitude
    return bool(((y.to(x.device).double() - exact).abs() <= bound).all())


def median_seconds(*sides: Callable[[], None]) -> list[float]:
    """The sides take turns, after one round to warm up."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS + 1):
        for side, seen in zip(sides, times, strict=True):
            start = time.perf_counter()
            side()
            seen.append(time.perf_counter() - start)
    return [statistics.median(seen[1:]) for seen in times]


def measure(client: Client, layer: Layer, options: argparse.Namespace) -> sibling.Entry:
    like = {"dtype": torch.bfloat16, "device": options.device}
    x = torch.randn(options.batch, layer.side, layer.side, layer.channels, **like)
    w = torch.randn(layer.filters, layer.window, layer.window, layer.channels, **like)
    torch.backends.cudnn.benchmark = True
    shape = torch_conv(layer, x, w).shape
    our_x, our_w, outputs = client.put(x), client.put(w), [client.create(shape) for _ in range(4)]

    def theirs() -> None:
        for _ in range(options.count):
            y = torch_conv(layer, x, w)
        y[0, 0, 0, 0].item()

    ours, peer = median_seconds(lambda: client.convolve(layer, our_x, our_w, outputs, options.count), theirs)
    kernel = client.last_result().kernel.decode()
    if not is_right(layer, x, w, client.get(outputs[0], shape)):
        sys.exit(f"{layer}: {kernel} gave a wrong result")
    client.free(our_x, our_w, *outputs)
    return sibling.case(str(layer), kernel, ours / options.count, peer / options.count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="of both sides")
    parser.add_argument("--json", action="store_true", help="print a row for bench-table")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--count", type=int, default=20, help="convolutions queued at once")
    options = parser.parse_args()
    torch.manual_seed(0)
    device = ("cpu",) if options.device == "cpu" else ("gpu", "--memory", "8G")
    with sibling.new_daemon(options.build, "--device", *device) as address:
        os.environ["CKTILE_SERVER"] = address
        client = Client(sibling.library_of(options.build))
        cases = [measure(client, layer, options) for layer in resnet_layers()]
    if options.json:
        print(json.dumps([sibling.row("ResNet-50's convolutions, over cuDNN", cases, must=0.9, aim=1.05)]))
        return
    ratios = [case["peer_us"] / case["ours_us"] for case in cases]
    for case, ratio in zip(cases, ratios, strict=True):
        print(
            "{name:38} {ours_us:8.1f} us  PyTorch {peer_us:8.1f} us  {:5.2f}  {kernel}".format(ratio, **case)
        )
    print(
        f"all right; PyTorch {torch.__version__} over ours, geometric mean: {statistics.geometric_mean(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
