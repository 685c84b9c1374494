"""Under a memory cap, one consumer replays old data from the disk while others follow the tail."""

import os
from pathlib import Path

from harness import topics
from harness.broker import Broker
from harness.capped import Capped
from harness.process import run, wait_until
from sidebyside import load, memory
from sidebyside.trial import Benchmark, Figures, in_one_turn
from sidebyside.workloads import LostDataError

CAP_MIB = 256
TAIL_MIB = 96
LATENCY = ("latency", "--record-size=100", "--acks=1")


def benchmark(mib: int) -> Benchmark:
    history = max(2 * mib, 2 * CAP_MIB)
    return Benchmark(
        f"Replaying {history} MiB from the disk, in {CAP_MIB} MiB of memory with the page cache",
        {"mib": history, "cap_mib": CAP_MIB, "tail_mib": TAIL_MIB},
        {"chiplog": _capped},
        in_one_turn(lambda broker: _measure(broker, history)),
    )


def _capped(home: Path) -> Broker:
    """With one network thread, so that every client would feel it if that waited for the disk."""
    return Capped(home, CAP_MIB, 1, {"log.durability": "cached"})


def _measure(broker: Broker, mib: int) -> Figures:
    history, tail, follower = (topics.unused_name() for _ in range(3))
    written = load.bench(broker, "produce", f"--size={mib}MiB", f"--topic={history}")
    memory.evict(load.segments(broker, history))
    # Written and not yet read, which is what the kernel by itself gives up first.
    load.bench(broker, "produce", f"--size={TAIL_MIB}MiB", f"--topic={tail}")
    os.sync()
    quiet = load.bench(broker, *LATENCY, "--duration=3s")

    with load.beside(broker, *LATENCY, f"--topic={follower}") as followed:
        wait_until(lambda: load.has_begun(broker, follower), "the load has begun")
        replay = load.bench(broker, "consume", history)
    if replay.records != written.records:
        raise LostDataError(f"{replay.records} of {written.records} records were replayed")
    return {
        "replay, MiB/s": replay.mib_per_second,
        "tail that is still cached, %": 100 * _cached_share(load.segments(broker, tail)),
        "produce to fetch, quiet, p99 µs": quiet.latency_us["p99"],
        "produce to fetch, beside the replay, p99 µs": followed[0].latency_us["p99"],
    }


def _cached_share(paths: list[Path]) -> float:
    printed = run(["fincore", "--bytes", "--noheadings", "--output=RES,SIZE", *paths]).stdout
    numbers = [int(number) for number in printed.split()]
    return sum(numbers[::2]) / sum(numbers[1::2])
