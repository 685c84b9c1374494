"""`chiplog verify` and `chiplog repair` on a directory that Kafka wrote."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import damage, groups, segments, topics
from harness.changelog import Changelog
from harness.clients import confluent
from harness.clients.confluent_session import ConfluentSession
from harness.kafka import Kafka
from harness.ledger import Ledger

pytestmark = pytest.mark.chiplog

# Each partition of a running Kafka has 20 MiB of sparse indexes, which the tests read.
SETTINGS = {
    **Kafka.PROMPT_CLEANING,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "log.index.size.max.bytes": 1 << 20,
}


@dataclass(frozen=True)
class Written:
    """Data directories by how Kafka ended, and a topic with transactions that is in each."""

    directories: dict[str, Path]
    ledger: Ledger


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    home = tmp_path_factory.mktemp("written")
    with Kafka(home, SETTINGS) as kafka:
        changelog = Changelog(kafka, seed=3)
        changelog.write()
        changelog.compact()
        ledger = Ledger(kafka, seed=4)
        ledger.write(leave_open=True)
        with ConfluentSession(kafka.address) as session:
            session.copy("copiers", changelog.topic, topics.create(kafka), 1, "commit")
        groups.wait_for_commits(kafka, "copiers", changelog.latest()[0].offset + 1)

        # In this order, because a Kafka that was killed waits for its old session to expire.
        kafka.stop()
        stopped = shutil.copytree(kafka.data_dir, home / "stopped")
        kafka.start()
        topics.wait_until_served(kafka, changelog.topic)
        changelog.write()
        kafka.kill()
    return Written({"kill -9": kafka.data_dir, "clean stop": stopped}, ledger)


def fingerprint(directory):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and hashlib.sha1(path.read_bytes()).digest())
        for path in (directory, *directory.rglob("*"))
    }


@pytest.mark.parametrize("ending", ["kill -9", "clean stop"])
def test_verify_finds_nothing_and_changes_nothing(written, ending):
    directory = written.directories[ending]
    before = fingerprint(directory)

    verdict = damage.verify(directory)

    assert verdict.faults == []
    assert fingerprint(directory) == before
    # Finding nothing counts only if it read every batch. Kafka's own metadata is left out here.
    logs = [path for path in directory.glob("*-0") if path.name != "__cluster_metadata-0"]
    assert {"__consumer_offsets-0", "__transaction_state-0"} < {log.name for log in logs}
    assert verdict.batches >= sum(len(segments.batches(log)) for log in logs)


def test_kafka_serves_its_own_directory_after_a_repair(written, tmp_path):
    kafka, ledger = Kafka(tmp_path, SETTINGS), written.ledger
    # After a clean stop Kafka rebuilds nothing, so it relies on the indexes that repair wrote.
    shutil.copytree(written.directories["clean stop"], kafka.data_dir)
    directory = kafka.partition_dir(ledger.topic)
    lost = []
    for segment in segments.files(directory)[1:3]:
        stable = (b for b in segments.segment_batches(segment) if b.base_offset in ledger.stable())
        lost += damage.spoil(segment, next(stable))
    assert len(damage.verify(kafka.data_dir).faults) == 2

    assert damage.repair(kafka.data_dir) == {directory.name: lost}

    assert damage.verify(kafka.data_dir).faults == []
    with kafka:
        topics.wait_until_served(kafka, ledger.topic)
        everything = confluent.read(kafka.address, ledger.topic, config=confluent.UNCOMMITTED)
        committed = confluent.read(kafka.address, ledger.topic)
    for found, expected in ((everything, ledger.written), (committed, ledger.stable())):
        kept = [(offset, record) for offset, record in expected.items() if offset not in lost]
        assert [(each.offset, each.record) for each in found] == kept
