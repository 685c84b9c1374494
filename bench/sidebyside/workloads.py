"""The loads, each of which checks its data and reports what it cost the broker."""

import re
from dataclasses import dataclass

from harness.broker import Broker
from harness.java import QUIET, STOCK_FLAGS, java, kafka_tool
from harness.process import Command, run
from sidebyside import proc

MIB = 1 << 20
GIB = 1 << 30
PARTITIONS = 8
RECORD_BYTES = 1024

# As Kafka's scripts start its performance tools.
CLIENT_FLAGS = ("-Xmx512M", *STOCK_FLAGS, QUIET)


class LostDataError(Exception):
    """A client moved more or less than it was asked to, so its figures mean nothing."""


@dataclass(frozen=True)
class Cost:
    mib_per_second: float
    cpu_seconds_per_gib: float


def produce(broker: Broker, topic: str, records: int) -> Cost:
    """Kafka's ProducerPerformance, with the producer's default settings."""
    command = [
        *kafka_tool("ProducerPerformance", CLIENT_FLAGS),
        *("--bootstrap-server", broker.address, "--topic", topic, "--throughput", "-1"),
        *("--num-records", str(records), "--record-size", str(RECORD_BYTES)),
    ]
    output, cpu = _run_client(broker, command)
    # The last line sums up the run. The tool prints failed sends and carries on.
    summary = re.match(r"(\d+) records sent, ([\d.]+) records/sec", output.splitlines()[-1])
    if summary is None or int(summary[1]) != records:
        raise LostDataError(f"the producer did not send {records} records:\n{output}")
    return _cost(records, records / float(summary[2]), cpu)


def consume(broker: Broker, topic: str, records: int) -> Cost:
    """A Java consumer that reads the topic to its end, checking each batch's CRC."""
    output, cpu = _run_client(broker, [*java("Replay", CLIENT_FLAGS), broker.address, topic])
    count, size, nanoseconds = map(int, output.split())
    if (count, size) != (records, records * RECORD_BYTES):
        raise LostDataError(f"{records} records went in, but {count} came back, in {size} bytes")
    return _cost(records, nanoseconds / 1e9, cpu)


def consume_in_group(broker: Broker, topic: str, records: int) -> Cost:
    """Kafka's ConsumerPerformance, as the only member of a new group."""
    command = [
        *kafka_tool("ConsumerPerformance", CLIENT_FLAGS),
        *("--bootstrap-server", broker.address, "--topic", topic, "--group", topic),
        *("--num-records", str(records)),
    ]
    output, cpu = _run_client(broker, command)
    # A heading comes first and the figures last. Between them the tool may say that it gave up.
    heading, *_, figures = (line.split(", ") for line in output.splitlines())
    summary = dict(zip(heading, figures, strict=True))
    count, mib = int(summary["data.consumed.in.nMsg"]), float(summary["data.consumed.in.MB"])
    if (count, round(mib * MIB / RECORD_BYTES)) != (records, records):
        raise LostDataError(f"the consumer did not get {records} whole records:\n{output}")
    return _cost(records, int(summary["fetch.time.ms"]) / 1000, cpu)


def _run_client(broker: Broker, command: Command) -> tuple[str, float]:
    """What the client printed, and the CPU seconds that the broker used meanwhile."""
    before = proc.cpu_seconds(broker.process.pid)
    output = run(command).stdout.decode()
    return output, proc.cpu_seconds(broker.process.pid) - before


def _cost(records: int, seconds: float, cpu_seconds: float) -> Cost:
    size = records * RECORD_BYTES
    return Cost(size / MIB / seconds, cpu_seconds / (size / GIB))
