"""Setting topics up and looking at them, through a client that is not chiplog's own."""

import itertools
import os

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from harness.broker import Broker, Settings
from harness.process import PATIENCE, wait_until

_numbers = itertools.count()


def unused_name() -> str:
    """pytest's workers share a Kafka, so each has its own names."""
    return f"interop-{os.environ.get('PYTEST_XDIST_WORKER', '')}t{next(_numbers)}"


def create(
    broker: Broker, partitions: int = 1, config: Settings | None = None, name: str = ""
) -> str:
    """Creates a topic and returns its name once all its partitions serve."""
    name = name or unused_name()
    strings = {key: str(value) for key, value in (config or {}).items()}
    topic = NewTopic(
        name, num_partitions=partitions, replication_factor=broker.REPLICAS, config=strings
    )
    with _admin(broker) as admin:
        admin.create_topics([topic])[name].result(PATIENCE)
    wait_until_served(broker, name, partitions)
    return name


def wait_until_served(broker: Broker, topic: str, partitions: int = 1) -> None:
    """Kafka answers CreateTopics, and ApiVersions after a start, before it leads partitions."""

    def served() -> bool:
        try:
            asked = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(partitions)}
            for answer in admin.list_offsets(asked).values():
                answer.result(PATIENCE)
        except KafkaException:
            return False
        return True

    with _admin(broker) as admin:
        wait_until(served, f"{topic} is served")


def configure(broker: Broker, topic: str, config: Settings) -> None:
    """Sets these configs and leaves the others. Kafka answers before it has applied them."""
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in config.items()
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    with _admin(broker) as admin:
        admin.incremental_alter_configs([resource])[resource].result(PATIENCE)


def trim(broker: Broker, topic: str, start: int) -> None:
    """Deletes the records of partition 0 that come before `start`."""
    with _admin(broker) as admin:
        (answer,) = admin.delete_records([TopicPartition(topic, 0, start)]).values()
        answer.result(PATIENCE)


def delete(broker: Broker, topic: str) -> None:
    with _admin(broker) as admin:
        admin.delete_topics([topic])[topic].result(PATIENCE)


def overrides(broker: Broker, topic: str) -> dict[str, str]:
    """The configs that are set on the topic itself."""
    resource = ConfigResource(ResourceType.TOPIC, topic)
    with _admin(broker) as admin:
        entries = admin.describe_configs([resource])[resource].result(PATIENCE).values()
    own = ConfigSource.DYNAMIC_TOPIC_CONFIG
    return {entry.name: entry.value for entry in entries if ConfigSource(entry.source) == own}


def wait_for_overrides(broker: Broker, topic: str, expected: dict[str, str]) -> None:
    wait_until(lambda: overrides(broker, topic) == expected, f"{topic} has just {expected}")


def start_offset(broker: Broker, topic: str, partition: int = 0) -> int:
    with _admin(broker) as admin:
        return _offset(admin, TopicPartition(topic, partition), OffsetSpec.earliest())


def wait_for_end_offset(broker: Broker, topic: str, end: int) -> None:
    """Waits until partition 0 ends there. Markers are written after a commit is answered."""
    with _admin(broker) as admin:
        wait_until(
            lambda: _offset(admin, TopicPartition(topic, 0), OffsetSpec.latest()) == end,
            f"{topic} ends at {end}",
        )


def offset_at(broker: Broker, topic: str, timestamp: int) -> int:
    """The first offset of partition 0 whose record is no older than `timestamp`."""
    with _admin(broker) as admin:
        return _offset(admin, TopicPartition(topic, 0), OffsetSpec.for_timestamp(timestamp))


def leader(broker: Broker, topic: str) -> int:
    """Of partition 0."""
    with _admin(broker) as admin:
        return int(admin.list_topics(topic, timeout=PATIENCE).topics[topic].partitions[0].leader)


def partition_counts(broker: Broker) -> dict[str, int]:
    with _admin(broker) as admin:
        topics = admin.list_topics(timeout=PATIENCE).topics
    return {name: len(topic.partitions) for name, topic in topics.items()}


def _offset(admin: AdminClient, partition: TopicPartition, spec: OffsetSpec) -> int:
    (answer,) = admin.list_offsets({partition: spec}).values()
    return int(answer.result(PATIENCE).offset)


def _admin(broker: Broker) -> AdminClient:
    """Use it in `with`: a client that is merely dropped goes on reconnecting in the background."""
    # Above level 5, closing one may print a notice.
    return AdminClient({"bootstrap.servers": broker.address, "log_level": 5})
