"""A flipped bit stops one partition. After `chiplog repair`, every client reads what is left."""

from dataclasses import dataclass

import pytest
from confluent_kafka import Producer

from harness import batches, damage, dump_log, segments, topics, wire
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.driver import JAVA
from harness.clients.kafka_python import KafkaPython
from harness.clients.kcat import Kcat
from harness.process import run, wait_until

pytestmark = pytest.mark.chiplog

MEMBERS = ["java", "confluent", "kafka-python", "kcat", "franz-go", "sarama", "kafkajs"]
# The others do not tell an application of a position that no record has led to.
READERS = {
    "java": JAVA,
    "confluent": confluent.Confluent(),
    "kafka-python": KafkaPython(),
    "kcat": Kcat(),
}

SEGMENT_BYTES = 1024
# The records in each batch of each segment.
LAYOUT = [[3, 3, 3], [9], [3, 3, 3], [3, 3, 3]]
# By segment and batch: the first, a whole segment, one between two others, and the last.
SPOILED = [(0, 0), (1, 0), (2, 1), (3, 2)]
END = sum(map(sum, LAYOUT))


def value(offset):
    return f"{offset:080}"


@dataclass(frozen=True)
class Repaired:
    """A running broker. Each of its topics was written and damaged in the same way."""

    broker: Chiplog
    offsets: list[int]

    @property
    def values(self):
        return list(map(value, self.offsets))


def fill(broker, topic):
    topics.create(broker, config={"segment.bytes": SEGMENT_BYTES}, name=topic)
    offsets = iter(range(END))
    with wire.Connection(broker.address) as connection:
        for count in (count for segment in LAYOUT for count in segment):
            batch = batches.encode(
                Record(None, value(next(offsets)).encode()) for _ in range(count)
            )
            connection.call(wire.produce_request(topic, {0: batch}))


def spoil(directory):
    """Returns the offsets that are lost."""
    files = segments.files(directory)
    found = [list(segments.segment_batches(file)) for file in files]
    assert [[batch.count for batch in segment] for segment in found] == LAYOUT
    return [offset for at, nth in SPOILED for offset in damage.spoil(files[at], found[at][nth])]


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    names = ["unchanged", *MEMBERS]
    with Chiplog(tmp_path_factory.mktemp("repaired")) as broker:
        for topic in names:
            fill(broker, topic)
        broker.stop()
        lost = {f"{topic}-0": spoil(broker.partition_dir(topic)) for topic in names}
        assert len(damage.verify(broker.data_dir).faults) == len(names) * len(SPOILED)
        assert damage.repair(broker.data_dir) == lost
        assert damage.verify(broker.data_dir).faults == []
        broker.start()
        yield Repaired(
            broker, [offset for offset in range(END) if offset not in lost["unchanged-0"]]
        )
        broker.stop()


def test_dump_tool_accepts_repaired_segments(repaired):
    verdict = dump_log.judge(repaired.broker.partition_dir("unchanged"), compacted=True)

    assert verdict.complaints == []
    assert verdict.offsets == repaired.offsets


@pytest.mark.parametrize("client", READERS)
def test_a_reader_gets_to_the_end_although_the_last_batch_is_lost(repaired, client):
    text = READERS[client].replay_text(repaired.broker.address, "unchanged")
    assert text.decode().splitlines() == repaired.values


@pytest.mark.parametrize("client", MEMBERS)
def test_a_member_reads_what_is_left_and_then_what_is_written(repaired, start, client):
    with start(client, repaired.broker, client) as member:
        wait_until(lambda: len(member.values) >= len(repaired.values), "what is left is printed")
        with wire.Connection(repaired.broker.address) as connection:
            (reply,) = connection.produce(client, [b"new"])
        assert (reply.error, reply.base_offset) == (0, END)
        wait_until(lambda: "new" in member.values, "the new record is printed")
        assert member.values == [*repaired.values, "new"]


@pytest.mark.parametrize("which", [0, -1], ids=["closed segment", "active segment"])
def test_the_scrub_stops_only_the_damaged_partition(tmp_path, which):
    values = [value(offset).encode() for offset in range(10)]
    with Chiplog(tmp_path, {"log.scrub.interval.ms": 100}) as broker:
        topic = topics.create(broker, 2, {"segment.bytes": SEGMENT_BYTES})
        with wire.Connection(broker.address) as connection:
            assert {reply.error for reply in connection.produce(topic, values, [0, 1])} == {0}
            files = segments.files(broker.partition_dir(topic))
            assert len(files) == 2
            segment = files[which]
            batch = list(segments.segment_batches(segment))[1]
            assert segment.name not in broker.log.read_text()
            damage.spoil(segment, batch)
            damaged = segment.read_bytes()

            report = f"{segment} is damaged at byte {batch.position}"
            wait_until(lambda: report in broker.log.read_text(), f"the log says: {report}")

            replies = connection.produce(topic, [b"new"], [0, 1])
        assert [reply.error for reply in replies] == [wire.STORAGE_ERROR, 0]
        other = run(["kcat", "-C", "-b", broker.address, "-t", topic, "-p1", "-e"]).stdout
        assert other.splitlines() == [*values, b"new"]
        assert segment.read_bytes() == damaged


def test_a_repair_never_turns_a_lost_abort_into_a_commit(tmp_path):
    with Chiplog(tmp_path) as broker:
        topic = topics.create(broker, config={"segment.bytes": SEGMENT_BYTES})
        producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
        producer.init_transactions()
        for text, end in [
            (b"aborted", producer.abort_transaction),
            (b"committed", producer.commit_transaction),
            (b"large" * 180, producer.commit_transaction),
        ]:
            producer.begin_transaction()
            producer.produce(topic, text)
            producer.flush()
            end()
        wait_until(lambda: len(segments.batches(broker.partition_dir(topic))) == 6, "all is marked")
        broker.stop()
        closed = segments.files(broker.partition_dir(topic))[0]
        _, abort_marker, *_ = segments.segment_batches(closed)
        damage.spoil(closed, abort_marker)
        closed.with_suffix(".txnindex").unlink()

        damage.repair(broker.data_dir)

        broker.start()
        values = [each.record.value for each in confluent.read(broker.address, topic)]
    assert values == [b"committed", b"large" * 180]
