"""A mirror beside MirrorMaker 2: catching up, keeping up, and a promotion."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from statistics import quantiles
from threading import Event

from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from harness import groups, topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.cluster import ChiplogCluster
from harness.java import QUIET, STOCK_FLAGS, java
from harness.kafka import Kafka
from harness.mirror import Mirror
from harness.paths import CONNECT_JARS
from harness.process import PATIENCE
from sidebyside import load, memory, proc
from sidebyside.trial import Benchmark, Figures, in_one_turn
from sidebyside.workloads import GIB, MIB, LostDataError

PARTITIONS, PROMOTED = 8, 1000
# A request of `chiplog bench` has 16 KiB for each partition.
REQUEST_BYTES = PARTITIONS << 14
LAG_SECONDS, PROBE_PAUSE = 10, 0.01
MAKER = "MirrorMaker 2"


def benchmark(mib: int) -> Benchmark:
    def measure(source: Broker) -> Figures:
        topics.create(source, name="probe")
        records = load.bench(source, "produce", "--topic=bulk", f"--size={mib}MiB").records
        figures: Figures = {}
        # The lag is measured last, since it adds records.
        for name, copy in ((MAKER, _mirror_maker), ("mirror", _mirror)):
            memory.load(load.segments(source, "bulk"))
            memory.prepare(mib)
            with Chiplog(source.home / name) as target, copy(source, target) as pids:
                rate, cpu = _catch_up(target, pids, records, is_starting_slowly=name == MAKER)
                figures[f"{name}, catching up, MiB/s"] = rate
                figures[f"{name}, catching up, CPU s/GiB"] = cpu
                if name != MAKER:
                    aim = 3 * figures[f"{MAKER}, catching up, MiB/s"]
                    for label, whole in ((f"3 times {MAKER}'s", aim), ("its own", rate)):
                        Mirror(target).catch_up()
                        lag = _lag(source, target, whole / 2).items()
                        figures |= {f"half of {label} rate, {it}": value for it, value in lag}
        for figure, power in (("MiB/s", 1), ("CPU s/GiB", -1)):
            ours, theirs = (figures[f"{it}, catching up, {figure}"] for it in ("mirror", MAKER))
            figures[f"{figure}, times better"] = (ours / theirs) ** power
        return figures

    title = f"Copying {mib} MiB from Kafka into chiplog"
    return Benchmark(title, {"mib": mib}, {"chiplog": Kafka}, in_one_turn(measure))


def promotion_benchmark(_mib: int) -> Benchmark:
    def measure(target: Broker) -> Figures:
        with Kafka(target.home / "kafka") as source:
            topic, mirror = topics.create(source, PROMOTED), Mirror(target)
            small = (f"--topic={topic}", "--batch-size=1KiB", f"--size={PROMOTED}KiB")
            load.bench(source, "produce", *small)
            groups.commit(source, "readers", topic, *[1] * PROMOTED)
            mirror.start(source.address)
            mirror.catch_up()
            began = time.perf_counter()
            promoted = mirror.promote()
            seconds = time.perf_counter() - began
        if len(promoted["partitions"]) != PROMOTED or promoted["groups"] != ["readers"]:
            raise LostDataError("the promotion is not whole")
        load.bench(target, "produce", *small)
        return {"promotion, s": seconds}

    title = f"Promoting {PROMOTED} partitions on three nodes"
    contenders = {"chiplog": ChiplogCluster}
    return Benchmark(title, {"partitions": PROMOTED}, dict(contenders), in_one_turn(measure))


@contextmanager
def _mirror(source: Broker, target: Broker) -> Iterator[list[int]]:
    Mirror(target).start(source.address, "--topics=bulk|probe")
    yield target.pids


@contextmanager
def _mirror_maker(source: Broker, target: Broker) -> Iterator[list[int]]:
    factors = ["", "checkpoints.topic.", "heartbeats.topic.", "offset-syncs.topic."]
    factors += ["offset.storage.", "status.storage.", "config.storage."]
    settings = {
        "clusters": "a, b",
        "a.bootstrap.servers": source.address,
        "b.bootstrap.servers": target.address,
        "a->b.enabled": "true",
        "a->b.topics": "bulk",
        "tasks.max": 2,
        "replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
        "plugin.discovery": "service_load",
        **{f"{prefix}replication.factor": 1 for prefix in factors},
    }
    properties = target.home / "mm2.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    flags = ["-Xms256M", "-Xmx2G", *STOCK_FLAGS, QUIET]
    program = java("org.apache.kafka.connect.mirror.MirrorMaker", flags, CONNECT_JARS)
    with subprocess.Popen([*program, properties], stderr=subprocess.DEVNULL) as process:
        try:
            yield [process.pid, *target.pids]
        finally:
            process.kill()


def _catch_up(
    target: Broker, pids: list[int], records: int, is_starting_slowly: bool
) -> tuple[float, float]:
    """In MiB/s and CPU s/GiB. What starts slowly is timed only from its first tenth on."""

    def await_records(count: int) -> tuple[int, float, float]:
        deadline = time.perf_counter() + 10 * PATIENCE
        while (found := copied()) < count:
            if time.perf_counter() > deadline:
                raise LostDataError(f"only {found} of {count} records were copied")
            time.sleep(0.02)
        return found, time.perf_counter(), sum(map(proc.cpu_seconds, pids))

    with _watching(target) as copied:
        first = await_records(records // 10 if is_starting_slowly else 0)
        last = await_records(records)
    count, seconds, cpu = (after - before for before, after in zip(first, last, strict=True))
    return count * 1024 / MIB / seconds, cpu / (count * 1024 / GIB)


@contextmanager
def _watching(target: Broker) -> Iterator[Callable[[], int]]:
    def copied() -> int:
        if not load.has_begun(target, "bulk"):
            return 0
        try:
            places = (TopicPartition("bulk", index) for index in range(PARTITIONS))
            return sum(consumer.get_watermark_offsets(place, PATIENCE)[1] for place in places)
        except KafkaException:
            return 0

    with closing(Consumer({"bootstrap.servers": target.address, "group.id": "none"})) as consumer:
        yield copied


def _lag(source: Broker, target: Broker, mib_per_second: float) -> Figures:
    """From the source's acknowledgement of a record until a consumer of the copy has it."""
    producer = Producer({"bootstrap.servers": source.address, "linger.ms": 0})
    acknowledged: dict[int | None, float] = {}
    read: dict[int | None, float] = {}

    def note(_error: KafkaError | None, message: Message) -> None:
        acknowledged[message.offset()] = time.perf_counter()

    def probe(is_over: Event) -> None:
        while not is_over.is_set():
            producer.produce("probe", b"probe", on_delivery=note)
            producer.flush(PATIENCE)
            time.sleep(PROBE_PAUSE)

    config = {"bootstrap.servers": target.address, "group.id": "none"}
    memory.prepare(round(mib_per_second * LAG_SECONDS))
    rate = f"--rate={round(mib_per_second * MIB / REQUEST_BYTES)}"
    with closing(Consumer(config)) as consumer, load.in_thread(probe):
        consumer.assign([TopicPartition("probe", 0, OFFSET_END)])
        consumer.poll(PATIENCE)
        with load.beside(source, "produce", "--topic=bulk", "--connections=3", rate) as outcomes:
            end = time.perf_counter() + LAG_SECONDS
            while time.perf_counter() < end:
                if (message := consumer.poll(PATIENCE)) is None or message.error():
                    raise LostDataError("the mirror has stopped")
                read[message.offset()] = time.perf_counter()
    lags = quantiles((1000 * (at - acknowledged[offset]) for offset, at in read.items()), n=100)
    return {
        "load, MiB/s": outcomes[0].mib_per_second,
        "lag, p50 ms": lags[49],
        "lag, p99 ms": lags[98],
    }
