"""Transactions through confluent-kafka."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from harness.clients.base import Record
from harness.clients.confluent import Reader
from harness.clients.session import Isolation, Outcome, Session, StepError
from harness.process import PATIENCE


class ConfluentSession(Session):
    def __init__(self, address: str) -> None:
        self._address = address
        self._producers: dict[str, Producer] = {}

    def begin(self, producer: str, transactional_id: str) -> None:
        with _as_step():
            if producer not in self._producers:
                self._producers[producer] = self._producer(transactional_id)
            self._producers[producer].begin_transaction()

    def send(self, producer: str, topic: str, partition: int, value: str) -> None:
        self.send_record(producer, topic, partition, Record(None, value.encode()))

    def send_record(self, producer: str, topic: str, partition: int, record: Record) -> None:
        with _as_step():
            _send(self._producers[producer], topic, partition, record)

    def end(self, producer: str, outcome: Outcome) -> None:
        with _as_step():
            _end(self._producers[producer], outcome)

    def copy(self, group: str, source: str, sink: str, count: int, outcome: Outcome) -> None:
        config = {
            "bootstrap.servers": self._address,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
        with _as_step(), closing(Consumer(config)) as consumer:
            consumer.subscribe([source])
            producer = self._producer(group)
            producer.begin_transaction()
            for message in consumer.consume(count, PATIENCE):
                if error := message.error():
                    raise KafkaException(error)
                _send(producer, sink, 0, Record(None, (message.value() or b"").upper()))
            position = consumer.position([TopicPartition(source, 0)])
            member = consumer.consumer_group_metadata()
            producer.send_offsets_to_transaction(position, member, PATIENCE)
            _end(producer, outcome)

    def read(self, topic: str, isolation: Isolation, last: str) -> list[str]:
        values: list[str] = []
        config = {"isolation.level": isolation}
        with _as_step(), Reader(self._address, topic, config=config) as reader:
            while last not in values:
                values += ((each.record.value or b"").decode() for each in reader.poll())
        return values

    def __exit__(self, *_: object) -> None:
        self._producers.clear()

    def _producer(self, transactional_id: str) -> Producer:
        producer = Producer(
            {"bootstrap.servers": self._address, "transactional.id": transactional_id}
        )
        # Without a connection, librdkafka waits half a second before it looks for the coordinator.
        producer.list_topics(timeout=PATIENCE)
        producer.init_transactions(PATIENCE)
        return producer


@contextmanager
def _as_step() -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        raise StepError(str(failure)) from failure


def _send(producer: Producer, topic: str, partition: int, record: Record) -> None:
    errors = []
    producer.produce(
        topic, record.value, record.key, partition, on_delivery=lambda e, _: errors.append(e)
    )
    while not errors:
        producer.poll(0.1)
    if errors[0] is not None:
        raise KafkaException(errors[0])


def _end(producer: Producer, outcome: Outcome) -> None:
    if outcome == "commit":
        producer.commit_transaction(PATIENCE)
    else:
        producer.abort_transaction(PATIENCE)
