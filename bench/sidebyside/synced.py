"""Small writes to many partitions, each of which is on disk before it is answered."""

import itertools
import random
import struct
import time

from harness import batches, calls, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.clients.base import Record
from harness.kafka import Kafka
from sidebyside import memory, proc
from sidebyside.trial import (
    BASELINE,
    Benchmark,
    Contender,
    Figures,
    in_one_turn,
)
from sidebyside.workloads import MIB, RECORD_BYTES, LostDataError

WIDTH = 64
WIDTHS = (1, 8, 64, 512)
# A load ends after `--mib` or after this long, whichever comes first.
SECONDS = 10


def benchmark(mib: int) -> Benchmark:
    return _benchmark(mib, (WIDTH,), {BASELINE: Kafka, "chiplog": Chiplog})


def widths_benchmark(mib: int) -> Benchmark:
    return _benchmark(mib, WIDTHS, {"chiplog": Chiplog})


def _benchmark(mib: int, widths: tuple[int, ...], contenders: dict[str, Contender]) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        _load(broker, WIDTH, mib)
        return {
            f"{width} x 1 KiB, {name}": figure
            for width in widths
            for name, figure in _load(broker, width, mib).items()
        }

    return Benchmark(
        f"Synced requests with {RECORD_BYTES} bytes for each partition, {wire.IN_FLIGHT} in flight",
        {"mib": mib, "seconds": SECONDS, "record_bytes": RECORD_BYTES, "in_flight": wire.IN_FLIGHT},
        contenders,
        in_one_turn(measure),
    )


def _load(broker: Broker, width: int, mib: int) -> Figures:
    topic = topics.create(broker, width, broker.SYNCED)
    rng = random.Random(1)
    records = (Record(None, rng.randbytes(RECORD_BYTES)) for _ in range(width))
    request = wire.produce_request(topic, dict(enumerate(batches.encode([r]) for r in records)))
    # Reads a reply's errors in one step, so that the client takes little of the machine.
    errors = struct.Struct(f">{len(wire.one_topic(topic, []))}x" + "4xh24x" * width)
    memory.prepare(mib)

    with wire.Connection(broker.address) as connection:
        pid, answered = broker.process.pid, 0
        cpu_before, started = proc.cpu_seconds(pid), time.perf_counter()
        requests = itertools.takewhile(
            lambda _: time.perf_counter() < started + SECONDS,
            itertools.repeat(request, mib * MIB // (width * RECORD_BYTES)),
        )
        for reply in connection.pipeline(requests):
            if any(codes := errors.unpack_from(reply.body)):
                raise LostDataError(f"a write was answered with errors {set(codes) - {0}}")
            answered += 1
        seconds, cpu = time.perf_counter() - started, proc.cpu_seconds(pid) - cpu_before
        if (ends := set(calls.end_offsets(connection, topic, width))) != {answered}:
            raise LostDataError(f"{answered} requests were answered, but partitions end at {ends}")

    return {
        "requests/s": answered / seconds,
        "MiB/s": answered * width * RECORD_BYTES / MIB / seconds,
        "broker CPU ms/request": 1000 * cpu / answered,
    }
