"""Starting members of a group, and looking at the group through a client that is not chiplog's."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import AdminClient

from harness.broker import Broker
from harness.chiplog import binary
from harness.java import java
from harness.paths import GO_DRIVER, NODE_DRIVER
from harness.process import PATIENCE, Command, wait_until

# The shortest session that a broker allows by default, so that a killed member is soon missed.
MEMBER_CONFIG: dict[str, str | int] = {
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 300,
    "auto.commit.interval.ms": 100,
    "auto.offset.reset": "earliest",
}


def _console(assignor: str) -> Callable[[str, str, str], Command]:
    strategy = f"org.apache.kafka.clients.consumer.{assignor}"
    config = {**MEMBER_CONFIG, "partition.assignment.strategy": strategy}
    return lambda address, group, topic: [
        *java("org.apache.kafka.tools.consumer.ConsoleConsumer"),
        *("--bootstrap-server", address, "--group", group, "--topic", topic),
        *(f"--command-property={name}={value}" for name, value in config.items()),
    ]


def _python(client: str) -> Callable[[str, str, str], Command]:
    return lambda *place: [sys.executable, "-m", "harness.member", client, *place]


def _go(client: str) -> Callable[[str, str, str], Command]:
    return lambda address, group, topic: [GO_DRIVER, client, "member", address, topic, group]


def _kafkajs(address: str, group: str, topic: str) -> Command:
    return ["node", NODE_DRIVER, "member", address, topic, group]


def cli_member(address: str, group: str, topic: str) -> Command:
    return [binary(), "consume", topic, "--group", group, "-b", address]


def _kcat(address: str, group: str, topic: str) -> Command:
    # kcat takes this one name for a setting of librdkafka's old consumer.
    config = {name: value for name, value in MEMBER_CONFIG.items() if "commit" not in name}
    options = (f"-X{name}={value}" for name, value in config.items())
    return ["kcat", "-b", address, "-u", "-q", *options, "-G", group, topic]


# Each makes a member's command from a broker's address, a group and a topic.
MEMBERS: dict[str, Callable[[str, str, str], Command]] = {
    "java": _console("RangeAssignor"),
    "java-cooperative": _console("CooperativeStickyAssignor"),
    "confluent": _python("range"),
    "confluent-cooperative": _python("cooperative-sticky"),
    "kafka-python": _python("kafka-python"),
    "kcat": _kcat,
    "franz-go": _go("franz-go"),
    "sarama": _go("sarama"),
    "kafkajs": _kafkajs,
}


class Member:
    """A running member. As a context manager it is killed on exit, if it is still running."""

    def __init__(self, command: Command, output: Path) -> None:
        self._output = output
        with output.open("wb") as stdout:
            here = Path(__file__).parent.parent
            self.process = subprocess.Popen(command, stdout=stdout, cwd=here)

    @property
    def values(self) -> list[str]:
        return self._output.read_text().splitlines()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait(PATIENCE)


def wait_for_shares(broker: Broker, group: str, shares: list[int]) -> None:
    """Waits until the group's members have these numbers of partitions."""

    def shared() -> bool:
        try:
            described = admin.describe_consumer_groups([group])[group].result(PATIENCE)
        except KafkaException:
            return False
        return [len(m.assignment.topic_partitions) for m in described.members] == shares

    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        wait_until(shared, f"the members of {group} have {shares} partitions")


def wait_for_commits(broker: Broker, group: str, total: int) -> None:
    """Waits until the group's committed offsets add up to `total`."""

    def committed() -> bool:
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        partitions = asked[group].result(PATIENCE).topic_partitions
        return bool(sum(partition.offset for partition in partitions) == total)

    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        wait_until(committed, f"{group} has committed {total} records")
