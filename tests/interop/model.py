#!/usr/bin/env python3
"""Quantizes a real model by each format and rule, runs it in transformers, and times torchao beside us."""

import argparse
import os
import shutil
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from service import Service, parser, serve
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

RULES = {"mxfp4": ("floor", "even", "rceil", "ceil", "best"), "nvfp4": ("max", "best")}
QUESTION, ANSWER = "What is the capital of France?", "Paris"
WINDOW = 1024
REPEATS = 3


def ask(model: Any, tokenizer: Any) -> str:
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}],
        add_generation_prompt=True,
        return_tensors="pt",
        return_dict=True,
    )
    tokens = model.generate(**prompt, max_new_tokens=20, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    return " ".join(tokenizer.decode(tokens, skip_special_tokens=True).split())


def perplexity(model: Any, tokens: torch.Tensor) -> float:
    """Over separate windows, computed in f32 from the weights as they were loaded."""
    torch.nn.Module.float(model)  # transformers' own float() refuses a model that was loaded quantized
    losses = [model(window[None], labels=window[None]).loss for window in tokens.reshape(-1, WINDOW)]
    return float(torch.stack(losses).mean().exp())


def judge(label: str, folder: Path, tokens: torch.Tensor, decibels: str) -> bool:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    answer = ask(model, transformers.AutoTokenizer.from_pretrained(folder))
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 2**20
    print(
        f"| {label} | {size:.1f} MiB | {decibels} | {perplexity(model, tokens):.2f} | {answer} |", flush=True
    )
    return ANSWER in answer


def judge_all(service: Service, source: Path, options: argparse.Namespace) -> bool:
    tokens = transformers.AutoTokenizer.from_pretrained(source)(options.text.read_text()).input_ids
    tokens = torch.tensor(tokens[: min(options.tokens, len(tokens)) // WINDOW * WINDOW])
    print(f"{len(tokens)} tokens of {options.text}\n")
    print(f"| weights | size | median SNR | perplexity | {QUESTION} |\n|---|---|---|---|---|")
    sensible = judge("bf16", source, tokens, "")
    packed = service.folder / "packed"
    for form, rules in RULES.items():
        for rule in rules:
            report = service.report("quantize", source, "-o", packed, "--format", form, "--rule", rule)
            decibels = statistics.median(tensor["snr_db"] for tensor in report["tensors"])
            sensible &= judge(f"{form} {rule}", packed, tokens, f"{decibels:.2f} dB")
            shutil.rmtree(packed)
    return sensible


def quantize_with_torchao(source: Path, target: Path, form: str, names: set[str]) -> None:
    """The same work as ours, from file to flushed file, but without measuring the error."""
    target.mkdir()
    for shard in source.glob("*.safetensors"):
        tensors = load_file(shard)
        for name in names & tensors.keys():
            weight = tensors.pop(name)
            if form == "mxfp4":
                scales, codes = to_mx(weight, torch.float4_e2m1fn_x2, 32)
            else:
                g = per_tensor_amax_to_scale(weight.abs().max())
                scales, codes = nvfp4_quantize(weight, 16, g)
                tensors[f"{name}_global_scale"] = 1 / g
            tensors |= {f"{name}_packed": codes, f"{name}_scale": scales}
        save_file(tensors, target / shard.name)
        with (target / shard.name).open("rb") as file:
            os.fsync(file.fileno())


def seconds(service: Service, work: Callable[[], object], output: Path) -> tuple[float, float]:
    start = service.clocks()
    work()
    elapsed = service.elapsed(start)
    shutil.rmtree(output)
    return elapsed


def time_both(service: Service, source: Path) -> None:
    print("\n| format | cktile-cli, wall | CPU | torchao, wall | CPU |\n|---|---|---|---|---|")
    packed = service.folder / "packed"
    for form in RULES:
        ours = partial(service.report, "quantize", source, "-o", packed, "--format", form)
        names = {tensor["name"] for tensor in ours()["tensors"]}
        shutil.rmtree(packed)
        theirs = partial(quantize_with_torchao, source, packed, form, names)
        runs = [seconds(service, ours, packed) + seconds(service, theirs, packed) for _ in range(REPEATS)]
        print(f"| {form} |", *(f"{min(column):.2f} s |" for column in zip(*runs, strict=True)), flush=True)


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder"
    )
    arguments.add_argument("--text", type=Path, default="/usr/share/common-licenses/GPL-3")
    arguments.add_argument("--tokens", type=int, default=4 * WINDOW)
    arguments.add_argument("--only", choices=("quality", "time"))
    options = arguments.parse_args()
    source = Path(options.model)
    if not source.is_dir():
        source = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))

    transformers.logging.disable_progress_bar()
    with serve(options) as service, torch.no_grad():
        sensible = options.only == "time" or judge_all(service, source, options)
        if options.only != "quality":
            time_both(service, source)
    return 0 if sensible else 1


if __name__ == "__main__":
    sys.exit(main())
