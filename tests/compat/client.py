"""A client from docs/protocol.md and cktile.proto alone. It checks two products: client.py SOCKET"""

import random
import socket
import struct
import sys

import cktile_pb2 as wire

connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
replies = connection.makefile("rb")


def send(payload=b"", **fields):
    message = wire.ClientMessage(**fields).SerializeToString()
    connection.sendall(struct.pack("<4sII", b"CKTL", len(message), len(payload)) + message + payload)


def runs(region):
    starts = (region.offset + row * region.pitch for row in range(region.rows))
    return [slice(start, start + region.row_bytes) for start in starts]


def finish(request, tensors):
    """Serves a request until its Done. `tensors` has the bytes of each slot."""
    while True:
        magic, message_bytes, payload_bytes = struct.unpack("<4sII", replies.read(12))
        assert magic == b"CKTL"
        reply = wire.ServerMessage.FromString(replies.read(message_bytes))
        payload = replies.read(payload_bytes)
        if reply.HasField("done"):
            assert reply.id == request and reply.done.status == wire.STATUS_OK, reply
            return reply.done
        if reply.HasField("need"):
            data = b"".join(tensors[reply.need.region.slot][run] for run in runs(reply.need.region))
            for position in range(0, len(data), welcome.max_payload_bytes):
                piece = data[position : position + welcome.max_payload_bytes]
                send(piece, id=request, data=wire.Data(need=reply.need.need, position=position))
        elif reply.chunk.HasField("region"):
            region = reply.chunk.region
            for row, run in enumerate(runs(region)):
                tensors[region.slot][run] = payload[row * region.row_bytes : (row + 1) * region.row_bytes]


def host(slot, shape, place=None):
    return wire.Operand(host=wire.HostTensor(slot=slot, dtype=wire.DTYPE_F32, shape=shape, data=place))


def check_product(request, m, n, k, streamed):
    a = [random.randint(-8, 8) for _ in range(m * k)]
    b = [random.randint(-8, 8) for _ in range(k * n)]
    tensors = [struct.pack(f"<{m * k}f", *a), struct.pack(f"<{k * n}f", *b), bytearray(4 * m * n)]
    places = [None, None] if streamed else [wire.Place(offset=0), wire.Place(offset=len(tensors[0]))]
    product = wire.Product(a=host(0, [m, k], places[0]), b=host(1, [k, n], places[1]), d=host(2, [m, n]))
    send(b"" if streamed else tensors[0] + tensors[1], id=request, gemm=wire.Gemm(products=[product]))
    done = finish(request, tensors)
    expected = [sum(a[i * k + t] * b[t * n + j] for t in range(k)) for i in range(m) for j in range(n)]
    assert list(struct.unpack(f"<{m * n}f", tensors[2])) == expected, "the product is wrong"
    print(f"{m}x{n}x{k} is right, by {done.kernel}")


random.seed(1)
send(id=1, hello=wire.Hello(version=1))
welcome = finish(1, []).welcome
check_product(2, 3, 5, 7, streamed=False)
check_product(3, 150, 130, 70, streamed=True)
