"""Searching a topic in the broker, beside `kcat | grep`, and what that costs a producer."""

import subprocess
import threading
import time
from statistics import median

from harness import topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.console import Console
from sidebyside import load, memory, proc
from sidebyside.trial import Benchmark, Figures, in_one_turn

PARTITIONS = 8
RECORD_BYTES = 200
# In no record. Its letters are common, so that a search for them has to look closely.
MISSING = "order-not-there"
TURNS = 3


def benchmark(mib: int) -> Benchmark:
    seconds = 3 * mib / 1024 + 0.1

    def search(console: Console, topic: str) -> int:
        """Returns the bytes that it has searched."""
        total = 0
        for partition in range(PARTITIONS):
            before = 2**63
            while before is not None:
                step = console.api(
                    f"/topics/{topic}/{partition}/search?text={MISSING}&before={before}"
                )
                before, total = step["next"], total + step["bytes"]
        return total

    def grep(broker: Broker, topic: str) -> None:
        pipeline = (
            f"set -o pipefail; kcat -C -e -q -b {broker.address} -t {topic} | grep -cF {MISSING}"
        )
        counted = subprocess.run(["bash", "-c", pipeline], capture_output=True, check=False)
        assert (counted.stdout, counted.stderr) == (b"0\n", b""), counted

    def p99(broker: Broker, topic: str) -> float:
        pace = ("--rate=2000", f"--duration={round(1000 * seconds)}ms")
        shape = ("--partitions=1", f"--record-size={RECORD_BYTES}", f"--batch-size={RECORD_BYTES}")
        return load.bench(broker, "produce", f"--topic={topic}", *shape, *pace).latency_us["p99"]

    def p99_beside(broker: Broker, console: Console, topic: str, written: str) -> float:
        is_over = threading.Event()

        def keep_searching() -> None:
            while not is_over.is_set():
                search(console, topic)

        searching = threading.Thread(target=keep_searching)
        searching.start()
        try:
            return p99(broker, written)
        finally:
            is_over.set()
            searching.join()

    def measure(broker: Broker) -> Figures:
        assert isinstance(broker, Chiplog)
        topic, written = topics.unused_name(), topics.create(broker)
        memory.prepare(2 * mib)
        shape = (f"--partitions={PARTITIONS}", f"--record-size={RECORD_BYTES}", f"--size={mib}MiB")
        load.bench(broker, "produce", *shape, *load.new_topic(topic, {}))
        # After a restart, the broker checks the CRC of all that it reads.
        broker.stop()
        broker.start()
        console = Console(broker.console)

        began, cpu = time.perf_counter(), proc.cpu_seconds(broker.process.pid)
        megabytes = search(console, topic) / 1e6
        searched, cpu = time.perf_counter(), proc.cpu_seconds(broker.process.pid) - cpu
        grep(broker, topic)
        grepped = time.perf_counter()
        turns = [
            (p99(broker, written), p99_beside(broker, console, topic, written))
            for _ in range(TURNS)
        ]
        return {
            "search, MB/s": megabytes / (searched - began),
            "search, MB per CPU second": megabytes / max(cpu, 0.001),
            "kcat | grep, MB/s": megabytes / (grepped - searched),
            "produce p99 when quiet, µs": median(quiet for quiet, _ in turns),
            "produce p99 beside a search, µs": median(beside for _, beside in turns),
        }

    title = f"Searching {mib} MiB of {RECORD_BYTES}-byte records for a text that none has"
    return Benchmark(title, {"mib": mib}, {"chiplog": Chiplog}, in_one_turn(measure))
