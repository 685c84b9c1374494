"""The same work at one and at ten times the size, for chiplog alone."""

import random
import resource
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness import calls, topics, wire
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.process import Command
from sidebyside import load, memory, proc, reads
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

SCALES = {"1x": 1, "10x": 10}
SEGMENTS_EACH = 10
# The first retention check ends the start. The minute after has a checkpoint and the scrub.
SETTLE_SECONDS, IDLE_SECONDS = 40, 60
LOOKUPS = 20_000


def partitions_benchmark(mib: int) -> Benchmark:
    count = max(1, 1000 * mib // 1024)
    title = f"{count:,} partitions of {SEGMENTS_EACH} segments, with 4,096 descriptors"
    limited = ["prlimit", "--nofile=4096"]
    return _scaled(title, count, _partitions, limited, single_round=True)


def connections_benchmark(mib: int) -> Benchmark:
    count = max(1, 500 * mib // 1024)
    return _scaled(f"{count:,} connections whose fetches wait for one partition", count, _waiting)


def lookups_benchmark(mib: int) -> Benchmark:
    return _scaled(f"Random lookups in a partition of {mib} MiB", mib, _lookups, single_round=True)


def cores_benchmark(mib: int) -> Benchmark:
    """The load is one that costs the broker far more than the client, which shares the cores."""

    def measure(broker: Broker) -> Figures:
        shape = ("--compression=gzip", "--record-size=100", "--connections=4")
        written = load.bench(broker, "produce", f"--size={mib}MiB", *shape)
        return {"produce, MiB/s": written.mib_per_second}

    def on(cores: str) -> Contender:
        return lambda home: Chiplog(home, {"log.durability": "cached"}, ["taskset", "-c", cores])

    title = "Four producers of gzip batches, all to the same 8 partitions"
    contenders = {"1 core": on("0"), "2 cores": on("0,1")}
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure))


class Sized(Chiplog):
    """A broker that knows the size of the load that it is to get."""

    size: int


def sized(size: int, settings: Settings | None = None, wrapper: Command = ()) -> Contender:
    def contender(home: Path) -> Broker:
        broker = Sized(home, settings, wrapper)
        broker.size = size
        return broker

    return contender


def _scaled(
    title: str,
    size: int,
    measure: Callable[[Broker, int], Figures],
    wrapper: list[str] | None = None,
    single_round: bool = False,
) -> Benchmark:
    def at(scale: int) -> Contender:
        return sized(scale * size, {"log.durability": "cached"}, wrapper or [])

    def trial(broker: Broker) -> Figures:
        assert isinstance(broker, Sized)
        return measure(broker, broker.size)

    contenders = {name: at(scale) for name, scale in SCALES.items()}
    return Benchmark(title, {"size": size}, contenders, in_one_turn(trial), single_round)


def _partitions(broker: Broker, count: int) -> Figures:
    # In topics of a hundred, with two batches and one index entry in each segment.
    names = [topics.unused_name() for _ in range(0, count, 100)]
    width, started = min(count, 100), time.perf_counter()
    for name in names:
        new = load.new_topic(name, {"segment.bytes": 1024, "index.interval.bytes": 1})
        shape = (f"--partitions={width}", "--record-size=400", "--batch-size=400")
        load.bench(broker, "produce", f"--size={SEGMENTS_EACH * width * 2 * 400}", *shape, *new)
    broker.stop()
    figures = {"create, fill and stop, s": time.perf_counter() - started}
    if (found := len(list(broker.data_dir.glob("*/*.log")))) != len(names) * width * SEGMENTS_EACH:
        raise LostDataError(f"there are {found} segments")

    broker.start()
    figures["start, ms"] = 1000 * broker.start_seconds
    time.sleep(SETTLE_SECONDS)
    figures["idle, % of a core"] = proc.idle_shares([broker.process.pid], IDLE_SECONDS)[0]
    figures["idle memory, MiB"] = proc.resident_bytes(broker.process.pid) / MIB
    read = sum(load.bench(broker, "consume", name).records for name in names)
    if read != 2 * found:
        raise LostDataError(f"{read} records were read from {found} segments")
    figures["memory after reading all, MiB"] = proc.resident_bytes(broker.process.pid) / MIB
    maps = Path(f"/proc/{broker.process.pid}/maps").read_text()
    figures["maps after reading all"] = len(maps.splitlines())
    broker.kill()
    broker.start()
    return figures | {"start after kill -9, ms": 1000 * broker.start_seconds}


def _waiting(broker: Broker, count: int) -> Figures:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    topic, pid, wakes = topics.create(broker), broker.process.pid, 20
    with ExitStack() as stack:
        writer, *readers = (
            stack.enter_context(wire.Connection(broker.address)) for _ in range(count + 1)
        )

        def ask(offset: int) -> None:
            for reader in readers:
                reader.send(reads.fetch_request(topic, offset, max_wait_ms=60_000))

        ask(0)
        other = load.bench(broker, "latency", "--record-size=100", "--duration=2s")
        cpu_before = proc.cpu_seconds(pid)
        for offset in range(wakes):
            writer.produce(topic, [b"news"])
            if any(
                offset not in reads.fetched(topic, reader.receive()).offsets for reader in readers
            ):
                raise LostDataError("a consumer got the wrong record")
            ask(offset + 1)
        return {
            "memory, MiB": proc.resident_bytes(pid) / MIB,
            "a record to all of them, CPU ms": 1000 * (proc.cpu_seconds(pid) - cpu_before) / wakes,
            "produce to fetch on another topic, p50 µs": other.latency_us["p50"],
        }


def _lookups(broker: Broker, mib: int) -> Figures:
    topic, rng = topics.unused_name(), random.Random(1)
    new = load.new_topic(topic, {"message.timestamp.type": "LogAppendTime"})
    load.bench(broker, "produce", "--partitions=1", f"--size={mib}MiB", *new)
    broker.stop()
    broker.start()
    with wire.Connection(broker.address) as connection:
        (end,) = calls.end_offsets(connection, topic, 1)

        def batch_at(offset: int) -> reads.Batch:
            return reads.fetched(topic, connection.call(reads.fetch_request(topic, offset)))

        def by_offset(offset: int) -> bool:
            return offset in batch_at(offset).offsets

        def by_time(time: int) -> bool:
            return reads.found_time(connection.call(reads.time_request(topic, time))) >= time

        offsets = [rng.randrange(end) for _ in range(LOOKUPS)]
        first, last = batch_at(0).time, batch_at(end - 1).time
        times = [rng.randint(first, last) for _ in range(LOOKUPS)]
        memory.load(load.segments(broker, topic))
        figures = _cost("by offset", broker, by_offset, offsets)
        return figures | _cost("by time", broker, by_time, times)


def _cost(name: str, broker: Broker, finds: Callable[[int], bool], keys: list[int]) -> Figures:
    """The second pass is timed, so that the indexes are mapped and loaded at either size."""
    for _ in range(2):
        cpu_before, started = proc.cpu_seconds(broker.process.pid), time.perf_counter()
        if not all(map(finds, keys)):
            raise LostDataError(f"a lookup {name} found the wrong record")
    cpu = proc.cpu_seconds(broker.process.pid) - cpu_before
    return {
        f"{name}, round trip µs": 1e6 * (time.perf_counter() - started) / len(keys),
        f"{name}, CPU µs": 1e6 * cpu / len(keys),
    }
