"""Resident tensors."""

import copy
import gc
import operator

import cktile
import numpy as np
import pytest
from conftest import wait_until
from numpy import s_
from numpy.testing import assert_allclose, assert_array_equal

KEYS = [
    s_[1], s_[-1, 2], s_[1, 2, -3], s_[...], s_[()], s_[..., ::-1], s_[None, :, None, 1],
    s_[1:100, ::2, 4:0:-3], s_[5:2], s_[:, -100:-99:-1], s_[:: 10**30], s_[np.int64(2), ..., None],
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_is_numpys(c, key):
    x = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    t = c.put(x)
    assert_array_equal(t[key].numpy(), x[key], strict=True)
    assert_array_equal(t.T[::-1][key].T.numpy(), x.T[::-1][key].T, strict=True)
    t[key] = x[key] = -1
    assert_array_equal(t, x)


@pytest.mark.parametrize("key", [4, s_[0, 0, 0], s_[..., ...], [0], np.array([0]), True, 1.0], ids=str)
def test_bad_indices(c, key):
    with pytest.raises(IndexError):
        c.zeros((4, 5))[key]


def test_it_looks_like_an_array(c, integers):
    x = integers(2, 3, 4)
    t = c.put(x)
    assert (t.shape, t.ndim, t.size, len(t), t.dtype) == (x.shape, 3, 24, 2, np.float32)
    assert repr(t) == "Tensor(shape=(2, 3, 4), dtype=float32)"
    assert_array_equal([row.numpy() for row in t], x)
    assert_array_equal(t.mT, x.swapaxes(1, 2))
    assert_array_equal(t.transpose(1, -1, 0), x.transpose(1, 2, 0))
    assert_array_equal(t.T.reshape(-1, 4), x.T.reshape(-1, 4))
    assert_array_equal(t.astype(np.float16).numpy(), x.astype(np.float16), strict=True)
    assert float(t[1, 2, 3]) == x[1, 2, 3]
    t.reshape(6, 4)[3:] = c.put(x[0, 0])
    x[1] = x[0, 0]
    assert_array_equal(c.get(t), x, strict=True)
    with pytest.raises(ValueError, match="fit"):
        t.reshape(5, 5)


def test_a_product_stays_resident_only_if_both_factors_are(c, integers):
    x, w = integers(4, 6), integers(8, 6)
    tx, tw = c.put(x), c.put(w)
    for product, kind in (tx @ tw.T, cktile.Tensor), (tx @ w.T, np.ndarray), (x @ tw.T, np.ndarray):
        assert type(product) is kind
        assert_array_equal(product, x @ w.T)
    assert_array_equal(tx[::2, 1:] @ tw[3, 1:], x[::2, 1:] @ w[3, 1:])
    assert_array_equal(x @ c.put(w, "mxfp4").T, x @ w.T)


@pytest.mark.parametrize("format", ["fp4", "mxfp4", "nvfp4"])
def test_fp4_moves_bit_for_bit(c, format):
    w = np.random.default_rng(3).normal(size=(6, 75)).astype(np.float32)
    q = c.quantize(w, format)
    values = c.dequantize(q)
    for t in c.put(q), c.put(w, format), c.quantize(c.put(w), format), c.put(q).astype(format):
        back = c.get(t)
        for plane in "codes", "scales", "tensor_scales":
            assert_array_equal(getattr(back, plane), getattr(q, plane))
        assert_array_equal(c.dequantize(t)[1:].numpy(), values[1:])
    assert_array_equal(c.put(q.T[3:]), values.T[3:])
    assert_array_equal(c.dequantize(c.get(c.put(q).T[3:])), values.T[3:])


def test_each_expert_keeps_its_scale(c, integers):
    x, q = integers(2, 5, 32), c.quantize(integers(2, 4, 32), "nvfp4", scale=1)
    experts = c.put(cktile.Quantized("nvfp4", q.shape, q.codes, q.scales, [2, 8]))
    c.name(experts, "experts")
    assert c.get(c.open("experts")).tensor_scales.tolist() == [2, 8]
    c.remove("experts")
    assert_allclose(x @ experts.mT, x @ c.dequantize(q.mT) * [[[2]], [[8]]], atol=1e-4)


def test_a_name_outlives_the_client(c, integers):
    x = integers(3, 4)
    with cktile.connect() as other:
        t = other.put(x)
        other.name(t, "poids é")
        with pytest.raises(ValueError, match="whole"):
            other.name(t.T, "view")
        with pytest.raises(ValueError, match="another client"):
            c.matmul(t, x.T)
        with pytest.raises(TypeError, match="name the tensor"):
            copy.deepcopy(t)
    with pytest.raises(cktile.UnavailableError, match="closed"):
        t.numpy()
    assert c.info().tensors == ["poids é"]
    assert_array_equal(c.open("poids é"), x)
    c.remove("poids é")
    with pytest.raises(cktile.NotFoundError, match="poids"):
        c.open("poids é")


def test_the_last_view_frees_the_memory_without_the_cycle_collector(start_daemon):
    daemon = start_daemon()
    gc.disable()
    try:
        with cktile.connect(daemon.address) as c:
            t = c.put(np.ones((512, 512), np.float32))
            row = (t @ t)[0]
            del t
            wait_until(lambda: daemon.info().memory_resident == 2**20)
            assert float(row[1]) == 512
            del row
            wait_until(lambda: daemon.info().memory_resident == 0)
    finally:
        gc.enable()


@pytest.mark.parametrize("place", ["host", "resident", "itself"])
def test_matmul_in_place_reaches_every_view(c, integers, place):
    a, b = integers(6, 4), integers(4, 4, dtype=np.float64)
    whole = c.put(a)
    part = before = whole[1:5]
    part @= {"host": b, "resident": c.put(b), "itself": part}[place]
    a[1:5] = a[1:5] @ (a[1:5] if place == "itself" else b)
    assert part is before and np.array_equal(whole.numpy(), a)


def test_an_array_is_multiplied_in_place_by_a_tensor(c, integers):
    a, b = integers(6, 4), integers(4, 4)
    expected, part = np.concatenate([a[:3] @ b, a[3:]]), a[:3]
    part @= c.put(b)
    assert part.base is a and np.array_equal(a, expected)


@pytest.mark.parametrize(
    "name",
    [
        "iadd",
        "isub",
        "imul",
        "itruediv",
        "ifloordiv",
        "imod",
        "ipow",
        "iand",
        "ior",
        "ixor",
        "ilshift",
        "irshift",
    ],
)
def test_other_operators_write_in_place_too(c, integers, name):
    dtype = np.float32 if name == "itruediv" else np.int32
    a, b, update = integers(4, 3, dtype=dtype), np.array([1, 2, 3], dtype), getattr(operator, name)
    tensor = c.put(a)
    for other in b, c.put(b), 2:
        assert update(tensor, other) is tensor
        assert np.array_equal(tensor.numpy(), update(a, np.asarray(other, dtype)))


def test_a_result_that_does_not_fit_leaves_its_target_alone(c, integers):
    a, wide, small = integers(4, 32), integers(32, 5), integers(32, 32, dtype=np.int8)
    for target, other in (c.put(a), wide), (a.copy(), c.put(wide)), (c.put(a, "mxfp4"), small.astype("f")):
        assert np.array_equal(operator.imatmul(target, other), a @ np.asarray(other))
        assert np.array_equal(target, a)
    tensor = c.put(small)
    assert np.array_equal(operator.imatmul(tensor, small), small.astype(int) @ small)
    assert np.array_equal(operator.iadd(tensor, 0.5), small + 0.5)
    assert np.array_equal(tensor, small)


def test_numpys_functions_download_a_tensor_but_cannot_write_it(c, integers):
    a = integers(3, 3)
    tensor = c.put(a)
    assert np.sum(tensor) == a.sum() and np.array_equal(np.add(tensor, tensor), 2 * a)
    assert np.array_equal(np.matmul(a.astype(int), tensor), a @ a)
    assert np.array_equal(np.matmul(a, tensor, out=np.empty((3, 3))), a @ a)
    with pytest.raises(TypeError):
        np.add(a, a, out=tensor)
    with pytest.raises(TypeError):
        np.add.at(tensor, 0, 1)


def test_a_tensor_is_found_in_a_list_that_also_has_arrays(c):
    values = np.float32([1, 2, 3])
    tensor = c.put(values)
    arrays = [values, np.zeros((2, 2)), np.zeros(0)]
    assert tensor not in arrays
    assert [*arrays, tensor].index(tensor) == 3
    assert values != tensor
    assert_array_equal(np.float32([1, 0, 3]) == tensor, [True, False, True])
    assert np.equal(tensor, values).all()
    assert not (tensor != values).any()
    with pytest.raises(ValueError, match="ambiguous"):
        bool(~(values == tensor))
