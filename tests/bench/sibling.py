"""What the scripts share that time rows for bench-table: a daemon of their own, and the form of their answer."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


def library_of(build: Path) -> str:
    return str(build.resolve() / ".libs/libcktile.so.0")


@contextlib.contextmanager
def new_daemon(build: Path, *options: str) -> Iterator[str]:
    """Gives its address."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/socket"
        command = [str(build.resolve() / "cktiled"), "--listen", address, *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                if not any("ready" in line for line in daemon.stderr or ()):
                    sys.exit("the daemon did not start")
                yield address
            finally:
                daemon.terminate()


def case(name: str, kernel: str, ours: float, peer: float) -> Entry:
    """From seconds."""
    return {"name": name, "kernel": kernel, "ours_us": 1e6 * ours, "peer": "PyTorch", "peer_us": 1e6 * peer}


def row(name: str, cases: list[Entry], must: float, aim: float, least: float = 0) -> Entry:
    """`must` and `aim` are for the cases' geometric mean, and `least` for each."""
    return {"name": name, "must": must, "aim": aim, "least": least, "cases": cases}
