"""confluent-kafka, on the librdkafka that it bundles."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from harness.clients.base import Client, Record

# librdkafka reconnects and retries by itself, and only says so on stderr.
CONNECTION_LOST = "|FAIL|"

# librdkafka reads only committed records unless it is told otherwise.
UNCOMMITTED = {"isolation.level": "read_uncommitted"}


class Confluent(Client):
    def produce(self, address: str, topic: str, records: Iterable[Record], codec: str) -> None:
        with Sender(address, {"compression.type": codec}) as sender:
            for record in records:
                sender.send(topic, record)

    def consume(self, address: str, topic: str) -> list[Record]:
        return [stored.record for stored in read(address, topic)]


class Stored(NamedTuple):
    """A record with the place that the broker gave it."""

    partition: int
    offset: int
    timestamp: int
    record: Record


class Sender:
    """An idempotent producer that notes each acknowledgement. Leaving `with` waits for them all."""

    def __init__(self, address: str, config: dict[str, Any] | None = None) -> None:
        self.acknowledged: list[Stored] = []
        self._producer = Producer(
            {"bootstrap.servers": address, "enable.idempotence": True, **(config or {})}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.flush()
        finally:
            # Unlike `close`, this does not wait for a broker that may be gone.
            del self._producer

    @property
    def unanswered(self) -> int:
        return len(self._producer)

    def send(self, topic: str, record: Record, partition: int = -1, timestamp: int = 0) -> None:
        """By default the client chooses the partition and the time."""
        key, value, headers = record
        while True:
            try:
                return self._producer.produce(
                    topic,
                    value,
                    key,
                    partition,
                    timestamp=timestamp,
                    headers=list(headers),
                    on_delivery=self._delivered,
                )
            except BufferError:
                self.poll()

    def poll(self) -> None:
        """Takes in the answers so far, waiting a moment if there are none."""
        self._producer.poll(0.1)

    def flush(self) -> None:
        while self.unanswered:
            self.poll()

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            raise KafkaException(error)
        self.acknowledged.append(_stored(message))


class Reader:
    """A consumer that begins at the start of each partition, and raises any error that it gets."""

    def __init__(
        self, address: str, topic: str, partitions: int = 1, config: dict[str, Any] | None = None
    ) -> None:
        # The partitions whose end it has not met yet.
        self.unfinished = set(range(partitions))
        defaults = {
            "bootstrap.servers": address,
            # The constructor insists on a group. Assigning offsets by hand never joins it.
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "check.crcs": True,
            # The end shows only when a fetch comes back empty, which takes this long.
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        self._consumer = Consumer({**defaults, **(config or {})})
        self._consumer.assign(
            [TopicPartition(topic, index, OFFSET_BEGINNING) for index in self.unfinished]
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def poll(self) -> list[Stored]:
        """The records that arrive in the next moment."""
        found = []
        for message in self._consumer.consume(num_messages=10_000, timeout=0.05):
            if (error := message.error()) is None:
                found.append(_stored(message))
            elif error.code() == KafkaError._PARTITION_EOF:
                self.unfinished -= {message.partition()}
            else:
                raise KafkaException(error)
        return found


def read(
    address: str, topic: str, partitions: int = 1, config: dict[str, Any] | None = None
) -> list[Stored]:
    """The whole topic, partition after partition, each in the order in which it was fetched."""
    found = []
    with Reader(address, topic, partitions, config) as reader:
        while reader.unfinished:
            found += reader.poll()
    return sorted(found, key=lambda stored: stored.partition)


def _stored(message: Any) -> Stored:
    # Not typed as `Message`, whose stubs make every field optional for the sake of error events.
    record = Record(message.key(), message.value(), tuple(message.headers() or ()))
    _, timestamp = message.timestamp()
    return Stored(message.partition(), message.offset(), timestamp, record)
