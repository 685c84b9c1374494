"""Kafka's transactions tool, and its decoders on what transactions leave in the internal topics."""

import shutil

import pytest

from harness import damage, decoders, topics
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.confluent_session import ConfluentSession
from harness.clients.driver import JAVA
from harness.clients.session import StepError
from harness.java import kafka_tool
from harness.process import run, wait_until


def tool(broker, *arguments):
    """The rows of the table that the tool prints, if any."""
    command = [*kafka_tool("TransactionsCommand"), "--bootstrap-server", broker.address]
    lines = run([*command, *map(str, arguments)]).stdout.decode().splitlines()
    table = [[cell.strip() for cell in line.split("\t")] for line in lines]
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def leave_open(broker, session, topic):
    """Puts an open transaction at offset 1, between two plain records."""
    with confluent.Sender(broker.address) as sender:
        sender.send(topic, Record(None, b"before"))
        sender.flush()
        session.begin("producer", topic)
        session.send("producer", topic, 0, "open")
        sender.send(topic, Record(None, b"behind"))


def stable_values(broker, topic):
    return [each.record.value for each in confluent.read(broker.address, topic)]


def test_the_tool_shows_an_open_transaction_and_terminates_it(broker):
    topic = topics.create(broker)
    partition = ["--topic", topic, "--partition", 0]
    with ConfluentSession(broker.address) as session:
        leave_open(broker, session, topic)

        (listed,) = (row for row in tool(broker, "list") if row["TransactionalId"] == topic)
        (described,) = tool(broker, "describe", "--transactional-id", topic)
        producers = tool(broker, "describe-producers", *partition)
        assert listed["TransactionState"] == described["TransactionState"] == "Ongoing"
        assert listed["ProducerId"] == described["ProducerId"]
        assert described["TopicPartitions"] == f"{topic}-0"
        assert described["TransactionTimeoutMs"] == "60000"
        starts = {row["ProducerId"]: row["CurrentTransactionStartOffset"] for row in producers}
        assert starts.pop(described["ProducerId"]) == "1"
        assert list(starts.values()) == ["None"]
        # It is older than this limit, but its coordinator knows of it.
        assert tool(broker, "find-hanging", *partition, "--max-transaction-timeout", 0) == []
        assert stable_values(broker, topic) == [b"before"]

        tool(broker, "forceTerminateTransaction", "--transactionalId", topic)

        wait_until(lambda: stable_values(broker, topic) == [b"before", b"behind"], "it is aborted")
        with pytest.raises(StepError, match="fenced"):
            session.end("producer", "commit")


@pytest.mark.single
def test_the_tool_finds_a_hanging_transaction_and_aborts_it(broker_type, tmp_path):
    with broker_type(tmp_path) as broker:
        topic = topics.create(broker)
        partition = ["--topic", topic, "--partition", 0]
        with ConfluentSession(broker.address) as session:
            leave_open(broker, session, topic)
        broker.stop()
        # No client can make a transaction hang, but a coordinator that loses its log can.
        for directory in broker.data_dir.glob("__transaction_state-*"):
            shutil.rmtree(directory)
        if broker_type is Chiplog:
            # It notices the loss, and would keep that coordinator out of service.
            assert damage.repair(broker.data_dir)
        broker.start()
        topics.wait_until_served(broker, topic)

        (hanging,) = tool(broker, "find-hanging", *partition, "--max-transaction-timeout", 0)
        assert (hanging["Topic"], hanging["StartOffset"]) == (topic, "1")
        assert stable_values(broker, topic) == [b"before"]

        tool(broker, "abort", *partition, "--start-offset", 1)

        assert stable_values(broker, topic) == [b"before", b"behind"]


def test_the_decoders_print_transactions_and_their_offsets(broker):
    source, sink = topics.create(broker), topics.create(broker)
    group = source
    with confluent.Sender(broker.address) as sender:
        for value in (b"a", b"b", b"c"):
            sender.send(source, Record(None, value))
    with JAVA.session(broker.address) as session:
        session.copy(group, source, sink, 3, "abort")
        session.copy(group, source, sink, 2, "commit")
        # A new producer gets its epoch only once the last transaction is complete.
        session.begin("next", group)

    def values(topic):
        decoded = decoders.decode(broker, topic)
        return [each for each in decoded if group in each.key.values()]

    states = [each.value for each in values("__transaction_state")]
    statuses = [state["transactionStatus"] for state in states]
    ends = [status for status in statuses if status not in ("Empty", "Ongoing")]
    assert ends == ["PrepareAbort", "CompleteAbort", "PrepareCommit", "CompleteCommit"]
    assert "Ongoing" in statuses
    (decided,) = (state for state in states if state["transactionStatus"] == "PrepareCommit")
    partitions = {each["topic"]: each["partitionIds"] for each in decided["transactionPartitions"]}
    assert partitions.keys() == {sink, "__consumer_offsets"}
    assert partitions[sink] == [0]
    # The mark of KIP-890, under which every transaction has an epoch of its own.
    assert decided["clientTransactionVersion"] == 2

    offsets = [each.value["offset"] for each in values("__consumer_offsets") if each.type == 1]
    assert offsets == [3, 2]
