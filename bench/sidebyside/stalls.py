"""A producer at half of its top rate is timed alone, and then beside each kind of other work."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from harness import topics, wire
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.process import wait_until
from sidebyside import compaction, load, memory, pauses, reads
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

BROKER: Settings = {**compaction.BROKER, "log.segment.delete.delay.ms": 0}
CONTENDERS: dict[str, Contender] = {
    "cached": lambda home: Chiplog(home, {**BROKER, "log.durability": "cached"}),
    "synced": lambda home: Chiplog(home, BROKER),
}

SECONDS_PER_GIB = 5
ROLL_BYTES = 8 * MIB
DELETIONS = 2
STUCK_CONSUMERS = 16


def benchmark(mib: int) -> Benchmark:
    title = "Produce p99 at half of the top rate, with 16 KiB batches over 8 partitions"
    measure = in_one_turn(lambda broker: _Trial(broker, mib).run())
    return Benchmark(title, {"mib": mib}, CONTENDERS, measure)


class _Phase(NamedTuple):
    p99: float
    """In microseconds."""
    pause: float
    """In seconds."""


class _Trial:
    def __init__(self, broker: Broker, mib: int) -> None:
        self.broker, self.mib = broker, mib
        self.seconds = SECONDS_PER_GIB * mib / 1024 + 0.2
        self.settle(2 * mib)
        top = load.bench(broker, "produce", f"--duration={round(1000 * self.seconds)}ms")
        self.top, self.rate = top.mib_per_second, top.requests_per_second / 2

    def run(self) -> Figures:
        before = self.p99(self.wait)
        beside = {
            "segments roll": self.p99(self.wait, {"segment.bytes": ROLL_BYTES}),
            "files are deleted": self.deletion(),
            "compaction runs": self.compaction(),
            "consumers do not read": self.stuck_consumers(),
        }
        after = self.p99(self.wait)
        quiet = (before.p99 + after.p99) / 2
        figures = {"top rate, MiB/s": self.top, "quiet, ms": quiet / 1000}
        figures["quiet, the machine's longest pause, ms"] = 1000 * max(before.pause, after.pause)
        for work, phase in beside.items():
            figures[f"while {work}, times quiet"] = phase.p99 / quiet
            figures[f"while {work}, the machine's longest pause, ms"] = 1000 * phase.pause
        return figures

    def wait(self) -> None:
        time.sleep(self.seconds)

    def deletion(self) -> _Phase:
        doomed = [self.filled(self.mib) for _ in range(DELETIONS)]

        def delete() -> None:
            for topic in doomed:
                time.sleep(self.seconds / (DELETIONS + 1))
                topics.delete(self.broker, topic)
            self.await_deletions()

        return self.p99(delete)

    def compaction(self) -> _Phase:
        changes = compaction.Load.usual(self.mib)
        topic = compaction.prepare(self.broker, changes)
        p99 = self.p99(lambda: compaction.compact(self.broker, topic))
        topics.delete(self.broker, topic)
        return p99

    def stuck_consumers(self) -> _Phase:
        topic = self.filled(64)
        with ExitStack() as stack:
            for _ in range(STUCK_CONSUMERS):
                connection = stack.enter_context(wire.Connection(self.broker.address))
                connection.send(reads.fetch_request(topic, 0, max_bytes=50 * MIB))
            return self.p99(self.wait)

    def filled(self, mib: int) -> str:
        """A topic that is one file of that size."""
        topic = topics.unused_name()
        new = load.new_topic(topic, {**self.broker.CACHED, "segment.bytes": 2047 * MIB})
        load.bench(
            self.broker,
            "produce",
            "--partitions=1",
            "--batch-size=128KiB",
            f"--size={mib}MiB",
            *new,
        )
        return topic

    def p99(self, work: Callable[[], None], config: Settings | None = None) -> _Phase:
        """For as long as `work` takes."""
        self.settle(round(self.top / 2 * self.seconds))
        topic = topics.unused_name()
        new = load.new_topic(topic, config or {})
        with (
            pauses.watched() as longest,
            load.beside(self.broker, "produce", f"--rate={self.rate}", *new) as outcomes,
        ):
            wait_until(lambda: load.has_begun(self.broker, topic), "the load has begun")
            work()
        topics.delete(self.broker, topic)
        if outcomes[0].requests == 0:
            raise LostDataError("nothing was written")
        return _Phase(outcomes[0].latency_us["p99"], max(longest))

    def settle(self, mib: int) -> None:
        """Before a load that writes so much."""
        self.await_deletions()
        memory.prepare(mib)

    def await_deletions(self) -> None:
        wait_until(
            lambda: not any(self.broker.data_dir.glob("*-delete")), "deleted topics are gone"
        )
