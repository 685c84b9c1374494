"""Quick work beside slow work."""

import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from harness import replicas, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.cluster import ChiplogCluster, Cluster, KafkaCluster
from harness.faults.shim import Shim
from harness.process import wait_until
from sidebyside import load, memory
from sidebyside.scale import wide
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import LostDataError

SYNC_SECONDS = 0.005
PASSES = 3
_ALTER_REASSIGNMENTS = 45
PAUSE_SECONDS = 0.002


class _Crowded(Chiplog):
    def __init__(self, home: Path) -> None:
        super().__init__(home, {}, ["prlimit", "--nofile=1024"])
        self.shim = Shim(self)


def crowded_benchmark(mib: int) -> Benchmark:
    count = wide.scaled(2000, mib)

    def measure(broker: Broker) -> Figures:
        assert isinstance(broker, _Crowded)
        places, other = wide.create_many(broker, count), topics.create(broker)
        broker.shim.delay_syncs(SYNC_SECONDS)
        seconds: dict[str, list[float]] = {"ApiVersions": [], "Metadata": [], "a write": []}
        with ThreadPoolExecutor() as threads, wire.Connection(broker.address) as connection:
            began = time.perf_counter()
            busy = threads.submit(
                lambda: [wide.write(broker, broker, places) for _ in range(PASSES)]
            )
            asks: tuple[Callable[[], object], ...] = (
                connection.api_versions,
                lambda: replicas.view(broker, other),
                lambda: _write(connection, other),
            )
            while not busy.done():
                for times, ask in zip(seconds.values(), asks, strict=True):
                    asked = time.perf_counter()
                    ask()
                    times.append(time.perf_counter() - asked)
            busy.result()
        worst = {f"{name}, worst ms": 1000 * max(times) for name, times in seconds.items()}
        return worst | {"a write to all, s": (time.perf_counter() - began) / PASSES}

    title = f"Requests beside {count:,} busy partitions, with 1,024 descriptors and syncs of 5 ms"
    return Benchmark(title, {"partitions": count}, {"chiplog": _Crowded}, in_one_turn(measure))


def copy_benchmark(mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        pairs = {"the same nodes": (1, 2), "another pair": (1, 3)}
        names = {pair: replicas.create(cluster, nodes) for pair, nodes in pairs.items()}
        history = replicas.create(cluster, [1], {"min.insync.replicas": 1})
        load.bench(cluster, "produce", f"--size={mib}MiB", f"--topic={history}")
        memory.evict(load.segments(cluster, history))
        seconds: dict[str, list[float]] = {pair: [] for pair in pairs}
        with ThreadPoolExecutor() as threads, wire.Connection(cluster.address) as connection:
            for name in 1000 * list(names.values()):
                _write(connection, name)
            _reassign(cluster, history, [1, 2])
            began = time.perf_counter()
            copying = threads.submit(
                wait_until, lambda: 2 in replicas.view(cluster, history).isr, "the copy is in sync"
            )
            while not copying.done():
                for pair, name in names.items():
                    asked = time.perf_counter()
                    _write(connection, name)
                    seconds[pair].append(time.perf_counter() - asked)
                    time.sleep(PAUSE_SECONDS)
            copying.result()
        figures = {f"{pair}, p50 ms": 1000 * median(times) for pair, times in seconds.items()}
        return figures | {"the copy, s": time.perf_counter() - began}

    contenders: dict[str, Contender] = {BASELINE: KafkaCluster, "chiplog": ChiplogCluster}
    title = f"Writes with acks=all, while a replica of {mib} MiB is copied from the disk"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure))


def _write(connection: wire.Connection, topic: str) -> None:
    (reply,) = connection.produce(topic, [b"x"])
    if reply.error:
        raise LostDataError(f"a write was answered with error {reply.error}")


def _reassign(cluster: Cluster, topic: str, nodes: list[int]) -> None:
    """AlterPartitionReassignments has only the compact encoding, where each count is one more."""
    name = topic.encode()
    ids = b"".join(struct.pack(">i", node) for node in nodes)
    partition = struct.pack(">ib", 0, len(nodes) + 1) + ids + b"\0"
    one_topic = bytes([2, len(name) + 1]) + name + b"\2" + partition + b"\0"
    with wire.Connection(cluster.address) as connection:
        connection.call(
            wire.frame(
                _ALTER_REASSIGNMENTS, 0, b"\0" + struct.pack(">i", 60_000) + one_topic + b"\0"
            )
        )
