"""Idempotent producers whose partition does not know them: it is new, or has forgotten them."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer

from harness import batches, calls, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import ChiplogCluster
from harness.process import PATIENCE, wait_until

NOT_LEADER, NOT_ENOUGH_REPLICAS = 6, 19
# Every record is a batch, so that five are in flight.
PIPELINED = {"linger.ms": 0, "batch.num.messages": 1}


@pytest.fixture(scope="module")
def strict(broker_type: type[Broker], tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """It creates no topic on first use."""
    settings = {"auto.create.topics.enable": "false"}
    with broker_type(tmp_path_factory.mktemp("strict"), settings) as broker:
        yield broker
        broker.stop()


def recreate(broker: Broker, topic: str) -> None:
    topics.delete(broker, topic)
    wait_until(lambda: topic not in topics.partition_counts(broker), f"{topic} is gone")
    topics.create(broker, name=topic)


def numbers(broker: Broker, topic: str) -> list[int]:
    return [int(stored.record.value or b"") for stored in confluent.read(broker.address, topic)]


def send(connection: wire.Connection, topic: str, producer: batches.Producer, sequence: int) -> int:
    """Returns the error code."""
    batch = batches.stamp(batches.encode([Record(None, b"%d" % sequence)]), producer, sequence)
    (reply,) = wire.produced(connection.call(wire.produce_request(topic, {0: batch})))
    return reply.error


def test_librdkafka_outlives_its_topic(strict: Broker) -> None:
    topic, other = topics.create(strict), topics.create(strict)
    with confluent.Sender(strict.address, PIPELINED) as sender:
        for first in range(0, 60, 20):
            if first:
                recreate(strict, topic)
            for number, name in itertools.product(range(first, first + 20), (topic, other)):
                sender.send(name, Record(None, b"%d" % number))
            sender.flush()
            assert numbers(strict, topic) == list(range(first, first + 20))
    assert numbers(strict, other) == list(range(60))


def test_kafka_python_outlives_its_topic(strict: Broker) -> None:
    topic = topics.create(strict)
    producer = KafkaProducer(bootstrap_servers=strict.address, enable_idempotence=True)
    with closing(producer):
        for first in (0, 10):
            if first:
                recreate(strict, topic)
            for number in range(first, first + 10):
                producer.send(topic, b"%d" % number).get(PATIENCE)
    assert numbers(strict, topic) == list(range(10, 20))


@pytest.mark.chiplog
def test_librdkafka_loses_nothing_that_it_sends_while_its_topic_is_gone(strict: Broker) -> None:
    topic = topics.create(strict)
    with confluent.Sender(strict.address, {**PIPELINED, "retry.backoff.max.ms": 100}) as sender:
        for first in range(0, 500, 100):
            sender.send(topic, Record(None, b"-1"))
            sender.flush()
            topics.delete(strict, topic)
            wait_until(lambda: topic not in topics.partition_counts(strict), f"{topic} is gone")
            for number in range(first, first + 100):
                sender.send(topic, Record(None, b"%d" % number))
            topics.create(strict, name=topic)
            sender.flush()
            assert numbers(strict, topic) == list(range(first, first + 100))


@pytest.mark.chiplog
def test_no_batch_overtakes_one_that_another_node_refused(tmp_path: Path) -> None:
    with ChiplogCluster(tmp_path) as cluster:
        topic = topics.create(cluster)
        addresses = cluster.addresses
        with (
            wire.Connection(addresses.pop(topics.leader(cluster, topic))) as leader,
            wire.Connection(addresses.popitem()[1]) as follower,
        ):
            leader.produce(topic, [b"-1"])
            # The producer is new, or the partition has forgotten it.
            for first in (0, 70):
                producer = calls.new_producer(leader)
                assert send(follower, topic, producer, first) == NOT_LEADER
                assert send(leader, topic, producer, first + 1) == NOT_ENOUGH_REPLICAS
                assert [send(leader, topic, producer, first + n) for n in (0, 1)] == [0, 0]
        assert numbers(cluster, topic) == [-1, 0, 1, 70, 71]


@pytest.mark.chiplog
def test_a_new_producer_is_remembered_when_there_are_too_many(tmp_path: Path) -> None:
    with Chiplog(tmp_path, {"max.producer.ids": 20}) as broker:
        topic = topics.create(broker)
        with wire.Connection(broker.address) as connection:
            for _ in range(30):
                producer = calls.new_producer(connection)
                assert [send(connection, topic, producer, n) for n in (0, 0, 1)] == [0, 0, 0]
        assert numbers(broker, topic) == [0, 1] * 30
        assert f"(max.producer.ids); {topic}-0 forgot" in broker.log.read_text()
