"""One node with very many partitions, which have data and are then left alone."""

import random
import time
from collections.abc import Callable
from statistics import median

from harness import wire
from harness.broker import Broker
from sidebyside import growth, proc
from sidebyside.scale import wide
from sidebyside.trial import Benchmark, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

CHANGES = 200
SAMPLE = 1000
# By then a checkpoint has flushed the writes to the sample, and the scrub is running.
CHECKPOINT_SECONDS = 65


def benchmark(mib: int) -> Benchmark:
    counts = (wide.scaled(1000, mib), wide.scaled(100_000, mib))
    contenders = {f"{count:,}": growth.sized(count) for count in counts}
    return Benchmark(
        "One node, by its partitions", {"mib": mib}, contenders, in_one_turn(_measure), True
    )


def _measure(broker: Broker) -> Figures:
    assert isinstance(broker, growth.Sized)
    began = time.perf_counter()
    places = wide.create_many(broker, broker.size)
    wide.write(broker, broker, places)
    figures = {"create and fill, s": time.perf_counter() - began}
    figures["memory with all open, KiB each"] = _kib_each(broker)
    sample = random.Random(1).sample(places, min(SAMPLE, len(places)))

    broker.stop(wide.LONG)
    figures |= _start("a clean start", broker, sample, 1)
    flushed = time.perf_counter() + CHECKPOINT_SECONDS
    figures["until all are looked at, s"] = _await_rest(broker)
    time.sleep(max(0, flushed - time.perf_counter()))
    figures["idle, % of a core"] = proc.idle_shares([broker.process.pid], growth.IDLE_SECONDS)[0]
    figures["idle memory, MiB"] = proc.resident_bytes(broker.process.pid) / MIB
    figures["idle memory, KiB each"] = _kib_each(broker)
    with wire.Connection(broker.address) as to:
        figures |= _cost("a new topic", broker, lambda n: wide.create(to, [f"new-{n}"], 1, 1))
        figures |= _cost(
            "a config", broker, lambda n: wide.set_config(to, "new-0", "segment.ms", 10**9 + n)
        )
    wide.write(broker, broker, sample)
    broker.kill()
    return figures | _start("kill -9", broker, sample, 3)


def _start(name: str, broker: Broker, sample: list[wide.Place], end: int) -> Figures:
    began = time.perf_counter()
    broker.start()
    offsets = wide.write(broker, broker, sample[-1:])
    figures = {f"first write after {name}, s": time.perf_counter() - began}
    offsets |= wide.write(broker, broker, sample[:-1])
    if set(offsets.values()) != {end}:
        raise LostDataError(f"after {name}, the partitions did not end at {end}")
    return figures | {f"writes to the sample after {name}, s": time.perf_counter() - began}


def _await_rest(broker: Broker) -> float:
    """Until the node has been nearly idle for two seconds."""
    began = time.perf_counter()
    while proc.idle_shares([broker.process.pid], 2)[0] > 5:
        if time.perf_counter() > began + wide.LONG:
            raise TimeoutError("the node does not come to rest")
    return time.perf_counter() - began - 2


def _kib_each(broker: growth.Sized) -> float:
    return proc.resident_bytes(broker.process.pid) / 1024 / broker.size


def _cost(name: str, broker: Broker, change: Callable[[int], None]) -> Figures:
    cpu, seconds = proc.cpu_seconds(broker.process.pid), []
    for number in range(CHANGES):
        began = time.perf_counter()
        change(number)
        seconds.append(time.perf_counter() - began)
    cpu = proc.cpu_seconds(broker.process.pid) - cpu
    return {f"{name}, p50 ms": 1000 * median(seconds), f"{name}, CPU ms": 1000 * cpu / CHANGES}
