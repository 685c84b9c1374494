"""Bulk writes with `acks=all` and no settings at all, so that chiplog syncs and Kafka does not."""

import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from harness import calls, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from harness.process import run
from sidebyside import disk, load, memory, proc
from sidebyside.bare import Bare
from sidebyside.trial import BARE, BASELINE, Benchmark, Contender, Figures
from sidebyside.workloads import GIB, MIB, PARTITIONS, RECORD_BYTES, LostDataError

ROUNDS = 5
# After one load, the JVM is still compiling, and Kafka needs over twice its later CPU time.
WARM_UPS = 4
BATCH_BYTES = 16 * 1024
# Five requests in flight, which is the most that one sync can cover.
SYNC_BYTES = wire.IN_FLIGHT * PARTITIONS * BATCH_BYTES
WIDTHS = (1, 8, 256)
BATCHES = {"default": [], "16 KiB": [f"-Xbatch.size={BATCH_BYTES}"]}


def benchmark(mib: int) -> Benchmark:
    def write(broker: Broker) -> load.Outcome:
        return load.bench(broker, "produce", f"--size={mib}MiB", f"--topic={topics.unused_name()}")

    def measure(broker: Broker) -> Iterator[Figures]:
        if isinstance(broker, Bare):
            yield {}
            yield {"MiB/s": disk.direct_speed(broker.home, mib, SYNC_BYTES)}
            return
        for _ in range(WARM_UPS if isinstance(broker, Kafka) else 1):
            write(broker)
        yield {}
        memory.evict(load.segments(broker, "*"))
        memory.prepare(mib)
        written = write(broker)
        yield {"MiB/s": written.mib_per_second, "CPU s/GiB": written.cpu_seconds_per_gib}

    contenders: dict[str, Contender] = {BASELINE: Kafka, "chiplog": Chiplog, BARE: Bare}
    title = f"Default settings and acks=all: {mib} MiB in 16 KiB batches over 8 partitions"
    return Benchmark(title, {"mib": mib}, contenders, measure, usual_rounds=ROUNDS)


def librdkafka_benchmark(mib: int) -> Benchmark:
    """With idempotence, librdkafka spins while it waits. So two producers would take both cores."""
    count = mib * MIB // RECORD_BYTES

    def measure(broker: Broker) -> Iterator[Figures]:
        lines = broker.home / "lines"
        lines.write_bytes((b"x" * RECORD_BYTES + b"\n") * count)
        # The quick way to have the JVM compile what all requests go through.
        load.bench(
            broker, "produce", f"--size={3 * WARM_UPS * mib}MiB", f"--topic={topics.unused_name()}"
        )
        for batch in BATCHES:
            _produce(broker, lines, count, PARTITIONS, batch)
        yield {}
        for batch, width in product(BATCHES, WIDTHS):
            yield _produce(broker, lines, count, width, batch)

    title = f"An idempotent librdkafka producer writes {mib} MiB, by batch size and partitions"
    return Benchmark(title, {"mib": mib}, {BASELINE: Kafka, "chiplog": Chiplog}, measure)


def _produce(broker: Broker, lines: Path, count: int, width: int, batch: str) -> Figures:
    topic, size = topics.create(broker, width), count * RECORD_BYTES
    command = ["kcat", "-P", "-b", broker.address, "-t", topic, "-Xenable.idempotence=true"]
    memory.evict(load.segments(broker, "*"))
    memory.prepare(size // MIB)
    cpu_before, started = proc.cpu_seconds(broker.process.pid), time.perf_counter()
    run([*command, *BATCHES[batch], "-l", lines])
    seconds, cpu = time.perf_counter() - started, proc.cpu_seconds(broker.process.pid) - cpu_before
    with wire.Connection(broker.address) as connection:
        if (stored := sum(calls.end_offsets(connection, topic, width))) != count:
            raise LostDataError(f"{stored} of {count} records were stored")
    return {
        f"{batch} x {width}, MiB/s": size / MIB / seconds,
        f"{batch} x {width}, CPU s/GiB": cpu / (size / GIB),
    }
