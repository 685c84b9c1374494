"""Kafka accepts our partition directories: its dump tool does, and so does its broker."""

import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import corpus, dump_log, segments, topics
from harness.changelog import Changelog
from harness.clients import confluent
from harness.clients.base import Record
from harness.damage import flip_bit
from harness.kafka import Kafka
from harness.ledger import Ledger


@dataclass(frozen=True)
class Partition:
    """The directory of a stopped broker, and what producers were told is in it."""

    directory: Path
    acknowledged: list[confluent.Stored]


def fill(broker, topic, rng):
    """Writes small batches from one producer for each codec, with times that are out of order."""
    lines = corpus.text(200_000).splitlines()
    now = int(time.time() * 1000)
    acknowledged = []
    for codec in segments.CODECS:
        config = {"compression.type": codec, "batch.num.messages": 7}
        with confluent.Sender(broker.address, config) as sender:
            for line in rng.sample(lines, 500):
                now += 1
                sender.send(topic, Record(None, line), timestamp=now - rng.randrange(50))
        acknowledged += sender.acknowledged
    return acknowledged


@pytest.fixture(scope="module", params=["clean stop", "kill, restart, stop"])
def partition(request, broker_type, tmp_path_factory):
    rng = random.Random(1)
    with broker_type(tmp_path_factory.mktemp("files")) as broker:
        config = {broker.SEGMENT_BYTES: 8192, "index.interval.bytes": 512}
        topic = topics.create(broker, config=config)
        acknowledged = fill(broker, topic, rng)
        if request.param != "clean stop":
            broker.kill()
            broker.start()
            # Recovered indexes must also be fit to append to.
            acknowledged += fill(broker, topic, rng)
        broker.stop()
    return Partition(broker.partition_dir(topic), acknowledged)


def test_dump_tool_accepts_every_file(partition):
    logs = segments.files(partition.directory)
    end = len(partition.acknowledged)
    assert len(logs) >= 10
    # The tool has nothing to say against an empty index, so make sure that it had work to do.
    for closed in logs[:-1]:
        assert closed.with_suffix(".index").stat().st_size > 0
        assert closed.with_suffix(".timeindex").stat().st_size > 0

    verdict = dump_log.judge(partition.directory)

    assert verdict.complaints == []
    assert verdict.offsets == list(range(end))
    assert verdict.sane_indexes == 2 * len(logs)
    assert max(verdict.snapshot_offsets) == end - 1


def test_dump_tool_notices_one_flipped_bit_in_each_kind_of_file(partition, tmp_path):
    copy = shutil.copytree(partition.directory, tmp_path / partition.directory.name)
    damage = [
        # In the first batch's CRC, the first entries' offset and time, and the first producer.
        (segments.files(copy, ".log")[0], 20, "isvalid: false"),
        (segments.files(copy, ".index")[1], 3, "Index offset"),
        (segments.files(copy, ".timeindex")[2], 7, "Index timestamp"),
        (segments.files(copy, ".snapshot")[-1], 17, "Snapshot is corrupt"),
    ]
    for file, position, _ in damage:
        flip_bit(file, position)

    complaints = "\n".join(dump_log.judge(copy).complaints)

    for _, _, symptom in damage:
        assert symptom in complaints


def adopt(kafka, source):
    """Makes a copy of `source` the only partition of a new topic."""
    topic = topics.create(kafka)
    # After a clean stop Kafka rebuilds nothing, so its lookups go through our indexes.
    kafka.stop()
    directory = kafka.partition_dir(topic)
    topic_id = (directory / "partition.metadata").read_bytes()
    shutil.rmtree(directory)
    shutil.copytree(source, directory)
    (directory / "partition.metadata").write_bytes(topic_id)
    kafka.start()
    topics.wait_until_served(kafka, topic)
    return topic


def assert_serves(kafka, topic, expected):
    assert confluent.read(kafka.address, topic) == expected
    for sought in random.Random(1).sample(expected, 20):
        first = next(each for each in expected if each.timestamp >= sought.timestamp)
        assert topics.offset_at(kafka, topic, sought.timestamp) == first.offset


def test_kafka_serves_the_directory(partition, tmp_path):
    with Kafka(tmp_path) as kafka:
        topic = adopt(kafka, partition.directory)
        assert_serves(kafka, topic, partition.acknowledged)

        # A new cluster hands out the producer ids that our snapshots already hold, and would take
        # an idempotent producer for one of those.
        with confluent.Sender(kafka.address, {"enable.idempotence": False}) as sender:
            sender.send(topic, Record(None, b"written by Kafka"))
        assert [each.offset for each in sender.acknowledged] == [len(partition.acknowledged)]


@pytest.fixture(scope="module")
def compacted(broker_type, tmp_path_factory):
    """Thinned batches in each codec, empty ones, tombstones with a time, and merged segments."""
    with broker_type(tmp_path_factory.mktemp("compacted"), broker_type.PROMPT_CLEANING) as broker:
        log = Changelog(broker, seed=2)
        directory = broker.partition_dir(log.topic)
        log.write()
        uncompacted = len(segments.files(directory))
        for _ in range(2):
            log.compact()
        assert len(segments.files(directory)) < uncompacted
        broker.stop()
    return Partition(directory, log.latest())


def test_dump_tool_accepts_compacted_files(compacted):
    verdict = dump_log.judge(compacted.directory, compacted=True)

    assert verdict.complaints == []
    assert verdict.offsets == [each.offset for each in compacted.acknowledged]
    logs = segments.files(compacted.directory)
    indexes = [log.with_suffix(suffix) for log in logs for suffix in (".index", ".timeindex")]
    # The tool passes no verdict on the empty index of a very small segment.
    assert verdict.sane_indexes == sum(index.stat().st_size > 0 for index in indexes) > len(logs)
    assert max(verdict.snapshot_offsets) == verdict.offsets[-1]


def test_kafka_serves_a_compacted_directory_and_compacts_it_again(compacted, tmp_path):
    with Kafka(tmp_path, Kafka.PROMPT_CLEANING) as kafka:
        topic = adopt(kafka, compacted.directory)
        assert_serves(kafka, topic, compacted.acknowledged)

        # Tombstones stay only if Kafka reads the time that we gave them as we meant it.
        topics.configure(kafka, topic, {"cleanup.policy": "compact"})
        kafka.wait_until_compacted(topic)
        assert_serves(kafka, topic, compacted.acknowledged)


@pytest.fixture(scope="module")
def ledger(broker_type, tmp_path_factory):
    """Interleaved transactions from before and after a crash, and one that is still open."""
    with broker_type(tmp_path_factory.mktemp("ledger")) as broker:
        ledger = Ledger(broker, seed=2)
        ledger.write()
        broker.kill()
        broker.start()
        topics.wait_until_served(broker, ledger.topic)
        ledger.write(leave_open=True)
        broker.stop()
    return ledger


def test_dump_tool_reads_the_transaction_indexes(ledger):
    assert len(segments.files(ledger.directory, ".txnindex")) > 2
    assert dump_log.aborted_transactions(ledger.directory) == ledger.aborted

    verdict = dump_log.judge(ledger.directory)
    assert verdict.complaints == []
    assert verdict.offsets == list(range(ledger.end))


def test_kafka_hides_the_same_aborted_and_open_transactions(ledger, tmp_path):
    with Kafka(tmp_path) as kafka:
        topic = adopt(kafka, ledger.directory)
        everything = confluent.read(kafka.address, topic, config=confluent.UNCOMMITTED)
        # Small fetches, so that they begin inside transactions.
        stable = confluent.read(kafka.address, topic, config={"max.partition.fetch.bytes": 2048})

    assert {each.offset: each.record for each in everything} == ledger.written
    assert {each.offset: each.record for each in stable} == ledger.stable()
    assert max(ledger.stable()) < max(ledger.committed)
