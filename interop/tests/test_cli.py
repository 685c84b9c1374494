"""chiplog's command line. Its network commands must treat chiplog and Kafka alike."""

import random
import string
import time
from dataclasses import asdict

import pytest

from harness import segments, topics
from harness.changelog import HOUR
from harness.chiplog import binary
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.cli import WHOLE_TOPIC, chiplog, chiplog_json, parse_record
from harness.clients.driver import JAVA
from harness.process import CommandError, run, wait_until

pytestmark = pytest.mark.chiplog


@pytest.fixture(params=["chiplog", "kafka"])
def server(request):
    return request.getfixturevalue(request.param)


def test_kafka_cannot_say_why_it_keeps_a_segment(kafka):
    with pytest.raises(CommandError, match="only chiplog does"):
        chiplog("topic", "describe", topics.create(kafka), "--why", "-b", kafka.address)


def test_topic_is_created_listed_described_and_deleted(server):
    def topic_command(*arguments):
        return chiplog("topic", *arguments, "-b", server.address).decode()

    topic = topics.unused_name()
    topic_command("create", topic, "--partitions", "3", "--config", "max.message.bytes=51200")
    topics.wait_until_served(server, topic, partitions=3)
    assert topics.partition_counts(server)[topic] == 3
    assert topic in topic_command("list").splitlines()

    description = topic_command("describe", topic, "--json")
    for fact in (topic, "max.message.bytes", "51200"):
        assert fact in description

    with pytest.raises(CommandError) as refusal:
        topic_command("create", topic)
    assert refusal.value.status == 1
    assert topic in refusal.value.stderr

    topic_command("delete", topic)
    wait_until(lambda: topic not in topics.partition_counts(server), "the topic is gone")
    assert topic not in topic_command("list").splitlines()


@pytest.fixture
def aged_topic(server):
    """Two partitions, each with records that are 7, 5, 3 and 1 hours old."""
    topic = topics.create(server, partitions=2, config={"segment.jitter.ms": 5})
    now = int(time.time() * 1000)
    with confluent.Sender(server.address) as sender:
        for partition in range(2):
            for age in (7, 5, 3, 1):
                sender.send(topic, Record(b"k", b"v"), partition, timestamp=now - age * HOUR)
    return topic


def test_alter_changes_configs_and_partitions(server, aged_topic):
    def alter(*arguments):
        chiplog("topic", "alter", aged_topic, *arguments, "-b", server.address)

    # Kafka applies changes late but in order, so what these two did would show after the third.
    alter("--config", "segment.ms=60000", "--partitions", "5", "--dry-run")
    with pytest.raises(CommandError) as refusal:
        alter("--config", "flush.ms=1000", "--config", "min.cleanable.dirty.ratio=2")
    assert refusal.value.status == 1
    assert "min.cleanable.dirty.ratio" in refusal.value.stderr

    alter("--config", "max.message.bytes=51200", "--partitions", "3")
    chosen = {"max.message.bytes": "51200"}
    topics.wait_for_overrides(server, aged_topic, {**chosen, "segment.jitter.ms": "5"})
    topics.wait_until_served(server, aged_topic, partitions=3)
    assert topics.partition_counts(server)[aged_topic] == 3

    alter("--unset", "segment.jitter.ms")
    topics.wait_for_overrides(server, aged_topic, chosen)


@pytest.mark.parametrize(
    ("change", "discards"),
    [
        ("cleanup.policy=compact", True),
        ("retention.ms=60000", True),
        ("retention.bytes=1", True),
        ("retention.ms=-1", False),
        ("max.message.bytes=51200", False),
    ],
)
def test_alter_warns_when_history_will_go(server, aged_topic, change, discards):
    command = [binary(), "topic", "alter", aged_topic, "--config", change, "-b", server.address]
    for options in (["--dry-run"], []):
        assert (b"warning" in run([*command, *options]).stderr) == discards


def test_trim_moves_the_start_and_describe_shows_it(server, aged_topic):
    def starts_after_trim(*arguments):
        chiplog("topic", "trim", aged_topic, *arguments, "-b", server.address)
        return [topics.start_offset(server, aged_topic, partition) for partition in range(2)]

    assert starts_after_trim("--before", "end", "--dry-run") == [0, 0]
    assert starts_after_trim("--before", "1", "-p", "1") == [0, 1]
    assert starts_after_trim("--before", "4h") == [2, 2]

    (description,) = chiplog_json("topic", "describe", aged_topic, "-b", server.address)
    assert [(p["start"], p["end"], p["bytes"]) for p in description["partitions"]] == [
        (2, 4, segments.total_size(server.partition_dir(aged_topic, index))) for index in range(2)
    ]

    assert starts_after_trim("--before", "end", "-p", "0") == [4, 2]
    # No record is this new, so all go.
    assert starts_after_trim("--before", "1m") == [4, 4]


def test_keys_land_where_the_java_client_puts_them(server):
    partitions = 7
    rng = random.Random(1)
    # Every length modulo 4, and bytes over 127, which Java's murmur2 sees as negative.
    alphabet = string.ascii_letters + "éж値"
    keys = ["".join(rng.choices(alphabet, k=rng.randint(1, 24))).encode() for _ in range(500)]

    def placement(topic):
        stored = confluent.read(server.address, topic, partitions)
        return [(each.partition, each.record) for each in stored]

    by_java, by_cli = topics.create(server, partitions), topics.create(server, partitions)
    JAVA.produce(server.address, by_java, [Record(key, b"v") for key in keys], "none")
    lines = b"".join(key + b"=v\n" for key in keys)
    chiplog("produce", by_cli, "-b", server.address, "--key-separator", "=", stdin=lines)

    expected = placement(by_java)
    assert len(expected) == len(keys)
    assert placement(by_cli) == expected


def test_untidy_lines_are_ordinary_input(server):
    topic = topics.create(server)
    text = b"\xef\xbb\xbfafter a BOM\r\n\n\xff\xfe not UTF-8\na\rb\nno last newline"
    values = [b"after a BOM", b"", b"\xff\xfe not UTF-8", b"a\rb", b"no last newline"]

    chiplog("produce", topic, "-b", server.address, stdin=text)

    assert [stored.record.value for stored in confluent.read(server.address, topic)] == values
    printed = chiplog("consume", topic, "-b", server.address, *WHOLE_TOPIC)
    assert printed == b"".join(value + b"\n" for value in values)


def test_chosen_partition_and_headers_show_in_json(server):
    topic = topics.create(server, partitions=3)
    place = [topic, "-b", server.address]
    chiplog("produce", *place, "--partition", "0", stdin=b"elsewhere\n")
    options = ["--partition", "2", "--key-separator", ":", "--header", "from=test"]
    chiplog("produce", *place, *options, stdin=b"k:one\nk:two:parts\n")

    stored = [each for each in confluent.read(server.address, topic, 3) if each.partition == 2]
    headers = (("from", b"test"),)
    assert [each.record for each in stored] == [
        Record(b"k", b"one", headers),
        Record(b"k", b"two:parts", headers),
    ]

    lines = chiplog_json("consume", *place, *WHOLE_TOPIC, "--partition", "2")
    assert {line["topic"] for line in lines} == {topic}
    assert stored == [
        (line["partition"], line["offset"], line["timestamp"], parse_record(line)) for line in lines
    ]


def test_dump_agrees_with_an_independent_reading(server):
    topic = topics.create(server)
    with_each_codec = [Record(None, b"compressible " * 20)] * 50
    for codec in segments.CODECS:
        confluent.Confluent().produce(server.address, topic, with_each_codec, codec)
    (segment,) = segments.files(server.partition_dir(topic))
    expected = [asdict(batch) for batch in segments.segment_batches(segment)]
    assert {batch["codec"] for batch in expected} == set(segments.CODECS)

    dumped = chiplog_json("dump", segment)
    assert [{field: batch[field] for field in expected[0]} for batch in dumped] == expected


def test_bench_writes_reads_and_times_a_waiting_fetch(server):
    def bench(*arguments):
        (report,) = chiplog_json("bench", *arguments, "-b", server.address)
        return report

    topic = topics.unused_name()
    shape = ("--partitions=2", "--record-size=100", "--batch-size=1000", "--compression=zstd")
    assert bench("produce", f"--topic={topic}", "--size=40000", *shape)["records"] == 400
    assert [topics.offset_at(server, topic, 0), topics.partition_counts(server)[topic]] == [0, 2]
    topics.wait_for_end_offset(server, topic, 200)
    # So little that Kafka cuts its replies in the middle of a batch.
    assert bench("consume", topic, "--consumers=2", "--fetch-size=1500")["records"] == 800
    assert bench("latency", "--size=50KiB")["requests"] == 50


def test_records_are_found_by_key_text_header_and_count(server):
    topic = topics.create(server, partitions=3)
    records = [
        Record(b"k%d" % (n % 7), b"order %d;" % n, (("shop", b"%d" % (n % 2)),)) for n in range(500)
    ]
    now = int(time.time() * 1000)
    with confluent.Sender(server.address, {"compression.type": "lz4"}) as sender:
        for n, record in enumerate(records):
            sender.send(topic, record, n % 3, now + n)

    for flags, numbers in [
        (["--contains=order 123;", "--to=end"], [123]),
        (["--key=k3", "--header=shop=0", "--last=2"], [472, 486]),
        (["--key=k0", "-p0", "--limit=3"], [0, 21, 42]),
    ]:
        found = chiplog_json("consume", topic, "-b", server.address, *flags)
        assert [parse_record(line) for line in found] == [records[n] for n in numbers]
