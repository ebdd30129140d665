#!/usr/bin/env python3
"""Checks cktile against torchao, NumPy, safetensors, compressed-tensors and transformers. It needs no network."""

import sys
import traceback
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file
from service import Service, parser, serve
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

FORMATS = ("mxfp4", "nvfp4")

# compressed-tensors decodes in bf16, with two roundings for NVFP4. MXFP4 is exact there.
TOLERANCE = {"mxfp4": 0.0, "nvfp4": 2.0**-7}

# The sizes make down_proj square, so that its shape does not betray a wrong order.
TINY: dict[str, Any] = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def expect_same_bytes(ours: torch.Tensor, theirs: torch.Tensor, what: str) -> None:
    a, b = (t.contiguous().view(torch.uint8).flatten() for t in (ours, theirs))
    assert a.shape == b.shape, f"{what}: {len(a)} bytes against {len(b)}"
    assert torch.equal(a, b), f"{what}: {int((a != b).sum())} of {len(a)} bytes differ"


def samples() -> dict[str, torch.Tensor]:
    normal = torch.randn(256, 1024)
    halves = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16)
    # We differ outside this range: torchao divides by 2^-126 where the scale byte is 0, and goes past byte 252.
    halves = halves[(halves.abs() >= 2.0**-120) & (halves.abs() < 2.0**126)]
    return {
        "normal": normal,
        "bf16": (normal * 0.02).bfloat16(),
        "heavy_tails": normal / torch.randn_like(normal).abs().clamp(min=1e-3),
        "wide": normal * 2.0 ** torch.randint(-100, 100, (256, 1)),
        "ties": torch.randint(-28, 29, (256, 1024)) / 4,
        "bf16_in_order": halves.reshape(-1, 32),
        "bf16_shuffled": halves[torch.randperm(len(halves))].reshape(-1, 32),
        "zeros": torch.zeros(4, 64),
    }


def mxfp4_equals_torchao(service: Service) -> None:
    tensors = samples()
    source, packed, back = (service.folder / f"{name}.safetensors" for name in ("samples", "packed", "back"))
    save_file(tensors, source)
    for rule in ("floor", "even", "rceil", "ceil"):
        service.run("quantize", source, "-o", packed, "--format", "mxfp4", "--rule", rule)
        service.run("dequantize", packed, "-o", back)
        ours, decoded = load_file(packed), load_file(back)
        for name, x in tensors.items():
            scales, codes = to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode(rule))
            expect_same_bytes(ours[f"{name}_scale"], scales, f"{rule} scales of {name}")
            expect_same_bytes(ours[name], codes, f"{rule} codes of {name}")
            values = to_dtype(codes, scales, torch.float4_e2m1fn_x2, 32, torch.float32)
            expect_same_bytes(decoded[name], values, f"{rule} values of {name}")


def npy_goes_both_ways(service: Service) -> None:
    types: dict[str, Any] = {
        "f64": np.float64,
        "f32": np.float32,
        "f16": np.float16,
        "i32": np.int32,
        "i8": np.int8,
        "bf16": ml_dtypes.bfloat16,
        "f8e4m3": ml_dtypes.float8_e4m3fn,
        "f8e5m2": ml_dtypes.float8_e5m2,
    }
    x: np.ndarray = np.arange(24.0).reshape(2, 3, 4) % 7 - 3
    theirs, ours = service.folder / "theirs.npy", service.folder / "ours.npy"
    for name, dtype in types.items():
        for array in (x.astype(dtype), x.astype(dtype).T, x.astype(">f4"), x[0, 0, 0].astype(dtype), x[:0]):
            np.save(theirs, array)
            service.run("convert", theirs, "-o", ours, "--from", name, "--to", name)
            assert np.array_equal(np.load(ours).view(dtype), array), (
                f"{name} from {array.dtype} {array.shape}"
            )


def safetensors_go_both_ways(service: Service) -> None:
    types = {
        "f64": torch.float64,
        "f16": torch.float16,
        "bf16": torch.bfloat16,
        "f8e4m3": torch.float8_e4m3fn,
        "f8e5m2": torch.float8_e5m2,
        "i8": torch.int8,
    }
    x = torch.arange(24.0).reshape(3, 8) % 7 - 3
    theirs, ours = service.folder / "theirs.safetensors", service.folder / "ours.safetensors"
    fp4 = torch.tensor([[0x71, 0xA2]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"fp4": fp4} | {name: x.to(dtype) for name, dtype in types.items()}, theirs)
    for name, dtype in types.items():
        service.run("convert", f"{theirs}:{name}", "-o", ours, "--to", name)
        assert load_file(ours)["weight"].dtype == dtype, name
        assert torch.equal(load_file(ours)["weight"].float(), x), name
    service.run("convert", f"{theirs}:fp4", "-o", ours, "--to", "f32")
    assert load_file(ours)["weight"].tolist() == [[0.5, 6, 1, -1]]
    service.run("convert", ours, "-o", theirs, "--to", "fp4")
    expect_same_bytes(load_file(theirs)["weight"], fp4, "F4")


def tiny_llama() -> Any:
    return transformers.AutoModelForCausalLM.from_config(
        transformers.LlamaConfig(**TINY), dtype=torch.bfloat16
    )


def load(folder: Path) -> dict[str, torch.Tensor]:
    """The weights as transformers computes with them."""
    model, notes = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(notes.values()), f"{folder.name}: {notes}"
    assert model(torch.arange(8)[None]).logits.isfinite().all()
    return dict(model.state_dict())


def expect_decoded_alike(service: Service, packed: Path, tolerance: float) -> dict[str, torch.Tensor]:
    restored = packed.with_name(f"{packed.name}-restored")
    service.run("dequantize", packed, "-o", restored)
    ours, theirs = load(restored), load(packed)
    for name, weight in ours.items():
        torch.testing.assert_close(weight, theirs[name], rtol=tolerance, atol=0, msg=f"{packed.name}: {name}")
    return ours


def expect_near(decoded: dict[str, torch.Tensor], model: dict[str, torch.Tensor], quantized: int) -> None:
    """FP4 keeps about 18 dB. A weight that was transposed or scaled wrongly keeps none."""
    errors = [(decoded[name] - w).float().norm() / w.float().norm() for name, w in model.items() if w.any()]
    assert max(errors) < 0.15, max(errors)
    assert sum(error > 0 for error in errors) == quantized, errors


def compressed_tensors_reads_ours(service: Service) -> None:
    model, source = tiny_llama(), service.folder / "llama"
    model.save_pretrained(source, max_shard_size="20KB")
    for form in FORMATS:
        for extra, count in (([], 14), (["--include=lm_head", "--exclude=down_proj"], 13)):
            packed = service.folder / f"our-{form}-{count}"
            service.run("quantize", source, "-o", packed, "--format", form, *extra)
            expect_near(expect_decoded_alike(service, packed, TOLERANCE[form]), model.state_dict(), count)


def transformers_reads_our_experts(service: Service) -> None:
    """MXFP4 alone: transformers 5.27 drops the tensor scales of NVFP4 experts when it stacks them."""
    config = transformers.MixtralConfig(**TINY, num_local_experts=4)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    source, packed = service.folder / "mixtral", service.folder / "mixtral-mxfp4"
    model.save_pretrained(source)
    service.run("quantize", source, "-o", packed, "--format", "mxfp4")
    expect_near(expect_decoded_alike(service, packed, 0), model.state_dict(), 12)


def compress(model: Any, form: str, folder: Path) -> None:
    """Round-to-nearest with compressed-tensors' own scales, packing and config."""
    scheme = preset_name_to_scheme(f"{form.upper()}A16", ["Linear"])
    apply_quantization_config(
        model, QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    )
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            blocks, reciprocal = module.weight.data.unflatten(1, (-1, scheme.weights.group_size)), None
            if form == "nvfp4":
                reciprocal = module.weight_global_scale.data = generate_gparam(blocks.min(), blocks.max())
            scales, _ = calculate_qparams(blocks.amin(-1), blocks.amax(-1), scheme.weights, reciprocal)
            module.weight_scale.data = scales
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="10KB")
    compressor.update_config(str(folder))


def we_read_compressed_tensors(service: Service) -> None:
    for form in FORMATS:
        model, packed = tiny_llama(), service.folder / f"their-{form}"
        weights = {name: weight.clone() for name, weight in model.state_dict().items()}
        compress(model, form, packed)
        expect_near(expect_decoded_alike(service, packed, TOLERANCE[form]), weights, 14)


def transformers_reads_our_gpt_oss(service: Service) -> None:
    config = transformers.GptOssConfig(**TINY, num_local_experts=4, num_experts_per_tok=2, head_dim=16)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    source, packed = service.folder / "gpt-oss", service.folder / "gpt-oss-mxfp4"
    model.save_pretrained(source)
    service.run("quantize", source, "-o", packed, "--format", "mxfp4", "--layout", "gpt-oss")
    expect_near(expect_decoded_alike(service, packed, 0), model.state_dict(), 4)


CHECKS = (
    mxfp4_equals_torchao,
    npy_goes_both_ways,
    safetensors_go_both_ways,
    compressed_tensors_reads_ours,
    we_read_compressed_tensors,
    transformers_reads_our_experts,
    transformers_reads_our_gpt_oss,
)


def main() -> int:
    failures = 0
    transformers.logging.disable_progress_bar()
    with serve(parser(__doc__).parse_args()) as service, torch.no_grad():
        for check in CHECKS:
            torch.manual_seed(0)
            try:
                check(service)
                print(f"ok    {check.__name__}", flush=True)
            except Exception:  # noqa: BLE001 - the other checks still run
                traceback.print_exc()
                print(f"FAIL  {check.__name__}", flush=True)
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
