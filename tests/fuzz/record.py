"""record.py PORT_FILE DAEMON FOLDER: passes connections on to a daemon's socket, and keeps what each side sent.

The files are FOLDER/requests/N and FOLDER/replies/N, the latter without the Welcome. An empty connection ends it.
"""

import itertools
import socket
import struct
import sys
import threading
from pathlib import Path


def relay(source, target, kept):
    try:
        while data := source.recv(1 << 16):
            kept += data
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        pass  # the other side has gone


port_file, daemon_path, folder = sys.argv[1:]
with socket.create_server(("127.0.0.1", 0)) as listener:
    Path(port_file).write_text(str(listener.getsockname()[1]))
    listener.settimeout(60)
    for number in itertools.count():
        requests, replies = bytearray(), bytearray()
        with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(daemon_path)
            back = threading.Thread(target=relay, args=(daemon, client, replies))
            back.start()
            relay(client, daemon, requests)
            back.join()
        if not requests:
            break
        Path(folder, "requests", str(number)).write_bytes(requests)
        Path(folder, "replies", str(number)).write_bytes(replies[12 + struct.unpack_from("<I", replies, 4)[0] :])
