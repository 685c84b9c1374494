"""Moving the starts and the ends of thousands of logs at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness import calls, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.cluster import IDS, ChiplogCluster, Cluster
from harness.kafka import Kafka
from harness.process import wait_until
from sidebyside import proc
from sidebyside.scale import wide
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

TOPIC = "wide"
# What is written this long after the answer still counts. Kafka's checkpoint files follow by then.
AFTERMATH_SECONDS = 6


def benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        figures: Figures = {}
        for width in _widths(mib):
            _fill(broker, width, [1])
            with (
                _cost(figures, f"{width:,} partitions", broker),
                wire.Connection(broker.address) as to,
            ):
                wide.trim(to, _topic(width), width, 1)
        return figures

    contenders: dict[str, Contender] = {BASELINE: Kafka, "chiplog": Chiplog}
    return Benchmark(
        "One DeleteRecords request", {"mib": mib}, contenders, in_one_turn(measure), True
    )


def replicated_benchmark(mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        figures: Figures = {}
        for width in _widths(mib):
            places = _fill(cluster, width, IDS)
            leader, follower = cluster.nodes[1], cluster.nodes[2]
            with (
                _cost(figures, f"a follower trims {width:,}", follower),
                wire.Connection(leader.address) as to,
            ):
                wide.trim(to, _topic(width), width, 1)
            _diverge(cluster, places)
            _restart(figures, f"a crashed leader starts and truncates {width:,}", cluster)
            wide.write(cluster, cluster, places)
            leader.kill()
            _restart(figures, f"it starts with nothing to truncate in {width:,}", cluster)
            with wire.Connection(leader.address) as connection:
                wide.delete(connection, [_topic(width)])
        return figures

    contenders: dict[str, Contender] = {"chiplog": ChiplogCluster}
    return Benchmark(
        "Three nodes follow and truncate", {"mib": mib}, contenders, in_one_turn(measure), True
    )


def _widths(mib: int) -> list[int]:
    return [wide.scaled(300, mib), 10 * wide.scaled(300, mib)]


def _topic(width: int) -> str:
    return f"{TOPIC}-{width}"


def _fill(broker: Broker, width: int, on: list[int] | tuple[int, ...]) -> list[wide.Place]:
    """Two records in each partition. After the restart, nothing is left to flush."""
    topic = _topic(width)
    places = [(topic, index) for index in range(width)]
    with wire.Connection(broker.address) as connection:
        wide.create(connection, [topic], width, on)
    for _ in range(2):
        wide.write(broker, broker, places)
    broker.stop()
    broker.start()
    if isinstance(broker, Cluster):
        wait_until(lambda: _elect_preferred(broker, places), "node 1 leads")
    with wire.Connection(broker.address) as connection:
        calls.end_offsets(connection, topic, width)
    time.sleep(AFTERMATH_SECONDS)
    return places


def _elect_preferred(cluster: Cluster, places: list[wide.Place]) -> bool:
    elect_leaders, preferred, all_topics, timeout = 43, b"\0", b"\xff" * 4, b"\0\0\xff\xff"
    with wire.Connection(cluster.address) as connection:
        connection.call(wire.frame(elect_leaders, 1, preferred + all_topics + timeout))
    return set(wide.leaders(cluster, places).values()) == {1}


def _diverge(cluster: Cluster, places: list[wide.Place]) -> None:
    """Node 1 is left dead, with a record in each partition that the others have replaced."""
    leader, *followers = cluster.nodes.values()
    for node in followers:
        node.kill()
    wide.write(cluster, leader, places, acks=1)
    leader.kill()
    for node in followers:
        node.launch()
    for node in followers:
        node.await_start()
    if set(wide.write(cluster, followers[0], places).values()) != {2}:
        raise LostDataError("the new leaders did not go on at offset 2")


def _restart(figures: Figures, name: str, cluster: Cluster) -> None:
    """Until node 1 is in sync again."""
    cluster.nodes[1].launch()
    with _cost(figures, name, cluster.nodes[1]):
        cluster.nodes[1].await_start()
        cluster.start()


@contextmanager
def _cost(figures: Figures, name: str, node: Broker) -> Iterator[None]:
    written, began = proc.written_bytes(node.process.pid), time.perf_counter()
    yield
    figures[f"{name}, s"] = time.perf_counter() - began
    time.sleep(AFTERMATH_SECONDS)
    now = proc.written_bytes(node.process.pid)
    for what, after, before in zip(("written", "of pages"), now, written, strict=True):
        figures[f"{name}, MiB {what}"] = (after - before) / MIB
