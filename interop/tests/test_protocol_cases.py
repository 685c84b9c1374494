"""The protocol cases that `cargo test` holds chiplog to are true of Kafka as well."""

import re

import pytest

from harness import topics
from harness.kafka import Kafka
from harness.paths import REPOSITORY
from harness.ports import free_addresses
from harness.process import run


@pytest.fixture
def kafka(tmp_path, monkeypatch):
    """The cases wait for cleaning, assignments and timeouts, and use old timestamps."""
    settings = {
        **Kafka.PROMPT_CLEANING,
        "log.retention.ms": -1,
        "group.consumer.assignment.interval.ms": 0,
        "group.share.assignment.interval.ms": 0,
        "group.share.min.record.lock.duration.ms": 1000,
        "share.coordinator.state.topic.num.partitions": 3,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100,
    }
    kafka, (logins,) = Kafka(tmp_path), free_addresses(1)
    broker, controller = kafka.listeners
    module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    kafka.settings = {
        **settings,
        "listeners": f"PLAINTEXT://{broker},SASL_PLAINTEXT://{logins},CONTROLLER://{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
        "SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": module,
        "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": module,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    monkeypatch.setenv("CHIPLOG_TEST_KAFKA_SASL", logins)
    with kafka:
        yield kafka


@pytest.mark.chiplog
# This may have to compile the workspace first.
@pytest.mark.timeout(30 * 60)
def test_kafka_passes_the_protocol_cases(kafka, monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    monkeypatch.setenv("CHIPLOG_TEST_KAFKA", kafka.address)
    topics_before = set(topics.partition_counts(kafka))

    # With the workspace's features, so that what its tests have compiled will do.
    command = ["cargo", "test", "--locked", "--workspace", "--test=protocol"]
    output = run([*command, "--", "--skip=ours::"]).stdout.decode()

    (passed,) = re.findall(r"^test result: .*\. (\d+) passed; 0 failed", output, re.MULTILINE)
    assert int(passed) > 0
    # Had the cases ignored the variable, they would have passed against chiplog instead.
    assert set(topics.partition_counts(kafka)) - topics_before
