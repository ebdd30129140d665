"""gather, scatter, top_k, search, grouped products and grouped convolutions, against NumPy."""

import cktile
import numpy as np
import pytest


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def test_gather_is_take_along_axis_with_broadcasting(c):
    table, ids = integers(50, 64), np.array([[3, 49, 0], [7, 7, 1]])
    np.testing.assert_array_equal(c.gather(table, ids[..., None], axis=1), table[ids], strict=True)
    np.testing.assert_array_equal(c.gather(table[:2], ids, axis=-1), np.take_along_axis(table[:2], ids, -1))
    np.testing.assert_array_equal(c.gather(table, [[5], [2]], dtype="f16"), table[[5, 2]])

    packed = c.put(table, "mxfp4")
    rows = c.gather(packed, c.put(ids[0, :, None].astype(np.int32)))
    assert isinstance(rows, cktile.Tensor)
    np.testing.assert_array_equal(rows.numpy(), packed.numpy()[ids[0]], strict=True)


def test_an_index_that_does_not_fit_32_bits_stays_out_of_range(c):
    future = c.submit.gather(np.array([5.0, 6.0]), [1, 2**32, -(2**32) + 1, -1])
    assert future.result().tolist() == [6, 0, 0, 0]
    assert future.report().bad_indices == 3
    with pytest.raises(TypeError, match="integers"):
        c.gather(np.ones(2), [0.0])
    with pytest.raises(ValueError, match="axis 1"):
        c.gather(np.ones(2), [0], axis=1)


def test_several_indices_must_have_the_axis(c):
    x, cube = integers(2, 3), integers(2, 2, 2)
    for ids in [1, 0, 1], [1, 0], [], c.put(np.int32([1, 0, 1])):
        with pytest.raises(ValueError, match=r"^gather: .* give indices\[:, None\]"):
            c.gather(x, ids)
        with pytest.raises(ValueError, match=r"^scatter: .* give indices\[:, None\]"):
            c.scatter(9, ids, x, axis=-2)
    with pytest.raises(ValueError, match=r"indices\[:, None, None\]"):
        c.record().gather(cube, [1, 0])
    for single in 1, [1]:
        np.testing.assert_array_equal(c.gather(x, single), x[1:], strict=True)
    np.testing.assert_array_equal(c.gather(x, [2, 0], axis=1), x[:, [2, 0]])
    np.testing.assert_array_equal(c.gather(cube, [[1], [0]], axis=1), cube[:, ::-1])


def test_shapes_that_do_not_broadcast_name_the_operation(c):
    x, t = integers(2, 3), c.zeros((2, 3))
    for name, call in (
        ("gather", lambda: c.gather(x, [[1, 0]])),
        ("scatter", lambda: c.scatter(x, [[1, 0]], t)),
        ("map", lambda: c.map("a + b", x, x.T)),
        ("add", lambda: t.__iadd__(t.T)),
        ("matmul", lambda: c.grouped_matmul([integers(2, 1, 1)], [integers(3, 1, 1)])),
    ):
        with pytest.raises(ValueError, match=name):
            call()


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
def test_masked_indices_are_refused(c, dtype):
    x, ids = integers(2, 2), np.ma.array([[1]], dtype, mask=True)
    for call in (
        lambda: c.gather(x, ids),
        lambda: c.scatter(1, ids, x),
        lambda: c.matmul(x[:1], integers(2, 2, 2), ids=ids),
    ):
        with pytest.raises(TypeError, match="mask"):
            call()


@pytest.mark.parametrize("resident", [False, True])
def test_scatter_keeps_the_rest_and_the_last_index_wins(c, resident):
    cache, new = integers(2, 9, 8), integers(2, 3, 8)
    expected = cache.copy()
    expected[:, [4, 1]] = new[:, 1:]
    target = c.put(cache) if resident else cache
    assert c.scatter(new, [[1], [4], [1]], target, axis=1) is target
    np.testing.assert_array_equal(np.asarray(target), expected)
    c.scatter(7, [0], target, axis=-1)
    expected[..., 0] = 7
    np.testing.assert_array_equal(np.asarray(target), expected)


def test_top_k_is_a_stable_sort(c):
    x = integers(3, 2, 1000, dtype=np.float16)
    order = np.argsort(-x, kind="stable")[..., :200].astype(np.int32)
    values, indices = c.top_k(x, 200)
    np.testing.assert_array_equal(indices, order, strict=True)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, -1), strict=True)
    np.testing.assert_array_equal(c.top_k(c.put(x), 1).indices.numpy(), order[..., :1])
    with pytest.raises(cktile.InvalidArgumentError, match="cannot choose 1001 among 1000"):
        c.top_k(x, 1001)
    with pytest.raises(ValueError, match="shape"):
        c.top_k(x, 3, out=(values, indices))


@pytest.mark.parametrize(("dtype", "scores"), [(np.float16, np.float32), (np.int8, np.int32)])
def test_search_finds_the_largest_inner_products(c, dtype, scores):
    queries, base = integers(5, 48, dtype=dtype), integers(3000, 48, dtype=dtype)
    products = queries.astype(scores) @ base.T.astype(scores)
    order = np.argsort(-products, kind="stable")[:, :10]
    best = c.search(queries, c.put(base), 10)
    np.testing.assert_array_equal(best.indices, order)
    np.testing.assert_array_equal(best.values, np.take_along_axis(products, order, 1), strict=True)

    nearest = c.search(base[77], base, 1, scale=2, bias=-np.square(base, dtype=np.float32).sum(1))
    assert nearest.indices.tolist() == [77]


def test_grouped_products_are_one_request(c):
    a = [integers(m, 16) for m in (1, 0, 70)]
    b = [integers(16, n) for n in (5, 9, 33)]
    bias = [integers(n) for n in (5, 9, 33)]
    before = c.info().requests_served
    results = c.grouped_matmul(a, b, bias=bias, alpha=2, activation="relu")
    assert c.info().requests_served == before + 1
    for result, x, y, shift in zip(results, a, b, bias, strict=True):
        np.testing.assert_array_equal(result, np.maximum(2 * x @ y + shift, 0), strict=True)
    with pytest.raises(ValueError, match="one length"):
        c.grouped_matmul(a, b[:2])


@pytest.mark.parametrize("groups", [2, 6])
def test_each_group_of_a_convolution_sees_its_own_channels(c, groups):
    x, w, bias = integers(2, 7, 5, 6), integers(12, 3, 3, 6 // groups), integers(12)
    pairs = zip(np.split(x, groups, -1), np.split(w, groups), strict=True)
    expected = np.concatenate([c.conv2d(part, filters, padding=1) for part, filters in pairs], -1) + bias
    np.testing.assert_array_equal(c.conv2d(x, w, padding=1, groups=groups, bias=bias), expected)
    with pytest.raises(cktile.InvalidArgumentError, match="4 groups cannot share 6 channels"):
        c.conv2d(x, w, groups=4)
