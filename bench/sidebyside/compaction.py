"""A partition is loaded with updates, compacted, and checked for the last value of each key."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Self

from harness import segments, topics
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.java import java
from harness.kafka import Kafka
from harness.process import run
from sidebyside import memory, proc
from sidebyside.trial import (
    BASELINE,
    Benchmark,
    Contender,
    Figures,
    in_one_turn,
)
from sidebyside.workloads import CLIENT_FLAGS, MIB, LostDataError

SEGMENT_MIB = 128
# The loader's last record is a day newer than the others, so it starts a segment.
TOPIC: Settings = {"segment.bytes": SEGMENT_MIB * MIB, "segment.ms": 12 * 3_600_000}
BROKER: Settings = {"log.cleaner.backoff.ms": 100}
CONTENDERS: dict[str, Contender] = {
    BASELINE: lambda home: Kafka(home, BROKER),
    "chiplog": lambda home: Chiplog(home, BROKER),
}

WARM_UP_SHARE = 8
PATIENCE_SECONDS = 30 * 60


@dataclass(frozen=True)
class Load:
    """The sizes count keys and values, and not the framing around them."""

    mib: int
    keys: int
    record_bytes: int

    @classmethod
    def usual(cls, mib: int) -> Self:
        """A million keys in 2 GiB, and in proportion at other sizes."""
        return cls(mib, 1_000_000 * mib // 2048, record_bytes=200)

    @property
    def updates(self) -> int:
        return self.mib * MIB // self.record_bytes


def benchmark(mib: int) -> Benchmark:
    return _benchmark(Load.usual(mib), CONTENDERS)


def many_keys_benchmark(mib: int) -> Benchmark:
    """Ten times the keys. The records are smaller, so that each key still comes several times."""
    load = Load(mib, 10_000_000 * mib // 2048, record_bytes=64)
    return _benchmark(load, {"chiplog": CONTENDERS["chiplog"]})


def _benchmark(load: Load, contenders: dict[str, Contender]) -> Benchmark:
    warm_up = replace(load, mib=max(1, load.mib // WARM_UP_SHARE), keys=load.keys // WARM_UP_SHARE)

    def measure(broker: Broker) -> Figures:
        _compact(broker, warm_up)
        return _compact(broker, load)

    title = f"Compacting {load.mib} MiB of {load.record_bytes}-byte records with {load.keys:,} keys"
    return Benchmark(
        title, {**asdict(load), "segment_mib": SEGMENT_MIB}, contenders, in_one_turn(measure)
    )


def prepare(broker: Broker, load: Load) -> str:
    """Returns a new topic that holds the load, and is not set to be compacted yet."""
    # Cached only to load quickly. Both brokers sync what they compact, whatever this says.
    topic = topics.create(broker, config={**TOPIC, **broker.CACHED})
    _changelog("load", broker, topic, load)
    if (active := segments.base_offsets(broker.partition_dir(topic))[-1]) != load.updates:
        raise LostDataError(f"the active segment starts at {active}, not at {load.updates}")
    return topic


def compact(broker: Broker, topic: str) -> None:
    topics.configure(broker, topic, {"cleanup.policy": "compact"})
    broker.wait_until_compacted(topic, PATIENCE_SECONDS)


def _changelog(action: str, broker: Broker, topic: str, load: Load) -> None:
    numbers = map(str, (load.updates, load.keys, load.record_bytes))
    run([*java("Changelog", CLIENT_FLAGS), action, broker.address, topic, *numbers])


def _compact(broker: Broker, load: Load) -> Figures:
    topic = prepare(broker, load)
    memory.prepare(load.mib)

    pid = broker.process.pid
    proc.reset_peak(pid)
    cpu_before, started = proc.cpu_seconds(pid), time.perf_counter()
    compact(broker, topic)
    figures = {
        "compaction, s": time.perf_counter() - started,
        "compaction, broker CPU s": proc.cpu_seconds(pid) - cpu_before,
        "compaction, peak memory, MiB": proc.peak_resident_bytes(pid) / MIB,
    }

    _changelog("check", broker, topic, load)
    return figures
