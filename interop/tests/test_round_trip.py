"""What a real client writes comes back unchanged, and is stored in the codec that it chose."""

from collections import Counter
from functools import cache

import pytest

from harness import segments, topics
from harness.clients import confluent
from harness.clients.base import Client, Record
from harness.clients.cli import Cli
from harness.clients.driver import FRANZ_GO, JAVA, KAFKAJS, SARAMA
from harness.clients.kafka_python import KafkaPython
from harness.clients.kcat import Kcat

CLIENTS = [
    pytest.param(Cli(), id="cli", marks=pytest.mark.chiplog),
    pytest.param(Kcat(), id="kcat"),
    pytest.param(JAVA, id="java"),
    pytest.param(confluent.Confluent(), id="confluent-kafka"),
    pytest.param(KafkaPython(), id="kafka-python"),
    pytest.param(FRANZ_GO, id="franz-go"),
    pytest.param(SARAMA, id="sarama"),
    pytest.param(KAFKAJS, id="kafkajs"),
]
RECORD_CLIENTS = [client for client in CLIENTS if isinstance(client.values[0], Client)]

NULL_HEADER = Record(b"null header", b"v", (("null", None),))
AWKWARD_RECORDS = [
    Record(b"key", b"value"),
    Record(None, b"null key"),
    Record(b"", b"empty key"),
    Record(b"null value", None),
    Record(b"empty value", b""),
    Record("ключ".encode(), "値 🪵\n\0".encode(), (("größe", "é".encode()),)),
    Record(b"repeated header", b"v", (("a", b"1"), ("b", b"2"), ("a", b"3"))),
    Record(b"empty header", b"v", (("empty", b""),)),
    Record(b"larger than a batch", b"0123456789" * 20_000),
    NULL_HEADER,
]


def codecs_of(client):
    """kafkajs leaves the other codecs to plug-ins."""
    return ("none", "gzip") if client is KAFKAJS else segments.CODECS


def as_kept_by(client, records):
    """kafkajs keeps headers in a map, which brings those of one name together."""
    if client is not KAFKAJS:
        return records
    return [record._replace(headers=tuple(sorted(record.headers))) for record in records]


def check_text_round_trip(broker, client, text_file, codec):
    topic = topics.create(broker)
    client.send_file(broker.address, topic, text_file, codec)

    # As lines, a failure names the first one that differs, and skips a diff of megabytes.
    lines = text_file.read_bytes().split(b"\n")
    assert client.replay_text(broker.address, topic).split(b"\n") == lines

    records_by_codec = Counter()
    for batch in segments.batches(broker.partition_dir(topic)):
        records_by_codec[batch.codec] += batch.count
    assert records_by_codec.total() == len(lines) - 1
    # Several clients send a batch plain when it is too small to gain from compression.
    assert set(records_by_codec) <= {codec, "none"}
    assert records_by_codec[codec] >= 0.95 * records_by_codec.total()


@pytest.mark.parametrize(
    ("client", "codec"),
    [
        pytest.param(*client.values, codec, id=f"{client.id}-{codec}", marks=client.marks)
        for client in CLIENTS
        for codec in codecs_of(*client.values)
    ],
)
def test_text_comes_back_identical(broker, client, text_file, codec):
    check_text_round_trip(broker, client, text_file, codec)


@pytest.mark.chiplog
@pytest.mark.parametrize("codec", segments.CODECS)
def test_text_comes_back_identical_through_the_cli_and_kafka(kafka, text_file, codec):
    check_text_round_trip(kafka, Cli(), text_file, codec)


@pytest.mark.parametrize("client", RECORD_CLIENTS)
def test_keys_headers_and_nulls_reach_another_client(broker, client):
    records = AWKWARD_RECORDS.copy()
    if isinstance(client, KafkaPython) or client is KAFKAJS:
        # They read a null header value, but refuse to send one.
        records.remove(NULL_HEADER)
    topic = topics.create(broker)
    client.produce(broker.address, topic, records, "none")
    assert JAVA.consume(broker.address, topic) == as_kept_by(client, records)


@pytest.fixture(scope="module")
def topic_in_codecs(broker):
    @cache
    def topic_in_codecs(codecs):
        topic = topics.create(broker)
        for codec in codecs:
            JAVA.produce(broker.address, topic, AWKWARD_RECORDS, codec)
        return topic

    return topic_in_codecs


@pytest.mark.parametrize("client", RECORD_CLIENTS)
def test_keys_headers_and_nulls_arrive_from_another_client(broker, client, topic_in_codecs):
    codecs = codecs_of(client)
    expected = as_kept_by(client, AWKWARD_RECORDS) * len(codecs)
    assert client.consume(broker.address, topic_in_codecs(codecs)) == expected


def test_producing_creates_the_topic(broker):
    topic = topics.unused_name()
    JAVA.produce(broker.address, topic, [Record(b"k", b"v")], "none")
    assert [stored.record for stored in confluent.read(broker.address, topic)] == [(b"k", b"v", ())]
