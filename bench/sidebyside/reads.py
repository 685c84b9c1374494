"""Fetch and ListOffsets for partition 0, as bare frames."""

import struct
from typing import NamedTuple

from harness import wire
from sidebyside.workloads import LostDataError

FETCH, LIST_OFFSETS = 1, 2
CONSUMER = -1


class Batch(NamedTuple):
    offsets: range
    time: int


def fetch_request(topic: str, offset: int, max_bytes: int = 1, max_wait_ms: int = 0) -> bytes:
    min_bytes, isolation = 1, 0
    head = struct.pack(">iiiib", CONSUMER, max_wait_ms, min_bytes, max_bytes, isolation)
    entry = struct.pack(">iqi", 0, offset, max_bytes)
    return wire.frame(FETCH, 4, head + wire.one_topic(topic, [entry]))


def fetched(topic: str, reply: wire.Reply) -> Batch:
    """The first batch."""
    at = 4 + len(wire.one_topic(topic, []))
    error, size = struct.unpack_from(">4xh20xi", reply.body, at)
    if error or not size:
        raise LostDataError(f"a fetch was answered with error {error} and {size} bytes")
    base, last_delta, time = struct.unpack_from(">q15xi8xq", reply.body, at + 30)
    return Batch(range(base, base + last_delta + 1), time)


def time_request(topic: str, timestamp: int) -> bytes:
    entry = struct.pack(">iq", 0, timestamp)
    return wire.frame(LIST_OFFSETS, 1, struct.pack(">i", CONSUMER) + wire.one_topic(topic, [entry]))


def found_time(reply: wire.Reply) -> int:
    """The time of the record that was found."""
    ((_, error, timestamp),) = wire.entries_of_one_topic(reply.body, struct.Struct(">ihq8x"))
    if error:
        raise LostDataError(f"a lookup was answered with error {error}")
    return timestamp
