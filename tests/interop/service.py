"""A private cktiled, and cktile-cli calls to it, for scripts that run apart from `make check`."""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Service:
    programs: Path
    folder: Path  # for scratch files; it goes with the daemon
    daemon_pid: int = 0

    @property
    def address(self) -> str:
        return f"unix:{self.folder}/socket"

    def command(self, *words: object) -> list[str]:
        return [str(self.programs / "cktile-cli"), "--server", self.address, *map(str, words)]

    def run(self, *words: object) -> str:
        return subprocess.run(self.command(*words), check=True, stdout=subprocess.PIPE, text=True).stdout

    def report(self, *words: object) -> dict[str, Any]:
        return dict(json.loads(self.run(*words, "--json")))

    def clocks(self) -> tuple[float, float]:
        """Wall seconds, and the CPU seconds of this script, its ended children and the daemon."""
        fields = Path(f"/proc/{self.daemon_pid}/stat").read_text().rpartition(")")[2].split()
        daemon = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return time.perf_counter(), sum(os.times()[:4]) + daemon

    def elapsed(self, start: tuple[float, float]) -> tuple[float, float]:
        wall, cpu = self.clocks()
        return wall - start[0], cpu - start[1]


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "--programs", type=Path, default="build", help="the folder with cktiled and cktile-cli"
    )
    result.add_argument("--device", default="cpu", help="the daemon's --device")
    return result


@contextlib.contextmanager
def serve(options: argparse.Namespace) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(prefix="cktile") as folder:
        service = Service(options.programs.resolve(), Path(folder))
        log = service.folder / "daemon.log"
        command = [f"{service.programs}/cktiled", "--listen", service.address, "--device", options.device]
        with log.open("w") as stream, subprocess.Popen(command, stderr=stream) as daemon:
            service.daemon_pid = daemon.pid
            try:
                while "ready" not in log.read_text():
                    if daemon.poll() is not None:
                        raise SystemExit(f"cktiled did not start:\n{log.read_text()}")
                    time.sleep(0.02)
                yield service
            finally:
                daemon.terminate()
