"""What clients sent, were told and saw, and the check of that against the log in the end."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from harness.clients.confluent import Stored
from harness.faults.checks import require

Outcome = Literal["committed", "aborted", "unknown"]


@dataclass
class Unit:
    """Records that are there together or not at all: a transaction, or one plain record."""

    # Each with its partition. Values are numbers that rise in the order of sending.
    records: list[tuple[int, int]]
    outcome: Outcome = "unknown"


@dataclass
class History:
    """Of one topic, with one writer and one reader that sees only what is committed."""

    units: list[Unit] = field(default_factory=list)
    # Where the broker said that it had put each value.
    acknowledged: dict[int, tuple[int, int]] = field(default_factory=dict)
    seen: list[Stored] = field(default_factory=list)

    def check(self, final: list[Stored]) -> None:
        places: dict[int, tuple[int, int]] = {}
        for stored in final:
            require(number(stored) not in places, f"{number(stored)} is duplicated")
            places[number(stored)] = (stored.partition, stored.offset)
        for partition, values in _by_partition(final).items():
            require(values == sorted(values), f"partition {partition} is reordered")

        sent = {value for unit in self.units for _, value in unit.records}
        require(places.keys() <= sent, f"{sorted(places.keys() - sent)[:5]} were never sent")
        for unit in self.units:
            found = {value in places for _, value in unit.records}
            require(len(found) == 1, f"only part of {unit} is there")
            require(unit.outcome != "committed" or True in found, f"{unit} is lost")
            require(unit.outcome != "aborted" or False in found, f"{unit} can be read")
        for value, place in self.acknowledged.items():
            require(places.get(value, place) == place, f"{value} was acknowledged at {place}")

        for stored in self.seen:
            place = (stored.partition, stored.offset)
            require(places.get(number(stored)) == place, f"{stored} was read, and is not there")
        whole = _by_partition(final)
        for partition, values in _by_partition(self.seen).items():
            is_prefix = values == whole[partition][: len(values)]
            require(is_prefix, f"the reader of partition {partition} skipped or repeated")


def number(stored: Stored) -> int:
    assert stored.record.value is not None
    return int(stored.record.value)


def _by_partition(records: Iterable[Stored]) -> dict[int, list[int]]:
    values = defaultdict(list)
    for stored in records:
        values[stored.partition].append(number(stored))
    return values
