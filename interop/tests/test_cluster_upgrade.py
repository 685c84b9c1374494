"""A cluster of the last release is upgraded by the changelog's steps, or is put back."""

import json
import signal
import struct

import pytest
from confluent_kafka import Producer

from harness import replicas, specimens, topics
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.secured import Way, cli
from harness.cluster import IDS, ChiplogCluster
from harness.faults.checks import require_no_damage
from harness.ports import free_addresses
from harness.process import PATIENCE, run, wait_until

# These build the last release first.
pytestmark = [pytest.mark.chiplog, pytest.mark.slow]

SETTINGS = {**specimens.SETTINGS, "cluster.secret": "shared"}
MAGIC = b"chiplog\0"


def released_cluster(home, released, settings, size=3):
    cluster = ChiplogCluster(home, settings, size=size)
    for node in cluster.nodes.values():
        node.program = released
    return cluster


def formats(node):
    """The version of each of chiplog's own files that has one, wherever it is."""
    found = {}
    for path in filter(lambda path: path.is_file(), node.data_dir.rglob("*")):
        with path.open("rb") as file:
            head = file.read(16)
        if head.startswith(MAGIC):
            (found[path.name],) = struct.unpack(">12xI", head)
    return found


def answers(cluster):
    """Records, transactions, a group's offsets, configs, users and rules."""
    found = {line: sorted(specimens.ask(cluster, line)) for line in specimens.QUESTIONS}
    for topic in ("orders", "profiles", "again"):
        found[topic] = topics.overrides(cluster, topic)
    return found


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_all_nodes_are_stopped_and_start_the_new_version_with_nothing_lost(tmp_path, released, end):
    cluster = released_cluster(tmp_path, released, SETTINGS)
    logins = dict(zip(IDS, free_addresses(len(IDS)), strict=True))
    for id_, node in cluster.nodes.items():
        listeners = f"PLAINTEXT://{node.address},SASL_PLAINTEXT://{logins[id_]}"
        node.settings = {**node.settings, "listeners": listeners}
    with cluster:
        specimens.fill(cluster)
        ledger = topics.create(cluster)
        producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": "across"})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce(ledger, b"before")
        assert producer.flush(PATIENCE) == 0
        before = answers(cluster)

        getattr(cluster, end)()
        for node in cluster.nodes.values():
            node.program = None
        cluster.start()

        assert answers(cluster) == before
        # A transaction that was open goes on, with the same producer.
        producer.produce(ledger, b"after")
        producer.commit_transaction(PATIENCE)
        topics.wait_for_end_offset(cluster, ledger, 3)
        values = [stored.record.value for stored in confluent.read(cluster.bootstrap, ledger)]
        assert values == [b"before", b"after"]
        # The password and the rule still let her write.
        way = Way(logins[1], mechanism="SCRAM-SHA-256", user="ada", password="ada's password")
        cli(way, "produce", "orders", stdin=b"upgraded\n")
        before = answers(cluster)

        # Every node has all of it, in files that the new version opens again.
        for node in cluster.nodes.values():
            node.stop()
            cluster.start()
        assert answers(cluster) == before
        cluster.stop()
        for node in cluster.nodes.values():
            require_no_damage(node)


def test_four_released_nodes_that_all_vote_become_three_voters_and_an_observer(tmp_path, released):
    records = [Record(None, b"%d" % number) for number in range(100)]
    with released_cluster(tmp_path, released, {}, size=4) as cluster:
        topic = replicas.create(cluster, [2, 3, 4])
        confluent.Confluent().produce(cluster.bootstrap, topic, records, "none")
        assert cluster.voters() == set(cluster.nodes)
        cluster.stop()
        for node in cluster.nodes.values():
            node.program = None
        cluster.start()

        wait_until(lambda: len(cluster.voters()) == 3, "one node has stopped voting")
        for node in cluster.nodes.values():
            node.kill()
            cluster.start()
        confluent.Confluent().produce(cluster.bootstrap, topic, records, "none")
        assert confluent.Confluent().consume(cluster.bootstrap, topic) == 2 * records


@pytest.mark.parametrize(
    ("others", "how"), [("running", "SIGTERM"), ("running", "SIGKILL"), ("stopped", "SIGTERM")]
)
def test_one_upgraded_node_migrates_nothing_and_can_be_put_back(tmp_path, released, others, how):
    def await_refusal(node):
        def is_decided():
            return node.has_logged("refusing", "version") or upgraded.starts_within(0)

        wait_until(is_decided, f"{node.log} has a refusal")
        assert node.has_logged("refusing", "version"), "the upgraded node joined, or has exited"

    records = [Record(None, b"%d" % number) for number in range(100)]
    with released_cluster(tmp_path, released, {}) as cluster:
        upgraded, *old = cluster.nodes.values()
        # Only the upgraded node has the second, so the others cannot make up for its loss.
        shared, own = replicas.create(cluster, IDS), replicas.create(cluster, [1])
        for topic in (shared, own):
            confluent.Confluent().produce(cluster.bootstrap, topic, records, "none")
        (cluster if others == "stopped" else upgraded).stop()
        identity = (upgraded.data_dir / "meta.properties").read_text()
        assert set(formats(upgraded).values()) == {1}

        upgraded.program = None
        upgraded.log.write_text("")
        upgraded.launch()
        if others == "running":
            for node in (upgraded, *old):
                await_refusal(node)
            confluent.Confluent().produce(old[0].address, shared, records, "none")
        else:
            upgraded.await_log("waiting")
        assert not upgraded.starts_within(0), "the upgraded node serves, or has exited"
        upgraded.process.send_signal(signal.Signals[how])
        upgraded.process.wait(PATIENCE)
        upgraded.__exit__()

        assert set(formats(upgraded).values()) == {1}
        verdict = run([released, "verify", upgraded.data_dir, "--json"]).stdout.splitlines()[-1]
        assert json.loads(verdict)["batches"] > 0
        upgraded.program = released
        cluster.start()
        assert (upgraded.data_dir / "meta.properties").read_text() == identity
        assert confluent.Confluent().consume(cluster.bootstrap, own) == records
        rounds = 2 if others == "running" else 1
        assert confluent.Confluent().consume(cluster.bootstrap, shared) == records * rounds
