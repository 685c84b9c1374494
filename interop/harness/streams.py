"""The Kafka Streams word count in `drivers/java`, as a process that a test can kill."""

import random
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Self

from harness import topics
from harness.broker import Broker, Settings
from harness.clients import confluent
from harness.clients.base import Record
from harness.java import SHORT_LIVED_FLAGS, java
from harness.process import PATIENCE, wait_until

PARTITIONS = 2
WORDS = [f"word{number}" for number in range(50)]


class WordCount:
    """The application with its topics and files. It is killed on exit from `with`."""

    def __init__(self, broker: Broker, home: Path) -> None:
        self.name = topics.unused_name()
        self.changelog = f"{self.name}-counts-changelog"
        self.state_dir = home / "state"
        self.input = topics.create(broker, PARTITIONS)
        self._output = topics.create(broker, PARTITIONS)
        self._home = home
        self._broker = broker
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        # RocksDB unpacks its library into the temporary directory, and a kill leaves it there.
        program = java("WordCount", [*SHORT_LIVED_FLAGS, f"-Djava.io.tmpdir={self._home}"])
        settings = (f"{key}={value}" for key, value in self._config().items())
        self._process = subprocess.Popen(
            [*program, self.input, self._output, self._home, *settings]
        )

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait(PATIENCE)

    def move_to(self, broker: Broker) -> None:
        """For an application that is not running."""
        self._broker = broker

    def feed(self, lines: list[str]) -> None:
        with confluent.Sender(self._broker.address) as sender:
            for number, line in enumerate(lines):
                sender.send(self.input, Record(None, line.encode()), number % PARTITIONS)

    def open_gate(self, word: str) -> None:
        (self._home / word).touch()

    def counts(self, config: dict[str, Any] | None = None) -> dict[str, list[int]]:
        """Every count that was written for each word, in order."""
        found = defaultdict(list)
        for stored in confluent.read(self._broker.address, self._output, PARTITIONS, config):
            word, count, _ = stored.record
            assert word is not None
            assert count is not None
            found[word.decode()].append(int(count))
        return dict(found)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _config(self) -> Settings:
        return {
            "application.id": self.name,
            "bootstrap.servers": self._broker.address,
            "processing.guarantee": "exactly_once_v2",
            "state.dir": str(self.state_dir),
            # Without a cache, every word gives a count.
            "statestore.cache.max.bytes": 0,
            # A static member takes the place of the one that was killed, with no wait.
            "group.instance.id": "only",
            # Long enough for a transaction to outlast a broker's restart on a busy machine.
            "transaction.timeout.ms": PATIENCE * 1000,
            "repartition.purge.interval.ms": 500,
            "producer.batch.size": 4096,
            f"topic.{self._broker.SEGMENT_BYTES}": 8192,
            "topic.min.cleanable.dirty.ratio": 0,
        }


class Text:
    """Seeded input, and the counts that it must give."""

    def __init__(self, app: WordCount) -> None:
        self.totals: Counter[str] = Counter()
        self._app = app
        self._rng = random.Random(1)

    def feed(self, lines: int = 200, gate: str = "") -> None:
        """With `gate`, returns once the application waits at it, half-way and in a transaction."""
        text = [" ".join(self._rng.choices(WORDS, k=10)) for _ in range(lines)]
        if gate:
            text.insert(lines // 2, gate)
        self.totals.update(word for line in text for word in line.split())
        self._app.feed(text)
        if gate:
            wait_until(lambda: gate in self._app.counts(confluent.UNCOMMITTED), f"{gate} is met")
            assert gate not in self._app.counts()

    def check_counts(self) -> None:
        """A word that was lost or counted again would break its run of 1, 2, 3 and so on."""
        wait_until(lambda: size(self._app.counts()) >= self.totals.total(), "all is counted")
        expected = {word: list(range(1, total + 1)) for word, total in self.totals.items()}
        assert self._app.counts() == expected


def size(counts: dict[str, list[int]]) -> int:
    return sum(map(len, counts.values()))
