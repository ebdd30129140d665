"""The operations on host arrays, against NumPy."""

import pickle
import tracemalloc

import cktile
import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@pytest.mark.parametrize(
    "a, b",
    [
        ((5, 7), (7, 3)), ((7,), (7, 3)), ((5, 7), (7,)), ((7,), (7,)), ((2, 1, 5, 7), (4, 7, 3)),
        ((7,), (2, 7, 3)), ((0, 7), (7, 3)), ((5, 0), (0, 3)), ((0, 5, 7), (7, 3)), ((300, 400), (400, 500)),
    ],
)  # fmt: skip
def test_shapes_are_numpys(c, integers, a, b):
    a, b = integers(*a), integers(*b)
    assert_array_equal(c.matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize(
    "a, b, d",
    [
        (np.float64, np.float32, np.float64), (np.float16, np.float16, np.float16), (BF16, BF16, BF16),
        (BF16, np.float16, np.float32), (BF16, E4M3, BF16), (E4M3, E5M2, np.float32),
        (np.int8, np.int8, np.int32),
    ],
)  # fmt: skip
def test_the_result_type(c, integers, a, b, d):
    a, b = integers(5, 9, dtype=a), integers(9, 4, dtype=b)
    assert_array_equal(c.matmul(a, b), (a.astype(float) @ b.astype(float)).astype(d), strict=True)
    assert c.matmul(a, b, dtype="float32").dtype == np.float32


def in_records(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "gaps": lambda x: x[1::2, -2::-2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "windows": lambda x: sliding_window_view(x.ravel()[:23], 12),
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": in_records,
    "list": lambda x: x.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides(c, integers, layout):
    a, b = layout(integers(12, 12)), layout(integers(12, 12))
    assert_array_equal(c.matmul(a, b), np.matmul(a, b))


def test_out_keeps_its_gaps_and_may_be_an_input(c, integers):
    a, b, whole = integers(4, 4), integers(4, 4), np.full((8, 8), 99, np.float32)
    expected, view = whole.copy(), whole[::-2, 1::2]
    expected[::-2, 1::2] = a @ b
    assert c.matmul(a, b, view) is view
    assert_array_equal(whole, expected)
    assert_array_equal(c.matmul(a, b, out=a), view)


def test_operands_are_not_copied(c, integers):
    a, b = integers(1024, 2048, dtype=BF16)[::-1, ::2], integers(1024, 1024, dtype=BF16).T
    out = np.empty((1024, 1024), np.float32)
    tracemalloc.start()
    c.matmul(a, b, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < b.nbytes / 10
    assert_array_equal(out, a.astype("f4") @ b.astype("f4"))


def test_the_epilogue(c, integers):
    a, b, old, bias, rows = integers(5, 7), integers(7, 3), integers(5, 3), integers(3), integers(5)
    d = c.matmul(a, b, alpha=0.5, c=old, beta=2, bias=bias, scale_a=rows, scale_b=4, activation="relu")
    assert_array_equal(d, np.maximum(2 * rows[:, None] * (a @ b) + 2 * old + bias, 0))
    assert_array_equal(c.matmul(a, b, c=old), a @ b + old)
    a8, b8 = a.astype("i1"), b.astype("i1")
    assert_array_equal(c.matmul(a8, b8, scale_a=0.25), a @ b / 4, strict=True)
    assert_array_equal(c.matmul(a8, b8, c=old.astype("i4")), (a @ b + old).astype("i4"), strict=True)
    assert_array_equal(c.matmul(a8, b8, c=old / 2), a @ b + old / 2, strict=True)


def test_conv2d(c, integers):
    x, w, bias = integers(2, 9, 11, 3), integers(4, 3, 2, 3), integers(4)
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (2, 2), (0, 0)]), (3, 4), (1, 2))
    expected = np.einsum("nhwcyx,kyxc->nhwk", windows[:, ::2, ::2, :, :, ::3], w) + bias
    assert_array_equal(c.conv2d(x, w, stride=2, padding=(1, 2), dilation=(1, 3), bias=bias), expected)
    scale, residual = integers(4), integers(*expected.shape)
    terms = {"alpha": 2, "scale_b": scale, "beta": 3, "c": residual}
    assert_array_equal(
        c.conv2d(x, w, stride=2, padding=(1, 2), dilation=(1, 3), **terms),
        2 * scale * (expected - bias) + 3 * residual,
    )


def test_quantize_gives_the_bits_of_the_manual(c):
    x = np.array([[6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.0, -0.1]], np.float32)
    for rule, scale, codes in (None, 0x7F, "0722446688"), ("ceil", 0x80, "0511224488"):
        q = c.quantize(x, "mxfp4", rule=rule)
        assert (q.shape, q.dtype, q.scales.tolist()) == ((1, 10), "mxfp4", [[scale]])
        assert q.codes.tobytes().hex() == codes.ljust(32, "0")
    assert c.dequantize(c.quantize([0.5, 0.75, 2.5, 10, 14], "fp4", scale=2)).tolist() == [0, 1, 2, 8, 12]
    q = c.quantize(np.repeat([5376, 0, 12.0], 16), "nvfp4")
    assert (q.tensor_scales.tolist(), q.scales.tolist()) == ([2], [0x7E, 0x38, 0x38])


@pytest.mark.parametrize("format", ["fp4", "mxfp4", "nvfp4"])
def test_quantized_weights(c, integers, format):
    x, w = integers(3, 75), np.random.default_rng(2).normal(size=(20, 75))
    future = c.submit.quantize(w, format, measure=True)
    q = pickle.loads(pickle.dumps(future.result()))
    values = c.dequantize(q)
    assert future.report().squared_error == pytest.approx(np.sum((values - w) ** 2), rel=1e-4)
    assert future.report().squared_error < 0.05 * np.sum(w**2)
    assert_allclose(c.matmul(x, q.T), x @ values.T, atol=1e-4)
    assert_array_equal(c.dequantize(q[3:9, 5:].T, BF16), values[3:9, 5:].T.astype(BF16), strict=True)
    rebuilt = cktile.Quantized(format, q.shape, q.codes, q.scales, q.tensor_scales)
    assert_array_equal(c.dequantize(rebuilt), values)


def test_a_seed_rounds_at_random(c):
    x = np.full(4096, 0.125, np.float32)
    first, again, other = (c.dequantize(c.quantize(x, "fp4", seed=seed)) for seed in (0, 0, 1))
    assert first.mean() == pytest.approx(0.125, abs=0.02)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


X = np.ones((2, 2), np.float32)
IMAGE = np.ones((1, 2, 2, 1), np.float32)
REFUSALS = [
    (ValueError, r"\(2, 2\) and \(3,\)", lambda c: c.matmul(X, np.ones(3))),
    (ValueError, "scalars", lambda c: c.matmul(X, 2.0)),
    (TypeError, "no type int64", lambda c: c.matmul(X, X.astype(int))),
    (TypeError, "no type complex64", lambda c: c.matmul(X, X * 1j)),
    (TypeError, "mask", lambda c: c.matmul(X, np.ma.array(X))),
    (TypeError, "out must be", lambda c: c.matmul(X, X, X.tolist())),
    (TypeError, "out is f32, not f16", lambda c: c.matmul(X, X, X.copy(), dtype="f16")),
    (ValueError, "read-only", lambda c: c.matmul(X, X, np.broadcast_to(X, X.shape))),
    (ValueError, "byte order", lambda c: c.matmul(X, X, X.astype(">f4"))),
    (ValueError, "relu, gelu, silu", lambda c: c.matmul(X, X, activation="tanh")),
    (ValueError, "time limit", lambda c: c.matmul(X, X, deadline=0)),
    (cktile.InvalidArgumentError, r"3, 3", lambda c: c.matmul(X, X, np.ones((3, 3)))),
    (cktile.NotFoundError, "no_such", lambda c: c.matmul(X, X, kernel="no_such")),
    (ValueError, "larger than", lambda c: c.conv2d(IMAGE, IMAGE, dilation=2)),
    (ValueError, "stride", lambda c: c.conv2d(IMAGE, IMAGE, stride=0)),
    (ValueError, "format", lambda c: c.quantize(X, "f16")),
    (ValueError, "scale", lambda c: c.quantize(X, "nvfp4", scale=1e-60)),
    (ValueError, "seed", lambda c: c.quantize(X, "nvfp4", seed=-1)),
    (cktile.InvalidArgumentError, "rule", lambda c: c.quantize(X, "nvfp4", rule="ceil")),
    (TypeError, "FP4", lambda c: c.dequantize(X)),
    (ValueError, r"codes.*\(2, 16\)", lambda c: cktile.Quantized("mxfp4", (2, 32), X, X)),
    (OverflowError, "64 bits", lambda c: c.zeros(2**64 + 1)),
    (ValueError, "shape", lambda c: c.shared((-1, -1))),
    (cktile.ResourceExhaustedError, "memory", lambda c: c.zeros(2**40)),
    (cktile.ResourceExhaustedError, "memory", lambda c: c.put(np.broadcast_to(X, (2**38, 2, 2)))),
    (ValueError, "null", lambda c: c.open("a\0b")),
]


@pytest.mark.parametrize("kind, text, call", REFUSALS, ids=[each[1] for each in REFUSALS])
def test_a_refusal_names_its_cause(c, kind, text, call):
    with pytest.raises(kind, match=text) as caught:
        call(c)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert_array_equal(c.matmul(X, X), 2 * X)
