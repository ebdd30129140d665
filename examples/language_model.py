#!/usr/bin/env python3
"""Runs a language model's linear layers on cktiled: in f32 beside PyTorch, and then from FP4 weights."""

import argparse
import copy
import sys

import cktile.torch
import torch
import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is the capital of France?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
parser.add_argument("--format", default="nvfp4", choices=("nvfp4", "mxfp4"))
options = parser.parse_args()

torch.set_grad_enabled(False)
torch.set_num_threads(1)  # what is left is small, and idle threads would spin against a daemon on this host
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
chat = [{"role": "user", "content": options.question}]
prompt = tokenizer.apply_chat_template(
    chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
)

with cktile.connect() as client:
    expected = model(**prompt).logits
    logits = cktile.torch.offload(copy.deepcopy(model), client=client)(**prompt).logits
    error = float((logits - expected).norm() / expected.norm())
    print(f"f32 logits on {client.info().device}: relative error {error:.1e}")
    if not error < 1e-4:
        sys.exit("That is more than rounding.")

    cktile.torch.offload(model, options.format, client=client, rule="best", exclude=["lm_head"])
    cktile.torch.offload(model, torch.bfloat16, client=client)  # the output layer, which FP4 would hurt most
    tokens = model.generate(**prompt, max_new_tokens=40, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    print(f"{options.format}: {tokenizer.decode(tokens, skip_special_tokens=True)}")
