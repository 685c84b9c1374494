"""Apache Kafka as one process that is both broker and controller."""

import base64
import signal
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Self

from harness.broker import Broker, Settings
from harness.java import STOCK_FLAGS, java
from harness.paths import KAFKA_JARS, KAFKA_RELEASES
from harness.ports import free_addresses
from harness.process import Command, run


class Kafka(Broker):
    """Kafka with its default settings, and the JVM flags and heap of its start script.

    The internal topics have one replica, as they must on one broker, and groups form without delay.
    """

    SEGMENT_BYTES = "internal.segment.bytes"
    SYNCED: ClassVar[Settings] = {"flush.messages": 1}
    CACHED: ClassVar[Settings] = {}
    # Only the delay protects a fetch in progress. Without it, consumers get errors.
    PROMPT_UNLINK: ClassVar[Settings] = {}
    PROMPT_CLEANING: ClassVar[Settings] = {**Broker.PROMPT_CLEANING, "log.initial.task.delay.ms": 0}
    CLEAN_EXIT = 128 + signal.SIGTERM
    # The id of the cluster that it is to be part of, if not one of its own.
    format_with = ""
    # Those of the release to run.
    jars = KAFKA_JARS
    JVM_FLAGS: ClassVar[Sequence[str]] = STOCK_FLAGS

    def older(self, release: str) -> Self:
        """Has it run this release, which is before 4.0."""
        self.jars = KAFKA_RELEASES / release
        self.SEGMENT_BYTES = "segment.bytes"  # type: ignore[misc]
        return self

    def _prepare(self) -> Command:
        properties = self.home / "server.properties"
        settings = {**self._single_node(), **self.settings}
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        if not self.data_dir.exists():
            cluster_id = self.format_with or new_cluster_id()
            options: Command = ["--config", properties, f"--cluster-id={cluster_id}"]
            run([*java("kafka.tools.StorageTool", jars=self.jars), "format", *options])
        return [*java("kafka.Kafka", ["-Xms1G", "-Xmx1G", *self.JVM_FLAGS], self.jars), properties]

    def _learn_address(self, patience: float) -> None:
        self.address, _ = self.listeners

    def _roles(self) -> dict[str, str | int]:
        broker, controller = self.listeners
        return {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
        }

    def _single_node(self) -> Settings:
        return {
            **self._roles(),
            "log.dirs": ",".join(map(str, self.data_dirs)),
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
        }

    @cached_property
    def listeners(self) -> tuple[str, str]:
        """Two free addresses. Both are held at once, so that they differ."""
        broker, controller = free_addresses(2)
        return broker, controller


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"=").decode()


def version() -> str:
    (jar,) = KAFKA_JARS.glob("kafka_2.13-*.jar")
    return jar.stem.removeprefix("kafka_2.13-")
