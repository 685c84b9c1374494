"""Three chiplog processes under real clients, real faults and Kafka's tools."""

import json
import random
import re

import pytest

from harness import topics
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
from harness.process import run, wait_until
from harness.wire import Connection

pytestmark = pytest.mark.chiplog

NOT_LEADER = 6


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
            network.cut(leader, others)
            assert connection.produce(topic, [b"cut off"])[0].error == NOT_LEADER
            # Its only connection is to that node, and it must find another.
            sender.send(topic, Record(None, b"after"))
        network.heal()
        cluster.start()
        values = [stored.record.value for stored in confluent.read(cluster.address, topic)]
        assert values == [b"before", b"after"]


def test_kafkas_reassignment_election_and_quorum_tools(tmp_path):
    def tool(name, *arguments):
        command = [*kafka_tool(name), "--bootstrap-server", cluster.address, *arguments]
        return run(command).stdout.decode()

    def reassign(replicas):
        move = {"topic": topic, "partition": 0, "replicas": replicas}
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
