"""No planned change of leader loses a record, even if only the old leader had to acknowledge it."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from harness import replicas
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import IDS, ChiplogCluster
from harness.faults.clients import EAGER
from harness.faults.network import Network
from harness.java import kafka_tool
from harness.process import PATIENCE, run, wait_until

pytestmark = pytest.mark.chiplog

# Followers are this many seconds behind, so a leader always has records that they lack.
LAG = 0.15
NO_REBALANCE = {"auto.leader.rebalance.enable": "false"}


@contextmanager
def lagging_cluster(home, settings):
    cluster = ChiplogCluster(home, settings)
    with Network(cluster) as network, cluster:
        network.replication_lag = LAG
        yield cluster, network


@contextmanager
def losing_nothing(cluster, topic):
    """An acks=1 producer writes before, during and after the block. Gives a way to wait for it."""

    def write():
        config = {"bootstrap.servers": cluster.bootstrap, "acks": 1, "linger.ms": 0}
        producer = Producer({**EAGER, **config})
        for number in itertools.count():
            if done.wait(0.005):
                break
            producer.produce(topic, b"%d" % number, on_delivery=note)
            producer.poll(0)
        assert producer.flush(PATIENCE) == 0

    def note(error, message):
        assert error is None
        acknowledged.append((message.offset(), message.value()))

    def await_writes():
        enough = len(acknowledged) + 20
        wait_until(lambda: len(acknowledged) > enough or writing.done(), "writes are acknowledged")

    acknowledged, done = [], threading.Event()
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        try:
            await_writes()
            yield await_writes
            await_writes()
        finally:
            done.set()
        writing.result()
    # With this in the log, the high watermark has passed all the rest.
    confluent.Confluent().produce(cluster.bootstrap, topic, [Record(None, b"last")], "none")
    log = {(each.offset, each.record.value) for each in confluent.read(cluster.bootstrap, topic)}
    lost = [each for each in acknowledged if each not in log]
    assert not lost, f"{len(lost)} of {len(acknowledged)} acknowledged records are lost"


def tool(cluster, name, *arguments):
    run([*kafka_tool(name), "--bootstrap-server", cluster.bootstrap, *arguments])


def test_sigterm_waits_for_followers_that_are_held_up(tmp_path):
    with lagging_cluster(tmp_path, NO_REBALANCE) as (cluster, network):
        topic = replicas.create(cluster, IDS)
        with losing_nothing(cluster, topic) as await_writes:
            links = network.stall(lambda link: link.replicates and link.callee == 1)
            assert {link.caller for link in links} == {2, 3}
            await_writes()
            # Far less than replica.lag.time.max.ms, so both are still in the ISR.
            threading.Timer(2, network.deliver, [links]).start()
            cluster.nodes[1].stop()


@pytest.mark.parametrize("holders", [[3, 1, 2], [3, 1]])
def test_a_full_stop_whose_last_node_starts_last(tmp_path, holders):
    with lagging_cluster(tmp_path, NO_REBALANCE) as (cluster, _):
        topic = replicas.create(cluster, holders)
        with losing_nothing(cluster, topic) as await_writes:
            cluster.nodes[1].stop()
            await_writes()
            cluster.nodes[2].stop()
            cluster.nodes[3].stop()
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda id_: cluster.nodes[id_].start(), [1, 2]))
            # Once this has a leader, they have elected all that they ever would without node 3.
            replicas.await_leader(cluster.nodes[1], replicas.create(cluster, [1, 2]), 1)
            cluster.nodes[3].start()


def test_leadership_goes_back_after_a_restart(tmp_path):
    with lagging_cluster(tmp_path, {"leader.imbalance.check.interval.seconds": 1}) as (cluster, _):
        topic = replicas.create(cluster, IDS)
        cluster.nodes[1].stop()
        with losing_nothing(cluster, topic):
            cluster.nodes[1].start()
            replicas.await_leader(cluster.nodes[2], topic, 1)


def test_kafka_leader_election(tmp_path):
    with lagging_cluster(tmp_path, NO_REBALANCE) as (cluster, _):
        topic = replicas.create(cluster, IDS)
        cluster.nodes[1].stop()
        cluster.start()
        assert replicas.view(cluster.nodes[2], topic).leader != 1
        with losing_nothing(cluster, topic):
            place = ["--topic", topic, "--partition", "0"]
            tool(cluster, "LeaderElectionCommand", "--election-type", "preferred", *place)
            replicas.await_leader(cluster.nodes[2], topic, 1)


def test_a_reassignment_away_from_the_leader(tmp_path):
    with lagging_cluster(tmp_path, NO_REBALANCE) as (cluster, _):
        topic = replicas.create(cluster, [1, 2])
        move = {"topic": topic, "partition": 0, "replicas": [2, 3]}
        (plan := tmp_path / "plan.json").write_text(json.dumps({"partitions": [move]}))
        with losing_nothing(cluster, topic):
            arguments = ["--reassignment-json-file", plan, "--execute"]
            tool(cluster, "reassign.ReassignPartitionsCommand", *arguments)
            replicas.await_leader(cluster.nodes[2], topic, 2)
