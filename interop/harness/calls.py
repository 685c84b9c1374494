"""Single requests, for loads that must know what was answered at the moment of a crash.

Each is repeated while the broker says that it is not ready, and never after a lost connection.
"""

import struct
from collections.abc import Callable, Iterable

from harness import wire
from harness.batches import Producer
from harness.process import wait_until

LIST_OFFSETS = 2
FIND_COORDINATOR = 10
INIT_PRODUCER_ID = 22
ADD_PARTITIONS_TO_TXN = 24
END_TXN = 26

# An unknown partition, no leader, another leader, a coordinator that is loading, missing or
# elsewhere, and a transaction that is still ending.
NOT_READY = {3, 5, 6, 14, 15, 16, 51}

_LISTED = struct.Struct(">ih8xq")
_TRANSACTION_TIMEOUT_MS = 600_000


class RefusedError(Exception):
    def __init__(self, what: str, codes: Iterable[int]) -> None:
        self.codes = set(codes)
        super().__init__(f"{what} was answered with errors {sorted(self.codes)}")


def end_offsets(connection: wire.Connection, topic: str, partitions: int) -> list[int]:
    consumer = latest = -1
    entries = [struct.pack(">iq", index, latest) for index in range(partitions)]
    request = wire.frame(
        LIST_OFFSETS, 1, struct.pack(">i", consumer) + wire.one_topic(topic, entries)
    )

    def errors(body: bytes) -> list[int]:
        return [error for _, error, _ in wire.entries_of_one_topic(body, _LISTED)]

    body = _call(connection, f"ListOffsets of {topic}", request, errors)
    return [offset for _, _, offset in sorted(wire.entries_of_one_topic(body, _LISTED))]


def new_producer(connection: wire.Connection, transactional_id: str | None = None) -> Producer:
    """Aborts any transaction that the id has open."""
    name = wire.string(transactional_id)
    if transactional_id:
        # This is what makes Kafka create its topic for transactions.
        _call(
            connection, "FindCoordinator", wire.frame(FIND_COORDINATOR, 1, name + b"\x01"), _error
        )
    request = wire.frame(INIT_PRODUCER_ID, 1, name + struct.pack(">i", _TRANSACTION_TIMEOUT_MS))
    number, epoch = struct.unpack(">6xqh", _call(connection, "InitProducerId", request, _error))
    return Producer(number, epoch, transactional_id)


def add_partitions(
    connection: wire.Connection, producer: Producer, topic: str, partitions: int
) -> None:
    entries = [struct.pack(">i", index) for index in range(partitions)]
    request = wire.frame(ADD_PARTITIONS_TO_TXN, 1, _who(producer) + wire.one_topic(topic, entries))

    def errors(body: bytes) -> list[int]:
        return [error for (error,) in struct.iter_unpack(">4xh", body[-6 * partitions :])]

    _call(connection, "AddPartitionsToTxn", request, errors)


def end_transaction(connection: wire.Connection, producer: Producer, commit: bool) -> None:
    _call(connection, "EndTxn", wire.frame(END_TXN, 1, _who(producer) + bytes([commit])), _error)


def _who(producer: Producer) -> bytes:
    return wire.string(producer.transactional_id) + struct.pack(">qh", producer.id, producer.epoch)


def _error(body: bytes) -> Iterable[int]:
    """Of a reply that begins with its throttle time and its error."""
    return struct.unpack_from(">4xh", body)


def _call(
    connection: wire.Connection, what: str, request: bytes, errors: Callable[[bytes], Iterable[int]]
) -> bytes:
    body = b""

    def accepted() -> bool:
        nonlocal body
        body = connection.call(request).body
        codes = set(errors(body)) - {0}
        if codes - NOT_READY:
            raise RefusedError(what, codes)
        return not codes

    wait_until(accepted, f"{what} is accepted")
    return body
