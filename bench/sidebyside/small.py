"""How long a small synced write takes: on an idle broker, and beside a bulk load."""

from statistics import median

from harness import topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.process import wait_until
from sidebyside import disk, load, memory
from sidebyside.bare import Bare
from sidebyside.trial import Benchmark, Figures, in_one_turn

RECORD_BYTES = 100
RATE = 500
SECONDS_PER_GIB = 3
# The idle figures take turns so often, because the disk's speed drifts.
TURNS = 5
# The bulk load's batches: some that go through the journal, and some that do not.
BULK_BATCHES = ("16KiB", "900KiB")


def benchmark(mib: int) -> Benchmark:
    seconds = SECONDS_PER_GIB * mib / 1024 + 0.1

    def small(broker: Broker, topic: str, seconds: float = seconds) -> dict[str, float]:
        shape = ("--partitions=1", f"--record-size={RECORD_BYTES}", f"--batch-size={RECORD_BYTES}")
        pace = (f"--rate={RATE}", f"--duration={round(1000 * seconds)}ms")
        return load.bench(broker, "produce", f"--topic={topic}", *shape, *pace).latency_us

    def beside(broker: Broker, topic: str, loaded: Broker, batch: str) -> float:
        bulk = topics.unused_name()
        memory.prepare(3 * mib)
        new = load.new_topic(bulk, {"file.delete.delay.ms": 0})
        with load.beside(loaded, "produce", f"--batch-size={batch}", *new):
            wait_until(lambda: load.has_begun(loaded, bulk), "the load has begun")
            p99 = small(broker, topic)["p99"]
        topics.delete(loaded, bulk)
        wait_until(lambda: not any(loaded.data_dir.glob("*-delete")), "the bulk topic is gone")
        return p99

    def idle(broker: Broker, topic: str) -> Figures:
        (home := broker.home / "bare").mkdir()
        turn = seconds / TURNS
        with Bare(home) as bare:
            turns = [
                {
                    "idle, p50 µs": small(broker, topic, turn)["p50"],
                    "the bare loop, p50 µs": small(bare, topics.unused_name(), turn)["p50"],
                    "a bare write and sync, p50 µs": disk.append_microseconds(
                        broker.home, RECORD_BYTES, RATE, turn
                    ),
                }
                for _ in range(TURNS)
            ]
        return {name: median(each[name] for each in turns) for name in turns[0]}

    def measure(broker: Broker) -> Figures:
        topic = topics.create(broker)
        figures = idle(broker, topic)
        (home := broker.home / "other").mkdir()
        with Chiplog(home) as other:
            for batch in BULK_BATCHES:
                for place, loaded in {"this broker": broker, "another broker": other}.items():
                    name = f"{batch} batches go to {place}, p99 µs"
                    figures[name] = beside(broker, topic, loaded, batch)
        return figures

    title = f"{RATE} synced writes a second of {RECORD_BYTES} bytes"
    return Benchmark(title, {"mib": mib}, {"chiplog": Chiplog}, in_one_turn(measure))
