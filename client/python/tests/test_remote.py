"""Whole models of transformers, against eager PyTorch."""

import copy
import functools

import cktile
import numpy as np
import pytest
import torch
import transformers
from cktile.torch import LoweringError, program, remote
from conftest import cli
from safetensors.torch import load_file
from tiny_models import DECODERS, ENCODERS, SHARED_HEADS, build, error, prompts


@pytest.fixture(scope="module")
def pair(daemon):
    """A model and its stand-in, which are slow to trace."""
    with cktile.connect(daemon.address) as client:
        yield functools.cache(lambda name: (model := build(name), remote(model, client=client)))


@pytest.mark.parametrize("name", DECODERS)
def test_decoders_give_the_same_logits_and_tokens(pair, name):
    model, stand_in = pair(name)
    inputs = prompts()
    seen = inputs["attention_mask"].bool()
    assert error(stand_in(**inputs).logits[seen], model(**inputs).logits[seen]) < 1e-5
    options = {"max_new_tokens": 10, "do_sample": False}
    assert stand_in.generate(**inputs, **options).tolist() == model.generate(**inputs, **options).tolist()
    options |= {"output_logits": True, "return_dict_in_generate": True}
    logits = [torch.stack(each.generate(**inputs, **options).logits) for each in (stand_in, model)]
    assert error(*logits) < 1e-5


@pytest.mark.parametrize("name", ENCODERS)
def test_encoders_give_the_same_states(pair, name):
    model, stand_in = pair(name)
    for batch in 3, 2:
        inputs = {"pixel_values": torch.randn(batch, 3, 16, 16)}
        if name == "bert":
            inputs = {key: each.flip(1) for key, each in prompts((9, 4, 7)[-batch:]).items()}
        actual, expected = stand_in(**inputs), model(**inputs)
        assert type(actual) is type(expected)
        assert list(actual) == ["last_hidden_state", "pooler_output"]
        assert all(error(actual[key], expected[key]) < 1e-5 for key in expected)


@pytest.mark.parametrize(
    "options", [{"num_beams": 3, "num_return_sequences": 2}, {"repetition_penalty": 1.5}]
)
def test_other_searches_give_the_same_tokens(pair, options):
    actual, expected = (
        each.generate(**prompts(), max_new_tokens=8, **options) for each in pair("llama")[::-1]
    )
    assert actual.tolist() == expected.tolist()


def test_rows_end_at_their_own_tokens(pair):
    model, stand_in = pair("llama")
    free = model.generate(**prompts(), max_new_tokens=8)
    options = {
        "max_new_tokens": 12,
        "eos_token_id": [int(free[row, at]) for row, at in enumerate((10, 12, 14))],
    }
    expected = model.generate(**prompts(), **options)
    assert expected.shape[1] < 9 + 12
    cache = transformers.DynamicCache()
    assert stand_in.generate(**prompts(), **options, past_key_values=cache).tolist() == expected.tolist()
    assert cache.get_seq_length() == expected.shape[1] - 1
    mask = torch.cat([prompts()["attention_mask"], torch.ones_like(expected[:, 9:])], 1)
    logits = stand_in(expected[:, -1:], mask, mask.sum(1, True) - 1, past_key_values=cache).logits
    assert error(logits, model(expected, mask, (mask.cumsum(1) - 1).clamp(0)).logits[:, -1:]) < 1e-5


def test_tokens_are_streamed(pair):
    class Streamer(list):
        def put(self, tokens):
            self.append(tokens.tolist())

        def end(self):
            self.append("end")

    streams = Streamer(), Streamer()
    for model, streamer in zip(pair("llama"), streams, strict=True):
        model.generate(**prompts([5]), max_new_tokens=4, streamer=streamer)
    assert len(streams[0]) == 6
    assert streams[1] == streams[0]


def test_guesses_from_the_prompt_are_taken_back(pair):
    model, stand_in = pair("llama")
    ids = torch.tensor([[5, 6, 7, 8] * 3])
    actual = stand_in.generate(ids, max_new_tokens=12, prompt_lookup_num_tokens=3)
    assert actual.tolist() == model.generate(ids, max_new_tokens=12).tolist()


DRAWS = 2000


def draws(model, tokens=1, **options):
    ids = torch.full((DRAWS, 1), 5)
    return model.generate(ids, max_new_tokens=tokens, do_sample=True, eos_token_id=None, **options)


def is_drawn_from(tokens, chances):
    """Each count is within about five standard deviations, and a token without a chance never comes."""
    mean = len(tokens) * chances
    return bool(
        ((tokens.bincount(minlength=len(chances)) - mean).abs() <= 5 * mean.sqrt() + 2 * (mean > 0)).all()
    )


@pytest.mark.parametrize(
    "options",
    [{"top_k": 7, "temperature": 0.05}, {"top_k": 20, "top_p": 0.3}, {"min_p": 0.6, "temperature": 0.5}],
)
def test_sampling_draws_from_the_same_distribution(pair, options, monkeypatch):
    model, stand_in = pair("llama")
    scores = draws(model, output_scores=True, return_dict_in_generate=True, **options).scores[0][0]
    monkeypatch.delattr(torch, "multinomial")
    torch.manual_seed(0)
    tokens = draws(stand_in, **options)[:, 1]
    assert is_drawn_from(tokens, scores.softmax(0))
    assert not is_drawn_from(tokens, torch.ones(len(scores)) / len(scores))


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}])
def test_drawn_tokens_feed_the_next_step(pair, options):
    model, stand_in = pair("llama")
    actual = stand_in.generate(**prompts(), max_new_tokens=6, do_sample=True, **options)
    assert actual.tolist() == model.generate(**prompts(), max_new_tokens=6).tolist()


def test_a_draw_in_doubt_is_made_again_from_all_logits(pair, monkeypatch):
    model, stand_in = pair("llama")
    answers = iter([False, True, True, False, False, True, True, True])
    monkeypatch.setattr("cktile.torch._sampling.Sampling.is_sure", lambda *_: next(answers))
    actual = stand_in.generate(**prompts(), max_new_tokens=8, do_sample=True, top_k=1)
    assert actual.tolist() == model.generate(**prompts(), max_new_tokens=8).tolist()


def test_sampling_keeps_every_tie(c):
    model = build("llama")
    model.lm_head.weight[:] = 0
    torch.manual_seed(0)
    assert is_drawn_from(draws(remote(model), 2, top_k=3)[:, 1:].flatten(), torch.full([96], 1 / 96))


def test_the_cache_grows_and_a_long_prompt_is_cut(pair, monkeypatch):
    monkeypatch.setattr("cktile.torch._decoder.MOST_TOKENS", 256)
    model, stand_in = pair("llama")
    inputs = prompts((253, 200))
    assert error(stand_in(**inputs).logits[:, 53:], model(**inputs).logits[:, 53:]) < 1e-5
    actual, expected = (each.generate(**inputs, max_new_tokens=6) for each in (stand_in, model))
    assert actual.tolist() == expected.tolist()


def test_a_cache_is_filled_in_place_and_can_be_copied(pair):
    model, stand_in = pair("llama")
    ids, cache = prompts([9])["input_ids"], transformers.DynamicCache()
    stand_in(ids[:, :5], past_key_values=cache)
    assert cache.get_seq_length() == 5
    other = copy.deepcopy(cache)
    stand_in(ids[:, :3], past_key_values=cache)
    assert error(stand_in(ids[:, 5:], past_key_values=other).logits, model(ids).logits[:, 5:]) < 1e-5
    cache.crop(-3)
    actual = stand_in.generate(ids, attention_mask=ids > 0, past_key_values=cache, max_new_tokens=4)
    assert actual.tolist() == model.generate(ids, max_new_tokens=4).tolist()
    with pytest.raises(LoweringError, match="another model"):
        pair("qwen3")[1](ids, past_key_values=cache)


def test_other_calls_run_without_a_cache(pair):
    model, stand_in = pair("llama")
    inputs = {key: each.flip(1) for key, each in prompts().items()}
    actual, expected = (each(**inputs, output_hidden_states=True) for each in (stand_in, model))
    assert error(actual.hidden_states[1], expected.hidden_states[1]) < 1e-5
    assert error(actual.logits, expected.logits) < 1e-5
    with pytest.raises(LoweringError, match="padding_side"):
        stand_in.generate(**inputs, max_new_tokens=2)


def test_an_encoder_and_decoder_generate(c):
    sizes = {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(**sizes, decoder_start_token_id=0)
    ).eval()
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    actual, expected = (each.generate(**prompts(), **options).logits for each in (remote(model), model))
    assert error(torch.stack(actual), torch.stack(expected)) < 1e-5


def test_another_kind_of_mask_is_refused(c):
    sizes = SHARED_HEADS | {"attention_chunk_size": 4, "intermediate_size_mlp": 32, "moe_layers": []}
    with pytest.raises(LoweringError, match="Llama4TextAttention.* neither causal nor a window"):
        remote(build("llama4_text", **sizes))(**prompts())


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("doge", {}, r"layers\.0\.self_attn \(DogeAttention\): it reads the dtype of its mask"),
        (
            "lfm2_moe",
            {"layer_types": ["conv", "full_attention"]},
            r"layers\.0\.conv .* more in the cache than keys",
        ),
    ],
)
def test_a_model_that_cannot_use_the_cache_is_told_why_and_runs_without(c, name, changes, message):
    model = build(name, **SHARED_HEADS, **changes)
    stand_in, ids = remote(model), prompts([6])["input_ids"]
    with pytest.raises(LoweringError, match=message):
        stand_in(ids, use_cache=True)
    logits = stand_in(ids, use_cache=False).logits
    model.set_attn_implementation("eager")  # in transformers 5.17, Doge's default attention is not causal
    assert error(logits, model(ids, use_cache=False).logits) < 1e-5


def test_indices_out_of_range_raise(pair):
    _, stand_in = pair("gpt2")
    for ids in [[1, 96]], [[-1]], [[2**32 + 1]], [[1] * 301]:
        with pytest.raises(IndexError):
            stand_in(torch.tensor(ids))


@pytest.mark.parametrize(("name", "format"), [("llama", "nvfp4"), ("gpt2", "mxfp4"), ("gpt_oss", "mxfp4")])
def test_fp4_layers_equal_their_decoded_form(c, name, format):
    model = build(name)
    stand_in = remote(model, format)
    for module in model.base_model.modules():
        if isinstance(module, torch.nn.Linear | transformers.Conv1D) or hasattr(module, "gate_up_proj"):
            names = ["gate_up_proj", "down_proj"] if hasattr(module, "gate_up_proj") else ["weight"]
            for weight in map(module.get_parameter, names):
                rows = weight if isinstance(module, torch.nn.Linear) else weight.mT
                rows[:] = torch.from_numpy(c.dequantize(c.quantize(rows.numpy(), format)))
    ids = prompts([8, 8])["input_ids"]
    # Layers of one parent share NVFP4's tensor scale, so they round otherwise than alone.
    assert error(stand_in(ids).logits, model(ids).logits) < (1e-5 if format == "mxfp4" else 0.3)


@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
def test_bf16_is_no_further_from_f32_than_pytorch_is(c, name):
    model, ids = build(name, torch.bfloat16), prompts([16, 16])["input_ids"]
    actual, expected = remote(model)(ids).logits, model(ids).logits
    exact = model.float()(ids).logits
    assert actual.dtype == torch.bfloat16
    assert error(actual.float(), exact) < 1.5 * error(expected.float(), exact)


def test_an_encoder_is_saved_as_a_program(pair, c, tmp_path):
    model, stand_in = pair("bert")
    inputs = prompts()
    program(stand_in, **inputs).save(tmp_path / "bert.safetensors")
    loaded = c.load_program(tmp_path / "bert.safetensors")
    assert [each.name for each in loaded.parameters] == [*inputs, "last_hidden_state", "pooler_output"]
    _, pooled = loaded(*(each.int() for each in inputs.values()))
    assert error(pooled, model(**inputs).pooler_output) < 1e-5

    for name, each in inputs.items():
        np.save(tmp_path / name, each.int())
    arguments = (f"{name}={tmp_path / name}.npy" for name in inputs)
    cli("run", tmp_path / "bert.safetensors", *arguments, "-o", tmp_path / "out.safetensors")
    assert torch.equal(load_file(tmp_path / "out.safetensors")["pooler_output"], pooled)


def test_the_stand_in_has_no_weights_and_the_model_keeps_its_own(pair):
    model, stand_in = pair("llama")
    assert all(each.is_meta for each in stand_in.parameters())
    assert not any(each.is_meta for each in model.parameters())
    assert isinstance(stand_in, type(model))
    assert model.config._attn_implementation == "sdpa"
    ids = prompts()["input_ids"]
    assert torch.equal(stand_in.get_input_embeddings()(ids), model.get_input_embeddings()(ids))
    with pytest.raises(RuntimeError, match="on the daemon"):
        stand_in.state_dict()
