"""An idempotent producer that knows what each of its topic's partitions must hold."""

import itertools
import random
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from harness import batches, calls, topics, wire
from harness.broker import Broker, Settings
from harness.clients import confluent
from harness.clients.base import Record
from harness.faults.checks import require


@dataclass(frozen=True)
class Shape:
    """A request has a batch for each of some partitions. Sizes are drawn up to these."""

    partitions: int
    records: int
    value_bytes: int
    config: Settings = field(default_factory=dict)
    # With keys, the topic is compacted.
    keys: int = 0


class _Request(NamedTuple):
    encoded: bytes
    offsets: dict[int, range]


class Writer:
    """The only producer of a new topic, so a record's offset is its sequence number."""

    def __init__(self, broker: Broker, shape: Shape, rng: random.Random) -> None:
        policy: Settings = {"cleanup.policy": "compact"} if shape.keys else {}
        self.topic = topics.create(broker, shape.partitions, {**shape.config, **policy})
        with wire.Connection(broker.address) as connection:
            self._producer = calls.new_producer(connection)
        self._broker = broker
        self._shape = shape
        self._rng = random.Random(rng.random())
        self._sent: list[list[Record]] = [[] for _ in range(shape.partitions)]
        self._acknowledged_ends = [0] * shape.partitions
        self._unanswered: deque[_Request] = deque()

    @property
    def acknowledged(self) -> int:
        return sum(self._acknowledged_ends)

    def write(self, count: int | None = None) -> None:
        """Sends so many requests, or goes on until it is refused or loses the connection."""
        numbers = itertools.count() if count is None else range(count)
        self._send(self._request(self._some_partitions()) for _ in numbers)

    def resume(self) -> None:
        """Repeats what is unanswered, and then writes to every partition."""
        self._send(())
        self._send([self._request(range(self._shape.partitions))])

    def count_lost(self) -> int:
        """The acknowledged records that lie past the ends of the partitions."""
        with wire.Connection(self._broker.address) as connection:
            ends = calls.end_offsets(connection, self.topic, self._shape.partitions)
        return sum(max(0, a - end) for a, end in zip(self._acknowledged_ends, ends, strict=True))

    def check(self) -> None:
        """A real consumer must get all that was acknowledged, and only what was sent, in order."""
        stored = confluent.read(self._broker.address, self.topic, self._shape.partitions)
        for partition, sent in enumerate(self._sent):
            where = f"{self.topic}-{partition}"
            found = [(each.offset, each.record) for each in stored if each.partition == partition]
            offsets = [offset for offset, _ in found]
            require(offsets == sorted(set(offsets)), f"{where} repeats or reorders offsets")
            wrong = [offset for offset, record in found if sent[offset : offset + 1] != [record]]
            require(not wrong, f"{where} has what was not sent at offsets {wrong[:10]}")

            due = set(range(max([self._acknowledged_ends[partition], *offsets])))
            if self._shape.keys:
                latest = {sent[offset].key: offset for offset in sorted({*due, *offsets})}
                due = set(latest.values())
            missing = sorted(due.difference(offsets))
            require(not missing, f"{where} lacks {len(missing)} records, at offsets {missing[:10]}")

    def _send(self, new: Iterable[_Request]) -> None:
        """After a refusal, the replies that are still to come are taken, and then it is raised."""
        waiting: deque[_Request] = deque()
        errors: set[int] = set()

        def remembered() -> Iterator[_Request]:
            for request in new:
                self._unanswered.append(request)
                yield request

        def encoded(requests: Iterable[_Request]) -> Iterator[bytes]:
            for request in requests:
                waiting.append(request)
                yield request.encoded
                if errors:
                    return

        requests = itertools.chain(list(self._unanswered), remembered())
        with wire.Connection(self._broker.address) as connection:
            for reply in connection.pipeline(encoded(requests)):
                refusals = self._take(waiting.popleft(), reply)
                # Later ones follow from the first, which left a gap in the sequence.
                errors = errors or refusals
                if not errors:
                    self._unanswered.popleft()
        if errors:
            raise calls.RefusedError(f"a write to {self.topic}", errors)

    def _take(self, request: _Request, reply: wire.Reply) -> set[int]:
        """Notes what the reply acknowledges, and returns its errors."""
        answers = wire.produced(reply)
        for partition, error, base_offset, _ in answers:
            if not error:
                offsets, ends = request.offsets[partition], self._acknowledged_ends
                require(
                    base_offset == offsets.start,
                    f"{self.topic}-{partition} put record {offsets.start} at offset {base_offset}",
                )
                ends[partition] = max(ends[partition], offsets.stop)
        return {answer.error for answer in answers} - {0}

    def _some_partitions(self) -> list[int]:
        count = self._shape.partitions
        return self._rng.sample(range(count), self._rng.randint(1, count))

    def _request(self, partitions: Iterable[int]) -> _Request:
        encoded, offsets = {}, {}
        for partition in partitions:
            sent = self._sent[partition]
            records = [self._record() for _ in range(self._rng.randint(1, self._shape.records))]
            encoded[partition] = batches.stamp(batches.encode(records), self._producer, len(sent))
            offsets[partition] = range(len(sent), len(sent) + len(records))
            sent += records
        return _Request(wire.produce_request(self.topic, encoded), offsets)

    def _record(self) -> Record:
        shape, rng = self._shape, self._rng
        key = b"%d" % rng.randrange(shape.keys) if shape.keys else None
        return Record(key, rng.randbytes(rng.randint(8, shape.value_bytes)))
