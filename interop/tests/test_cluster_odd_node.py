"""One node's clock or settings neither delete records nor weaken the cluster."""

import time

import pytest
from confluent_kafka import ElectionType, TopicPartition

from harness import replicas, segments
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import IDS, ChiplogCluster
from harness.faults.shim import DAY, Shim
from harness.java import kafka_tool
from harness.process import PATIENCE, happens, run, wait_until
from harness.wire import Connection

pytestmark = pytest.mark.chiplog

NOT_ENOUGH_REPLICAS = 19
# They have one key, and each fills a segment. So any kind of cleaning would delete some.
RECORDS = [Record(b"key", b"%03000d" % number) for number in range(5)]
SMALL_SEGMENTS = {"segment.bytes": 4096, "file.delete.delay.ms": 0}


def fill(cluster, topic, timestamp=0):
    with confluent.Sender(cluster.bootstrap, {"batch.num.messages": 1}) as sender:
        for record in RECORDS:
            sender.send(topic, record, timestamp=timestamp)


def read(cluster, topic):
    return confluent.Confluent().consume(cluster.bootstrap, topic)


def await_cleaning(cluster, topic, ids=IDS):
    def is_cleaned(id_):
        directory = cluster.nodes[id_].partition_dir(topic)
        try:
            batches = segments.batches(directory)
        except (FileNotFoundError, ValueError):
            return False
        return all(batch.base_offset > 0 for batch in batches)

    wait_until(lambda: all(map(is_cleaned, ids)), f"the first record of {topic} is deleted")


def restart(cluster, id_, settings):
    node = cluster.nodes[id_]
    node.stop()
    node.settings = {**node.settings, **settings}
    cluster.start()


def write(node, topic, value):
    """The error of a write with acks=all."""
    with Connection(node.address) as connection:
        return connection.produce(topic, [value])[0].error


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_a_clock_that_is_30_days_ahead_for_a_while_deletes_nothing(tmp_path, role):
    cluster = ChiplogCluster(tmp_path, ChiplogCluster.PROMPT_CLEANING)
    shims = {id_: Shim(node) for id_, node in cluster.nodes.items()}
    with cluster:
        wrong = cluster.command("status")["controller"]
        placed = [id_ for id_ in IDS if id_ != wrong]
        placed.insert(1 if role == "follower" else 0, wrong)
        topic, expired = (replicas.create(cluster, placed, SMALL_SEGMENTS) for _ in range(2))
        fill(cluster, topic)

        shims[wrong].shift_clock(30 * DAY)
        time.sleep(5)
        shims[wrong].shift_clock(0)
        cluster.nodes[placed[0]].stop()
        replicas.await_leader(cluster.nodes[placed[2]], topic, placed[1])
        cluster.start()

        # What is really old still goes. By then, each node has had its chance to delete the rest.
        fill(cluster, expired, timestamp=round((time.time() - 8 * DAY) * 1000))
        await_cleaning(cluster, expired)
        assert read(cluster, topic) == RECORDS
        cluster.stop()
        for node in cluster.nodes.values():
            assert replicas.count_on_disk(node, topic) == len(RECORDS)


def test_a_node_with_min_insync_replicas_1_does_not_lower_it_for_the_cluster(tmp_path):
    with ChiplogCluster(tmp_path) as cluster:
        leader, follower, odd = cluster.nodes.values()
        topic = replicas.create(cluster, [1, 2])
        restart(cluster, 3, {"min.insync.replicas": 1, "unclean.leader.election.enable": "true"})
        follower.stop()
        wait_until(lambda: replicas.view(leader, topic).isr == {1}, "the follower has left the ISR")

        assert write(leader, topic, b"on one disk") == NOT_ENOUGH_REPLICAS
        for node in (leader, odd):
            assert replicas.config(node, topic, "min.insync.replicas") == "2"
        odd.await_log("WARN", "differ", "min.insync.replicas")


def test_a_node_with_unclean_elections_does_not_allow_them_for_the_cluster(tmp_path):
    name = "unclean.leader.election.enable"
    with ChiplogCluster(tmp_path) as cluster:
        leader, follower, odd = cluster.nodes.values()
        topic = replicas.create(cluster, [1, 2], {"min.insync.replicas": 1})
        follower.stop()
        fill(cluster, topic)
        leader.stop()
        follower.start()
        odd.stop()
        odd.settings = {**odd.settings, name: "true"}
        odd.start()
        # An unclean election would come with its registration, or just after it.
        happens(lambda: replicas.view(follower, topic).leader == 2, 1)

        cluster.start()
        assert read(cluster, topic) == RECORDS
        for node in cluster.nodes.values():
            assert replicas.config(node, topic, name) == "false"
        odd.await_log("WARN", "differ", name)


@pytest.mark.parametrize(
    ("setting", "config", "value"),
    [
        ("log.retention.ms", "retention.ms", "1"),
        ("log.retention.bytes", "retention.bytes", "1"),
        ("log.cleanup.policy", "cleanup.policy", "compact"),
    ],
)
def test_a_node_with_its_own_cleaning_deletes_nothing(tmp_path, setting, config, value):
    with ChiplogCluster(tmp_path, ChiplogCluster.PROMPT_CLEANING) as cluster:
        led, followed = (replicas.create(cluster, on, SMALL_SEGMENTS) for on in ([3, 1, 2], IDS))
        default = replicas.config(cluster.nodes[1], led, config)
        restart(cluster, 3, {setting: value})
        with replicas.admin(cluster) as admin:
            admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(led, 0)]).result(PATIENCE)
        replicas.await_leader(cluster.nodes[3], led, 3)
        fill(cluster, led)
        fill(cluster, followed)

        # These ask for the same cleaning. When both have had it, a whole pass has gone by.
        for _ in range(2):
            witness = replicas.create(cluster, [3], {**SMALL_SEGMENTS, config: value})
            fill(cluster, witness)
            await_cleaning(cluster, witness, [3])
        assert read(cluster, led) == read(cluster, followed) == RECORDS
        for node in cluster.nodes.values():
            assert replicas.config(node, led, config) == default
            assert replicas.count_on_disk(node, led) == len(RECORDS)
            assert replicas.count_on_disk(node, followed) == len(RECORDS)
        cluster.nodes[3].await_log("WARN", "differ", setting)


def test_an_admin_request_changes_the_defaults_whatever_a_node_was_started_with(tmp_path):
    def has_defaults(node):
        found = (
            replicas.config(node, topic, name) for name in ("min.insync.replicas", "retention.ms")
        )
        return list(found) == ["1", "1"]

    with ChiplogCluster(tmp_path, ChiplogCluster.PROMPT_CLEANING) as cluster:
        topic = replicas.create(cluster, [1, 2], SMALL_SEGMENTS)
        fill(cluster, topic)
        change = ["--alter", "--add-config", "min.insync.replicas=1,log.retention.ms=1"]
        tool = [*kafka_tool("ConfigCommand"), "--bootstrap-server", cluster.bootstrap]
        run([*tool, "--entity-type", "brokers", "--entity-default", *change])
        restart(cluster, 3, {"min.insync.replicas": 2, "log.retention.ms": -1})

        wait_until(lambda: all(map(has_defaults, cluster.nodes.values())), "all have the defaults")
        await_cleaning(cluster, topic, [1, 2])
        cluster.nodes[2].stop()
        assert write(cluster.nodes[1], topic, b"on one disk") == 0
