"""The HAProxy configuration of docs/cluster.md, with its addresses moved to loopback."""

import re
import socket
import subprocess
from pathlib import Path

import cktile
import pytest
from conftest import wait_until

MANUAL = Path(__file__).parents[3] / "docs/cluster.md"
TOKEN = "t" * 48


def test_connections_are_spread_and_a_dead_daemon_is_left_out(start_daemon, tmp_path):
    key, certificate, tokens = (tmp_path / name for name in ("key.pem", "certificate.pem", "tokens"))
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=cktile -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tokens.write_text(f"alice {TOKEN}\n")
    tokens.chmod(0o600)

    def connect(address):
        return cktile.connect(address, token=TOKEN, ca_file=certificate)

    config, daemons = re.search(r"```haproxy\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], []
    for number in 1, 2:
        settings = [f"tls_key={key}", f"tls_certificate={certificate}", f"tokens={tokens}"]
        settings.append("metrics=tcp:127.0.0.1:0")
        daemons.append(start_daemon(*(f"--set={each}" for each in settings), listen="tls:127.0.0.1:0"))
        health = re.search(r"metrics on tcp:127.0.0.1:(\d+)", daemons[-1].log.read_text())[1]
        ours = f"{daemons[-1].address.removeprefix('tls:')} check port {health}"
        config = config.replace(f"gpu{number}.example.com:7433 check port 7434", ours)
        with connect(daemons[-1].address) as c:
            c.name(c.put([float(number)]), "which")
    listener = socket.create_server(("127.0.0.1", 0))
    front, descriptor = f"127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
    config = config.replace("bind :7433", f"bind fd@{descriptor}")
    assert "example.com" not in config and ":7433" not in config
    (tmp_path / "haproxy.cfg").write_text(config)

    log = tmp_path / "haproxy.log"
    command = ["haproxy", "-db", "-f", tmp_path / "haproxy.cfg"]
    with listener, log.open("w") as output:
        haproxy = subprocess.Popen(command, stdout=output, stderr=output, pass_fds=[descriptor])
    with haproxy:
        try:
            clients = [connect(f"tls:{front}") for _ in range(4)]
            tensors = {float(t): t for t in (c.open("which") for c in clients)}
            assert sorted(float(c.open("which") @ [10.0]) for c in clients) == [10, 10, 20, 20]

            daemons[0].kill()
            with pytest.raises(cktile.UnavailableError):
                tensors[1].numpy()
            assert float(tensors[2]) == 2
            assert [float(connect(f"tls:{front}").open("which")) for _ in range(2)] == [2, 2]
            wait_until(lambda: "gpu1 is DOWN" in log.read_text())
            assert "gpu2 is DOWN" not in log.read_text()
        finally:
            haproxy.kill()
