"""What a mirror copies, when it stops, and when it may be promoted."""

import itertools
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from playwright.sync_api import expect

from harness import groups, segments, topics, transfer
from harness.browser import column
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.cli import chiplog as cli
from harness.clients.cli import chiplog_json
from harness.clients.confluent_session import ConfluentSession
from harness.clients.secured import Way, write_properties
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.kafka import Kafka
from harness.ledger import Ledger
from harness.mirror import Mirror
from harness.process import PATIENCE, CommandError, wait_until
from harness.zookeeper import KafkaOnZooKeeper

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

SMALL = {"offsets.topic.num.partitions": 3, "transaction.state.log.num.partitions": 3}
ACLS_ON = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}


@pytest.fixture(scope="module")
def kafka_2_8(tmp_path_factory):
    kafka = KafkaOnZooKeeper(tmp_path_factory.mktemp("old"), SMALL | Kafka.PROMPT_CLEANING)
    with kafka.older("2.8.2"):
        yield kafka


@pytest.fixture
def target(tmp_path):
    with Chiplog(tmp_path / "target", {**SMALL, **Chiplog.PROMPT_CLEANING}) as broker:
        yield broker


@pytest.fixture
def source(tmp_path):
    """One that a test may stop."""
    with Chiplog(tmp_path / "source", SMALL) as broker:
        yield broker


def mirror_of(source, target, *names):
    """One that has caught up."""
    mirror = Mirror(target)
    mirror.start(source.address, "--topics", "|".join(names) or ".*")
    mirror.catch_up()
    return mirror


def write(broker, topic, *values, partition=0):
    with confluent.Sender(broker.address) as sender:
        for value in values:
            sender.send(topic, Record(b"key", str(value).encode()), partition)
            sender.flush()


def read(broker, topic):
    return {
        it.offset: it.record.value.decode("latin-1") for it in confluent.read(broker.address, topic)
    }


def await_offsets(broker, group, expected):
    wait_until(lambda: groups.committed(broker, group) == expected, f"{group} is at {expected}")


@pytest.mark.parametrize("kind", ["kafka", "chiplog", "kafka_2_8"])
def test_batches_keep_their_bytes_across_gaps_and_from_a_later_start(request, kind, target):
    source = request.getfixturevalue(kind)
    whole, compacted, trimmed = (Ledger(source, seed) for seed in range(3))
    for ledger in (whole, compacted, trimmed):
        ledger.write(leave_open=ledger is whole)
    compacted.compact()
    topics.trim(source, trimmed.topic, 50)
    groups.commit(source, whole.topic, whole.topic, 17)
    mirror = mirror_of(source, target, whole.topic, compacted.topic, trimmed.topic)

    copied = segments.contents(target.partition_dir(whole.topic))
    assert copied == segments.contents(whole.directory)
    wait_until(lambda: topics.start_offset(target, trimmed.topic) == 50, "the log start follows")
    for ledger, config in itertools.product(
        (whole, compacted, trimmed), ({}, confluent.UNCOMMITTED)
    ):
        here, there = (
            confluent.read(it.address, ledger.topic, 1, config) for it in (target, source)
        )
        assert here == there != []
    await_offsets(target, whole.topic, {0: 17})

    mirror.promote("--topics", f"{compacted.topic}|{trimmed.topic}")
    write(target, trimmed.topic, "own")
    assert read(target, trimmed.topic)[trimmed.end] == "own"
    target.stop()
    assert transfer.command("verify", target.data_dir)["faults"] == 0


def test_topics_partitions_configs_and_starts_follow(kafka, tmp_path):
    name = topics.unused_name()
    with Chiplog(tmp_path, {**SMALL, "log.retention.ms": 1, **Chiplog.PROMPT_CLEANING}) as target:
        mirror = mirror_of(kafka, target, f"{name}-.*")
        topic = topics.create(kafka, name=f"{name}-new")
        write(kafka, topic, *range(5))
        mirror.catch_up()
        assert topics.overrides(target, topic)["retention.ms"] == str(7 * 24 * 3600 * 1000)

        cli("topic", "alter", topic, "--partitions=2", "-b", kafka.address)
        topics.wait_until_served(kafka, topic, 2)
        write(kafka, topic, "second", partition=1)
        topics.configure(kafka, topic, {"retention.ms": -1, "segment.ms": 3_600_000})
        topics.trim(kafka, topic, 3)
        mirror.catch_up()
        wait_until(lambda: topics.overrides(target, topic).get("segment.ms"), "configs follow")
        assert topics.overrides(target, topic)["retention.ms"] == "-1"
        wait_until(lambda: topics.start_offset(target, topic) == 3, "the log start follows")
        assert confluent.read(target.address, topic, 2) == confluent.read(kafka.address, topic, 2)


def test_a_mirrored_topic_takes_no_change_and_replaces_no_topic(source, target):
    for broker, topic, value in [(source, "a", 1), (source, "b", 2), (target, "b", 3)]:
        write(broker, topics.create(broker, name=topic), value)
    assert Mirror(target).start(source.address)["taken"] == ["b"]
    Mirror(target).catch_up()
    for change in (
        "produce a",
        "topic trim a --before=end --yes",
        "topic alter a --partitions=2",
        "topic alter a --config=retention.ms=1 --yes",
    ):
        with pytest.raises(CommandError, match="mirror"):
            cli(*change.split(), "-b", target.address, stdin=b"x\n")
    with pytest.raises(CommandError, match="b is not mirrored"):
        Mirror(target).promote()
    assert (read(target, "a"), read(target, "b")) == ({0: "1"}, {0: "3"})


def test_no_client_creates_a_topic_in_the_place_of_a_copy(source, target):
    mirror_of(source, target, "a.*")
    producer = Producer({"bootstrap.servers": target.address})
    for topic in ("ab", "other"):
        producer.list_topics(topic, PATIENCE)
    assert set(topics.partition_counts(target)) == {"other"}


def test_a_promotion_takes_the_last_configs_and_deletions(source, target):
    topic = topics.create(source, config={"retention.ms": 3_600_000})
    write(source, topic, *range(5))
    groups.commit(source, "reset", topic, 4)
    mirror = mirror_of(source, target)
    await_offsets(target, "reset", {0: 4})
    topics.configure(source, topic, {"retention.ms": -1})
    cli("group", "delete", "reset", "-b", source.address)
    mirror.promote()
    assert topics.overrides(target, topic)["retention.ms"] == "-1"
    assert groups.committed(target, "reset") == {}


def test_a_copy_that_has_missed_a_tombstone_stops(chiplog, target):
    config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
    topic = topics.create(chiplog, config={**config, "delete.retention.ms": 1, "segment.ms": 1})
    write(chiplog, topic, "old")
    mirror = mirror_of(chiplog, target, topic)
    target.kill()
    with confluent.Sender(chiplog.address) as sender:
        sender.send(topic, Record(b"key", None))

        def is_forgotten():
            sender.send(topic, Record(b"other", b"filler"))
            sender.flush()
            return all(it.record.key != b"key" for it in confluent.read(chiplog.address, topic))

        wait_until(is_forgotten, "the tombstone is gone")
    target.start()
    assert "tombstones may be gone" in mirror.await_stop(topic)


def test_an_offset_is_never_ahead_of_the_data_and_an_active_group_is_left_alone(source, target):
    topic = topics.create(source)
    write(source, topic, *range(5))
    mirror = mirror_of(source, target)
    config = {"bootstrap.servers": target.address, "group.id": "busy", "enable.auto.commit": False}
    with closing(Consumer(config)) as consumer:
        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(0.1) or consumer.assignment(), "the member has joined")
        consumer.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
        groups.commit(source, "busy", topic, 4)
        groups.commit(source, "ahead", topic, 1000)
        await_offsets(target, "ahead", {0: 5})
        groups.commit(source, "last", topic, 2)
        assert mirror.promote()["groups_active_here"] == ["busy"]
    assert [groups.committed(target, group) for group in ("busy", "last")] == [{0: 1}, {0: 2}]


def test_whatever_the_source_loses_stops_a_partition_and_deletes_nothing_here(
    source, target, tmp_path
):
    names = ["deleted", "recreated", "trimmed", "shorter", "rewritten", "sound"]
    for name in names:
        write(source, topics.create(source, name=name), "a")
    source.stop()
    source.copy_disk(tmp_path / "older")
    source.start()
    for name in names[:-1]:
        write(source, name, "b")
    mirror = mirror_of(source, target)
    before = {name: read(target, name) for name in names}

    target.kill()
    source.stop()
    source.restore_disk(tmp_path / "older")
    source.start()
    topics.delete(source, "deleted")
    topics.delete(source, "recreated")
    topics.create(source, name="recreated")
    for name in ("recreated", "trimmed", "rewritten", "sound"):
        write(source, name, *"cdef")
    topics.trim(source, "trimmed", 4)
    groups.commit(source, "reader", "rewritten", 2)
    target.start()

    reasons = {
        "deleted": "has deleted the topic",
        "recreated": "created it again",
        "trimmed": "deleted offsets 2 to 3",
        "shorter": "was truncated",
        "rewritten": "was truncated",
    }
    for name, reason in reasons.items():
        assert reason in mirror.await_stop(name)
        assert read(target, name) == before[name]
    assert read(target, "sound") == read(source, "sound")
    assert groups.committed(target, "reader") == {}
    assert Console(target.console).metrics()['alarm{alarm="mirror_stopped"}'] == 1
    with pytest.raises(CommandError, match="is stopped"):
        mirror.promote()

    for name in reasons:
        topics.delete(target, name)
    mirror.catch_up()
    mirror.promote()
    assert [read(target, name) for name in names[1:]] == [read(source, name) for name in names[1:]]


def test_a_promotion_names_what_is_in_its_way(source, target):
    topic, mirror = topics.create(source), Mirror(target)
    write(source, topic, *["x" * 10_000] * 20)
    mirror.start(source.address, "--rate=10KiB")
    wait_until(lambda: mirror.status()["topics"], "the topic is mirrored")
    with pytest.raises(CommandError, match=f"{topic}-0 has a lag of"):
        mirror.promote()
    mirror.start(source.address)

    with ConfluentSession(source.address) as session:
        session.begin("p", "open")
        session.send("p", topic, 0, "undecided")
        mirror.catch_up()
        with pytest.raises(CommandError, match="transaction that is open at the source"):
            mirror.promote()
        session.end("p", "commit")

    with groups.Member(
        [
            "sh",
            "-c",
            'while echo x; do sleep 0.05; done | exec "$@"',
            "sh",
            transfer.binary(),
            "produce",
            topic,
            "-b",
            source.address,
        ],
        source.home / "out",
    ):
        topics.wait_until_served(source, topic)
        wait_until(lambda: len(read(source, topic)) > 22, "the producer is at work")
        with pytest.raises(CommandError, match="still being written"):
            mirror.promote()
        source.stop()
    with pytest.raises(CommandError, match="the source"):
        mirror.promote()


def test_a_forced_promotion_aborts_what_is_open_and_says_how_far_it_got(source, tmp_path):
    topic = topics.create(source, 2)
    with (
        ChiplogCluster(tmp_path / "target", SMALL) as target,
        ConfluentSession(source.address) as session,
    ):
        session.begin("p", "payments")
        session.send("p", topic, 0, "undecided")
        write(source, topic, "plain")
        mirror = mirror_of(source, target)
        assert read(target, topic) == {}
        source.kill()
        target.nodes[3].kill()
        report = mirror.promote("--force")
        assert not report["source_reached"]
        assert [(it["copied"], it["aborted"]) for it in report["partitions"]] == [(2, 1), (0, 0)]
        write(target, topic, "own")
        assert read(target, topic) == {1: "plain", 3: "own"}
        assert chiplog_json("mirror", "status", "-b", target.address) == []


def test_no_write_is_taken_for_a_duplicate_of_a_mirrored_one(source, target):
    """Both clusters begin with producer id 0, and each producer with sequence 0."""
    topic, own = topics.create(source), topics.create(target)
    with confluent.Sender(target.address) as early:
        early.send(own, Record(None, b"gets an id"))
        early.flush()
        write(source, topic, "mirrored")
        mirror_of(source, target).promote()
        target.kill()
        target.start()
        early.send(topic, Record(None, b"early"))
    write(target, topic, "late")
    assert read(target, topic) == {0: "mirrored", 1: "early", 2: "late"}


def test_acls_follow_and_credentials_are_never_shown(tmp_path):
    secret = "known to the mirror"
    listeners = {"listeners": "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0"}
    with (
        Chiplog(
            tmp_path / "source", ACLS_ON | listeners | {"super.users": "User:ANONYMOUS;User:mirror"}
        ) as source,
        Chiplog(tmp_path / "target", ACLS_ON) as target,
    ):

        def acl(broker, verb, user):
            cli("acl", verb, user, "--topic=a", "--operation=read", "-b", broker.address)

        def users():
            return {it["principal"] for it in chiplog_json("acl", "list", "-b", target.address)}

        cli("user", "set", "mirror", "-b", source.address, stdin=secret.encode())
        write(source, topics.create(source, name="a"), 1)
        acl(source, "allow", "ada")
        acl(target, "allow", "bo")
        mirror, secure = Mirror(target), source.listeners["SASL_PLAINTEXT"]

        def start(password):
            way = Way(secure, None, None, "SCRAM-SHA-256", "mirror", password)
            file = write_properties(tmp_path / "client", way.for_java())
            return mirror.start(secure, f"--from-config={file}", "--acls")

        with pytest.raises(CommandError, match="password is wrong"):
            start("mistyped")
        shown = [start(secret)]
        wait_until(lambda: users() == {"User:ada", "User:bo"}, "the ACL is copied")
        acl(source, "remove", "ada")
        wait_until(lambda: users() == {"User:bo"}, "the ACL is deleted")
        mirror.catch_up()

        console = Console(target.console)
        shown += [mirror.status(), console.api("/overview"), console.api("/changes")]
        assert secret not in f"{shown}{target.log.read_text()}"
        transfer.command("backup", target.data_dir, tmp_path / "backup")
        files = [path for path in (tmp_path / "backup").rglob("*") if path.is_file()]
        assert [path for path in files if secret.encode() in path.read_bytes()] == []
    restored = transfer.restored(tmp_path / "backup", tmp_path / "restored")
    restored.settings = ACLS_ON
    with restored:
        assert Mirror(restored).status()["stopped"]
        assert read(restored, "a") == {0: "1"}


def test_lag_is_in_the_metrics_and_the_console(source, target, page):
    topic, mirror = topics.create(source), Mirror(target)
    write(source, topic, *["x" * 100_000] * 10)
    mirror.start(source.address, "--rate=1KiB")

    def lag(unit):
        return Console(target.console).metrics().get(f'mirror_lag_{unit}{{mirror="move"}}')

    wait_until(lambda: lag("records") == 9 and lag("seconds") > 0, "one batch is copied")
    page.goto(target.console)
    expect(column(page, "Mirrors", "Records behind")).to_have_text(["9"])
    mirror.start(source.address)
    wait_until(lambda: (lag("records"), lag("seconds")) == (0, 0), "there is no lag")
    source.kill()
    wait_until(lambda: lag("seconds") > 0, "the time behind grows")
    expect(column(page, "Mirrors", "State")).to_have_text(["failing"])


def test_a_mirror_leaves_its_history_to_the_bucket(source, tmp_path):
    ledger = Ledger(source, 5)
    ledger.write()
    topics.trim(source, ledger.topic, 10)
    (tmp_path / "bucket").mkdir()
    settings = {
        "remote.log.manager.task.interval.ms": 100,
        "remote.storage.url": f"file://{tmp_path}/bucket",
        "log.local.retention.ms": 1,
    }
    with Chiplog(tmp_path / "target", SMALL | Chiplog.PROMPT_CLEANING | settings) as target:
        mirror, directory = mirror_of(source, target), target.partition_dir(ledger.topic)
        wait_until(lambda: segments.base_offsets(directory)[0] > 50, "segments leave the disk")
        target.kill()
        write(source, ledger.topic, "later")
        topics.trim(source, ledger.topic, 20)
        target.start()
        mirror.catch_up()
        wait_until(lambda: topics.start_offset(target, ledger.topic) == 20, "the start follows")
        mirror.promote()
        assert read(target, ledger.topic) == read(source, ledger.topic)
