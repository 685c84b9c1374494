"""Just enough of the Kafka protocol for the checks that must know every byte on a connection."""

import socket
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from harness import batches
from harness.clients.base import Record
from harness.process import PATIENCE

PRODUCE = 0
API_VERSIONS = 18

STORAGE_ERROR = 56
# As many requests as an idempotent producer may leave unanswered.
IN_FLIGHT = 5

# A partition's index, error and base offset in a Produce reply.
_PRODUCED = struct.Struct(">ihq16x")


class Reply(NamedTuple):
    body: bytes
    # How many bytes the broker had sent on the connection before this reply.
    stream_position: int


class ProduceReply(NamedTuple):
    """What a reply says of one partition."""

    partition: int
    error: int
    base_offset: int
    stream_position: int


class Connection:
    def __init__(self, address: str, source: str = "") -> None:
        """`source` is the local IP address to connect from."""
        host, port = address.rsplit(":", 1)
        local = (source, 0) if source else None
        self._socket = socket.create_connection((host, int(port)), PATIENCE, local)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._received = 0
        self.local_port: int = self._socket.getsockname()[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replies.close()
        self._socket.close()

    def api_versions(self) -> None:
        (error,) = struct.unpack_from(">h", self.call(frame(API_VERSIONS, 0, b"")).body)
        if error:
            raise ValueError(f"ApiVersions was answered with error {error}")

    def produce(
        self, topic: str, values: Sequence[bytes], partitions: Sequence[int] = (0,)
    ) -> list[ProduceReply]:
        """Sends a request for each value, to all `partitions`, and only then reads the replies."""
        encoded = (batches.encode([Record(None, value)]) for value in values)
        requests = (produce_request(topic, dict.fromkeys(partitions, batch)) for batch in encoded)
        self._socket.sendall(b"".join(requests))
        return [each for _ in values for each in produced(self.receive())]

    def send(self, request: bytes) -> None:
        self._socket.sendall(request)

    def call(self, request: bytes) -> Reply:
        self._socket.sendall(request)
        return self.receive()

    def pipeline(self, requests: Iterable[bytes]) -> Iterator[Reply]:
        """The replies, in order. A request is taken only when fewer than `IN_FLIGHT` wait."""
        waiting = 0
        for request in requests:
            self._socket.sendall(request)
            waiting += 1
            if waiting == IN_FLIGHT:
                yield self.receive()
                waiting -= 1
        for _ in range(waiting):
            yield self.receive()

    def receive(self) -> Reply:
        position = self._received
        size, _correlation_id = struct.unpack(">ii", self._read(8))
        return Reply(self._read(size - 4), position)

    def _read(self, count: int) -> bytes:
        data = self._replies.read(count)
        if len(data) < count:
            raise ConnectionError("the broker closed the connection")
        self._received += count
        return data


def produce_request(
    topic: str,
    by_partition: Mapping[int, bytes],
    transactional_id: str | None = None,
    acks: int = -1,
) -> bytes:
    timeout_ms = PATIENCE * 1000
    entries = [struct.pack(">ii", index, len(data)) + data for index, data in by_partition.items()]
    head = string(transactional_id) + struct.pack(">hi", acks, timeout_ms)
    return frame(PRODUCE, 7, head + one_topic(topic, entries))


def produced(reply: Reply) -> list[ProduceReply]:
    entries = entries_of_one_topic(reply.body, _PRODUCED)
    return [ProduceReply(*entry, reply.stream_position) for entry in entries]


def frame(api_key: int, version: int, body: bytes) -> bytes:
    correlation_id = 0
    header = struct.pack(">hhi", api_key, version, correlation_id) + string("harness")
    return struct.pack(">i", len(header) + len(body)) + header + body


def string(text: str | None) -> bytes:
    if text is None:
        return struct.pack(">h", -1)
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded


def one_topic(topic: str, entries: Sequence[bytes]) -> bytes:
    """An array of one topic, with an entry for each of some partitions."""
    return b"".join(
        [struct.pack(">i", 1), string(topic), struct.pack(">i", len(entries)), *entries]
    )


def entries_of_one_topic(body: bytes, entry: struct.Struct) -> Iterator[tuple[int, int, int]]:
    """Reads what `one_topic` writes. Each entry must be a partition, an error and an offset."""
    (name_length,) = struct.unpack_from(">h", body, 4)
    (count,) = struct.unpack_from(">i", body, 6 + name_length)
    start = 10 + name_length
    return entry.iter_unpack(body[start : start + count * entry.size])
