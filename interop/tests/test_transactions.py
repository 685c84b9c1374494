"""Transactions of real clients: what readers see of them, fencing, and offsets sent within them."""

import resource

import pytest
from confluent_kafka import Producer

from harness import groups, topics
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.cli import WHOLE_TOPIC, chiplog
from harness.clients.confluent_session import ConfluentSession
from harness.clients.driver import FRANZ_GO, JAVA, KAFKAJS, SARAMA
from harness.clients.session import StepError
from harness.process import wait_until

SESSIONS = {
    "java": JAVA.session,
    "confluent-kafka": ConfluentSession,
    "franz-go": FRANZ_GO.session,
    "sarama": SARAMA.session,
    "kafkajs": KAFKAJS.session,
}
# How the clients put PRODUCER_FENCED and INVALID_PRODUCER_EPOCH.
FENCED = "(?i)fence[ds]|old epoch|InvalidProducerEpoch"


@pytest.fixture(scope="module", params=SESSIONS)
def session(request, broker):
    with SESSIONS[request.param](broker.address) as session:
        yield session


def transact(session, topic, value, outcome, partitions=1):
    """The topic's name serves as the producer's, and as its transactional id."""
    session.begin(topic, topic)
    for partition in range(partitions):
        session.send(topic, topic, partition, value)
    if outcome != "open":
        session.end(topic, outcome)


def send_plain(broker, topic, *values):
    with confluent.Sender(broker.address) as sender:
        for value in values:
            sender.send(topic, Record(None, value.encode()), partition=0)


def stable_values(broker, topic, partitions=1):
    """All that a read_committed consumer gets before it is told that it is at the end."""
    stored = confluent.read(broker.address, topic, partitions)
    return [each.record.value.decode() for each in stored]


def test_readers_see_commits_and_by_choice_aborted_and_open_transactions(broker, session):
    topic = topics.create(broker, partitions=2)
    for value, outcome in [("a", "commit"), ("b", "abort"), ("c", "commit"), ("d", "open")]:
        transact(session, topic, value, outcome, partitions=2)
    send_plain(broker, topic, "plain")

    assert session.read(topic, "read_uncommitted", "plain") == ["a", "b", "c", "d", "plain"]
    assert session.read(topic, "read_committed", "c") == ["a", "c"]
    assert stable_values(broker, topic, 2) == ["a", "c", "a", "c"]

    session.end(topic, "commit")

    assert session.read(topic, "read_committed", "plain") == ["a", "c", "d", "plain"]
    # A commit is answered before its markers are written.
    both = ["a", "c", "d", "plain", "a", "c", "d"]
    wait_until(lambda: stable_values(broker, topic, 2) == both, "both partitions show the commit")


@pytest.mark.parametrize("next_step", ["send", "commit"])
def test_a_second_instance_fences_the_first(broker, session, next_step):
    topic = topics.create(broker)
    first, second = f"{topic}-first", f"{topic}-second"
    session.begin(first, topic)
    session.send(first, topic, 0, "abandoned")
    session.begin(second, topic)
    session.send(second, topic, 0, "before")

    steps = {
        "send": lambda: session.send(first, topic, 0, "late"),
        "commit": lambda: session.end(first, "commit"),
    }
    with pytest.raises(StepError, match=FENCED):
        steps[next_step]()

    session.send(second, topic, 0, "after")
    session.end(second, "commit")
    assert session.read(topic, "read_committed", "after") == ["before", "after"]
    assert session.read(topic, "read_uncommitted", "after") == ["abandoned", "before", "after"]


def test_offsets_are_committed_and_aborted_with_the_records(broker, session):
    source, sink = topics.create(broker), topics.create(broker)
    group = source
    send_plain(broker, source, *"abcdefg")

    session.copy(group, source, sink, 2, "commit")
    groups.wait_for_commits(broker, group, 2)
    session.copy(group, source, sink, 3, "abort")
    session.copy(group, source, sink, 4, "commit")

    assert session.read(sink, "read_committed", "F") == list("ABCDEF")
    assert session.read(sink, "read_uncommitted", "F") == list("AB" + "CDE" + "CDEF")
    groups.wait_for_commits(broker, group, 6)


@pytest.mark.chiplog
@pytest.mark.parametrize("name", ["chiplog", "kafka"])
def test_the_command_line_shows_only_committed_records_when_asked(request, name):
    server = request.getfixturevalue(name)
    topic = topics.create(server)

    def consume(*options):
        printed = chiplog("consume", topic, "-b", server.address, *WHOLE_TOPIC, *options)
        return printed.decode().split()

    with ConfluentSession(server.address) as session:
        for value, outcome in [("a", "abort"), ("b", "commit"), ("c", "abort"), ("d", "open")]:
            transact(session, topic, value, outcome)
        send_plain(server, topic, "plain")
        assert consume() == ["a", "b", "c", "d", "plain"]
        assert consume("--committed") == ["b"]

        session.end(topic, "commit")
        session.read(topic, "read_committed", "plain")
        assert consume("--committed") == ["b", "d", "plain"]


@pytest.mark.chiplog
def test_a_timeout_that_could_not_be_written_down_is_tried_again(broker_type, tmp_path):
    with broker_type(tmp_path) as broker:
        topic = topics.create(broker)
        # A long id makes the coordinator's segment larger than the broker's own log.
        config = {"transactional.id": "x" * 1000, "transaction.timeout.ms": 3000}
        producer = Producer({"bootstrap.servers": broker.address, **config})
        producer.init_transactions()
        for end in [*[producer.commit_transaction] * 3, producer.flush]:
            producer.begin_transaction()
            producer.produce(topic, b"value")
            end()
        send_plain(broker, topic, "plain")

        unlimited = resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (8000, unlimited[1]))
        wait_until(lambda: "File too large" in broker.log.read_text(), "the abort has failed")
        resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, unlimited)
        expected = ["value"] * 3 + ["plain"]
        wait_until(lambda: stable_values(broker, topic) == expected, "the transaction has ended")
