"""Under a memory cap, one consumer replays old data from the disk while others follow the tail."""

import os
import re
from pathlib import Path

from harness import topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.process import Command, run, wait_until
from sidebyside import load, memory
from sidebyside.trial import Benchmark, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

CAP_MIB = 256
TAIL_MIB = 96
LATENCY = ("latency", "--record-size=100", "--acks=1")


def benchmark(mib: int) -> Benchmark:
    history = max(2 * mib, 2 * CAP_MIB)
    return Benchmark(
        f"Replaying {history} MiB from the disk, in {CAP_MIB} MiB of memory with the page cache",
        {"mib": history, "cap_mib": CAP_MIB, "tail_mib": TAIL_MIB},
        {"chiplog": _Capped},
        in_one_turn(lambda broker: _measure(broker, history)),
    )


class _Capped(Chiplog):
    """With one network thread, so that every client would feel it if that waited for the disk."""

    def __init__(self, home: Path) -> None:
        cap: Command = ["systemd-run", "--quiet", "--scope", f"--property=MemoryMax={CAP_MIB}M"]
        self._group: Path | None = None
        if ours := re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.M):
            # The first version of cgroups. Below our own group, whatever limits we have still hold.
            self._group = Path("/sys/fs/cgroup/memory", ours[1], home.name)
            self._group.mkdir()
            (self._group / "memory.limit_in_bytes").write_text(str(CAP_MIB * MIB))
            cap = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self._group / "cgroup.procs"]
        wrapper = [*cap, "env", "TOKIO_WORKER_THREADS=1"]
        super().__init__(home, {"log.durability": "cached"}, wrapper)

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        if self._group:
            self._group.rmdir()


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
