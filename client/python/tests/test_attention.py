"""Attention, against NumPy."""

import cktile
import numpy as np
import pytest
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def random(*shape: int) -> Floats:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def mix(scores: Floats, v: Floats) -> Floats:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed: Floats = weights / weights.sum(-1, keepdims=True) @ v
    return mixed


def test_grouped_heads_are_read_through_permuted_arrays(c: cktile.Client) -> None:
    q, k, v = random(2, 5, 4, 16).swapaxes(1, 2), random(2, 2, 5, 16), random(2, 2, 5, 8)
    scores = q @ k.repeat(2, 1).swapaxes(2, 3) / 4 + np.triu(np.full((5, 5), -np.inf), 1)
    np.testing.assert_allclose(c.attention(q, k, v, causal=True), mix(scores, v.repeat(2, 1)), atol=1e-5)


def test_every_option_reaches_the_daemon(c: cktile.Client) -> None:
    q, k, v, bias, sinks = random(2, 3, 1, 8), random(2, 3, 9, 8), random(2, 3, 9, 4), random(9), random(3)
    scores = 2 * np.tanh(0.5 * q @ k.swapaxes(2, 3) / 2) + bias
    scores[..., :2] = scores[0, ..., :4] = scores[..., 7:] = -np.inf
    scores = np.concatenate([scores, np.broadcast_to(sinks[:, None, None], (2, 3, 1, 1))], -1)
    expected = mix(scores, np.pad(v, [(0, 0), (0, 0), (0, 1), (0, 0)]))
    future = c.submit.attention(
        *map(c.put, (q, k, v)), scale=0.5, soft_cap=2, bias=bias, sinks=sinks, window=5, begin=[4, -1], end=7
    )
    np.testing.assert_allclose(c.get(future.result()), expected, atol=1e-5)
    assert future.report().bad_indices == 1


def test_limits_may_have_any_integer_type(c: cktile.Client) -> None:
    q, k = random(2, 1, 1, 8), random(2, 1, 4, 8)
    expected = c.attention(q, k, k, end=np.int32([2, 3]))
    for end in [2, 3], np.int64([2, 3]), np.uint8([2, 3]):
        np.testing.assert_array_equal(c.attention(q, k, k, end=end), expected)


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2", "mxfp4"])
def test_the_result_has_the_type_of_a_softmax(c: cktile.Client, dtype: str) -> None:
    q, v = c.put(random(1, 1, 2, 32), dtype), np.full((1, 1, 2, 4), 1024, np.float32)
    result = c.attention(q, q, v)
    assert result.dtype == c.softmax(q).dtype
    np.testing.assert_allclose(result.astype(float), v, 1e-5)


def test_bad_arguments_are_named(c: cktile.Client) -> None:
    x = random(1, 1, 2, 8)
    with pytest.raises(ValueError, match="heads"):
        c.attention(x[0], x, x)
    with pytest.raises(ValueError, match="window must be above 0"):
        c.attention(x, x, x, window=0)
    with pytest.raises(OverflowError):
        c.attention(x, x, x, end=2**31)
    with pytest.raises(cktile.Error, match="end is f32"):
        c.attention(x, x, x, end=np.ones(1, np.float32))
