"""A transactional producer that knows which of its transactions a reader may get."""

import random

from harness import batches, calls, topics, wire
from harness.broker import Broker, Settings
from harness.clients import confluent
from harness.clients.base import Record
from harness.faults.checks import require

_PARTITIONS = 4


class Transactor:
    """Each transaction writes its own number to every partition of a new topic."""

    def __init__(self, broker: Broker, config: Settings, rng: random.Random) -> None:
        self.topic = topics.create(broker, _PARTITIONS, config)
        self.committed: set[int] = set()
        # Those whose commit was asked for, whether or not it was answered.
        self._meant: set[int] = set()
        self._number = 0
        self._broker = broker
        self._rng = random.Random(rng.random())
        self.resume()

    def resume(self) -> None:
        """Becomes a new instance, which ends any transaction that the last one left."""
        with wire.Connection(self._broker.address) as connection:
            self._producer = calls.new_producer(connection, self.topic)
        self._sequence = 0

    def write(self) -> None:
        """Goes on until it is refused or loses the connection."""
        while True:
            self.begin()
            self.end(commit=self._rng.random() < 0.7)

    def begin(self) -> None:
        self._number += 1
        batch = batches.encode([Record(None, b"%d" % self._number)])
        stamped = batches.stamp(batch, self._producer, self._sequence)
        self._sequence += 1
        everywhere = dict.fromkeys(range(_PARTITIONS), stamped)
        with wire.Connection(self._broker.address) as connection:
            calls.add_partitions(connection, self._producer, self.topic, _PARTITIONS)
            reply = connection.call(wire.produce_request(self.topic, everywhere, self.topic))
        if errors := {answer.error for answer in wire.produced(reply)} - {0}:
            raise calls.RefusedError(f"a write to {self.topic}", errors)

    def end(self, commit: bool) -> None:
        with wire.Connection(self._broker.address) as connection:
            if commit:
                self._meant.add(self._number)
            calls.end_transaction(connection, self._producer, commit)
        if commit:
            self.committed.add(self._number)

    def check(self) -> None:
        """Ends what is open. Every partition must then show the same committed transactions."""
        self.resume()
        stored = confluent.read(self._broker.address, self.topic, _PARTITIONS)
        first, *others = (
            [int(each.record.value or b"") for each in stored if each.partition == partition]
            for partition in range(_PARTITIONS)
        )
        require(all(other == first for other in others), f"{self.topic} has part of a transaction")
        require(first == sorted(set(first)), f"{self.topic} repeats or reorders transactions")
        lost, leaked = self.committed.difference(first), set(first) - self._meant
        require(not lost, f"{self.topic} lacks the committed transactions {sorted(lost)}")
        require(not leaked, f"{self.topic} shows the uncommitted transactions {sorted(leaked)}")
