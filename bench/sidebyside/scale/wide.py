"""Requests that name thousands of partitions. No client library comes between."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from harness import batches, replicas, wire
from harness.broker import Broker
from harness.clients.base import Record
from harness.process import PATIENCE, wait_until
from sidebyside.workloads import LostDataError

# A topic, and a partition of it.
Place = tuple[str, int]
Leaders = dict[Place, int]

TOPIC_WIDTH = 1000
LONG = 1800
MOST_UNANSWERED = 8
_CREATE_TOPICS, _DELETE_TOPICS, _DELETE_RECORDS, _INCREMENTAL_ALTER_CONFIGS = 19, 20, 21, 44
_TOPIC_RESOURCE = 2
_TIMEOUT = struct.pack(">i", PATIENCE * 1000)
_REQUEST_TIMED_OUT = 7


def scaled(count: int, mib: int) -> int:
    return max(1, count * mib // 1024)


def array(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return struct.pack(">i", len(listed)) + b"".join(listed)


def create(
    connection: wire.Connection, names: Sequence[str], width: int, on: int | Sequence[int]
) -> None:
    """`on` is a replication factor, or the nodes of every partition."""
    if isinstance(on, int):
        shape = struct.pack(">ih", width, on) + array([])
    else:
        nodes = array(struct.pack(">i", node) for node in on)
        shape = struct.pack(">ih", -1, -1) + array(
            struct.pack(">i", n) + nodes for n in range(width)
        )
    body = array(wire.string(name) + shape + array([]) for name in names) + _TIMEOUT + b"\0"
    fields = replicas.Fields(connection.call(wire.frame(_CREATE_TOPICS, 2, body)).body)
    fields.take("i")
    for _ in range(fields.take("i")):
        name, error, message = fields.string(), fields.take("h"), fields.string()
        _require(error in (0, _REQUEST_TIMED_OUT), f"creating {name}: {error} {message}")


def create_many(broker: Broker, count: int, name: str = "many") -> list[Place]:
    """So many partitions, in topics of a thousand, with the default number of replicas."""
    places = [(f"{name}-{n // TOPIC_WIDTH}", n % TOPIC_WIDTH) for n in range(count)]
    with wire.Connection(broker.address) as connection:
        for topic, indexes in _by_topic(places).items():
            create(connection, [topic], len(indexes), broker.REPLICAS)
    return places


def delete(connection: wire.Connection, names: Sequence[str]) -> None:
    body = array(map(wire.string, names)) + _TIMEOUT
    fields = replicas.Fields(connection.call(wire.frame(_DELETE_TOPICS, 1, body)).body)
    fields.take("i")
    for _ in range(fields.take("i")):
        name, error = fields.string(), fields.take("h")
        _require(error == 0, f"deleting {name}: {error}")


def set_config(connection: wire.Connection, topic: str, name: str, value: object) -> None:
    change = wire.string(name) + b"\0" + wire.string(str(value))
    body = array([bytes([_TOPIC_RESOURCE]) + wire.string(topic) + array([change])]) + b"\0"
    reply = connection.call(wire.frame(_INCREMENTAL_ALTER_CONFIGS, 0, body))
    _require(struct.unpack_from(">8xh", reply.body) == (0,), f"{name} was not set")


def trim(connection: wire.Connection, topic: str, width: int, start: int) -> None:
    entries = [struct.pack(">iq", index, start) for index in range(width)]
    request = wire.frame(_DELETE_RECORDS, 0, wire.one_topic(topic, entries) + _TIMEOUT)
    answers = wire.entries_of_one_topic(connection.call(request).body[4:], struct.Struct(">iqh"))
    outcomes = [(offset, error) for _, offset, error in answers]
    _require(outcomes == width * [(start, 0)], f"DeleteRecords was answered with {set(outcomes)}")


def leaders(node: Broker, places: Iterable[Place]) -> Leaders:
    """As `node` has them. A partition without one has -1."""
    found = replicas.views(node, list(_by_topic(places)))
    return {place: view.leader for place, view in found.items()}


def write(
    broker: Broker, asked: Broker, places: Sequence[Place], acks: int = -1
) -> dict[Place, int]:
    """Writes a record to each partition, at the leader that `asked` names. Returns offsets."""
    offsets: dict[Place, int] = {}
    batch = batches.encode([Record(None, b"x" * 100)])

    def have_all_taken_one() -> bool:
        rest = [place for place in places if place not in offsets]
        known, by_leader = leaders(asked, rest), defaultdict(list)
        for place in rest:
            by_leader[known.get(place, -1)].append(place)
        by_leader.pop(-1, None)
        with ExitStack() as stack:
            sent = []
            for leader, led in by_leader.items():
                try:
                    connection = stack.enter_context(wire.Connection(broker.addresses[leader]))
                except ConnectionError:
                    continue
                for topic, indexes in _by_topic(led).items():
                    connection.send(
                        wire.produce_request(topic, dict.fromkeys(indexes, batch), acks=acks)
                    )
                    sent.append((topic, connection))
                    if len(sent) > MOST_UNANSWERED:
                        take_reply(*sent.pop(0))
            for each in sent:
                take_reply(*each)
        return len(offsets) == len(places)

    def take_reply(topic: str, connection: wire.Connection) -> None:
        replies = wire.produced(connection.receive())
        offsets.update({(topic, r.partition): r.base_offset for r in replies if not r.error})

    wait_until(have_all_taken_one, "every partition has taken a write", LONG)
    return offsets


def _by_topic(places: Iterable[Place]) -> dict[str, list[int]]:
    indexes = defaultdict(list)
    for topic, index in places:
        indexes[topic].append(index)
    return indexes


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise LostDataError(failure)
