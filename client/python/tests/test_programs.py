"""Recording, running, naming and saving programs."""

import errno
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import cktile
import numpy as np
import pytest
import torch
from conftest import cli, wait_until


def perceptron(c, w, bias):
    with c.record() as r:
        hidden = r.matmul(r.input("x", (4, 8)), c.put(w), bias=bias, activation="relu")
        return r.finish(y=hidden @ c.put(w).T)


def expected_of(x, w, bias):
    return np.maximum(x @ w + bias, 0) @ w.T


def test_a_program_keeps_its_weights_and_copies_host_arrays(c, integers):
    x, w, bias = integers(4, 8), integers(8, 16), integers(16)
    expected = expected_of(x, w, bias)
    program = perceptron(c, w, bias)
    bias[:] = 100
    gc.collect()
    served = c.info().requests_served
    np.testing.assert_array_equal(program(x), expected)
    assert c.info().requests_served == served + 1
    assert program.parameters == (("x", "input", np.float32, (4, 8)), ("y", "output", np.float32, (4, 8)))
    assert [line.split()[0] for line in program.operations] == ["gemm", "gemm", "copy"]


def test_outputs_lie_where_the_inputs_do_or_where_they_are_given(c, integers):
    x, w, bias = integers(4, 8), integers(8, 16), integers(16)
    program = perceptron(c, w, bias)
    resident, given = program(x=c.put(x)), np.zeros((8, 4), np.float32).T
    assert isinstance(resident, cktile.Tensor)
    assert program.submit(x, y=given).result() is given
    np.testing.assert_array_equal(resident.numpy(), expected_of(x, w, bias))
    np.testing.assert_array_equal(given, resident.numpy())


def test_state_is_updated_in_place_and_outputs_come_in_order(c):
    r = c.record()
    total, x = r.state("total", 3, "i32"), r.input("x", 3, "i32")
    r.map("a + b", total, x, out=total)
    best = r.top_k(total, 1)
    program = r.finish(value=best.values, index=best.indices)
    for total in c.zeros(3, "i32"), np.zeros(3, np.int32):
        program(total, np.int32([1, 5, 2]))
        value, index = program(total, np.int32([1, 0, 9]))
        assert (value.tolist(), index.tolist(), np.asarray(total).tolist()) == ([11], [2], [2, 5, 11])


def test_whole_state_is_not_copied(start_daemon):
    with cktile.connect(start_daemon().address) as c:
        r = c.record()
        cache = r.state("cache", (1024, 1024))
        r.map("a + 1", cache[0], out=cache[0])
        program, cache = r.finish(), c.zeros((1024, 1024))
        before = c.info().memory_resident
        program(cache)
        assert c.info().memory_resident - before < 1 << 20
        program(cache.T)
        assert cache[:2, :2].numpy().tolist() == [[2, 1], [1, 0]]


def test_a_weight_may_stand_on_the_left_and_tensors_may_be_assigned(c, integers):
    w, x = integers(2, 3), integers(3, 2)
    r = c.record()
    y = r.output("y", (3, 2))
    y[1:] = c.put(w) @ r.input("x", (3, 2))
    np.testing.assert_array_equal(r.finish()(x), [[0, 0], *(w @ x)])


def test_mistakes_are_named(c, integers):
    program = perceptron(c, integers(8, 16), integers(16))
    for arguments, named, words in (
        ((), {}, "needs 'x'"),
        ((1, 2), {}, "takes 1"),
        ((1,), {"z": 2}, "'z' is no"),
    ):
        with pytest.raises(TypeError, match=words):
            program(*arguments, **named)
    with pytest.raises(cktile.InvalidArgumentError, match=r'"x": it is f32 \[4, 8\], but was given f64'):
        program(np.zeros((4, 8)))
    r = c.record()
    x = r.input("x", 2)
    with pytest.raises(TypeError, match="no values until it runs"):
        x.numpy()
    with pytest.raises(ValueError, match="another client"):
        c.map("a", x)
    with pytest.raises(cktile.InvalidArgumentError, match="operation 0: .* read before it is written"):
        r.finish(y=r.temporary(2))
    with pytest.raises(ValueError, match="has ended"):
        r.map("a", x)


def test_a_program_is_saved_loaded_named_and_published(c, integers, tmp_path):
    x, w, bias = integers(4, 8), integers(8, 16), integers(16)
    perceptron(c, w, bias).save(tmp_path / "p.safetensors")
    program = c.load_program(tmp_path / "p.safetensors")
    with pytest.raises(cktile.FailedPreconditionError, match="not published") as refusal:
        c.name(program, "p", publish=True)
    assert isinstance(refusal.value, cktile.Error) and refusal.value.status == "FAILED_PRECONDITION"
    for index, weight in enumerate(program.weights()):
        c.name(weight, f"p/{index}", publish=True)
    c.name(program, "p", publish=True)
    with cktile.connect() as other:
        np.testing.assert_array_equal(other.open_program("p")(x), expected_of(x, w, bias))
    for name in "p", "p/0", "p/1", "p/2":
        c.remove(name)


def test_dropped_programs_and_recorders_give_their_memory_back(start_daemon, integers):
    daemon = start_daemon()
    with cktile.connect(daemon.address) as c:
        perceptron(c, integers(8, 16), integers(16))(integers(4, 8))
        c.record().map("a", integers(5))
        gc.collect()
        wait_until(lambda: c.info().memory_resident == 0)
        unfinished = c.record()
        x = unfinished.input("x", 2)
    with pytest.raises(cktile.UnavailableError):
        unfinished.map("a", x)


def test_saving_follows_a_link_and_replaces_only_a_file(c, tmp_path):
    recorder = c.record()
    program = recorder.finish(y=recorder.input("x", 2) * 2)
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("file")
    program.save(tmp_path / "link")
    assert c.load_program(tmp_path / "file").operations == program.operations
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(cktile.InvalidArgumentError, match="not a regular file"):
        program.save(tmp_path / "pipe")


def test_the_command_line_fails_on_a_bad_index(c, tmp_path):
    recorder = c.record()
    rows = recorder.gather(np.ones(4, np.float32), recorder.input("ids", 2, np.int32))
    recorder.finish(rows=rows).save(tmp_path / "p.safetensors")
    np.save(tmp_path / "ids.npy", np.int32([3, 4]))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        cli("run", tmp_path / "p.safetensors", f"ids={tmp_path}/ids.npy", "-o", tmp_path / "out.safetensors")
    assert b"1 index was out of range" in failure.value.stderr
    assert not (tmp_path / "out.safetensors").exists()


def test_the_manuals_examples_run(start_daemon, monkeypatch, tmp_path):
    monkeypatch.setenv("CKTILE_SERVER", start_daemon().address)  # they leave names behind
    manual = (Path(__file__).parents[3] / "docs/programs.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert blocks
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True, cwd=tmp_path)


def test_operators_on_weights_alone_run_at_once_and_the_recorders_methods_in_each_run(c):
    w, r = c.zeros(2), c.record()
    w += 1
    baked, live = w * 2, r.map("a * 2", w)
    r.map("a + 1", w, out=w)
    r.map("5", out=w[0])
    program = r.finish(baked=baked, live=live)
    assert w.numpy().tolist() == [1, 1]
    program()
    assert [np.asarray(each).tolist() for each in (*program(), w)] == [[2, 2], [10, 4], [5, 3]]


def identity(c, shape, dtype):
    r = c.record()
    return r.finish(y=r.input("x", shape, dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.int8])
def test_integers_that_fit_take_an_inputs_type(c, dtype):
    program, least, most = identity(c, 2, dtype), int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    for make in list, tuple, np.array, torch.tensor:
        np.testing.assert_array_equal(program(make([least, most])), dtype([least, most]), strict=True)
        for outside in least - 1, most + 1:
            with pytest.raises(OverflowError, match=f'"x": {outside} does not fit'):
                program(make([0, outside]))
    assert isinstance(program(torch.tensor([1, 2])), torch.Tensor)
    assert program(np.uint64([1, 2])).tolist() == [1, 2]
    for single in 7, np.int64(7), torch.tensor(7):
        assert identity(c, (), dtype)(single) == 7
    with pytest.raises(OverflowError, match='"x"'):
        program([0, 2**70])


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16"])
def test_python_numbers_take_an_inputs_type(c, dtype):
    assert identity(c, (), dtype)(2.5) == 2.5
    assert identity(c, (), dtype)(2) == 2
    assert identity(c, (1, 2), dtype)([[1, 0.5]]).tolist() == [[1, 0.5]]


def test_an_error_about_an_argument_names_the_parameter(c):
    r = c.record()
    total = r.state("total", 2)
    total += r.input("x", 2)
    program = r.finish(y=r.input("ids", 2, "i32"))
    good = {"total": np.zeros(2, np.float32), "x": [1, 2], "ids": [1, 2]}
    with cktile.connect() as other:
        for name, value, words in (
            ("ids", [1, 2.5], "integers, not float64"),
            ("ids", np.ones(2), "given f64"),
            ("ids", np.ma.array([1, 2], mask=True), "mask"),
            ("ids", [[1], [1, 2]], "inhomogeneous"),
            ("ids", [1, 2, 3], r"given i32 \[3\]"),
            ("x", np.arange(2), "no type int64"),
            ("x", ["1", "2"], "no type str"),
            ("x", None, "no type object"),
            ("x", True, "bool"),
            ("x", other.zeros(2), "another client"),
            ("total", np.zeros(2, ">f4"), "it must be aligned"),
            ("total", [1.0, 2.0], "it must be an array"),
            ("y", np.broadcast_to(np.int32(0), 2), "it is read-only"),
            ("y", np.zeros(2, np.int64), "no type int64"),
        ):
            with pytest.raises((TypeError, ValueError), match=f'"{name}": .*{words}'):
                program(**good | {name: value})
    assert not good["total"].any()
    with pytest.raises(TypeError, match='"best": .* not Best'):
        (r := c.record()).finish(best=r.top_k(r.input("x", 2), 1))


def test_every_keyword_of_a_call_is_a_parameter(c):
    r = c.record()
    program = r.finish(self=r.input("deadline", ()) + r.input("inputs", ()))
    out = np.zeros((), np.float32)
    assert program.with_options(deadline=60)(deadline=1, inputs=2, self=out) is out and out == 3
    assert program.submit(deadline=3, inputs=4).result() == 7
    with pytest.raises(TypeError, match="with_options"):
        identity(c, (), "f32")(1, deadline=60)


def test_a_deadline_ends_a_run_and_leaves_the_first_program_without_one(c):
    r = c.record()
    x = r.input("x", (1024, 1024))
    for _ in range(1000):
        x = x @ x
    program, x = r.finish(y=x), c.zeros(x.shape)
    with pytest.raises(cktile.DeadlineExceededError):
        program.with_options(deadline=0.001)(x)
    assert program._options is None


def test_a_missing_file_is_not_found(c, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        c.load_program(tmp_path / "absent")
    assert isinstance(caught.value, cktile.NotFoundError) and caught.value.status == "NOT_FOUND"
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(tmp_path / "absent"))
