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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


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
        health = free_port()
        settings = [f"tls_key={key}", f"tls_certificate={certificate}", f"tokens={tokens}"]
        settings.append(f"metrics=tcp:127.0.0.1:{health}")
        daemons.append(start_daemon(*(f"--set={each}" for each in settings), listen="tls:127.0.0.1:0"))
        ours = f"{daemons[-1].address.removeprefix('tls:')} check port {health}"
        config = config.replace(f"gpu{number}.example.com:7433 check port 7434", ours)
        with connect(daemons[-1].address) as c:
            c.name(c.put([float(number)]), "which")
    front = f"127.0.0.1:{free_port()}"
    config = config.replace("bind :7433", f"bind {front}")
    assert "example.com" not in config and ":7433" not in config
    (tmp_path / "haproxy.cfg").write_text(config)

    log = tmp_path / "haproxy.log"
    command = ["haproxy", "-db", "-f", tmp_path / "haproxy.cfg"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as haproxy:
        try:
            wait_until(lambda: is_listening(front) or haproxy.poll())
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


def is_listening(address):
    """Without a connection, which would count in the balance."""
    return f"0100007F:{int(address.split(':')[1]):04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
