"""A directory that Kafka has filled is adopted, served and backed up."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import transfer
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from sidebyside import load, memory
from sidebyside.trial import Benchmark, Figures
from sidebyside.workloads import MIB, LostDataError

PARTITIONS = 64
TOPIC = "adopted"


def benchmark(mib: int) -> Benchmark:
    def measure(kafka: Broker) -> Iterator[Figures]:
        shape = (f"--partitions={PARTITIONS}", *load.new_topic(TOPIC, {"segment.bytes": 32 * MIB}))
        written = load.bench(kafka, "produce", f"--size={mib}MiB", *shape).records
        kafka.stop()
        memory.evict(path for path in kafka.data_dir.rglob("*") if path.is_file())
        config = ("--config", kafka.home / "server.properties")
        figures = {"adopt, ms": 1000 * _timed("adopt", kafka.data_dir, *config)}

        chiplog = Chiplog(kafka.home / "chiplog")
        transfer.in_place_of(kafka, chiplog)
        with chiplog:
            figures["first start, ms"] = 1000 * chiplog.start_seconds
            if (read := load.bench(chiplog, "consume", TOPIC).records) != written:
                raise LostDataError(f"{read} of {written} records were adopted")
            back_up = partial(_timed, "backup", chiplog.data_dir, kafka.home / "backup")
            figures["first backup, s"] = back_up()
            load.bench(chiplog, "produce", f"--size={max(mib // 100, 1)}MiB", f"--topic={TOPIC}")
            figures["backup of a hundredth more, s"] = back_up()
        transfer.command("verify", kafka.home / "backup")
        yield figures

    title = f"Kafka has written {mib} MiB over {PARTITIONS} partitions, and has stopped cleanly"
    workload = {"mib": mib, "partitions": PARTITIONS}
    return Benchmark(title, workload, {"chiplog": Kafka}, measure, single_round=True)


def _timed(*arguments: str | Path) -> float:
    os.sync()
    began = time.perf_counter()
    transfer.command(*arguments)
    return time.perf_counter() - began
