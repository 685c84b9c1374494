"""A Kafka Streams application counts exactly once, whichever process is killed."""

import random
import shutil
from collections import Counter

import pytest

from harness import topics
from harness.clients import confluent
from harness.process import wait_until
from harness.streams import PARTITIONS, WordCount

WORDS = [f"word{number}" for number in range(50)]


class Text:
    """Seeded input, and the counts that it must give."""

    def __init__(self, app):
        self.totals = Counter()
        self._app = app
        self._rng = random.Random(1)

    def feed(self, lines=200, gate=None):
        """With `gate`, returns once the application waits at it, half-way and in a transaction."""
        text = [" ".join(self._rng.choices(WORDS, k=10)) for _ in range(lines)]
        if gate:
            text.insert(lines // 2, gate)
        self.totals.update(word for line in text for word in line.split())
        self._app.feed(text)
        if gate:
            wait_until(lambda: gate in self._app.counts(confluent.UNCOMMITTED), f"{gate} is met")
            assert gate not in self._app.counts()

    def check_counts(self):
        """A word that was lost or counted again would break its run of 1, 2, 3 and so on."""
        wait_until(lambda: size(self._app.counts()) >= self.totals.total(), "all is counted")
        expected = {word: list(range(1, total + 1)) for word, total in self.totals.items()}
        assert self._app.counts() == expected


def size(counts):
    return sum(map(len, counts.values()))


def crash(broker, app):
    broker.kill()
    broker.start()
    topics.wait_until_served(broker, app.changelog, PARTITIONS)


@pytest.mark.timeout(400)
def test_word_counts_are_exact_through_kills_and_a_restore(broker_type, tmp_path):
    with (
        broker_type(tmp_path / "broker", broker_type.PROMPT_CLEANING) as broker,
        WordCount(broker, tmp_path) as app,
    ):
        text = Text(app)
        text.feed(gate="gate1")
        crash(broker, app)
        app.open_gate("gate1")

        # This time the application is at work.
        text.feed(lines=2000)
        before = size(app.counts())
        wait_until(lambda: size(app.counts()) > before or before == text.totals.total(), "it works")
        crash(broker, app)

        text.feed(gate="gate2")
        app.kill()
        app.open_gate("gate2")
        app.start()
        text.check_counts()
        assert size(app.counts(confluent.UNCOMMITTED)) > text.totals.total()

        app.kill()
        shutil.rmtree(app.state_dir)

        def changelog():
            return confluent.read(broker.address, app.changelog, PARTITIONS, confluent.UNCOMMITTED)

        wait_until(
            lambda: len(changelog()) < text.totals.total() / 10, "the changelog is compacted"
        )
        app.start()
        text.feed()
        text.check_counts()
