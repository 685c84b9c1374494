"""Bulk writes with `acks=all` and no settings at all, so that chiplog syncs and Kafka does not."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import calls, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from harness.process import PATIENCE
from sidebyside import disk, load, memory, proc
from sidebyside.bare import Bare
from sidebyside.trial import BARE, BASELINE, Benchmark, Contender, Figures
from sidebyside.workloads import GIB, MIB, PARTITIONS, RECORD_BYTES, LostDataError

ROUNDS = 5
BATCH_BYTES = 16 * 1024
# Five requests in flight, which is the most that one sync can cover.
SYNC_BYTES = wire.IN_FLIGHT * PARTITIONS * BATCH_BYTES
WIDTHS = (1, 8, 256)
PRODUCERS = 2


def benchmark(mib: int) -> Benchmark:
    def write(broker: Broker) -> load.Outcome:
        memory.evict(load.segments(broker, "*"))
        memory.prepare(mib)
        return load.bench(broker, "produce", f"--size={mib}MiB", f"--topic={topics.unused_name()}")

    def measure(broker: Broker) -> Iterator[Figures]:
        if isinstance(broker, Bare):
            yield {}
            yield {"MiB/s": disk.direct_speed(broker.home, mib, SYNC_BYTES)}
            return
        write(broker)
        yield {}
        written = write(broker)
        yield {"MiB/s": written.mib_per_second, "CPU s/GiB": written.cpu_seconds_per_gib}

    contenders: dict[str, Contender] = {BASELINE: Kafka, "chiplog": Chiplog, BARE: Bare}
    title = f"Default settings and acks=all: {mib} MiB in 16 KiB batches over 8 partitions"
    return Benchmark(title, {"mib": mib}, contenders, measure, usual_rounds=ROUNDS)


def librdkafka_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Iterator[Figures]:
        lines = broker.home / "lines"
        count = mib * MIB // RECORD_BYTES // PRODUCERS
        lines.write_bytes((b"x" * RECORD_BYTES + b"\n") * count)
        _produce(broker, lines, count, PARTITIONS)
        yield {}
        for width in WIDTHS:
            yield _produce(broker, lines, count, width)

    title = f"{PRODUCERS} idempotent librdkafka producers write {mib} MiB in 16 KiB batches"
    return Benchmark(title, {"mib": mib}, {BASELINE: Kafka, "chiplog": Chiplog}, measure)


def _produce(broker: Broker, lines: Path, count: int, width: int) -> Figures:
    """Each producer sends the `count` lines of the file."""
    topic, size = topics.create(broker, width), PRODUCERS * count * RECORD_BYTES
    options = ["-Xenable.idempotence=true", f"-Xbatch.size={BATCH_BYTES}"]
    command = ["kcat", "-P", "-b", broker.address, "-t", topic, *options, "-l", str(lines)]
    memory.evict(load.segments(broker, "*"))
    memory.prepare(size // MIB)
    cpu_before, started = proc.cpu_seconds(broker.process.pid), time.perf_counter()
    with ExitStack() as stack:
        producers = [stack.enter_context(subprocess.Popen(command)) for _ in range(PRODUCERS)]
        for producer in producers:
            stack.callback(producer.kill)
        statuses = {producer.wait(PATIENCE) for producer in producers}
    seconds, cpu = time.perf_counter() - started, proc.cpu_seconds(broker.process.pid) - cpu_before
    with wire.Connection(broker.address) as connection:
        stored = sum(calls.end_offsets(connection, topic, width))
    if statuses != {0} or stored != PRODUCERS * count:
        raise LostDataError(f"kcat ended with {statuses}, and {stored} records were stored")
    return {
        f"{width} partitions, MiB/s": size / MIB / seconds,
        f"{width} partitions, CPU s/GiB": cpu / (size / GIB),
    }
