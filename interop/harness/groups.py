"""Starting members of a group, and looking at the group through a client that is not chiplog's."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConsumerGroupDescription,
    ResourceType,
)

from harness.broker import Broker, Settings
from harness.chiplog import binary
from harness.java import java
from harness.paths import GO_DRIVER, NODE_DRIVER
from harness.process import PATIENCE, Command, wait_until

# Makes a member's command from a broker's address, a group and a topic.
Launcher = Callable[[str, str, str], Command]

READING: Settings = {"auto.commit.interval.ms": 100, "auto.offset.reset": "earliest"}
# The shortest session that a broker allows by default, so that a killed member is soon missed.
MEMBER_CONFIG: Settings = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 300, **READING}
CONSUMER_CONFIG: Settings = {"group.protocol": "consumer", **READING}

# Broker settings that give members of the consumer protocol the same pace.
QUICK_HEARTBEATS: Settings = {
    "group.consumer.heartbeat.interval.ms": 300,
    "group.consumer.min.heartbeat.interval.ms": 300,
}
SHORT_SESSIONS: Settings = {
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.session.timeout.ms": 6000,
}


def _classic(assignor: str) -> Settings:
    return {**MEMBER_CONFIG, "partition.assignment.strategy": assignor}


def _assignments(config: Settings) -> list[str]:
    return [f"{name}={value}" for name, value in config.items()]


def _console(config: Settings) -> Launcher:
    return lambda address, group, topic: [
        *java("org.apache.kafka.tools.consumer.ConsoleConsumer"),
        *("--bootstrap-server", address, "--group", group, "--topic", topic),
        *(f"--command-property={setting}" for setting in _assignments(config)),
    ]


def python_member(client: str, config: Settings) -> Launcher:
    """Takes topics between commas. For confluent-kafka, one that begins with ^ is a pattern."""
    program = [sys.executable, "-m", "harness.member", client]
    return lambda *place: [*program, *place, *_assignments(config)]


def java_pattern_member(address: str, group: str, pattern: str) -> Command:
    """The console consumer matches a pattern by itself. This one leaves that to the broker."""
    return [*java("PatternMember"), address, group, pattern, *_assignments(CONSUMER_CONFIG)]


def _go(client: str) -> Launcher:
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


_JAVA_ASSIGNORS = "org.apache.kafka.clients.consumer"

# By default, a client that loses all brokers drops its metadata. It then rejoins its group, and may
# read its last records again.
STEADY_JAVA_MEMBER = _console({**MEMBER_CONFIG, "metadata.recovery.strategy": "none"})

# By the classic protocol.
MEMBERS: dict[str, Launcher] = {
    "java": _console(_classic(f"{_JAVA_ASSIGNORS}.RangeAssignor")),
    "java-cooperative": _console(_classic(f"{_JAVA_ASSIGNORS}.CooperativeStickyAssignor")),
    "confluent": python_member("confluent", _classic("range")),
    "confluent-cooperative": python_member("confluent", _classic("cooperative-sticky")),
    "kafka-python": python_member("kafka-python", MEMBER_CONFIG),
    "kcat": _kcat,
    "franz-go": _go("franz-go"),
    "sarama": _go("sarama"),
    "kafkajs": _kafkajs,
}
# By the consumer protocol of KIP-848.
CONSUMER_MEMBERS: dict[str, Launcher] = {
    "java-consumer": _console(CONSUMER_CONFIG),
    "confluent-consumer": python_member("confluent", CONSUMER_CONFIG),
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

    def leave(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait(PATIENCE)


def describe(broker: Broker, group: str) -> ConsumerGroupDescription:
    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        return _describe(admin, group)


def _describe(admin: AdminClient, group: str) -> ConsumerGroupDescription:
    answer = admin.describe_consumer_groups([group])[group]
    described: ConsumerGroupDescription = answer.result(PATIENCE)
    return described


def wait_for_shares(broker: Broker, group: str, shares: list[int]) -> None:
    """Waits until the group's members have these numbers of partitions, the smallest first."""

    def shared() -> bool:
        try:
            members = _describe(admin, group).members
        except KafkaException:
            return False
        return sorted(len(member.assignment.topic_partitions) for member in members) == shares

    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        wait_until(shared, f"the members of {group} have {shares} partitions")


def commit(broker: Broker, group: str, topic: str, *offsets: int) -> None:
    """Commits an offset for each of the topic's first partitions, without joining the group."""
    with Consumer({"bootstrap.servers": broker.address, "group.id": group}) as consumer:
        places = [TopicPartition(topic, index, offset) for index, offset in enumerate(offsets)]

        def is_committed() -> bool:
            try:
                consumer.commit(offsets=places, asynchronous=False)
            except KafkaException as error:
                # A new Kafka names a coordinator before that has loaded its offsets.
                if error.args[0].code() != KafkaError.NOT_COORDINATOR:
                    raise
                return False
            return True

        wait_until(is_committed, f"{group} has a coordinator")


def configure(broker: Broker, group: str, config: Settings) -> None:
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in config.items()
    ]
    resource = ConfigResource(ResourceType.GROUP, group, incremental_configs=entries)
    with AdminClient({"bootstrap.servers": broker.address, "log_level": 5}) as admin:
        admin.incremental_alter_configs([resource])[resource].result(PATIENCE)


def committed(broker: Broker, group: str) -> dict[int, int]:
    """By partition, for a group that reads one topic."""
    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return {at.partition: at.offset for at in asked[group].result(PATIENCE).topic_partitions}


def wait_for_commits(broker: Broker, group: str, total: int) -> None:
    """Waits until the group's committed offsets add up to `total`."""

    def is_committed() -> bool:
        asked = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        partitions = asked[group].result(PATIENCE).topic_partitions
        return bool(sum(partition.offset for partition in partitions) == total)

    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        wait_until(is_committed, f"{group} has committed {total} records")
