"""A producer at half of its top rate is timed alone, and then beside each kind of other work."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from harness import topics, wire
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.process import wait_until
from sidebyside import compaction, load, memory, reads
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

CONTENDERS: dict[str, Contender] = {
    "cached": lambda home: Chiplog(home, {**compaction.BROKER, "log.durability": "cached"}),
    "synced": lambda home: Chiplog(home, compaction.BROKER),
}

SECONDS_PER_GIB = 5
ROLL_BYTES = 8 * MIB
DELETIONS = 2
STUCK_CONSUMERS = 16


def benchmark(mib: int) -> Benchmark:
    title = "Produce p99 at half of the top rate, with 16 KiB batches over 8 partitions"
    measure = in_one_turn(lambda broker: _Trial(broker, mib).run())
    return Benchmark(title, {"mib": mib}, CONTENDERS, measure)


class _Trial:
    def __init__(self, broker: Broker, mib: int) -> None:
        self.broker, self.mib = broker, mib
        self.seconds = SECONDS_PER_GIB * mib / 1024 + 0.2
        self.settle()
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
        quiet = (before + self.p99(self.wait)) / 2
        ratios = {f"while {work}, times quiet": p99 / quiet for work, p99 in beside.items()}
        return {"top rate, MiB/s": self.top, "quiet, ms": quiet / 1000, **ratios}

    def wait(self) -> None:
        time.sleep(self.seconds)

    def deletion(self) -> float:
        doomed = [self.filled(self.mib) for _ in range(DELETIONS)]

        def delete() -> None:
            for topic in doomed:
                time.sleep(self.seconds / (DELETIONS + 1))
                topics.delete(self.broker, topic)
            self.await_deletions()

        return self.p99(delete)

    def compaction(self) -> float:
        changes = compaction.Load.usual(self.mib)
        topic = compaction.prepare(self.broker, changes)
        p99 = self.p99(lambda: compaction.compact(self.broker, topic))
        topics.delete(self.broker, topic)
        return p99

    def stuck_consumers(self) -> float:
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

    def p99(self, work: Callable[[], None], config: Settings | None = None) -> float:
        """In microseconds, for as long as `work` takes."""
        self.settle()
        topic = topics.unused_name()
        new = load.new_topic(topic, config or {})
        with load.beside(self.broker, "produce", f"--rate={self.rate}", *new) as outcomes:
            wait_until(lambda: load.has_begun(self.broker, topic), "the load has begun")
            work()
        topics.delete(self.broker, topic)
        if outcomes[0].requests == 0:
            raise LostDataError("nothing was written")
        return outcomes[0].latency_us["p99"]

    def settle(self) -> None:
        self.await_deletions()
        memory.prepare(2 * self.mib)

    def await_deletions(self) -> None:
        wait_until(
            lambda: not any(self.broker.data_dir.glob("*-delete")), "deleted topics are gone"
        )
