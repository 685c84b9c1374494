"""The loss of a rack, reads from a follower, and the accuracy of a replication throttle."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from statistics import median, quantiles

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    Message,
    Producer,
    TopicPartition,
)

from harness import batches, replicas, topics, wire
from harness.broker import Broker
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import ChiplogCluster, Cluster
from harness.process import PATIENCE, wait_until
from harness.racks import RackedCluster
from sidebyside import load
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

PARTITIONS = 24
PAUSE_SECONDS = 0.01
# Of load before the kill, and after every partition has resumed.
STEADY_SECONDS = 2
READ_SECONDS, WARM_UP_RECORDS = 5, 10
COPY_SECONDS = 5


class _Writer:
    """An idempotent producer that notes when each partition acknowledges a record."""

    def __init__(self, cluster: Cluster) -> None:
        self.topic = topics.create(cluster, PARTITIONS)
        self.times: list[list[float]] = [[] for _ in range(PARTITIONS)]
        # The records that each partition was sent. Their values count from 0.
        self.sent = 0
        config = {"enable.idempotence": True, "log_level": 2}
        self._producer = Producer({"bootstrap.servers": cluster.bootstrap, **config})

    def write_for(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self._write_to_all()

    def write_until_acknowledged(self) -> None:
        """Until every partition has acknowledged a record that is sent from now on."""
        earlier = self.sent
        deadline = time.perf_counter() + PATIENCE
        while min(map(len, self.times)) <= earlier:
            if time.perf_counter() > deadline:
                raise LostDataError("writes did not resume")
            self._write_to_all()

    def flush(self) -> None:
        if self._producer.flush(PATIENCE):
            raise LostDataError("some writes were never answered")

    def _write_to_all(self) -> None:
        for partition in range(PARTITIONS):
            value = b"%0100d" % self.sent
            self._producer.produce(self.topic, value, None, partition, on_delivery=self._answered)
        self.sent += 1
        end = time.perf_counter() + PAUSE_SECONDS
        while (left := end - time.perf_counter()) > 0:
            self._producer.poll(left)

    def _answered(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            raise LostDataError(f"a write failed: {error}")
        self.times[message.partition() or 0].append(time.perf_counter())


def loss_benchmark(_mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, RackedCluster)
        cluster.await_no_warning()
        writer = _Writer(cluster)
        writer.write_until_acknowledged()
        writer.write_for(STEADY_SECONDS)
        with ThreadPoolExecutor() as threads:
            killing = threads.submit(cluster.kill_controllers_rack)
            while not killing.done():
                writer.write_for(PAUSE_SECONDS)
            killing.result()
        writer.write_until_acknowledged()
        writer.write_for(STEADY_SECONDS)
        writer.flush()

        stored = confluent.read(cluster.bootstrap, writer.topic, PARTITIONS, {"log_level": 2})
        values = [(each.partition, int(each.record.value or b"")) for each in stored]
        if values != [(index, n) for index in range(PARTITIONS) for n in range(writer.sent)]:
            raise LostDataError("the log does not have each acknowledged record once, in order")
        pauses = [max(b - a for a, b in pairwise(times)) for times in writer.times]
        return {
            "longest pause, the worst partition, s": max(pauses),
            "longest pause, the median partition, s": median(pauses),
            "acknowledged records": len(values),
            "lost records": sum(map(len, writer.times)) - len(values),
        }

    title = f"Six nodes in three racks, {PARTITIONS} partitions: the controller's rack is killed"
    contenders: dict[str, Contender] = {"chiplog": RackedCluster}
    return Benchmark(title, {"partitions": PARTITIONS}, contenders, in_one_turn(measure))


def follower_benchmark(_mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, RackedCluster)
        figures: Figures = {}
        for name, node in (("the leader", 1), ("a follower", 2)):
            seconds = _produce_to_consume(cluster, cluster.racks[node])
            if bool(cluster.console(2).metrics()["follower_read_bytes_total"]) != (node == 2):
                raise LostDataError(f"the consumer did not read from {name}")
            percentiles = quantiles(seconds, n=100, method="inclusive")
            figures |= {f"from {name}, p{n} ms": 1000 * percentiles[n - 1] for n in (50, 99)}
        return figures

    contenders: dict[str, Contender] = {
        "chiplog cached": lambda home: RackedCluster(home, {"log.durability": "cached"}, "abc"),
        "chiplog synced": lambda home: RackedCluster(home, racks="abc"),
    }
    title = "From produce to consume with three replicas, one record at a time"
    return Benchmark(title, {"seconds": READ_SECONDS}, contenders, in_one_turn(measure))


def _produce_to_consume(cluster: Cluster, rack: str) -> list[float]:
    """Nothing else is written meanwhile, which could bring a follower the high watermark sooner."""

    def one_record() -> float:
        value = b"%0100d" % len(seconds)
        began = time.perf_counter()
        connection.send(wire.produce_request(topic, {0: batches.encode([Record(None, value)])}))
        message = consumer.poll(PATIENCE)
        elapsed = time.perf_counter() - began
        (reply,) = wire.produced(connection.receive())
        if reply.error or message is None or message.value() != value:
            raise LostDataError(f"record {len(seconds)} did not reach the consumer")
        return elapsed

    topic = replicas.create(cluster, [1, 2, 3])
    config = {"group.id": "unused", "enable.auto.commit": False, "client.rack": rack}
    seconds: list[float] = []
    with (
        closing(Consumer({"bootstrap.servers": cluster.bootstrap, **config})) as consumer,
        wire.Connection(cluster.address) as connection,
    ):
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        # The consumer connects, and is sent to its replica.
        for _ in range(WARM_UP_RECORDS):
            one_record()
        end = time.perf_counter() + READ_SECONDS
        while time.perf_counter() < end:
            time.sleep(PAUSE_SECONDS)
            seconds.append(one_record())
    return seconds


def throttle_benchmark(mib: int) -> Benchmark:
    rates = sorted({max(1, mib // 128), max(1, mib // 16)})

    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        figures: Figures = {}
        for rate in rates:
            achieved = _copy(cluster, rate)
            figures[f"set to {rate} MiB/s: achieved, MiB/s"] = achieved
            figures[f"set to {rate} MiB/s: achieved, % of that"] = 100 * achieved / rate
        return figures

    title = f"`cluster rebalance --rate` copies a replica that should take {COPY_SECONDS} s"
    return Benchmark(title, {"mib": mib}, {"chiplog": ChiplogCluster}, in_one_turn(measure))


def _copy(cluster: Cluster, rate: int) -> float:
    """MiB/s, from the start of the command until the new replica is in the ISR."""
    topic = replicas.create(cluster, [1])
    load.bench(cluster, "produce", f"--size={rate * COPY_SECONDS}MiB", f"--topic={topic}")
    size = sum(path.stat().st_size for path in load.segments(cluster, topic))
    with ThreadPoolExecutor() as threads:
        began = time.perf_counter()
        arguments = ("rebalance", "--replication-factor=2", f"--rate={rate}MiB")
        command = threads.submit(cluster.command, *arguments)
        wait_until(
            lambda: command.done() or len(replicas.view(cluster, topic).isr) > 1, "it is copied"
        )
        seconds = time.perf_counter() - began
        command.result()
    counts = {
        replicas.count_on_disk(cluster.nodes[id_], topic)
        for id_ in replicas.view(cluster, topic).isr
    }
    if len(counts) != 1:
        raise LostDataError("the copy does not have the leader's records")
    topics.delete(cluster, topic)
    return size / MIB / seconds
