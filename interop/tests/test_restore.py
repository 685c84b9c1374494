"""Lost clusters and deleted topics come back from a real S3 server, under real clients."""

import itertools
import json
import random
import shutil
import subprocess
import time
from collections import Counter

import pytest
from confluent_kafka import KafkaException, Producer
from playwright.sync_api import expect

from harness import browser, groups, replicas, topics
from harness.browser import rows
from harness.bucket import URL
from harness.chiplog import Chiplog, binary
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.cli import chiplog
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.paths import REPOSITORY
from harness.process import PATIENCE, CommandError, run, wait_until
from harness.streams import PARTITIONS, WordCount

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

SETTINGS = {
    "remote.storage.url": URL,
    "remote.restore.point.interval.ms": 500,
    "offsets.topic.num.partitions": 4,
    "transaction.state.log.num.partitions": 4,
}


@pytest.fixture
def tiered(bucket, tmp_path):
    with Chiplog(tmp_path / "broker", SETTINGS, bucket.wrapper()) as broker:
        yield broker


def restore(wrapper, *flags):
    """The lines that the command prints, and its warnings."""
    done = run([*wrapper, binary(), "restore", "--bucket", URL, "--json", *flags])
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()


def newest_point(broker):
    command = [binary(), "cluster", "status", "--json", "-b", broker.address]
    printed = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False).stdout
    return (printed and json.loads(printed)["restore_point"]) or {"time": None}


def await_point(broker):
    """Until a point has all that was written so far. The first may have begun before that."""
    for _ in range(2):
        before = newest_point(broker)["time"]
        topics.create(broker)
        wait_until(lambda before=before: newest_point(broker)["time"] != before, "a point is made")


def send(broker, topic, *values):
    chiplog("produce", topic, "-b", broker.address, stdin=b"".join(v + b"\n" for v in values))


def values(broker, topic, partitions=1):
    return [each.record.value for each in confluent.read(broker.address, topic, partitions)]


def wipe_and_restore(broker, bucket):
    """The broker or the cluster must have been killed."""
    for directory in broker.data_dirs:
        shutil.rmtree(directory)
    (result,), warnings = restore(bucket.wrapper(), "--force", "--data-dir", broker.data_dir)
    broker.start()
    return result, warnings


def transact(producer, value, *names):
    producer.begin_transaction()
    for topic in names:
        producer.produce(topic, value)
    producer.flush(PATIENCE)


@pytest.mark.timeout(400)
def test_five_nodes_under_a_streams_count_are_wiped_and_the_counts_are_exact(bucket, tmp_path):
    rng, words = random.Random(1), [f"word{number}" for number in range(50)]
    with (
        ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper(), size=5) as cluster,
        WordCount(cluster, tmp_path) as app,
    ):

        def feed():
            app.feed([" ".join(rng.choices(words, k=10)) for _ in range(100)])

        wait_until(lambda: feed() or app.counts(), "the application counts")
        for _ in range(2):
            before = newest_point(cluster)["time"]
            wait_until(
                lambda before=before: feed() or newest_point(cluster)["time"] != before,
                "a point is made under load",
            )
        feed()
        cluster.kill()
        app.kill()
        shutil.rmtree(app.state_dir)
        result, _ = wipe_and_restore(cluster, bucket)
        assert not result["partial"]

        def has_its_replicas():
            placed = replicas.views(cluster, [app.input, app.changelog]).values()
            return all(len(view.isr) == 3 for view in placed)

        wait_until(has_its_replicas, "every partition has three replicas again")
        assert app.counts()
        app.start()
        feed()
        totals = Counter(b" ".join(values(cluster, app.input, PARTITIONS)).decode().split())
        wait_until(lambda: sum(map(len, app.counts().values())) >= totals.total(), "all is counted")
        assert app.counts() == {word: list(range(1, n + 1)) for word, n in totals.items()}


def test_points_go_on_without_a_node_and_a_partial_one_says_what_it_lacks(bucket, tmp_path):
    with ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper()) as cluster:
        lonely, safe = replicas.create(cluster, [3]), replicas.create(cluster, [3, 1, 2])
        send(cluster, lonely, b"in a point")
        await_point(cluster)
        bucket.fail("503")
        send(cluster, lonely, b"only on the lost disk")
        groups.commit(cluster, "g", lonely, 2)
        cluster.nodes[3].kill()
        bucket.heal()
        replicas.await_leader(cluster, safe, 1)
        send(cluster, safe, b"written without the node")
        await_point(cluster)
        assert newest_point(cluster)["partial"]

        cluster.kill()
        result, warnings = wipe_and_restore(cluster, bucket)
        assert result["findings"]["offline_partitions"] == [[f"{lonely}-0", 1]]
        assert result["last_whole_time"] < result["time"]
        assert "the last whole restore point is --at" in warnings
        assert values(cluster, lonely) == [b"in a point"]
        assert values(cluster, safe) == [b"written without the node"]
        groups.wait_for_commits(cluster, "g", 1)


@pytest.mark.parametrize("at_once", [True, False])
def test_a_cluster_that_is_stopped_under_load_has_every_write_in_its_last_point(
    bucket, tmp_path, at_once
):
    settings = SETTINGS | {"remote.restore.point.interval.ms": 3_600_000}
    with ChiplogCluster(tmp_path / "cluster", settings, bucket.wrapper()) as cluster:
        layouts = [[1, 2, 3], [2, 3, 1], [3, 1, 2], [1], [2], [3]]
        names = [replicas.create(cluster, layout) for layout in layouts]
        acknowledged, numbers = {name: set() for name in names}, itertools.count()

        def note(error, message):
            if error is None:
                acknowledged[message.topic()].add(message.value())

        config = {"bootstrap.servers": cluster.bootstrap, "acks": 1, "on_delivery": note}
        producer = Producer(config | {"linger.ms": 0})

        def write_until(condition):
            deadline = time.monotonic() + PATIENCE
            while not condition():
                assert time.monotonic() < deadline
                for name in names:
                    producer.produce(name, b"%d" % next(numbers))
                producer.poll(0.005)

        write_until(lambda: all(acknowledged.values()))
        nodes = list(cluster.nodes.values())
        for turn in [nodes] if at_once else [[node] for node in nodes]:
            for node in turn:
                node.process.terminate()
            write_until(lambda turn=turn: all(node.process.poll() is not None for node in turn))
        producer.purge()
        producer.flush(PATIENCE)
        cluster.stop()

        for directory in cluster.data_dirs:
            shutil.rmtree(directory)
        (result,), _ = restore(bucket.wrapper(), "--data-dir", cluster.data_dir)
        assert result["partial"] != at_once
        cluster.start()
        for name in names:
            assert acknowledged[name] <= set(values(cluster, name))


def test_a_transaction_is_whole_or_absent(bucket, tiered):
    names = [topics.create(tiered) for _ in range(2)]
    config = {"bootstrap.servers": tiered.address, "transactional.id": "checkout"}
    producer = Producer(config)
    producer.init_transactions(PATIENCE)
    transact(producer, b"committed", *names)
    producer.commit_transaction(PATIENCE)
    transact(producer, b"aborted", *names)
    producer.abort_transaction(PATIENCE)
    transact(producer, b"open", *names)
    await_point(tiered)
    chiplog("topic", "restore", names[0], "--as", "twin", "-b", tiered.address)
    send(tiered, "twin", b"after")
    assert values(tiered, "twin") == [b"committed", b"after"]

    tiered.kill()
    wipe_and_restore(tiered, bucket)
    producer = Producer(config)
    producer.init_transactions(PATIENCE)
    transact(producer, b"after", *names)
    producer.commit_transaction(PATIENCE)
    for topic in names:
        wait_until(lambda topic=topic: b"after" in values(tiered, topic), "the commit shows")
        assert values(tiered, topic) == [b"committed", b"after"]


def test_clients_that_survive_notice_the_loss_and_no_write_is_taken_for_a_duplicate(bucket, tiered):
    topic, read = topics.create(tiered), []
    survivor = confluent.Sender(tiered.address)
    with confluent.Reader(tiered.address, topic) as reader:

        def write(sender, value):
            sender.send(topic, Record(None, value))
            sender.flush()

        write(survivor, b"kept")
        await_point(tiered)
        bucket.fail("503")
        write(survivor, b"lost")
        wait_until(lambda: read.extend(reader.poll()) or len(read) == 2, "both are read")
        tiered.kill()
        bucket.heal()
        wipe_and_restore(tiered, bucket)

        with confluent.Sender(tiered.address) as newcomer:
            write(newcomer, b"new")
            write(newcomer, b"newer")
        assert values(tiered, topic) == [b"kept", b"new", b"newer"]
        with pytest.raises(KafkaException, match=r"truncation detected.*end offset is 1"):
            wait_until(reader.poll, "the reader notices")
        with pytest.raises(KafkaException, match="OUT_OF_ORDER_SEQUENCE_NUMBER"), survivor:
            write(survivor, b"after a gap")


def test_a_drill_needs_only_the_manuals_keys_for_reading(bucket, tiered, tmp_path):
    topic = topics.create(tiered)
    send(tiered, topic, b"production")
    await_point(tiered)
    policy = (REPOSITORY / "docs/restore.md").read_text().split("```json")[1].split("```")[0]
    drill = Chiplog(tmp_path / "drill", SETTINGS, bucket.wrapper_limited_to(policy))
    with pytest.raises(CommandError, match="still seems to be running"):
        restore(bucket.wrapper(), "--data-dir", drill.data_dir)
    with pytest.raises(CommandError, match="cannot write"):
        restore(drill.wrapper, "--force", "--data-dir", drill.data_dir)
    restore(drill.wrapper, "--drill", "--data-dir", drill.data_dir)
    with drill:
        send(drill, topic, b"rehearsal")
        assert values(drill, topic) == [b"production", b"rehearsal"]
        drill.stop()
    assert not drill.has_logged("AccessDenied")
    await_point(tiered)
    assert values(tiered, topic) == [b"production"]


def test_a_topic_is_restored_into_three_nodes_and_outlives_its_first_leader(bucket, tmp_path):
    with ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper()) as cluster:
        for config in ({}, {"cleanup.policy": "compact"}):
            topic = topics.create(cluster, 3, config)
            with confluent.Sender(cluster.bootstrap) as sender:
                for number in range(30):
                    sender.send(topic, Record(b"%d" % number, b"x"), number % 3)
            sent = confluent.read(cluster.address, topic, 3)
            groups.commit(cluster, topic, topic, 1, 2, 3)
            chiplog("topic", "delete", topic, "-b", cluster.address)
            chiplog("topic", "restore", topic, "-b", cluster.address)
            groups.wait_for_commits(cluster, topic, 6)
            cluster.start()
            cluster.nodes[2].stop()
            assert confluent.read(cluster.address, topic, 3) == sent
            cluster.start()


def test_the_console_lists_what_can_be_restored_and_the_metrics_have_the_age(tiered):
    topic = topics.create(tiered)
    send(tiered, topic, b"back again")
    chiplog("topic", "delete", topic, "-b", tiered.address)
    assert 0 <= Console(tiered.console).metrics()["restore_point_age_seconds"] < PATIENCE
    with browser.chromium() as chromium, browser.tab(chromium) as page:
        page.goto(tiered.console)
        row = rows(page, "Deleted topics").first
        expect(row).to_contain_text(topic)
        command = row.locator("code").inner_text()
    chiplog(*command.split()[1:], "-b", tiered.address)
    assert values(tiered, topic) == [b"back again"]
