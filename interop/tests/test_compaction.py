"""Compaction leaves what Kafka's cleaner leaves, and does not disturb clients."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import segments, topics
from harness.changelog import Changelog
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.driver import FRANZ_GO, JAVA, SARAMA
from harness.ledger import Ledger

# The traffic goes on until this many reads have each overlapped the end of a pass.
OVERLAPS = 8


def compacted_twice(server, config):
    """The second round supersedes records that the first left, and brings new tombstones."""
    log = Changelog(server, seed=1, config=config)
    for _ in range(2):
        log.write()
        log.compact()
    # One pass gives a tombstone its time and a later one drops it. Kafka starts none for that.
    log.compact()
    return log


@pytest.mark.parametrize("tombstones", [pytest.param("kept", marks=pytest.mark.slow), "expired"])
def test_the_same_input_reads_the_same_as_from_kafka(broker, kafka, tombstones):
    config = {"delete.retention.ms": 0} if tombstones == "expired" else {}
    ours, theirs = compacted_twice(broker, config), compacted_twice(kafka, config)
    latest = ours.latest()
    live = [each for each in latest if each.record.value is not None]
    assert 0 < len(live) < len(latest) < len(ours.written)

    stored = confluent.read(broker.address, ours.topic)

    assert stored == confluent.read(kafka.address, theirs.topic)
    assert stored == (live if tombstones == "expired" else latest)
    # Each client has its own code for gaps, thinned batches and empty ones.
    batches = segments.batches(broker.partition_dir(ours.topic))
    assert any(batch.count == 0 for batch in batches)
    thinned = [b for b in batches if 0 < b.count <= b.last_offset - b.base_offset]
    assert {batch.codec for batch in thinned} == set(segments.CODECS)
    for client in (JAVA, FRANZ_GO, SARAMA):
        assert client.consume(broker.address, ours.topic) == [each.record for each in stored]


def transactions_compacted(server, config):
    """The input, the records that are left, read uncommitted, and the markers that are left."""
    ledger = Ledger(server, seed=1, config=config)
    ledger.write()
    # The first pass empties transactions, the second gives their markers a time, and the third
    # may drop those.
    for _ in range(3):
        ledger.compact()
    stored = confluent.read(server.address, ledger.topic, config=confluent.UNCOMMITTED)
    batches = segments.batches(ledger.directory)
    markers = {batch.base_offset for batch in batches if batch.control and batch.count}
    return ledger, {each.offset: each.record for each in stored}, markers


@pytest.mark.parametrize("markers", [pytest.param("kept", marks=pytest.mark.slow), "expired"])
def test_the_same_transactions_leave_the_same_as_in_kafka(broker, kafka, markers):
    config = {"delete.retention.ms": 0} if markers == "expired" else {}
    ledger, records, left = transactions_compacted(broker, config)
    _, kafkas_records, kafkas_left = transactions_compacted(kafka, config)

    assert records == kafkas_records
    assert left == kafkas_left
    latest = {record.key: offset for offset, record in ledger.stable().items()}
    assert records == {offset: ledger.written[offset] for offset in latest.values()}
    needed = {marker for marker, offsets in ledger.markers.items() if records.keys() & offsets}
    assert 0 < len(needed) < len(ledger.markers)
    assert left == (needed if markers == "expired" else ledger.markers.keys())
    committed = confluent.read(broker.address, ledger.topic)
    assert {each.offset: each.record for each in committed} == records


def write_until(stop, broker, topic):
    """Most keys come again soon. One in ten never does, so no gap may ever take its record."""
    rng = random.Random(1)
    sent = []
    with confluent.Sender(broker.address, {"batch.num.messages": 10}) as sender:
        while not stop.is_set():
            for _ in range(50):
                key = b"once-%d" % len(sent) if rng.random() < 0.1 else b"%d" % rng.randrange(100)
                sent.append(Record(key, rng.randbytes(rng.randint(1, 100))))
                sender.send(topic, sent[-1])
            sender.flush()
    assert [(each.offset, each.record) for each in sender.acknowledged] == list(enumerate(sent))
    return sender.acknowledged


def test_clients_see_no_error_and_no_wrong_gap_during_compaction(broker, capfd):
    config = {
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        broker.SEGMENT_BYTES: 16 * 1024,
        **broker.PROMPT_UNLINK,
    }
    topic = topics.create(broker, config=config)
    stop, reads, overlaps = threading.Event(), [], 0
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write_until, stop, broker, topic)
        try:
            while overlaps < OVERLAPS and not writer.done():
                before = broker.cleaned_offset(topic)
                # Small fetches, so that segments are swapped under a reader that is part-way.
                small = {"max.partition.fetch.bytes": 2048}
                reads.append(confluent.read(broker.address, topic, config=small))
                overlaps += broker.cleaned_offset(topic) > before
        finally:
            stop.set()
    written = writer.result()

    assert confluent.CONNECTION_LOST not in capfd.readouterr().err
    for stored in filter(None, reads):
        offsets = [each.offset for each in stored]
        assert offsets == sorted(set(offsets))
        assert stored == [written[offset] for offset in offsets]
        # A record may be missing only if a later one with its key was there by the end of the read.
        latest = {each.record.key: each.offset for each in written[: offsets[-1] + 1]}
        assert set(latest.values()) <= set(offsets)
    assert len(reads[-1]) < reads[-1][-1].offset
