"""The operators of resident tensors, and DLPack."""

import itertools
import operator

import cktile
import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

TYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int8]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv]


def sample(dtype, seed=0):
    """Integers span their type, so results wrap."""
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind != "i":
        return generator.uniform(-4, 4, (3, 8)).astype(dtype)
    values = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (3, 8), dtype)
    values[0, 0] = np.iinfo(dtype).min
    return values


def assert_same(tensor, expected):
    assert type(tensor) is cktile.Tensor and (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
    assert tensor.numpy().tobytes() == expected.tobytes(), (tensor.numpy(), expected)


@pytest.mark.parametrize("function", BINARY)
def test_two_tensors_give_numpys_bits(c, function):
    for first, second in itertools.product(TYPES, TYPES):
        a, b = sample(first), sample(second, 1)[0]
        assert_same(function(c.put(a), c.put(b)), function(a, b))


@pytest.mark.parametrize("dtype", TYPES)
def test_numbers_and_signs_give_numpys_bits(c, dtype):
    a = sample(dtype)
    t = c.put(a)
    for function, number in itertools.product(BINARY, [3, -100, 0.1, -2.5e-3]):
        assert_same(function(t, number), function(a, number))
        assert_same(function(number, t), function(number, a))
    for function in operator.neg, operator.pos, abs, lambda x: x * -0.0, lambda x: x - float("inf"):
        assert_same(function(t), function(a))
    assert_same(t[0, 1] * 2, np.asarray(a[0, 1, ...] * 2))
    assert_same(t[:0] + t[0], a[:0] + a[0])


def test_limits(c):
    a, x = sample(np.int32), np.abs(sample(np.float32))
    assert_same(c.put(a) + -(2**31), a + -(2**31))
    for power in 2, 0.5, -1:
        assert_same(c.put(x) ** power, x**power)
    assert_allclose(c.put(x) ** c.put(x), x**x, 1e-5)
    assert_allclose(2 ** c.put(x), 2**x, 1e-5)
    assert_same(c.put(x, "mxfp4") * 2, c.put(x, "mxfp4").numpy() * 2)
    with pytest.raises(OverflowError):
        c.put(a) + 2**31
    for wrong in lambda t: t**2, lambda t: t + "1", lambda t: t + 1j, lambda t: t // 2:
        with pytest.raises(TypeError):
            wrong(c.put(a))
    with pytest.raises(ValueError, match="broadcast"):
        c.put(a) + c.put(a).T


def test_with_numpys_values_the_result_is_numpys(c):
    a = sample(np.float32)
    t = c.put(a)
    for function, other in itertools.product([*BINARY, operator.lt], [a[0], np.float64(2), np.arange(1, 9)]):
        for result, expected in (
            (function(t, other), function(a, other)),
            (function(other, t), function(other, a)),
        ):
            assert type(result) is np.ndarray
            assert_array_equal(result, expected, strict=True)
    assert t != c.put(a) and t in {t}


@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul])
def test_in_place_stays_on_the_device(c, update, monkeypatch):
    pairs = [*itertools.product(TYPES[1:3], TYPES), *itertools.product(TYPES[4:], TYPES[4:])]
    for (first, second), resident in itertools.product(pairs, [False, True]):
        a, b = sample(first), sample(second, 1)[0]
        t = c.put(a)
        with monkeypatch.context() as patch, np.errstate(over="ignore"):
            patch.delattr(cktile.Tensor, "numpy")
            assert update(t, c.put(b) if resident else b) is t
            update(a, b)
        assert_same(t, a)


def test_in_place_through_views_that_overlap(c):
    a = sample(np.float32)
    t = c.put(a)
    for x in a, t:
        x[1:] += x[:-1]
        x[:, :3] *= x[:, :3].T
        x -= x[0]
        x += x
        x[0] /= 3
    assert_same(t, a)


def test_operators_are_recorded(c):
    a, w = sample(np.float32), sample(np.float32, 1)

    def step(x, total, weight):
        total += 2 * x - weight
        total[0] *= w[0]
        return -(w * x + np.float32(0.5)) / (weight - x) ** 2

    recorder = c.record()
    program = recorder.finish(
        y=step(recorder.input("x", a.shape), recorder.state("total", a.shape), c.put(w))
    )
    assert len(program.weights()) == 3  # numbers need none
    total, expected = c.put(a), a.copy()
    assert_array_equal(program(a, total), step(a, expected, w), strict=True)
    assert_same(total, expected)


@pytest.mark.parametrize("dtype", [*TYPES, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_dlpack(c, dtype):
    a = sample(dtype)
    view = c.put(a).T[::-2]
    for exported in torch.from_dlpack(view), torch.from_dlpack(view.__dlpack__()):
        assert exported.dtype == getattr(torch, a.dtype.name)
        assert_array_equal(exported.double(), a.T[::-2].astype(float))
    if a.dtype.isbuiltin == 1:
        assert_array_equal(np.from_dlpack(view), a.T[::-2], strict=True)
    with pytest.raises(BufferError):
        view.__dlpack__(copy=False)


def test_dlpack_of_fp4_and_scalars(c):
    t = c.put(sample(np.float32), "nvfp4")
    assert_array_equal(np.from_dlpack(t), t.numpy(), strict=True)
    assert torch.from_dlpack(c.put([1.5], "bf16")[0]).item() == 1.5


def test_a_recorded_update_that_does_not_fit_raises(c):
    r = c.record()
    row, square, count = r.state("row", 3), r.input("square", (3, 3)), r.state("count", 3, "i32")
    for error, words, update, target, other in (
        (ValueError, r"add gives the shape \(1, 3\)", operator.iadd, row, square[:1]),
        (ValueError, "shape", operator.imul, row, np.ones((1, 3), np.float32)),
        (ValueError, "shape", operator.isub, row, c.zeros((1, 3))),
        (ValueError, "shape", operator.iadd, c.zeros(3), square),
        (ValueError, "shape", operator.imatmul, row, square[:, :2]),
        (ValueError, "shape", operator.imatmul, c.zeros(3), square[:, :2]),
        (TypeError, "add gives float64, .* int32", operator.iadd, count, 1.0),
        (TypeError, "int32", operator.itruediv, count, 2),
        (TypeError, "int32", operator.iadd, c.zeros(3, "i32"), row),
        (TypeError, "mxfp4", operator.iadd, c.zeros(3, "mxfp4"), row),
        (TypeError, "mxfp4", operator.imatmul, c.zeros(3, "mxfp4"), square),
        (TypeError, "no floor_divide of int32 and int", operator.ifloordiv, count, 2),
        (TypeError, "no add of int32 and int64", operator.iadd, count, np.arange(3)),
        (TypeError, "no host memory", operator.iadd, np.ones(3, np.float32), row),
        (TypeError, "no host memory", operator.imatmul, np.ones(3, np.float32), square[:, :2]),
    ):
        with pytest.raises(error, match=words):
            update(target, other)


def test_the_bool_of_a_comparison_is_no_operand(c):
    t, r = c.put(sample(np.float32)), c.record()
    x, heads = r.input("x", 2), t[None, None]
    for use in (
        lambda mask: t * mask,
        lambda mask: mask - t,
        lambda mask: operator.imul(t, mask),
        lambda mask: operator.iand(c.zeros(2, "i32"), mask),
        lambda mask: np.multiply(x, mask),
        lambda mask: c.map("where(a, b, c)", mask, -1, t),
        lambda mask: c.norm(t, weight=mask),
        lambda mask: c.attention(heads, heads, heads, bias=mask),
        lambda mask: c.search(t, t, 1, scale=mask),
        lambda mask: c.scatter(mask, [0], t),
    ):
        with pytest.raises(TypeError, match=r'map\("a != 0"'):
            use(t != 0)
    assert_array_equal(t * c.map("a != 0", t, dtype="f32"), t)
    assert_array_equal(c.matmul(t, t.T, bias=True), c.matmul(t, t.T, bias=1))


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_a_recorders_tensor_is_not_compared(c, compare):
    r = c.record()
    ids = r.input("ids", 2, "i32")
    for other in 0, 0.5, [0, 1], np.int32(0), np.zeros(2), torch.zeros(2), c.zeros(2), ids[::-1]:
        for pair in (ids, other), (other, ids):
            with pytest.raises(TypeError, match=r'map\("a != 0"'):
                compare(*pair)
    assert ids in {ids} and ids in [None, "ids", ids]
