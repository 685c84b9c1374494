"""Numbered jobs for a share group, the workers that do them, and the check of what became of each.

A worker rejects the jobs that end in 007, releases those that end in 0013, and accepts the others.
It prints `got TIME JOB...` with the time at which it began to poll, and `done TIME JOB...` once the
broker has confirmed its verdicts. As a program, this is librdkafka's worker: ADDRESS GROUP TOPIC.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import AcknowledgeType, KafkaException, ShareConsumer

from harness import groups, topics
from harness.broker import Broker, Settings
from harness.clients import confluent
from harness.clients.cli import chiplog, chiplog_json
from harness.faults.checks import require
from harness.java import java
from harness.process import CommandError

WORKERS = {"java": java("ShareWorker"), "librdkafka": [sys.executable, "-m", "harness.jobs"]}
# Broker settings under which members come and go quickly, and locks may be short.
BRISK: Settings = {
    "offsets.topic.num.partitions": 3,
    "share.coordinator.state.topic.num.partitions": 3,
    "group.share.heartbeat.interval.ms": 500,
    "group.share.min.heartbeat.interval.ms": 500,
    "group.share.session.timeout.ms": 6000,
    "group.share.min.session.timeout.ms": 6000,
    "group.share.min.record.lock.duration.ms": 1000,
}
# A client may have fetched a job this long before the poll that returns it.
PREFETCH_NANOSECONDS = 10 * 10**9


class Jobs:
    """A new topic, with a share group of the same name that has a dead-letter topic."""

    def __init__(self, broker: Broker, home: Path, partitions: int = 1) -> None:
        self.name, self.count = topics.create(broker, partitions), 0
        self.broker, self._home, self._outputs = broker, home, list[Path]()
        takes = {"errors.deadletterqueue.group.enable": "true"}
        self.letter_topic = topics.create(broker, config=takes, name=f"dlq.{self.name}")
        configs = {
            "share.auto.offset.reset": "earliest",
            "errors.deadletterqueue.topic.name": self.letter_topic,
            "errors.deadletterqueue.copy.record.enable": "true",
        }
        groups.configure(broker, self.name, configs)

    @property
    def bootstrap(self) -> str:
        return ",".join(self.broker.addresses.values())

    def add(self, count: int) -> None:
        lines = "".join(f"{job:07}\n" for job in range(self.count, self.count + count))
        chiplog("produce", self.name, "-b", self.bootstrap, stdin=lines.encode())
        self.count += count

    def worker(self, client: str) -> groups.Member:
        self._outputs.append(self._home / f"{self.name}-worker-{len(self._outputs)}")
        return groups.Member(
            [*WORKERS[client], self.bootstrap, self.name, self.name], self._outputs[-1]
        )

    def lag(self) -> int | None:
        try:
            (group,) = chiplog_json("group", "describe", self.name, "-b", self.bootstrap)
        except CommandError:
            return None
        return group["lag"] if group["lag_complete"] and group["partitions"] else None

    def check(self) -> str:
        """For a group without lag. Returns a summary."""
        stored = confluent.read(self.bootstrap, self.letter_topic)
        letters = {int(each.record.value or b"") for each in stored}
        got, accepted, deliveries = set[int](), dict[int, int](), 0
        for output in self._outputs:
            own = set[int]()
            for event, at, jobs in _events(output):
                if event == "got":
                    require(own.isdisjoint(jobs), f"{output} got a job that it had accepted")
                    got.update(jobs)
                    deliveries += len(jobs)
                    continue
                for job in filter(_is_accepted, jobs):
                    own.add(job)
                    accepted[job] = min(at, accepted.get(job, at))
        for event, at, jobs in (each for output in self._outputs for each in _events(output)):
            late = [job for job in jobs if accepted.get(job, at) + PREFETCH_NANOSECONDS < at]
            require(event == "done" or not late, f"{late[:5]} came back after a confirmed accept")
        for job in range(self.count):
            require(job in letters or (job in got and _is_accepted(job)), f"{job} has no fate")
        return (
            f"{self.count} jobs, {deliveries} deliveries, {len(accepted)} confirmed accepts, "
            f"{len(letters)} jobs in {len(stored)} dead letters"
        )


def _events(output: Path) -> Iterator[tuple[str, int, list[int]]]:
    # A kill may have cut the last line short.
    for line in output.read_text().split("\n")[:-1]:
        event, at, *jobs = line.split()
        yield event, int(at), list(map(int, jobs))


def _verdict(job: int) -> AcknowledgeType:
    if job % 1000 == 7:
        return AcknowledgeType.REJECT
    return AcknowledgeType.RELEASE if job % 10_000 == 13 else AcknowledgeType.ACCEPT


def _is_accepted(job: int) -> bool:
    return _verdict(job) == AcknowledgeType.ACCEPT


def _work(address: str, group: str, topic: str) -> None:
    config = {"bootstrap.servers": address, "group.id": group, "log_level": 2}
    consumer = ShareConsumer({**config, "share.acknowledgement.mode": "explicit"})
    consumer.subscribe([topic])
    while True:
        began = time.monotonic_ns()
        try:
            jobs = [(int(it.value() or b""), it) for it in consumer.poll(0.1) if not it.error()]
            if not jobs:
                continue
            for job, message in jobs:
                consumer.acknowledge(message, _verdict(job))
            print("got", began, " ".join(str(job) for job, _ in jobs), flush=True)
            saved = {it.partition for it, failure in consumer.commit_sync().items() if not failure}
            done = " ".join(str(job) for job, message in jobs if message.partition() in saved)
            print("done", time.monotonic_ns(), done, flush=True)
        except KafkaException as failure:
            print(failure, file=sys.stderr)


if __name__ == "__main__":
    _work(*sys.argv[1:])
