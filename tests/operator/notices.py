"""Stands where a service manager does: binds a notification socket, and prints each line sent to it."""

import socket
import sys

with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
    notices.bind(sys.argv[1])
    notices.settimeout(120)
    while True:
        message = notices.recv(4096).decode()
        print(message, flush=True)
        if "STOPPING=1" in message:
            break
