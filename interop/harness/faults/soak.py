"""Crashes at random moments under a mixed load, with checks after each."""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from harness import calls, topics
from harness.broker import Broker, Settings
from harness.faults.checks import require, require_no_damage
from harness.faults.transactor import Transactor
from harness.faults.writer import Shape, Writer

KIB = 1024
# So that laps of the journal, flushes, compaction and the scrub are under way at each crash.
BUSY: Settings = {
    **Broker.PROMPT_CLEANING,
    "log.journal.bytes": 1024 * KIB,
    "log.unflushed.max.bytes": 4096 * KIB,
    "log.scrub.interval.ms": 100,
    "log.segment.delete.delay.ms": 0,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
}
# Each with its segment size.
_SHAPES = [
    (Shape(partitions=48, records=4, value_bytes=600), 32 * KIB),
    # Batches on both sides of the largest that goes through the journal.
    (Shape(partitions=2, records=4, value_bytes=200 * KIB), 2048 * KIB),
    (
        Shape(4, records=8, value_bytes=200, config={"min.cleanable.dirty.ratio": 0}, keys=50),
        8 * KIB,
    ),
]
_LONGEST_LOAD_SECONDS = 0.3
# Topics are read back and replaced after so many rounds, which bounds the data.
_ROUNDS_PER_READ = 10


def run(
    broker: Broker,
    crash: Callable[[], None],
    refusals: set[int],
    rng: random.Random,
    rounds: int,
    config: Settings,
) -> None:
    """`crash` must leave the broker dead. While it runs, requests may get the `refusals`."""
    # By default a thread waits 5 ms for its turn after each reply, which starves the transactions.
    sys.setswitchinterval(0.0002)
    totals: Counter[str] = Counter()
    for first in range(0, rounds, _ROUNDS_PER_READ):
        writers = [
            Writer(
                broker, replace(shape, config={**shape.config, **_sized(broker, size, config)}), rng
            )
            for shape, size in _SHAPES
        ]
        transactor = Transactor(broker, _sized(broker, 4 * KIB, config), rng)
        producers: list[Writer | Transactor] = [*writers, transactor]
        last = min(first + _ROUNDS_PER_READ, rounds)
        for number in range(first + 1, last + 1):
            for each in producers:
                each.resume()
            loads: list[Callable[[], None]] = [each.write for each in producers]
            _crash_under(loads, crash, refusals, rng.uniform(0, _LONGEST_LOAD_SECONDS))
            require_no_damage(broker)
            broker.start()
            lost = sum(writer.count_lost() for writer in writers)
            require(not lost, f"round {number} lost {lost:,} acknowledged records")

        for each in producers:
            each.resume()
            each.check()
            topics.delete(broker, each.topic)
        totals["records acknowledged"] += sum(writer.acknowledged for writer in writers)
        totals["transactions committed"] += len(transactor.committed)
        counts = ", ".join(f"{count:,} {what}" for what, count in totals.items())
        print(f"{last} rounds, nothing lost: {counts}", flush=True)
    require(all(totals.values()), f"the load was too slow to show anything: {dict(totals)}")


def _sized(broker: Broker, segment_bytes: int, config: Settings) -> Settings:
    return {broker.SEGMENT_BYTES: segment_bytes, **config}


def _crash_under(
    loads: list[Callable[[], None]], crash: Callable[[], None], refusals: set[int], seconds: float
) -> None:
    with ThreadPoolExecutor(len(loads)) as pool:
        running = [pool.submit(load) for load in loads]
        try:
            # Not a wait for anything: it chooses the moment.
            time.sleep(seconds)
            early = [load.exception() for load in running if load.done()]
        finally:
            crash()
    require(not early, f"the load ended before the crash: {early}")
    for load in running:
        try:
            load.result()
        except ConnectionError:
            pass
        except calls.RefusedError as refusal:
            require(refusal.codes <= refusals, str(refusal))
