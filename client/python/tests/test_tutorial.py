"""The code of the tutorial and of the README, on a tiny model in place of the one that they download."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import BUILD, wait_until
from test_model import make_model

TOP = Path(__file__).parents[3]


def blocks_of(page):
    return re.findall(r"```(sh|python)\n(.*?)```", (TOP / page).read_text(), re.DOTALL)


@pytest.fixture
def session(tmp_path, monkeypatch):
    """A user's shell, whose default socket is in a folder of the test's."""
    monkeypatch.chdir(tmp_path)
    make_model("smol")
    with tempfile.TemporaryDirectory(prefix="ck") as runtime:
        monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
        monkeypatch.setenv("CKTILE_SERVER", f"unix:{runtime}/cktile.sock")
        if BUILD:
            monkeypatch.setenv("PATH", BUILD, prepend=os.pathsep)
        yield Path(runtime)


def test_the_tutorial_and_the_readme_run(session, capsys):
    (_, setup), (_, start), *steps = blocks_of("docs/tutorial.md")
    assert "--local-dir smol" in setup
    steps += [block for block in blocks_of("README.md") if block[0] == "python"]
    command = start.strip().removesuffix("&").split()
    daemon, names = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command]), {}
    try:
        wait_until((session / "cktile.sock").exists)
        for language, code in steps:
            if language == "python":
                exec(code, names)  # noqa: S102
            else:
                subprocess.run(["sh", "-ec", code], check=True)
    finally:
        daemon.terminate()
        daemon.wait()
    prompt = names["tokenizer"].decode(names["prompt"]["input_ids"][0])
    assert capsys.readouterr().out.count(prompt) == 2
    assert Path("out.safetensors").exists()
