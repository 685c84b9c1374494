"""Restore points: how fast they give records back, what they lose, and what they cost a commit."""

import json
import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from harness import topics, wire
from harness.broker import Broker
from harness.chiplog import binary
from harness.cluster import ChiplogCluster, Cluster
from harness.process import PATIENCE, Command, run, wait_until
from sidebyside import load, reads
from sidebyside.scale import wide
from sidebyside.tiered import brokers
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn

DELAY_SECONDS = 0.02
# The default time between two points, and the time in `commit_benchmark`.
INTERVAL_SECONDS, SHORT_INTERVAL_MS = 10, 200
LOAD_PARTITIONS, LOAD_MIB_PER_SECOND = 8, 20
ON_DISK: dict[str, Contender] = {"chiplog": partial(brokers.WithS3, in_memory=False)}


def benchmark(mib: int) -> Benchmark:
    partitions = wide.scaled(1000, mib)

    def measure(broker: Broker) -> Figures:
        topic, figures = topics.create(broker, partitions), {}
        for history, added in ((mib, mib), (10 * mib, 9 * mib)):
            _fill_and_stop(broker, topic, added)
            # Deleting so many files would slow down ext4's search for free inodes.
            broker.data_dir.rename(broker.home / f"lost-{history}")
            began = time.perf_counter()
            _restore(broker)
            broker.start()
            _fetch_first_record(broker, topic)
            figures[f"{history} MiB of history, s"] = time.perf_counter() - began
        return figures

    title = f"From an empty disk to the first record, with {partitions:,} partitions"
    return Benchmark(title, {"mib": mib}, ON_DISK, in_one_turn(measure), True)


def topic_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        topic = topics.create(broker, LOAD_PARTITIONS)
        _fill_and_stop(broker, topic, 10 * mib)
        broker.start()
        began = time.perf_counter()
        run([binary(), "topic", "restore", topic, "--as", "twin", "-b", broker.address])
        _fetch_first_record(broker, "twin")
        return {"to the first record, s": time.perf_counter() - began}

    title = f"Restoring a topic of {10 * mib} MiB"
    return Benchmark(title, {"mib": mib}, ON_DISK, in_one_turn(measure), True)


def loss_benchmark(mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        topic = topics.create(cluster, LOAD_PARTITIONS, {"message.timestamp.type": "LogAppendTime"})
        rate = f"--rate={LOAD_MIB_PER_SECOND * 1024 // (16 * LOAD_PARTITIONS)}"
        produce: Command = [binary(), "bench", "produce", f"--topic={topic}", rate, "-d5m"]
        with subprocess.Popen([*produce, "-b", cluster.bootstrap]) as writer:
            for _ in range(2):
                _await_whole_point(cluster)
            # The worst moment is just before the next point is there.
            time.sleep(INTERVAL_SECONDS - 0.5)
            lost_at = time.time()
            writer.kill()
            cluster.kill()
        for node in cluster.nodes:
            cluster.wipe(node)
        _restore(cluster, "--force")
        cluster.start(brokers.LONG)
        newest = {
            TopicPartition(topic, index): OffsetSpec.max_timestamp()
            for index in range(LOAD_PARTITIONS)
        }
        with AdminClient({"bootstrap.servers": cluster.bootstrap}) as admin:
            times = [it.result(PATIENCE).timestamp for it in admin.list_offsets(newest).values()]
        return {"writes that are lost, s": lost_at - min(times) / 1000}

    contenders: dict[str, Contender] = {"chiplog": brokers.cluster_in_a_directory}
    title = f"Three nodes lose their disks under {LOAD_MIB_PER_SECOND} MiB/s"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure))


def commit_benchmark(mib: int) -> Benchmark:
    count = max(100, wide.scaled(2000, mib))

    def measure(cluster: Broker) -> Figures:
        topic, millis = topics.create(cluster, 3), []
        config = {"bootstrap.servers": cluster.address, "transactional.id": "timed"}
        producer = Producer({**config, "linger.ms": 0})
        producer.init_transactions(PATIENCE)
        for _ in range(count):
            producer.begin_transaction()
            for partition in range(3):
                producer.produce(topic, b"x" * 100, partition=partition)
            producer.flush(PATIENCE)
            began = time.perf_counter()
            producer.commit_transaction(PATIENCE)
            millis.append(1000 * (time.perf_counter() - began))
        ranks = statistics.quantiles(millis, n=1000, method="inclusive")
        return {"p50, ms": ranks[499], "p99, ms": ranks[989], "p99.9, ms": ranks[998]}

    def with_points(home: Path) -> ChiplogCluster:
        often = {"remote.restore.point.interval.ms": SHORT_INTERVAL_MS}
        return brokers.cluster_in_a_directory(home, often)

    contenders: dict[str, Contender] = {"chiplog": with_points, "no bucket": ChiplogCluster}
    title = f"{count:,} commits on three nodes, with a restore point every {SHORT_INTERVAL_MS} ms"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure))


def _fill_and_stop(broker: Broker, topic: str, mib: int) -> None:
    """The broker fills its bucket directly. Afterwards it has a slow way there."""
    assert isinstance(broker, brokers.WithS3)
    bucket = broker.bucket
    broker.stop()
    broker.wrapper = bucket.wrapper(direct=True)
    broker.start()
    load.bench(broker, "produce", f"--size={mib}MiB", f"--topic={topic}")
    _await_whole_point(broker)
    broker.stop(brokers.LONG)
    broker.wrapper, bucket.delay = bucket.wrapper(), DELAY_SECONDS
    os.sync()


def _restore(broker: Broker, *flags: str) -> None:
    url = str(broker.settings["remote.storage.url"])
    run([*broker.wrapper, binary(), "restore", "--bucket", url, "-d", broker.data_dir, *flags])


def _await_whole_point(broker: Broker) -> None:
    began = 1000 * time.time()

    def is_made() -> bool:
        time.sleep(0.1)
        status = run([binary(), "cluster", "status", "--json", "-b", broker.address]).stdout
        point = json.loads(status)["restore_point"]
        return bool(point and point["time"] > began and not point["partial"])

    # Without a change there would be no new point.
    topics.create(broker)
    wait_until(is_made, "a whole restore point is made", brokers.LONG)


def _fetch_first_record(broker: Broker, topic: str) -> None:
    with wire.Connection(broker.address) as connection:
        reads.fetched(topic, connection.call(reads.fetch_request(topic, 0, max_wait_ms=10_000)))
