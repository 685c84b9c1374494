"""MirrorMaker 2 copies records, checkpoints, configs and ACLs from Kafka to chiplog, and back."""

import subprocess
from contextlib import ExitStack

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from harness import groups, topics
from harness.chiplog import Chiplog
from harness.java import java
from harness.kafka import Kafka
from harness.paths import CONNECT_JARS, KAFKA_JARS, KAFKA_RELEASES
from harness.process import PATIENCE, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

ACLS_ON = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
EVERYWHERE = {
    "cleanup.policy": "compact,delete",
    "compression.type": "lz4",
    "delete.retention.ms": "172800000",
    "local.retention.ms": "-2",
    "max.message.bytes": "2097152",
    "min.cleanable.dirty.ratio": "0.1",
    "retention.bytes": "10737418240",
    "retention.ms": "2592000000",
    "segment.bytes": "268435456",
}
# Only Kafka 3 has these.
OLDER = {"message.format.version": "3.0-IV1", "message.downconversion.enable": "false"}
RECORDS = [(b"key %d" % n, b"value %d" % n) for n in range(20)]


def prepare(broker, config):
    """A topic with records, a group that has read the first of them, and an ACL."""
    topics.create(broker, config=config, name="orders")
    client = {"bootstrap.servers": broker.address, "log_level": 5}
    producer = Producer(client)
    for key, value in RECORDS:
        producer.produce("orders", value, key)
    assert producer.flush(PATIENCE) == 0
    groups.commit(broker, "billing", "orders", 1)
    with AdminClient(client) as admin:
        (created,) = admin.create_acls([right_to_read(AclBinding, "orders")]).values()
        created.result(PATIENCE)


def right_to_read(kind, topic):
    resource = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL)
    return kind(*resource, "User:ada", "*", AclOperation.READ, AclPermissionType.ALLOW)


def await_records(broker, topic, is_enough):
    wait_until(lambda: topic in topics.partition_counts(broker), f"{topic} exists", 3 * PATIENCE)
    records = []
    with Consumer({"bootstrap.servers": broker.address, "group.id": "check"}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])

        def has_enough():
            records.extend(
                (m.key(), m.value()) for m in consumer.consume(100, 0.1) if not m.error()
            )
            return is_enough(records)

        wait_until(has_enough, f"{topic} has its records")
    return records


def check_copy(target, source_name):
    copy = f"{source_name}.orders"
    assert await_records(target, copy, lambda read: len(read) >= len(RECORDS)) == RECORDS
    assert topics.overrides(target, copy).items() >= EVERYWHERE.items()

    def offsets_of_billing(read):
        """A checkpoint's value is a version, the source's offset and the target's."""
        values = [value for key, value in read if b"billing" in key and copy.encode() in key]
        return {(int.from_bytes(value[2:10]), int.from_bytes(value[10:18])) for value in values}

    checkpoints = await_records(target, f"{source_name}.checkpoints.internal", offsets_of_billing)
    assert offsets_of_billing(checkpoints) == {(1, 1)}
    with AdminClient({"bootstrap.servers": target.address, "log_level": 5}) as admin:
        wanted = right_to_read(AclBindingFilter, copy)
        wait_until(lambda: admin.describe_acls(wanted).result(PATIENCE), "the ACL is copied")


@pytest.mark.timeout(15 * 60)
@pytest.mark.parametrize(
    ("jars", "own_configs"),
    [pytest.param(KAFKA_RELEASES / "3.9.1", OLDER, marks=pytest.mark.slow), (KAFKA_JARS, {})],
    ids=["3.9", "4.4"],
)
def test_everything_is_copied_in_both_directions(tmp_path, jars, own_configs):
    kafka, chiplog = Kafka(tmp_path / "kafka", ACLS_ON), Chiplog(tmp_path / "chiplog", ACLS_ON)
    kafka.jars = jars
    with kafka, chiplog, ExitStack() as running:
        prepare(kafka, EVERYWHERE | own_configs)
        prepare(chiplog, EVERYWHERE)
        # As in the file that comes with Kafka, each cluster has one broker.
        factors = ["", "checkpoints.topic.", "heartbeats.topic.", "offset-syncs.topic."]
        factors += ["offset.storage.", "status.storage.", "config.storage."]
        settings = {
            "clusters": "kafka, chiplog",
            "kafka.bootstrap.servers": kafka.address,
            "chiplog.bootstrap.servers": chiplog.address,
            "kafka->chiplog.enabled": "true",
            "chiplog->kafka.enabled": "true",
            **{f"{prefix}replication.factor": 1 for prefix in factors},
            # These only save time.
            "emit.checkpoints.interval.seconds": 1,
            "plugin.discovery": "service_load",
        }
        properties, log = tmp_path / "mm2.properties", tmp_path / "mm2.log"
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        program = java("org.apache.kafka.connect.mirror.MirrorMaker", jars=CONNECT_JARS)
        output = running.enter_context(log.open("wb"))
        process = running.enter_context(subprocess.Popen([*program, properties], stderr=output))
        running.callback(process.kill)

        check_copy(chiplog, "kafka")
        check_copy(kafka, "chiplog")
        assert [line for line in log.read_text().splitlines() if "Could not" in line] == []
