"""A single broker whose wall clock is set wrong."""

import time

import pytest
from confluent_kafka import Producer

from harness import groups, topics, wire
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.cli import chiplog, chiplog_json
from harness.console import Console
from harness.faults.shim import DAY, Shim
from harness.process import PATIENCE, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

SETTINGS = {
    **Chiplog.PROMPT_CLEANING,
    "offsets.retention.check.interval.ms": 100,
    "offsets.topic.num.partitions": 1,
}
ANY_TIME = {"message.timestamp.after.max.ms": 2**62}
HOW = "chiplog cluster resume-deletion"


@pytest.fixture
def shimmed(tmp_path):
    """A broker with a record in `t`, which the group `g` has read, and the shim for its clock."""
    shim = Shim(broker := Chiplog(tmp_path, SETTINGS))
    with broker:
        topics.create(broker, name="t")
        topics.create(broker, name="sized", config={"retention.bytes": 0, **ANY_TIME})
        chiplog("produce", "t", "-b", broker.address, stdin=b"kept")
        groups.commit(broker, "g", "t", 1)
        yield broker, shim


def await_retention(broker: Chiplog) -> None:
    """Several whole passes have run, and have deleted by size."""
    for _ in range(4):
        start = topics.start_offset(broker, "sized")
        with wire.Connection(broker.address) as connection:
            assert connection.produce("sized", [b"x"])[0].error == 0
        await_start(broker, "sized", start + 1)


def await_start(broker: Chiplog, topic: str, start: int) -> None:
    wait_until(lambda: topics.start_offset(broker, topic) == start, f"{topic} starts at {start}")


def group_names(broker: Chiplog) -> list[str]:
    return [line["group"] for line in chiplog_json("group", "list", "-b", broker.address)]


def assert_all_kept(broker: Chiplog) -> None:
    await_retention(broker)
    assert (len(confluent.read(broker.address, "t")), group_names(broker)) == (1, ["g"])


def is_alarmed(broker: Chiplog) -> bool:
    console = Console(broker.console)
    is_raised = console.metrics()['alarm{alarm="clock_jumped"}'] == 1
    assert any(HOW in alarm for alarm in console.api("/overview")["alarms"]) == is_raised
    return is_raised


def test_a_jump_deletes_nothing_and_raises_an_alarm_until_the_clock_returns(shimmed):
    broker, shim = shimmed
    shim.shift_clock(30 * DAY)
    assert_all_kept(broker)
    assert is_alarmed(broker)
    assert HOW in broker.log.read_text()
    shim.shift_clock(0)
    assert_all_kept(broker)
    assert not is_alarmed(broker)


def test_the_wait_outlasts_restarts_and_ends_when_the_operator_confirms(shimmed):
    broker, shim = shimmed
    shim.shift_clock(30 * DAY)
    assert_all_kept(broker)
    for end in (broker.kill, broker.stop):
        end()
        broker.start()
        assert_all_kept(broker)
        assert is_alarmed(broker)
    (answer,) = chiplog_json("cluster", "resume-deletion", "-b", broker.address)
    assert round((answer["time"] / 1000 - time.time()) / DAY) == 30
    await_start(broker, "t", 1)
    wait_until(lambda: not group_names(broker), "the group has expired")
    assert not is_alarmed(broker)


def test_cleaning_keeps_its_pace_when_the_clock_goes_back(shimmed):
    broker, shim = shimmed
    shim.shift_clock(-30 * DAY)
    stamped = topics.create(broker, config={"message.timestamp.type": "LogAppendTime"})
    chiplog("produce", stamped, "-b", broker.address, stdin=b"stamped a month ago")
    await_retention(broker)
    shim.shift_clock(0)
    assert_all_kept(broker)
    assert len(confluent.read(broker.address, stamped)) == 1


def test_a_jump_does_not_time_an_open_transaction_out(shimmed):
    broker, shim = shimmed
    written = [topics.create(broker) for _ in range(2)]
    with Producer({"bootstrap.servers": broker.address, "transactional.id": "open"}) as producer:
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        for topic in written:
            producer.produce(topic, b"x")
            producer.flush(PATIENCE)
            shim.shift_clock(DAY)
        await_retention(broker)
        producer.commit_transaction(PATIENCE)
    for topic in written:
        topics.wait_for_end_offset(broker, topic, 2)
        assert len(confluent.read(broker.address, topic)) == 1


def test_a_start_with_a_clock_that_is_a_month_ahead_deletes_nothing(shimmed):
    broker, shim = shimmed
    broker.stop()
    shim.shift_clock(30 * DAY)
    broker.start()
    assert_all_kept(broker)
    assert is_alarmed(broker)
