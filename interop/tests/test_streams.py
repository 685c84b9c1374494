"""A Kafka Streams application counts exactly once, whichever process is killed."""

import shutil

import pytest

from harness import topics
from harness.clients import confluent
from harness.process import wait_until
from harness.streams import PARTITIONS, Text, WordCount, size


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
