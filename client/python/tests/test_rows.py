"""Maps, reductions, norms and softmax: what the binding adds. The back-end suite holds them to their bounds."""

from typing import Any

import cktile
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def test_a_map_broadcasts_and_keeps_its_float_type(c: cktile.Client) -> None:
    x, y = normal(3, 1, 5), normal(4, 1)
    assert_allclose(c.map("silu(a) * b", x, y), x / (1 + np.exp(-x)) * y, rtol=1e-5)
    half = x.astype(ml_dtypes.bfloat16)
    assert c.map("a * b + c", half, np.int32([2]), 0.5).dtype == half.dtype
    assert c.map("a * b", half, y).dtype == np.float32
    assert_array_equal(c.map("a * b", x.astype(np.float64), 0.1), x.astype(np.float64) * 0.1)


def test_a_map_of_integers_is_told_its_type(c: cktile.Client) -> None:
    x = np.int32([1, 2**30 + 1])
    with pytest.raises(TypeError, match="dtype or out"):
        c.map("a / 2", x)
    assert_array_equal(c.map("a + b", x, 2, dtype="i32"), x + 2)
    assert_array_equal(c.map("a / 2", x, dtype="f64"), x / 2)


def test_a_map_fills_and_updates_a_resident_tensor(c: cktile.Client) -> None:
    tensor = c.zeros((2, 3))
    assert c.map("-inf", out=tensor[0]).shape == (3,)
    c.map("max(a, -b)", tensor, 7, out=tensor)
    doubled = c.map("a * b", tensor, 2)
    assert isinstance(doubled, cktile.Tensor)
    assert_array_equal(c.get(doubled), [[-14] * 3, [0] * 3])
    with pytest.raises(cktile.InvalidArgumentError, match='column 5: "sinh'):
        c.map("a + sinh(a)", tensor)


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("axis", [-1, 0, (2, 0), None, ()])
def test_reductions_take_axes_as_numpy_does(c: cktile.Client, reduction: Any, axis: Any) -> None:
    x = normal(3, 4, 5)
    for keepdims in (False, True):
        expected = getattr(x, reduction)(axis, keepdims=keepdims)
        on_host = c.reduce(x, reduction, axis=axis, keepdims=keepdims)
        resident = c.get(c.reduce(c.put(x), reduction, axis=axis, keepdims=keepdims))
        assert_allclose(on_host, expected, atol=1e-5, strict=True)
        assert_allclose(resident, expected, atol=1e-5, strict=True)


def test_a_scalar_is_its_own_reduction(c: cktile.Client) -> None:
    for x in np.float32(3), np.array(3, np.int8), 3.0, c.put(np.float32(3)):
        for reduction in "sum", "mean", "max", "min":
            result = c.reduce(x, reduction, axis=None)
            assert (result.shape, float(result)) == ((), 3)


def test_reductions_of_integers_and_bad_axes(c: cktile.Client) -> None:
    x = np.int8([100, 101])
    assert_array_equal(c.reduce(x), np.int32(201), strict=True)
    assert_array_equal(c.reduce(x, "max"), x.max(), strict=True)
    assert_array_equal(c.reduce(x, "mean"), np.float32(100.5), strict=True)
    for axis in (1, (0, -1)):
        with pytest.raises(ValueError, match="axes"):
            c.reduce(x, axis=axis)


def test_norms(c: cktile.Client) -> None:
    x, weight, bias = normal(3, 40) + 1, normal(40), normal(3, 1)
    rms = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
    assert_allclose(c.norm(x), rms, atol=1e-5)
    layer = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5) * weight + bias
    assert_allclose(c.get(c.norm(c.put(x), "layer", weight=weight, bias=bias, epsilon=0.5)), layer, atol=1e-5)


def test_softmax(c: cktile.Client) -> None:
    x = normal(3, 40)
    expected = np.exp(x / 2) / np.exp(x / 2).sum(-1, keepdims=True)
    assert_allclose(c.softmax(x, scale=0.5), expected, rtol=1e-5)
    assert_allclose(c.submit.softmax(x, scale=0.5, log=True).result(), np.log(expected), rtol=1e-5)
    with pytest.raises(ValueError, match="scale"):
        c.softmax(x, scale=0)
