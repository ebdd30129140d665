"""Dask arrays, on threads and on a cluster."""

import contextlib
import os
import subprocess
import sys
import traceback

import cktile.dask
import dask.array as da
import distributed
import ml_dtypes
import numpy as np
import pytest
from conftest import wait_until
from numpy.testing import assert_array_equal


@pytest.mark.parametrize(
    "a, b",
    [((9, 11), (11, 7)), ((11,), (11, 7)), ((9, 11), (11,)), ((11,), (11,)), ((5, 1, 9, 11), (6, 11, 7))],
)
def test_matmul(c, integers, a, b):
    a, b = integers(*a), integers(*b)
    product = cktile.dask.matmul(da.from_array(a, 4), da.from_array(b, 5))
    assert_array_equal(product.compute(), a @ b, strict=True)
    assert_array_equal(cktile.dask.matmul(da.from_array(a, 4), b).compute(), a @ b, strict=True)


def test_parts_are_added_before_they_are_rounded(c):
    a = da.from_array(np.array([[256, 1, -256, 0]], ml_dtypes.bfloat16), 2)
    product = cktile.dask.matmul(a, da.ones((4, 1), dtype=a.dtype)).compute()
    assert product.dtype == a.dtype and product.item() == 1


@pytest.mark.parametrize("chunks", [(7, -1), (7, 20)])
@pytest.mark.parametrize(
    "format, options",
    [
        ("mxfp4", {"rule": "best"}),
        ("nvfp4", {}),
        ("nvfp4", {"seed": 5}),
        ("fp4", {"scale": 0.3}),
        ("fp4", {}),
    ],
)
def test_quantize_gives_the_bits_of_the_whole(c, chunks, format, options):
    x = np.random.default_rng(4).normal(size=(30, 75))
    x[3, 3] = np.inf
    ours = cktile.dask.quantize(da.from_array(x, chunks), format, **options).compute()
    whole = c.quantize(x, format, **options)
    for plane in "codes", "scales", "tensor_scales":
        assert_array_equal(getattr(ours, plane), getattr(whole, plane), strict=True)


@pytest.mark.parametrize("x", [np.zeros(40), np.full((3, 4, 40), 1e-36), np.ones((0, 40))], ids=np.shape)
def test_the_edges_of_the_nvfp4_scale(c, x):
    ours, whole = cktile.dask.quantize(da.from_array(x, 2), "nvfp4").compute(), c.quantize(x, "nvfp4")
    assert_array_equal(ours.codes, whole.codes, strict=True)
    assert_array_equal(ours.tensor_scales, whole.tensor_scales)


def test_a_daemon_may_restart_between_tasks(start_daemon, monkeypatch):
    daemon = start_daemon()
    monkeypatch.setenv("CKTILE_SERVER", daemon.address)
    product = cktile.dask.matmul(da.ones(3), da.ones(3))
    assert product.compute(scheduler="sync") == 3
    daemon.kill()
    daemon.start()
    assert product.compute(scheduler="sync") == 3


@contextlib.contextmanager
def run_worker(scheduler, daemon):
    command = [sys.executable, "-m", "dask", "worker", scheduler, "--host", "127.0.0.1", "--nthreads", "1"]
    command += ["--no-nanny", "--no-dashboard", "--death-timeout", "60"]
    with subprocess.Popen(command, env=os.environ | {"CKTILE_SERVER": daemon.address}) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def test_two_workers_with_two_daemons_and_then_one_is_killed(start_daemon, integers):
    def waits_for_daemon():
        stacks = (traceback.format_stack(frame) for frame in sys._current_frames().values())
        return os.getpid() if any("cktile/_connection.py" in "".join(stack) for stack in stacks) else None

    daemons = start_daemon(), start_daemon()
    a, b = integers(400, 400), integers(400, 400)
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster) as client,
        run_worker(cluster.scheduler_address, daemons[0]) as victim,
        run_worker(cluster.scheduler_address, daemons[1]),
        cktile.connect(daemons[0].address) as first,
        cktile.connect(daemons[1].address) as second,
    ):
        client.wait_for_workers(2, timeout=120)
        assert_array_equal(cktile.dask.matmul(da.from_array(a, 100), da.from_array(b, 100)).compute(), a @ b)
        served = [each.info().requests_served for each in (first, second)]
        assert min(served) >= 4 and sum(served) >= 64

        # With its daemon frozen, the victim is sure to die in the middle of a product.
        with daemons[0].frozen():
            future = client.compute(cktile.dask.matmul(da.from_array(b, 100), da.from_array(a, 100)))
            wait_until(lambda: victim.pid in client.run(waits_for_daemon).values())
            assert not future.done()
            victim.kill()
            assert_array_equal(future.result(timeout=120), b @ a)
