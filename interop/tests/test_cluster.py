"""Three chiplog processes under real clients, real faults and Kafka's tools."""

import json
import os
import random
import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from confluent_kafka import Producer

from harness import batches, chiplog, replicas, topics, wire
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.confluent import Stored
from harness.cluster import ChiplogCluster
from harness.faults import cluster as faults
from harness.faults.checks import BrokenPromiseError
from harness.faults.clients import Workload
from harness.faults.history import History, Unit
from harness.faults.network import Network
from harness.java import kafka_tool
from harness.paths import REPOSITORY
from harness.ports import free_addresses
from harness.process import PATIENCE, run, wait_until
from harness.wire import Connection

pytestmark = pytest.mark.chiplog

NOT_LEADER, NOT_ENOUGH_REPLICAS, OUT_OF_ORDER = 6, 19, 45


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_one_fault_of_each_kind_loses_nothing(tmp_path):
    faults.run(tmp_path, random.Random(1), len(faults.KINDS))


@pytest.mark.parametrize(
    ("final", "seen", "complaint"),
    [
        ([1, 2], [], "is lost"),
        ([1, 2, 4, 4], [], "duplicated"),
        ([2, 1, 4], [], "reordered"),
        ([1, 4], [], "only part"),
        ([1, 2, 3, 4], [], "can be read"),
        ([1, 2, 4, 9], [], "never sent"),
        ([1, 2, 4], [1, 2, 3], "was read"),
        ([1, 2, 4], [1, 1], "was read"),
    ],
)
def test_the_checker_objects(final, seen, complaint):
    def log(values):
        return [Stored(0, at, 0, Record(None, b"%d" % value)) for at, value in enumerate(values)]

    units = [Unit([(0, 1), (0, 2)]), Unit([(0, 3)], "aborted"), Unit([(0, 4)], "committed")]
    History(units, seen=log([1, 2])).check(log([1, 2, 4]))
    with pytest.raises(BrokenPromiseError, match=complaint):
        History(units, seen=log(seen)).check(log(final))


def test_a_rolling_restart_under_load_fails_no_send(tmp_path):
    with ChiplogCluster(tmp_path) as cluster:
        plain, transactional = (Workload(cluster, 1, {}, each) for each in (False, True))
        with plain, transactional:
            for node in cluster.nodes.values():
                node.stop()
                plain.await_progress()
                cluster.start()
                transactional.await_progress()
        for load in (plain, transactional):
            load.check()
            assert load.failed_sends == 0
            assert "unknown" not in {unit.outcome for unit in load.history.units}


def test_too_few_replicas_take_no_write_with_acks_all(tmp_path):
    with ChiplogCluster(tmp_path) as cluster:
        topic = topics.create(cluster, config={"min.insync.replicas": 3})
        leader = topics.leader(cluster, topic)
        cluster.nodes[leader % 3 + 1].stop()
        with Connection(cluster.nodes[leader].address) as connection:
            assert connection.produce(topic, [b"refused"])[0].error == NOT_ENOUGH_REPLICAS
            cluster.start()
            assert connection.produce(topic, [b"taken"])[0][1:3] == (0, 0)


def test_batches_behind_a_refused_one_are_told_its_reason_and_not_that_they_skip(tmp_path):
    """librdkafka would begin a new epoch, and send other partitions' batches a second time."""

    def error_of(sequence, partition=0):
        producer = batches.Producer(7, 0, None)
        batch = batches.stamp(batches.encode([Record(None, b"")]), producer, sequence)
        (reply,) = wire.produced(connection.call(wire.produce_request(topic, {partition: batch})))
        return reply.error

    with ChiplogCluster(tmp_path) as cluster:
        topic = topics.create(cluster, config={"min.insync.replicas": 3})
        leader = topics.leader(cluster, topic)
        with Connection(cluster.nodes[leader].address) as connection:
            assert error_of(0) == 0
            assert error_of(1, partition=9) != 0
            assert error_of(2) == OUT_OF_ORDER
            cluster.nodes[leader % 3 + 1].stop()
            assert error_of(1) == NOT_ENOUGH_REPLICAS
            cluster.start()
            errors = [error_of(sequence) for sequence in (2, 3, 4, 5, 2)]
            assert errors == [NOT_ENOUGH_REPLICAS] * 4 + [OUT_OF_ORDER]
            assert [error_of(1), error_of(2)] == [0, 0]


def test_the_script_starts_three_nodes_and_stops_them(tmp_path):
    port = free_addresses(1)[0].split(":")[1]
    env = {**os.environ, "CHIPLOG_BIN": str(chiplog.binary()), "FIRST_PORT": port}
    env["CHIPLOG_CONSOLE"] = "127.0.0.1:0"
    command = [REPOSITORY / "scripts/local-cluster", tmp_path]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as script:
        assert b"Ctrl-C stops them" in script.stderr.readline()
        script.terminate()
        assert len(re.findall(rb"^\d +up ", script.stdout.read(), re.MULTILINE)) == 3
    assert all("Stopped cleanly" in (tmp_path / f"{n}.log").read_text() for n in (1, 2, 3))


def test_a_leader_that_is_cut_off_acknowledges_nothing_and_stops_serving(tmp_path):
    cluster = ChiplogCluster(tmp_path, faults.SETTINGS)
    with Network(cluster) as network, cluster:
        topic = topics.create(cluster)
        leader = topics.leader(cluster, topic)
        others = [id_ for id_ in cluster.nodes if id_ != leader]
        address = cluster.nodes[leader].address
        with Connection(address) as connection, confluent.Sender(address) as sender:
            sender.send(topic, Record(None, b"before"))
            sender.flush()
            assert replicas.latest_offset(cluster.nodes[leader], topic) == (0, 1)
            network.cut(leader, others)
            assert connection.produce(topic, [b"cut off"])[0].error == NOT_LEADER
            assert replicas.latest_offset(cluster.nodes[leader], topic) == (NOT_LEADER, -1)
            # Its only connection is to that node, and it must find another.
            sender.send(topic, Record(None, b"after"))
        network.heal()
        cluster.start()
        values = [stored.record.value for stored in confluent.read(cluster.address, topic)]
        assert values == [b"before", b"after"]


def test_nodes_that_stop_together_never_list_no_broker(tmp_path):
    """librdkafka would forget every address, and never connect again."""
    metadata_of_no_topic = wire.frame(3, 1, struct.pack(">i", 0))

    def counts_until_closed(connection):
        counts = set()
        with suppress(OSError):
            while True:
                counts.update(struct.unpack_from(">i", connection.call(metadata_of_no_topic).body))
        return counts

    listed = set()
    with ThreadPoolExecutor() as threads, ChiplogCluster(tmp_path) as cluster, ExitStack() as held:
        for _ in range(3):
            cluster.start()
            connections = [held.enter_context(Connection(at)) for at in cluster.addresses.values()]
            counts = threads.map(counts_until_closed, connections)
            cluster.stop()
            listed.update(*counts)
    assert {3} <= listed <= {1, 2, 3}


def test_a_coordinator_that_was_cut_off_ends_the_transaction_that_it_had_decided(tmp_path):
    def await_log(words):
        wait_until(lambda: words in cluster.nodes[coordinator].log.read_text()[start:], words)

    settings = {**faults.SETTINGS, "transaction.state.log.num.partitions": 1}
    cluster = ChiplogCluster(tmp_path, {**settings, "auto.leader.rebalance.enable": "false"})
    with Network(cluster) as network, cluster:
        producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": "id"})
        producer.init_transactions(PATIENCE)
        coordinator = topics.leader(cluster, "__transaction_state")
        topic = topics.unused_name()
        one_replica_each = ["--partitions=3", "--replication-factor=1", "-b", cluster.bootstrap]
        run([chiplog.binary(), "topic", "create", topic, *one_replica_each])
        producer.begin_transaction()
        for partition in range(3):
            producer.produce(topic, b"value", partition=partition)
        producer.flush(PATIENCE)

        away, other = (id_ for id_ in cluster.nodes if id_ != coordinator)
        start = len(cluster.nodes[coordinator].log.read_text())
        network.cut(away, (coordinator, other))
        producer.commit_transaction(PATIENCE)
        await_log("waits to end")
        # Paused, it cannot find the coordinator silent, and have it replaced afterwards.
        cluster.nodes[other].pause()
        await_log("stops serving")
        cluster.nodes[other].resume()
        await_log("serves again")
        network.heal()
        cluster.start()
        wait_until(lambda: len(confluent.read(cluster.address, topic, 3)) == 3, "all is committed")


def test_kafkas_reassignment_election_and_quorum_tools(tmp_path):
    def tool(name, *arguments):
        command = [*kafka_tool(name), "--bootstrap-server", cluster.address, *arguments]
        return run(command).stdout.decode()

    def reassign(nodes):
        move = {"topic": topic, "partition": 0, "replicas": nodes}
        (plan := tmp_path / "plan.json").write_text(json.dumps({"partitions": [move]}))
        arguments = ["reassign.ReassignPartitionsCommand", "--reassignment-json-file", plan]
        tool(*arguments, "--execute")
        wait_until(lambda: "is completed" in tool(*arguments, "--verify"), "the move is done")

    with ChiplogCluster(tmp_path, {"auto.leader.rebalance.enable": "false"}) as cluster:
        topic = topics.create(cluster)
        records = [Record(None, b"%d" % number) for number in range(1000)]
        confluent.Confluent().produce(cluster.address, topic, records, "lz4")

        reassign([3])
        assert not cluster.partition_dir(topic).exists()
        reassign([1, 3])
        assert topics.leader(cluster, topic) == 3
        place = ["--topic", topic, "--partition", "0"]
        tool("LeaderElectionCommand", "--election-type", "preferred", *place)
        assert topics.leader(cluster, topic) == 1
        assert confluent.Confluent().consume(cluster.address, topic) == records

        status = tool("MetadataQuorumCommand", "describe", "--status")
        controller = cluster.command("status")["controller"]
        assert re.search(rf"LeaderId:\s+{controller}\b", status)
