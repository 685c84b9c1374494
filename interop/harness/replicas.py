"""Where a partition's replicas are, and what each node says of them. Any node may be down."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from confluent_kafka.admin import AdminClient, ResourceType
from confluent_kafka.cimpl import NewTopic

from harness import calls, segments, topics, wire
from harness.broker import Broker, Settings
from harness.cluster import Cluster
from harness.process import PATIENCE, wait_until

_METADATA, _DESCRIBE_CONFIGS, _INCREMENTAL_ALTER_CONFIGS = 3, 32, 44
_DESCRIBE_TOPIC_PARTITIONS = 75
_CLIENT_METRICS = 16


class View(NamedTuple):
    """One node's metadata about one partition, which is partition 0 unless another is named."""

    live: set[int]
    # -1 if it has none.
    leader: int
    isr: set[int]


def create(cluster: Cluster, replicas: Sequence[int], config: Settings | None = None) -> str:
    """A new topic of one partition on these nodes, once the first of them leads it."""
    name = topics.unused_name()
    strings = {key: str(value) for key, value in (config or {}).items()}
    topic = NewTopic(name, 1, replica_assignment=[list(replicas)], config=strings)
    with admin(cluster) as client:
        client.create_topics([topic])[name].result(PATIENCE)
    for id_ in replicas:
        await_leader(cluster.nodes[id_], name, replicas[0])
    leader = cluster.nodes[replicas[0]]
    wait_until(lambda: latest_offset(leader, name)[0] == 0, f"{name} is served")
    return name


def placement(cluster: Cluster, topic: str) -> list[list[int]]:
    """The replicas of each partition."""
    with admin(cluster) as client:
        partitions = client.list_topics(topic, timeout=PATIENCE).topics[topic].partitions
    return [partitions[index].replicas for index in sorted(partitions)]


def view(node: Broker, topic: str) -> View:
    live, found = _metadata(node, [topic])
    return found.get((topic, 0), View(live, -1, set()))


def views(node: Broker, names: Sequence[str]) -> dict[tuple[str, int], View]:
    """Of every partition of these topics."""
    return _metadata(node, names)[1]


def _metadata(node: Broker, names: Sequence[str]) -> tuple[set[int], dict[tuple[str, int], View]]:
    asked = struct.pack(">i", len(names)) + b"".join(map(wire.string, names))
    fields = _ask(node, wire.frame(_METADATA, 4, asked + b"\0"))
    fields.take("i")
    live, found = set(), {}
    for _ in range(fields.take("i")):
        live.add(fields.take("i"))
        _host, _port, _rack = fields.string(), fields.take("i"), fields.string()
    _cluster, _controller = fields.string(), fields.take("i")
    for _ in range(fields.take("i")):
        _error, name, _is_internal = fields.take("h"), fields.string(), fields.take("b")
        for _ in range(fields.take("i")):
            _error, index, leader = fields.several("hii")
            _replicas, isr = fields.numbers(), fields.numbers()
            found[name, index] = View(live, leader, set(isr))
    return live, found


def complete(node: Broker, topic: str, index: int) -> set[int]:
    """The ISR and the ELR. A node leaves replicas out of the ISR if it knows them offline."""
    name = bytes([len(topic) + 1]) + topic.encode()
    one_from_cursor = struct.pack(">ib", 1, 1) + name + struct.pack(">ib", index, 0)
    asked = b"\0\2" + name + b"\0" + one_from_cursor + b"\0"
    fields = _ask(node, wire.frame(_DESCRIBE_TOPIC_PARTITIONS, 0, asked))
    error, partitions = fields.several(f"6xh{len(name) + 17}xb14x")
    assert (error, partitions - 1) == (0, 1)
    _replicas, isr, elr = (fields.several(f"{fields.take('b') - 1}i") for _ in range(3))
    return {*isr, *elr}


def await_leader(node: Broker, topic: str, leader: int) -> None:
    wait_until(lambda: view(node, topic).leader == leader, f"node {leader} leads {topic}")


def latest_offset(node: Broker, topic: str) -> tuple[int, int]:
    """Of partition 0, with the error before it."""
    consumer, latest = struct.pack(">i", -1), struct.pack(">iq", 0, -1)
    request = wire.frame(calls.LIST_OFFSETS, 1, consumer + wire.one_topic(topic, [latest]))
    with wire.Connection(node.address) as connection:
        body = connection.call(request).body
    ((_, error, offset),) = wire.entries_of_one_topic(body, struct.Struct(">ih8xq"))
    return error, offset


def count_on_disk(node: Broker, topic: str) -> int:
    """The records in this node's segments of partition 0."""
    return sum(batch.count for batch in segments.batches(node.partition_dir(topic)))


def config(node: Broker, topic: str, name: str) -> str:
    """What this very node says is in force."""
    resource = struct.pack(">ib", 1, ResourceType.TOPIC.value) + wire.string(topic)
    names_without_synonyms = struct.pack(">i", 1) + wire.string(name) + b"\0"
    fields = _ask(node, wire.frame(_DESCRIBE_CONFIGS, 1, resource + names_without_synonyms))
    _throttle, _results = fields.take("i"), fields.take("i")
    if error := fields.take("h"):
        raise calls.RefusedError(f"DescribeConfigs of {topic}", [error])
    _message, _kind, _topic = fields.string(), fields.take("b"), fields.string()
    _configs, _name = fields.take("i"), fields.string()
    return fields.string()


def outgrow_the_metadata_log(node: Broker) -> None:
    """Makes 1 MiB of changes, which is more than a small cluster keeps behind its snapshot."""
    resource = struct.pack(">ib", 1, _CLIENT_METRICS) + wire.string("filler")
    made = 0

    def has_made_enough() -> bool:
        nonlocal made
        value = wire.string(f"{made:04}" * 1000)
        one_set = struct.pack(">i", 1) + wire.string("metrics") + b"\0" + value + b"\0"
        fields = _ask(node, wire.frame(_INCREMENTAL_ALTER_CONFIGS, 0, resource + one_set))
        _throttle, _results = fields.take("i"), fields.take("i")
        made += fields.take("h") == 0
        return made == 256

    wait_until(has_made_enough, "the metadata has changed often")


def admin(cluster: Cluster) -> AdminClient:
    """Use it in `with`."""
    return AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 2})


class Fields:
    """Reads a reply from its start."""

    def __init__(self, body: bytes) -> None:
        self._body, self._at = body, 0

    def several(self, kinds: str) -> tuple[int, ...]:
        numbers = struct.unpack_from(f">{kinds}", self._body, self._at)
        self._at += struct.calcsize(f">{kinds}")
        return numbers

    def take(self, kind: str) -> int:
        return self.several(kind)[0]

    def numbers(self) -> list[int]:
        return list(self.several(f"{self.take('i')}i"))

    def string(self) -> str:
        """Null is empty."""
        size = max(self.take("h"), 0)
        self._at += size
        return self._body[self._at - size : self._at].decode()


def _ask(node: Broker, request: bytes) -> Fields:
    with wire.Connection(node.address) as connection:
        return Fields(connection.call(request).body)
