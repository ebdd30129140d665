"""Futures, shared memory, signals, threads, forks and lost daemons."""

import gc
import os
import signal
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cktile
import numpy as np
import pytest
from conftest import wait_until
from numpy.testing import assert_array_equal


def test_more_futures_than_the_window_holds(c, integers):
    w, rows = integers(16, 16), integers(1000, 16)
    resident = c.put(w)
    futures = [c.submit.matmul(row * 2, resident) for row in rows]
    assert_array_equal([future.result() for future in reversed(futures)], (2 * rows @ w)[::-1])
    assert futures[0].done() and futures[0].report().kernel in c.info().kernels


def test_a_chain_needs_one_wait(c, integers):
    x, w = integers(4, 8), integers(8, 8)
    hidden = c.zeros((4, 8))
    c.submit.matmul(x, w, hidden, activation="relu")
    assert_array_equal(hidden @ w, np.maximum(x @ w, 0) @ w)


def test_a_dropped_future_keeps_its_operands_until_it_ends(c, daemon):
    x, out = np.ones((1024, 1024), np.float32), c.zeros((1024, 1024))
    alive = weakref.ref(x)
    with daemon.frozen():
        c.submit.copy(x, out)
        del x
        gc.collect()
        assert alive() is not None
    assert out.numpy().all() and alive() is None


def test_timeouts_cancellation_and_deadlines(c, daemon):
    x = np.ones((1024, 1024), np.float32)
    with daemon.frozen():
        cancelled, kept = c.submit.matmul(x, x), c.submit.matmul(x, x[0])
        with pytest.raises(TimeoutError):
            kept.result(0.02)
        assert not cancelled.done()
        cancelled.cancel()
    with pytest.raises(cktile.CancelledError):
        cancelled.result()
    assert_array_equal(kept.result(), 1024 * x[0])
    late = c.submit.matmul(x, x, deadline=0.001)
    time.sleep(0.2)  # its operands move only while we are in the library
    with pytest.raises(cktile.DeadlineExceededError):
        late.result()


def test_leaving_the_block_waits_but_close_does_not(daemon):
    x = np.ones((600, 600), np.float32)
    with cktile.connect(daemon.address) as c:
        future = c.submit.matmul(x, x)
    assert_array_equal(future.result(), 600 * x)
    c = cktile.connect(daemon.address)
    with daemon.frozen():
        future = c.submit.matmul(x, x)
        c.close()
    future.cancel()
    with pytest.raises(cktile.CancelledError, match="closed"):
        future.result()


def mapped_regions():
    return Path("/proc/self/maps").read_text().count("memfd:cktile")


def test_shared_arrays_are_the_daemons_memory_too(c, integers):
    a, d = c.shared((512, 512)), c.shared((512, 512))
    assert not a.any()
    a[:] = integers(512, 512)
    c.submit.matmul(a.T, a, d)
    expected = a.T @ a
    wait_until(lambda: np.array_equal(d, expected))  # with no call that could move data
    assert c.shared((0, 3), "bf16").shape == (0, 3)


@pytest.mark.parametrize("end", [cktile.Client.close, lambda client: None], ids=["closed", "dropped"])
def test_a_shared_array_outlives_its_client(start_daemon, end):
    daemon = start_daemon()
    gc.collect()
    before = mapped_regions()
    c = cktile.connect(daemon.address)
    view = c.shared((1024, 1024))[5:]
    c.copy(c.put(np.ones_like(view)), view)
    end(c)
    del c
    gc.collect()
    view += 1
    assert (view == 2).all()
    del view
    assert mapped_regions() == before
    wait_until(lambda: daemon.info().connections == 1)


def test_close_frees_the_device_while_shared_arrays_live(start_daemon):
    daemon = start_daemon()
    c = cktile.connect(daemon.address)
    x, t = c.shared((1024, 1024)), c.zeros((1024, 1024))
    c.submit.matmul(x, t)
    c.close()
    wait_until(lambda: daemon.info().memory_resident == 0)
    with pytest.raises(cktile.UnavailableError, match="closed"):
        c.matmul(x, t)


def press_ctrl_c_during(call):
    """The timer is a Python thread, so this also shows that a wait lets go of the GIL."""
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))

    def start_and_call():
        timer.start()
        call()

    # Background jobs start with it ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            start_and_call()
    finally:
        signal.signal(signal.SIGINT, previous)


BLOCKING = {
    "matmul": lambda c: c.matmul(np.ones((600, 600)), np.ones((600, 600))),
    "result": lambda c: c.submit.put([1.0]).result(),
    "info": lambda c: c.info(),
    "shared": lambda c: c.shared(10),
    "open": lambda c: c.open("absent"),
}


@pytest.mark.parametrize("call", BLOCKING.values(), ids=BLOCKING)
def test_ctrl_c_leaves_the_client_usable(c, daemon, call):
    with daemon.frozen():
        press_ctrl_c_during(lambda: call(c))
    assert c.matmul([2.0], [3.0]) == 6


def test_ctrl_c_while_connecting():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        press_ctrl_c_during(lambda: cktile.connect(f"tcp:127.0.0.1:{silent.getsockname()[1]}", timeout=3600))


def test_threads_share_a_client(c, integers):
    w = integers(64, 64)
    resident = c.put(w)

    def work(x):
        for _ in range(20):
            assert_array_equal(c.put(x) @ resident, x @ w)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, integers(8, 32, 64)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_parent_alone(c):
    t = c.put([1.0, 2.0])
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(cktile.UnavailableError, match="fork"):
                t.numpy()
            del t
            c.close()
            status = int(cktile.connect().matmul([2.0], [3.0]) != 6)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert t.numpy().tolist() == [1, 2]


def test_a_lost_daemon(start_daemon):
    daemon = start_daemon()
    with cktile.connect(daemon.address) as c:
        x = c.shared((64, 64))
        with daemon.frozen():
            future = c.submit.matmul(x, x)
            daemon.kill()
        for call in future.result, c.info, lambda: cktile.connect(daemon.address):
            with pytest.raises(ConnectionError) as caught:
                call()
            assert caught.value.status == "UNAVAILABLE"
    assert not x.any()


def test_tokens(start_daemon, tmp_path):
    (tmp_path / "tokens").write_text(f"alice {'a' * 48}\n")
    (tmp_path / "tokens").chmod(0o600)
    daemon = start_daemon("--set", f"tokens={tmp_path}/tokens", listen="tcp:127.0.0.1:0")
    with pytest.raises(cktile.UnauthenticatedError):
        cktile.connect(daemon.address, token="wrong")
    with cktile.connect(daemon.address, token="a" * 48) as c:
        assert c.info().tenant == "alice"
        assert c.matmul(c.shared(3), c.shared(3)) == 0
