"""Rounds of distinct values for the members of a group, which must print each exactly once."""

from collections.abc import Iterable, Sequence

from harness.broker import Broker
from harness.clients.base import Record
from harness.clients.confluent import Sender
from harness.groups import Member
from harness.process import wait_until

PARTITIONS = 4
ROUND = 10 * PARTITIONS


def produce_round(broker: Broker, topic: str, name: str) -> list[str]:
    values = [f"{name}-{number}" for number in range(ROUND)]
    with Sender(broker.address) as sender:
        for number, value in enumerate(values):
            sender.send(topic, Record(None, value.encode()), number % PARTITIONS)
    return values


def wait_for_values(members: Iterable[Member], expected: Sequence[str]) -> None:
    """Each value must come exactly once, whichever member gets it."""

    def found() -> list[str]:
        return sorted(value for member in members for value in member.values)

    wait_until(lambda: len(found()) >= len(expected), "all values are printed")
    assert found() == sorted(expected)
