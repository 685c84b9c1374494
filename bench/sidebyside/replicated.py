"""Three nodes of each: replicated writes, and how soon they resume when a leader is killed."""

import time

from harness import topics
from harness.broker import Broker
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import ChiplogCluster, Cluster, KafkaCluster
from sidebyside import load, memory
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import LostDataError

CONTENDERS: dict[str, Contender] = {
    BASELINE: KafkaCluster,
    "chiplog cached": lambda home: ChiplogCluster(home, {"log.durability": "cached"}),
    "chiplog synced": ChiplogCluster,
}
PARTITIONS = 9


def benchmark(mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        shape = (f"--size={mib}MiB", f"--partitions={PARTITIONS}", "--acks=all")
        load.bench(cluster, "produce", *shape, f"--topic={topics.unused_name()}")
        memory.prepare(3 * mib)
        written = load.bench(cluster, "produce", *shape, f"--topic={topics.unused_name()}")
        figures = {
            "produce, MiB/s": written.mib_per_second,
            "produce, CPU s/GiB": written.cpu_seconds_per_gib,
        }
        for count in (PARTITIONS, max(PARTITIONS + 1, 1000 * mib // 1024)):
            figures[f"writes resume with {count:,} partitions, s"] = failover(cluster, count)
        return figures

    title = f"Three nodes and three replicas: {mib} MiB in 16 KiB batches with acks=all"
    return Benchmark(title, {"mib": mib}, CONTENDERS, in_one_turn(measure))


def failover(cluster: Cluster, partitions: int) -> float:
    """From `kill -9` of the node with the controller, until every partition takes a write."""

    def write_to_all() -> None:
        for partition in range(partitions):
            sender.send(topic, Record(None, b"x"), partition)
        sender.flush()

    topic = topics.create(cluster, partitions)
    cluster.start()
    with confluent.Sender(cluster.bootstrap, {"log_level": 2}) as sender:
        write_to_all()
        victim = cluster.nodes[cluster.command("status")["controller"]]
        began = time.perf_counter()
        victim.kill()
        write_to_all()
        seconds = time.perf_counter() - began
    if sorted(stored.offset for stored in sender.acknowledged) != partitions * [0] + partitions * [
        1
    ]:
        raise LostDataError("the writes before and after the kill did not follow each other")
    cluster.start()
    return seconds
