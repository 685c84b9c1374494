"""Brokers that bring their own buckets."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from harness import segments, topics
from harness.broker import Broker, Settings
from harness.bucket import URL, Bucket
from harness.chiplog import Chiplog
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.kafka import Kafka
from harness.process import PATIENCE, wait_until
from sidebyside import load

LONG = 900
PROMPT: Settings = {
    "log.retention.check.interval.ms": 500,
    "remote.log.manager.task.interval.ms": 500,
}
# A topic that keeps nothing on the disk that it need not.
EVICTED: Settings = {
    "remote.storage.enable": "true",
    "local.retention.ms": 1000,
    "segment.bytes": 128 << 20,
    "file.delete.delay.ms": 0,
}


class WithS3(Chiplog):
    """It reaches the S3 server directly, unless it is `proxied`.

    A real server has a machine of its own. So this one keeps its objects in memory, and gets only
    the CPU time that nothing else wants.
    """

    def __init__(
        self,
        home: Path,
        settings: Settings | None = None,
        *,
        proxied: bool = False,
        in_memory: bool = True,
    ) -> None:
        self._objects = TemporaryDirectory(dir="/dev/shm" if in_memory else home)
        self._stack = ExitStack()
        self.bucket = Bucket(Path(self._objects.name), ["chrt", "--idle", "0"])
        wrapper = self.bucket.wrapper(direct=not proxied)
        super().__init__(home, {"remote.storage.url": URL, **(settings or {})}, wrapper)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._objects)
            stack.enter_context(self.bucket)
            super().__enter__()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details: object) -> None:
        with self._stack:
            super().__exit__(*details)

    def metric(self, name: str) -> float:
        return Console(self.console).metrics()[name]


def in_a_directory(home: Path) -> Chiplog:
    return Chiplog(home, _directory(home))


def cluster_in_a_directory(home: Path, settings: Settings | None = None) -> ChiplogCluster:
    return ChiplogCluster(home, {**_directory(home), **(settings or {})})


def kafka_in_a_directory(home: Path) -> Kafka:
    own: Settings = {
        "remote.log.storage.system.enable": "true",
        "remote.log.storage.manager.class.name": (
            "org.apache.kafka.server.log.remote.storage.LocalTieredStorage"
        ),
        "remote.log.metadata.manager.listener.name": "PLAINTEXT",
        "rsm.config.dir": str(home / "bucket"),
        "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
        "rlmm.config.remote.log.metadata.topic.min.isr": 1,
        "rlmm.config.remote.log.metadata.topic.num.partitions": 1,
        "log.initial.task.delay.ms": 0,
    }
    return Kafka(home, {**PROMPT, **own})


def fill_bucket(broker: Broker, mib: int) -> str:
    """A new topic, once so much has been written to it and has left every disk."""
    topic = topics.create(broker, config=EVICTED)
    add_to_bucket(broker, topic, mib)
    return topic


def add_to_bucket(broker: Broker, topic: str, mib: int) -> None:
    load.bench(broker, "produce", f"--size={mib}MiB", f"--topic={topic}")
    end = end_offset(broker, topic)
    for directory in broker.data_dirs:

        def has_left(directory: Path = directory) -> bool:
            return segments.base_offsets(directory / f"{topic}-0") == [end]

        wait_until(has_left, "all has left the disk", LONG)


def end_offset(broker: Broker, topic: str) -> int:
    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        (answer,) = admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.latest()}).values()
        return int(answer.result(PATIENCE).offset)


def _directory(home: Path) -> Settings:
    (home / "bucket").mkdir()
    return {**PROMPT, "remote.storage.url": f"file://{home.resolve()}/bucket"}
