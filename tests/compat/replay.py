"""Replays the requests of version 1 against a daemon: replay.py SOCKET SCHEMA

It speaks by version1.schema alone, the compiled cktile.proto of that version, so its frames are those of a client
that was built then. SCHEMA is today's, which must still hold all that the old one does.
"""

import fcntl
import mmap
import os
import socket
import struct
import sys
import tomllib
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

HERE = Path(__file__).parent
FORMATS = {"f64": "d", "f32": "f", "f16": "e", "i32": "i", "i8": "b"}
SHARED_BYTES = 4096


def read_schema(path):
    (schema,) = descriptor_pb2.FileDescriptorSet.FromString(Path(path).read_bytes()).file
    return schema


def facts(schema):
    """What the wire depends on, and the names that generated code does."""
    for message in schema.message_type:
        for field in message.field:
            oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
            yield (
                f"{message.name}.{field.name}",
                field.number,
                field.label,
                field.type,
                field.type_name,
                oneof,
            )
    for enum in schema.enum_type:
        for value in enum.value:
            yield value.name, value.number


def encode(text):
    """Bytes from "TYPE VALUE...", where a comma starts another type. Types that struct lacks go as hex."""
    data = b""
    for kind, *values in (part.split() for part in text.split(",") if part):
        if kind == "hex":
            data += bytes.fromhex("".join(values))
        else:
            numbers = map(int if kind[0] == "i" else float, values)
            data += struct.pack(f"<{len(values)}{FORMATS[kind]}", *numbers)
    return data


def holds(message, expected):
    """Whether each field that is set in `expected` is the same in `message`."""
    for field, value in expected.ListFields():
        got = getattr(message, field.name)
        if not field.message_type:
            same = got == value
        elif hasattr(value, "ListFields"):
            same = message.HasField(field.name) and holds(got, value)
        else:
            same = all(any(holds(each, wanted) for each in got) for wanted in value)
        if not same:
            return False
    return True


def fields_in(message):
    for field, value in message.ListFields():
        yield field.full_name
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from fields_in(each)


def fields_under(descriptor):
    for field in descriptor.fields:
        yield field.full_name
        if field.message_type:
            yield from fields_under(field.message_type)


def runs(region):
    starts = (region.offset + row * region.pitch for row in range(region.rows))
    return [slice(start, start + region.row_bytes) for start in starts]


class Replay:
    def __init__(self, path, schema):
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(schema.SerializeToString())
        # Protobuf 4.22 replaced the factory object with a function.
        make = (
            getattr(message_factory, "GetMessageClass", None)
            or message_factory.MessageFactory(pool).GetPrototype
        )
        self.request, self.reply, self.done = (
            make(pool.FindMessageTypeByName(f"ckwire.{name}"))
            for name in ("ClientMessage", "ServerMessage", "Done")
        )
        self.unsent = set(fields_under(self.request.DESCRIPTOR))
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(path)
        self.replies = self.socket.makefile("rb")
        self.memfd = os.memfd_create("replay", os.MFD_ALLOW_SEALING)
        os.ftruncate(self.memfd, SHARED_BYTES)
        fcntl.fcntl(self.memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        self.shared = mmap.mmap(self.memfd, SHARED_BYTES)

    def send(self, request, payload=b""):
        self.unsent -= set(fields_in(request))
        message = request.SerializeToString()
        frame = struct.pack("<4sII", b"CKTL", len(message), len(payload)) + message + payload
        if request.HasField("share"):
            socket.send_fds(self.socket, [frame], [self.memfd])
        else:
            self.socket.sendall(frame)

    def receive(self):
        magic, message_bytes, payload_bytes = struct.unpack("<4sII", self.replies.read(12))
        assert magic == b"CKTL"
        return self.reply.FromString(self.replies.read(message_bytes)), self.replies.read(payload_bytes)

    def answer(self, reply, record):
        if record.get("cancel"):
            self.send(text_format.Parse("cancel {}", self.request(id=reply.id)))
        elif "streamed" in record:
            region = reply.need.region
            plane = encode(record["streamed"][str(region.slot)][region.plane])
            data = b"".join(plane[run] for run in runs(region))
            for position in range(0, len(data), 5):
                request = self.request(id=reply.id, data={"need": reply.need.need, "position": position})
                self.send(request, data[position : position + 5])

    def play(self, number, record):
        before = encode(record.get("shared", ""))
        self.shared[: len(before)] = before
        self.send(
            text_format.Parse(record["send"], self.request(id=number)), encode(record.get("payload", ""))
        )
        outputs = {}
        while True:
            reply, payload = self.receive()
            assert reply.id == number, reply
            if reply.HasField("done"):
                break
            if reply.HasField("need"):
                self.answer(reply, record)
            elif reply.chunk.HasField("region"):
                region = reply.chunk.region
                places = (at for run in runs(region) for at in range(run.start, run.stop))
                outputs.setdefault((region.slot, region.plane), {}).update(zip(places, payload, strict=True))

        done = text_format.Parse(record.get("done", ""), self.done())
        assert reply.done.status == done.status and holds(reply.done, done), reply.done
        expected = {
            (int(slot), plane): dict(enumerate(encode(text)))
            for slot, planes in record.get("outputs", {}).items()
            for plane, text in enumerate(planes)
        }
        assert outputs == expected, {
            key: bytes(got[at] for at in sorted(got)).hex() for key, got in outputs.items()
        }
        after = encode(record.get("shared_after", ""))
        assert self.shared[: len(after)] == after, self.shared[: len(after)].hex()


def main():
    old = read_schema(HERE / "version1.schema")
    lost = sorted(fact[0] for fact in set(facts(old)) - set(facts(read_schema(sys.argv[2]))))
    assert not lost, f"cktile.proto has changed or lost {lost}"

    replay = Replay(sys.argv[1], old)
    records = tomllib.loads((HERE / "version1.toml").read_text())
    for number, (name, record) in enumerate(records.items(), 1):
        print(name, flush=True)
        replay.play(number, record)
    assert not replay.unsent, f"no record uses {sorted(replay.unsent)}"


if __name__ == "__main__":
    main()
