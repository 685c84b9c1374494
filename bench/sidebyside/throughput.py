"""A new broker is left idle, warmed up, and measured under a producer and then consumers."""

import time

from harness import topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from sidebyside import memory, proc, workloads
from sidebyside.trial import (
    BASELINE,
    Benchmark,
    Contender,
    Figures,
    in_one_turn,
)
from sidebyside.workloads import MIB, PARTITIONS, RECORD_BYTES

CONTENDERS: dict[str, Contender] = {
    BASELINE: Kafka,
    "chiplog cached": lambda home: Chiplog(home, {"log.durability": "cached"}),
    "chiplog synced": Chiplog,
}

IDLE_SECONDS = 2


def benchmark(mib: int) -> Benchmark:
    return Benchmark(
        f"{mib} MiB of {RECORD_BYTES}-byte records over {PARTITIONS} partitions",
        {"mib": mib, "record_bytes": RECORD_BYTES, "partitions": PARTITIONS},
        CONTENDERS,
        in_one_turn(lambda broker: _measure(broker, mib)),
    )


def _measure(broker: Broker, mib: int) -> Figures:
    records = mib * MIB // RECORD_BYTES
    time.sleep(IDLE_SECONDS)
    idle_bytes = proc.resident_bytes(broker.process.pid)

    _produce_and_consume(broker, records)
    memory.prepare(mib)
    produced, consumed, in_group = _produce_and_consume(broker, records)

    return {
        "produce, MiB/s": produced.mib_per_second,
        "produce, broker CPU s/GiB": produced.cpu_seconds_per_gib,
        "consume, MiB/s": consumed.mib_per_second,
        "consume, broker CPU s/GiB": consumed.cpu_seconds_per_gib,
        "consume in a group, MiB/s": in_group.mib_per_second,
        "consume in a group, broker CPU s/GiB": in_group.cpu_seconds_per_gib,
        "start, ms": broker.start_seconds * 1000,
        "idle memory, MiB": idle_bytes / MIB,
    }


def _produce_and_consume(broker: Broker, records: int) -> list[workloads.Cost]:
    topic = topics.create(broker, PARTITIONS)
    loads = (workloads.produce, workloads.consume, workloads.consume_in_group)
    return [load(broker, topic, records) for load in loads]
