"""What it costs a broker to keep several disks from holding each other up."""

from collections.abc import Iterator
from pathlib import Path

from harness import log_dirs, topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from sidebyside import load, memory
from sidebyside.quotas import ONE_RECORD
from sidebyside.trial import Benchmark, Contender, Figures
from sidebyside.workloads import MIB, PARTITIONS


def benchmark(mib: int) -> Benchmark:
    def with_two(home: Path) -> Broker:
        log_dirs.add_dir(broker := Chiplog(home))
        return broker

    def measure(broker: Broker) -> Iterator[Figures]:
        bulk, small = topics.create(broker, PARTITIONS), topics.create(broker)
        memory.prepare(mib)
        outcome = load.bench(broker, "produce", f"--topic={bulk}", f"--size={mib}MiB")
        yield {"bulk writes, MiB/s": outcome.wire_bytes / MIB / outcome.seconds}
        duration = f"--duration={max(100, 3 * mib)}ms"
        outcome = load.bench(broker, "produce", f"--topic={small}", *ONE_RECORD, duration)
        yield {"one record, CPU µs/request": outcome.cpu_us_per_request}

    contenders: dict[str, Contender] = {"one directory": Chiplog, "two directories": with_two}
    return Benchmark("Synced writes, all to the same disk", {"mib": mib}, contenders, measure)
