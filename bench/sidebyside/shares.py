"""Share consumers on one partition."""

import signal
import subprocess
import time

from harness import groups, topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.clients.cli import chiplog_json
from harness.java import QUIET, STOCK_FLAGS, java
from harness.kafka import Kafka
from harness.process import CommandError, wait_until
from sidebyside import load, memory, proc
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import LostDataError

CONSUMERS = (1, 8, 64)
RECORD_BYTES, BATCH_RECORDS = 100, 160


def benchmark(mib: int) -> Benchmark:
    records = 3000 * mib // BATCH_RECORDS * BATCH_RECORDS

    def measure(broker: Broker) -> Figures:
        figures: Figures = {}
        for count in CONSUMERS:
            seconds, cpu = _drain(broker, count, records)
            figures[f"{count} consumers, records/s"] = records / seconds
            figures[f"{count} consumers, CPU ns/record"] = 1e9 * cpu / records
        return figures

    contenders: dict[str, Contender] = {BASELINE: Kafka, "chiplog": Chiplog}
    title = f"Java's share consumers accept {records} records of one partition"
    return Benchmark(title, {"records": records}, contenders, in_one_turn(measure))


def _drain(broker: Broker, count: int, records: int) -> tuple[float, float]:
    """The time and the broker's CPU time. The consumers stand still while the topic is filled."""
    topic = topics.create(broker)
    groups.configure(broker, topic, {"share.auto.offset.reset": "earliest"})
    program = java("ShareLoad", ["-Xms1G", "-Xmx1G", *STOCK_FLAGS, QUIET])
    shape = (f"--record-size={RECORD_BYTES}", f"--batch-size={BATCH_RECORDS * RECORD_BYTES}")
    arguments = [broker.address, topic, topic, str(count), str(records)]
    with subprocess.Popen([*program, *arguments], stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: _readers(broker, topic) == count, "all have the partition")
            # The first round warms both sides up.
            for _ in range(2):
                process.send_signal(signal.SIGSTOP)
                load.bench(
                    broker,
                    "produce",
                    f"--topic={topic}",
                    *shape,
                    f"--size={records * RECORD_BYTES}",
                )
                memory.load(load.segments(broker, topic))
                began, cpu = time.perf_counter(), proc.cpu_seconds(broker.process.pid)
                process.send_signal(signal.SIGCONT)
                if not (process.stdout and process.stdout.readline()):
                    raise LostDataError("the consumers have ended")
            return time.perf_counter() - began, proc.cpu_seconds(broker.process.pid) - cpu
        finally:
            process.kill()


def _readers(broker: Broker, group: str) -> int:
    time.sleep(0.2)
    try:
        (described,) = chiplog_json("group", "describe", group, "-b", broker.address)
    except CommandError:
        return 0
    return sum(len(partition["members"]) for partition in described["partitions"])
