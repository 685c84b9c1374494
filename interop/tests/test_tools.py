"""Kafka's admin tools against three nodes. `test_admin.py` has those for topics and records."""

import json
import re

import pytest

from harness import topics
from harness.chiplog import binary
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.java import kafka_tool
from harness.process import run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ChiplogCluster(tmp_path_factory.mktemp("tools")) as cluster:
        yield cluster
        cluster.stop()


def tool(cluster, name, arguments, before=""):
    """`before` has the words that must come before the address."""
    address = ["--bootstrap-server", cluster.address]
    return run([*kafka_tool(name), *before.split(), *address, *arguments.split()]).stdout.decode()


def test_the_log_level_of_one_node_changes_at_once_and_outlives_a_restart(cluster):
    node, logger = cluster.nodes[2], "--entity-type broker-loggers --entity-name 2"
    tool(cluster, "ConfigCommand", f"{logger} --alter --add-config root=ERROR")
    node.await_log("the log level is ERROR, from an admin request")
    assert not cluster.nodes[1].has_logged("the log level is")

    node.stop()
    node.log.unlink()
    cluster.start()
    node.await_log("the log level is ERROR")
    assert "root=ERROR" in tool(cluster, "ConfigCommand", f"{logger} --describe")

    def is_override_logged(value):
        setting = f"log.cleaner.backoff.ms={value}"
        tool(cluster, "ConfigCommand", f"--broker-defaults --alter --add-config {setting}")
        cluster.nodes[3].await_log("override", setting)
        return node.has_logged("override", setting)

    assert not is_override_logged(1001)
    tool(cluster, "ConfigCommand", f"{logger} --alter --delete-config root")
    node.await_log("the log level is INFO, from --log-level")
    is_override_logged(1002)
    node.await_log("override", "1002")


def test_configs_of_brokers_groups_users_and_subscriptions_are_set_and_described(cluster):
    for entity, config, shown in [
        ("--broker 3", "log.cleaner.io.max.bytes.per.second=1000000", ""),
        ("--group billing", "consumer.session.timeout.ms=50000", ""),
        ("--user ada", "SCRAM-SHA-256=[password=secret]", "SCRAM-SHA-256=iterations=4096"),
    ]:
        tool(cluster, "ConfigCommand", f"{entity} --alter --add-config {config}")
        kind = entity.split()[0].removeprefix("--")
        every = tool(cluster, "ConfigCommand", f"--entity-type {kind}s --describe")
        assert (shown or config) in every

    tool(cluster, "ClientMetricsCommand", "--alter --name all --metrics org.apache.kafka")
    assert "metrics=org.apache.kafka" in tool(cluster, "ClientMetricsCommand", "--describe")


def test_the_cluster_its_quorum_and_its_features_are_described(cluster):
    assert cluster.cluster_id in tool(cluster, "ClusterTool", "", before="cluster-id")
    endpoints = tool(cluster, "ClusterTool", "", before="list-endpoints")
    assert len(re.findall(r"^\d +127\.0\.0\.1 ", endpoints, re.MULTILINE)) == 3
    replication = tool(cluster, "MetadataQuorumCommand", "describe --replication")
    assert (replication.count("Leader"), replication.count("Follower")) == (1, 2)
    assert tool(cluster, "BrokerApiVersionsCommand", "").count("Produce(0): 0 to 13") == 3
    assert re.search(r"group.version.*Level: 1", tool(cluster, "FeatureCommand", "describe"))
    upgraded = tool(cluster, "FeatureCommand", "upgrade --feature group.version=1")
    assert "group.version was upgraded to 1" in upgraded


def test_a_partition_is_reassigned_and_its_new_leader_elected(cluster, tmp_path):
    topic, plan = topics.create(cluster), tmp_path / "plan.json"
    run([binary(), "produce", topic, "-b", cluster.address], b"two lamps\n")
    wanted = topics.leader(cluster, topic) % 3 + 1
    replicas = [wanted, *(id_ for id_ in cluster.nodes if id_ != wanted)]
    plan.write_text(
        json.dumps({"partitions": [{"topic": topic, "partition": 0, "replicas": replicas}]})
    )
    reassign = "reassign.ReassignPartitionsCommand"
    tool(cluster, reassign, f"--execute --reassignment-json-file {plan}")
    assert "is completed" in tool(cluster, reassign, f"--verify --reassignment-json-file {plan}")

    tool(
        cluster, "LeaderElectionCommand", f"--election-type preferred --topic {topic} --partition 0"
    )
    wait_until(lambda: topics.leader(cluster, topic) == wanted, "the preferred replica leads")
    directories = json.loads(
        tool(cluster, "LogDirsCommand", f"--describe --topic-list {topic}").splitlines()[-1]
    )
    assert [len(node["logDirs"][0]["partitions"]) for node in directories["brokers"]] == [1, 1, 1]
    # Two of the nodes only follow.
    for id_ in cluster.nodes:
        hanging = tool(cluster, "TransactionsCommand", f"find-hanging --broker-id {id_}")
        assert len(hanging.splitlines()) == 1


def test_any_nodes_console_has_the_changes_of_all_and_names_a_silent_node(cluster):
    for id_, node in cluster.nodes.items():
        tool(
            node,
            "ConfigCommand",
            f"--group g{id_} --alter --add-config consumer.session.timeout.ms=50000",
        )
    console = Console(cluster.nodes[1].console)
    changes = console.api("/changes")
    assert changes["silent"] == []
    assert [change["resource"] for change in changes["items"][:3]] == ["g3", "g2", "g1"]
    cluster.nodes[3].stop()
    assert console.api("/changes")["silent"] == [3]
    cluster.start()
