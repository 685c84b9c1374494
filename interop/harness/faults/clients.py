"""librdkafka's producers and consumers, each at work on a thread and keeping a history."""

import random
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from harness import topics
from harness.broker import Broker, Settings
from harness.clients import confluent
from harness.faults.checks import require
from harness.faults.history import History, Unit, number
from harness.process import PATIENCE, happens

PARTITIONS = 6
# They come back quickly, and say nothing of the connections that they lose.
EAGER = {
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 1000,
    "log_level": 2,
}


class Workload:
    """A new topic, a writer and a reader. The reader has no way to go back or to skip."""

    def __init__(self, broker: Broker, seed: int, config: Settings, transactional: bool) -> None:
        self.topic = topics.create(broker, PARTITIONS, {broker.SEGMENT_BYTES: 1 << 18, **config})
        self.history, self.failed_sends = History(), 0
        self._bootstrap = ",".join(broker.addresses.values())
        self._rng = random.Random(seed)
        # Values. The second has one for each partition.
        self._last_sent, self._last_read = -1, [-1] * PARTITIONS
        self._write = self._transact if transactional else self._stream
        self._stopping, self._threads = threading.Event(), ThreadPoolExecutor()
        self._tasks: list[Future[None]] = []

    def __enter__(self) -> Self:
        self._tasks = [self._threads.submit(task) for task in (self._write, self._read)]
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._stopping.set()
        for task in self._tasks if failure is None else []:
            task.result(PATIENCE)
        self._threads.shutdown(wait=False)

    def move_to(self, broker: Broker) -> None:
        """Between two runs: checks the topic's copy there, and has the next run use that."""
        self._bootstrap = ",".join(broker.addresses.values())
        self.check()
        self.history.seen.clear()
        self._stopping, self._threads = threading.Event(), ThreadPoolExecutor()

    def await_progress(self) -> None:
        await_progress([self])

    def watch(self) -> Callable[[], bool]:
        """Tells whether the reader has got, from every partition, a record sent from now on."""
        known = self._last_sent

        def has_moved() -> bool:
            for task in self._tasks:
                if task.done():
                    task.result()
            return min(self._last_read) > known

        return has_moved

    def check(self) -> None:
        self.history.check(confluent.read(self._bootstrap, self.topic, PARTITIONS))

    def _read(self) -> None:
        config = {**EAGER, "fetch.error.backoff.ms": 100, "fetch.wait.max.ms": 100}
        with confluent.Reader(self._bootstrap, self.topic, PARTITIONS, config) as reader:
            while not self._stopping.is_set():
                for stored in reader.poll():
                    self.history.seen.append(stored)
                    self._last_read[stored.partition] = number(stored)

    def _producer(self, **config: Any) -> Producer:
        patient = {"enable.idempotence": True, "request.timeout.ms": 3000, "linger.ms": 2}
        return Producer({"bootstrap.servers": self._bootstrap, **EAGER, **patient, **config})

    def _send(self, producer: Producer, unit: Unit, on_success: Callable[[], None]) -> None:
        def answered(error: KafkaError | None, message: Message) -> None:
            if error is None:
                # There is none if the answer was lost, and a later one vouched for it.
                if (offset := message.offset()) is not None:
                    self.history.acknowledged[value] = (partition, offset)
                on_success()
            else:
                self.failed_sends += 1

        self._last_sent += 1
        partition, value = self._rng.randrange(PARTITIONS), self._last_sent
        unit.records.append((partition, value))
        producer.produce(self.topic, b"%0100d" % value, partition=partition, on_delivery=answered)

    def _stream(self) -> None:
        producer = self._producer()
        while not self._stopping.wait(0.01):
            producer.poll(0)
            for _ in range(10 if len(producer) < 2000 else 0):
                self.history.units.append(unit := Unit([]))
                self._send(producer, unit, lambda u=unit: setattr(u, "outcome", "committed"))  # type: ignore[misc]
        producer.flush(PATIENCE)

    def _transact(self) -> None:
        """After an error that ends a producer, the next one takes over its id."""
        while not self._stopping.is_set():
            config = {"transactional.id": self.topic, "transaction.timeout.ms": 20_000}
            producer = self._producer(**config)
            try:
                _insist(producer.init_transactions)
                while not self._stopping.is_set():
                    self._one_transaction(producer)
            except KafkaException as failure:
                print(f"a new producer takes over after: {failure}")
        # This ends whatever the last one left open.
        _insist(self._producer(**{"transactional.id": self.topic}).init_transactions)

    def _one_transaction(self, producer: Producer) -> None:
        producer.begin_transaction()
        # Until a commit is asked for, nothing may come of it.
        self.history.units.append(unit := Unit([], "aborted"))
        for _ in range(self._rng.randint(1, 12)):
            self._send(producer, unit, lambda: None)
        try:
            if self._rng.random() < 0.7:
                unit.outcome = "unknown"
                _insist(producer.commit_transaction)
                unit.outcome = "committed"
                return
            producer.flush(PATIENCE)
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        _insist(producer.abort_transaction)
        unit.outcome = "aborted"


def await_progress(loads: Iterable[Workload]) -> None:
    """Until each has had new records written to all its partitions, and has read them."""

    def stuck() -> list[str]:
        return [topic for topic, has_moved in watches.items() if not has_moved()]

    watches = {load.topic: load.watch() for load in loads}
    has_resumed = happens(lambda: not stuck(), PATIENCE)
    require(has_resumed, f"writes to {stuck()} did not resume within {PATIENCE} s")


def _insist(call: Callable[[float], None]) -> None:
    for tries_left in reversed(range(10)):
        try:
            return call(PATIENCE / 10)
        except KafkaException as failure:
            if not (failure.args[0].retriable() and tries_left):
                raise
    return None
