"""Seeded transactions that overlap, and a plain model of what readers get of them."""

import random

from harness import topics
from harness.broker import Broker, Settings
from harness.clients.base import Record
from harness.clients.confluent import Sender
from harness.clients.confluent_session import ConfluentSession
from harness.clients.session import Outcome

_SEGMENT_BYTES = 4096
_PRODUCERS = ("a", "b", "c")


class Ledger:
    """A new topic of one partition. Each step is awaited, so any broker gives the same offsets."""

    def __init__(self, broker: Broker, seed: int, config: Settings | None = None) -> None:
        small: Settings = {broker.SEGMENT_BYTES: _SEGMENT_BYTES, "min.cleanable.dirty.ratio": 0}
        self.topic = topics.create(broker, config={**small, **(config or {})})
        self.directory = broker.partition_dir(self.topic)
        self.end = 0
        self.written: dict[int, Record] = {}
        # The offsets of records that were committed, or were in no transaction.
        self.committed: set[int] = set()
        # Each marker's offset, with those of the records that it decides.
        self.markers: dict[int, list[int]] = {}
        # Each aborted transaction's first offset and marker, and the last stable offset after it.
        self.aborted: list[tuple[int, int, int]] = []
        self._open: dict[str, list[int]] = {}
        self._broker = broker
        self._rng = random.Random(seed)

    def write(self, leave_open: bool = False) -> None:
        address = self._broker.address
        with ConfluentSession(address) as session, Sender(address) as plain:
            for _ in range(120):
                producer, chance = self._rng.choice(_PRODUCERS), self._rng.random()
                if chance < 0.1:
                    self._send_plain(plain, self._record())
                elif chance < 0.4 and producer in self._open:
                    self._end(session, producer, "commit" if chance < 0.25 else "abort")
                else:
                    self._send(session, producer)
            for producer in list(self._open):
                self._end(session, producer, "commit")
            if leave_open:
                self._send(session, _PRODUCERS[0])
                self._send_plain(plain, self._record())

    def compact(self) -> None:
        """Has all that was written compacted, behind records too large to share a segment."""
        with Sender(self._broker.address) as plain:
            for _ in range(2):
                self._send_plain(plain, Record(b"roll-%d" % self.end, bytes(_SEGMENT_BYTES - 200)))
        topics.configure(self._broker, self.topic, {"cleanup.policy": "compact"})
        self._broker.wait_until_compacted(self.topic)

    def stable(self) -> dict[int, Record]:
        """What a read_committed consumer gets, before compaction."""
        limit = self._last_stable_offset()
        return {offset: self.written[offset] for offset in sorted(self.committed) if offset < limit}

    def _last_stable_offset(self) -> int:
        return min((offsets[0] for offsets in self._open.values()), default=self.end)

    def _send(self, session: ConfluentSession, producer: str) -> None:
        if producer not in self._open:
            session.begin(producer, f"{self.topic}-{producer}")
        record = self._record()
        session.send_record(producer, self.topic, 0, record)
        self._open.setdefault(producer, []).append(self._note(record))

    def _send_plain(self, sender: Sender, record: Record) -> None:
        sender.send(self.topic, record)
        sender.flush()
        self.committed.add(self._note(record))

    def _end(self, session: ConfluentSession, producer: str, outcome: Outcome) -> None:
        session.end(producer, outcome)
        marker, offsets = self.end, self._open.pop(producer)
        self.end += 1
        topics.wait_for_end_offset(self._broker, self.topic, self.end)
        self.markers[marker] = offsets
        if outcome == "commit":
            self.committed.update(offsets)
        else:
            self.aborted.append((offsets[0], marker, self._last_stable_offset()))

    def _note(self, record: Record) -> int:
        self.written[self.end] = record
        self.end += 1
        return self.end - 1

    def _record(self) -> Record:
        return Record(b"key-%d" % self._rng.randrange(12), self._rng.randbytes(100))
