"""What uploading costs: in latency, CPU time, bytes and requests."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from harness import topics
from harness.broker import Broker, Settings
from harness.bucket import PRETEND
from harness.process import wait_until
from sidebyside import load, memory, proc
from sidebyside.scale import wide
from sidebyside.tiered.brokers import LONG, WithS3
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import GIB, MIB

BATCH_BYTES, RECORD_BYTES, SPAN_BYTES = 256 << 10, 1 << 10, 32 * MIB
SHAPE = (f"--batch-size={BATCH_BYTES}", f"--record-size={RECORD_BYTES}")
SECONDS, TURNS, STEADY_MIB_PER_SECOND = 8, 7, 20
# Longer than a closed segment waits for its upload.
QUIET_SECONDS = 40
WRITTEN, LAG = 'bucket_bytes_total{action="write"}', "bucket_upload_lag_records"
TIERED: Settings = {"file.delete.delay.ms": 0}
PLAIN: Settings = {**TIERED, "remote.storage.enable": "false"}


def benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        assert isinstance(broker, WithS3)
        steady = _steady_bytes(broker)
        topic = topics.create(broker, config=PLAIN)
        memory.prepare(mib)
        top = load.bench(broker, "produce", f"--size={mib}MiB", f"--topic={topic}", *SHAPE)
        return {"the top rate, MiB/s": top.mib_per_second} | _catch_up(broker, topic) | steady

    contenders: dict[str, Contender] = {"chiplog": WithS3}
    title = "Uploading to an S3 server on the same machine"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure))


def latency_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        assert isinstance(broker, WithS3)
        broker.bucket.use_only_idle_time()
        memory.prepare(mib)
        topic = topics.create(broker, config=PLAIN)
        # As long as a turn, because a short burst is faster than a machine can keep up.
        unlimited = ("produce", f"-d{SECONDS}s", f"--topic={topic}", *SHAPE)
        top = load.bench(broker, *unlimited).mib_per_second
        topics.delete(broker, topic)
        found = defaultdict[str, list[float]](list)
        for name, config in TURNS * [("no bucket", PLAIN), ("bucket", TIERED)]:
            memory.prepare(mib)
            measured = _latencies(broker, topics.create(broker, config=config), top / 2)
            for figure, value in measured.items():
                found[f"{name}: {figure}"].append(value)
        return {"the top rate, MiB/s": top} | {name: median(each) for name, each in found.items()}

    def discarding(home: Path) -> WithS3:
        """On two cores, the server would take more from the producer than the uploads do."""
        broker = WithS3(home, proxied=True)
        broker.bucket.fail(PRETEND, lambda it: it.method == "PUT" and it.target.endswith(".log"))
        return broker

    contenders: dict[str, Contender] = {"chiplog": discarding}
    title = f"Writes at half of the top rate, in {TURNS} turns with and without uploads"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure), True)


def quiet_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Iterator[Figures]:
        assert isinstance(broker, WithS3)
        figures: Figures = {}
        had = 0
        for count in (wide.scaled(100, mib), wide.scaled(10_000, mib)):
            wide.write(broker, broker, wide.create_many(broker, count - had, f"to-{count}"))
            broker.stop(LONG)
            before, had = broker.bucket.requests.total(), count
            broker.start(LONG)
            time.sleep(QUIET_SECONDS)
            figures[f"{count:,} partitions, requests"] = broker.bucket.requests.total() - before
        yield figures

    contenders: dict[str, Contender] = {"chiplog": partial(WithS3, proxied=True)}
    title = f"Requests to the bucket in a start and {QUIET_SECONDS} quiet seconds"
    return Benchmark(title, {"mib": mib}, contenders, measure, True)


def _steady_bytes(broker: WithS3) -> Figures:
    topic = topics.create(broker)
    _produce_at(broker, topic, STEADY_MIB_PER_SECOND)
    _await_uploads(broker)
    # The last records stay on the disk until a span is full.
    uploaded = broker.metric("appended_bytes_total") - broker.metric(LAG) * RECORD_BYTES
    topics.delete(broker, topic)
    return {"bytes uploaded for each byte of data": broker.metric(WRITTEN) / uploaded}


def _catch_up(broker: WithS3, topic: str) -> Figures:
    pid = broker.process.pid
    written, cpu, began = broker.metric(WRITTEN), proc.cpu_seconds(pid), time.perf_counter()
    topics.configure(broker, topic, {"remote.storage.enable": "true"})
    _await_uploads(broker)
    seconds, cpu = time.perf_counter() - began, proc.cpu_seconds(pid) - cpu
    written = broker.metric(WRITTEN) - written
    topics.delete(broker, topic)
    return {"uploading, MiB/s": written / MIB / seconds, "its CPU, s/GiB": cpu / (written / GIB)}


def _latencies(broker: WithS3, topic: str, mib_per_second: float) -> Figures:
    with load.beside(broker, "latency", "--rate=200") as tail:
        produced = _produce_at(broker, topic, mib_per_second)
        lag = broker.metric(LAG) * RECORD_BYTES / MIB
    topics.delete(broker, topic)
    return {
        "produce at half of that, p99 ms": produced.latency_us["p99"] / 1000,
        "to a waiting consumer, p99 ms": tail[0].latency_us["p99"] / 1000,
        "upload lag at the end, MiB": lag,
    }


def _produce_at(broker: Broker, topic: str, mib_per_second: float) -> load.Outcome:
    rate = f"--rate={round(mib_per_second * MIB / BATCH_BYTES)}"
    return load.bench(broker, "produce", f"--topic={topic}", rate, f"-d{SECONDS}s", *SHAPE)


def _await_uploads(broker: WithS3) -> None:
    def has_caught_up() -> bool:
        # A scrape costs the broker CPU time.
        time.sleep(0.1)
        return broker.metric(LAG) * RECORD_BYTES < SPAN_BYTES + 4 * MIB

    wait_until(has_caught_up, "all full spans are uploaded", LONG)
