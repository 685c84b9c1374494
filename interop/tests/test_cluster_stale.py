"""What is out of date changes nothing: a marker that arrives late, or a disk that was restored."""

import threading
from contextlib import contextmanager

import pytest

from harness import replicas, segments, topics
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.confluent_session import ConfluentSession
from harness.clients.driver import JAVA
from harness.cluster import IDS, ChiplogCluster
from harness.faults.network import Network
from harness.java import kafka_tool
from harness.process import happens, run, wait_until

pytestmark = pytest.mark.chiplog

# librdkafka keeps its epoch from one transaction to the next. Java gets a new one for each.
SESSIONS = {"librdkafka": ConfluentSession, "java": JAVA.session}
# Seconds for which a stale node may try to do harm, if nothing shows sooner that it will not.
OPPORTUNITY = 8


@pytest.fixture(params=SESSIONS)
def stalled_marker(request, tmp_path):
    """A transaction was committed, and its marker is stuck on its way from the coordinator."""
    cluster = ChiplogCluster(tmp_path, {"transaction.state.log.num.partitions": 1})
    with (
        Network(cluster) as network,
        cluster,
        SESSIONS[request.param](cluster.bootstrap) as session,
    ):
        session.begin("producer", "id")
        coordinator = topics.leader(cluster, "__transaction_state")
        topic = replicas.create(cluster, sorted(IDS, key=lambda id_: id_ == coordinator))
        session.send("producer", topic, 0, "committed")
        link = network.stall_next(b"Mark", lambda: session.end("producer", "commit"))
        assert link.caller == coordinator
        yield cluster, network, link, session, topic


def test_the_next_transaction_waits_for_a_slow_marker_and_does_not_fail(stalled_marker):
    _, network, link, session, topic = stalled_marker
    threading.Timer(1, network.deliver, [[link]]).start()
    session.begin("producer", "id")
    session.send("producer", topic, 0, "last")
    session.end("producer", "commit")
    assert session.read(topic, "read_committed", "last") == ["committed", "last"]


def test_a_late_commit_marker_does_not_commit_the_next_transaction(stalled_marker):
    cluster, network, link, session, topic = stalled_marker
    # The coordinator gives up on that connection, and sends the marker again.
    topics.wait_for_end_offset(cluster, topic, 2)
    session.begin("producer", "id")
    session.send("producer", topic, 0, "aborted")
    answers = link.answers
    network.deliver([link])
    wait_until(lambda: link.answers > answers, "the leader has dealt with the late marker")
    session.end("producer", "abort")

    session.begin("producer", "id")
    session.send("producer", topic, 0, "last")
    session.end("producer", "commit")
    assert session.read(topic, "read_committed", "last") == ["committed", "last"]


def test_a_node_that_returns_on_a_snapshot_after_all_were_killed_erases_nothing(tmp_path):
    records = [Record(None, b"%d" % number) for number in range(200)]
    cluster = ChiplogCluster(tmp_path)
    stale, intact, last = cluster.nodes.values()
    with Network(cluster) as network, cluster:
        topic = replicas.create(cluster, IDS)
        confluent.Confluent().produce(cluster.bootstrap, topic, records[:100], "none")
        stale.pause()
        stale.copy_disk(tmp_path / "snapshot")
        stale.resume()
        cluster.start()
        confluent.Confluent().produce(cluster.bootstrap, topic, records[100:], "none")
        # The snapshot's metadata is old too.
        replicas.create(cluster, IDS)
        cluster.start()
        cluster.kill()
        stale.restore_disk(tmp_path / "snapshot")

        # The worst order: node 2 registers first and so leaves the ISR, then node 1, and node 3 is
        # late. A cluster is free to wait for node 3.
        network.cut_calls(1, (2, 3))
        stale.launch()
        intact.launch()
        intact.starts_within(OPPORTUNITY)
        network.heal()
        if has_started := stale.starts_within(OPPORTUNITY):
            stale.await_start()
            happens(lambda: 3 not in replicas.view(stale, topic).live, OPPORTUNITY)
            happens(lambda: replicas.latest_offset(stale, topic)[0] == 0, 1)
            error, end = replicas.latest_offset(stale, topic)
            assert error or end == len(records), "the stale replica leads"
        last.start()
        intact.await_start()
        if not has_started:
            stale.await_start()

        cluster.start()
        assert confluent.Confluent().consume(cluster.bootstrap, topic) == records
        cluster.stop()
        for node in cluster.nodes.values():
            assert replicas.count_on_disk(node, topic) == len(records)


def bring_back(intact):
    """It has a topic that the others have lost, so it asks for a restart."""
    intact.resume()
    intact.await_log("have lost changes to the metadata", "Restart this node")
    intact.stop()
    intact.start()
    intact.await_log("so it is undone")


KEYED = [Record(b"%d" % number, b"value") for number in range(200)]


@contextmanager
def with_a_stale_leader(home, settings, config):
    """Nodes 2 and 3 are back on snapshots that have half of the records. Node 1 is paused."""
    with ChiplogCluster(home, settings) as cluster:
        intact, *stale = cluster.nodes.values()
        topic = replicas.create(cluster, IDS, config)
        confluent.Confluent().produce(cluster.bootstrap, topic, KEYED[:100], "none")
        for node in stale:
            node.pause()
            node.copy_disk(node.home / "snapshot")
            node.resume()
        cluster.start()
        confluent.Confluent().produce(cluster.bootstrap, topic, KEYED[100:], "none")
        replicas.create(cluster, IDS)
        intact.pause()
        for node in stale:
            node.kill()
        for node in stale:
            node.restore_disk(node.home / "snapshot")
        cluster.start_nodes()
        wait_until(
            lambda: any(replicas.latest_offset(node, topic) == (0, 100) for node in stale),
            "a stale replica leads",
        )
        yield cluster, topic


def test_a_replica_stops_a_stale_leader_and_the_manuals_election_brings_all_back(tmp_path):
    with with_a_stale_leader(tmp_path, {}, {}) as (cluster, topic):
        intact = cluster.nodes[1]
        bring_back(intact)
        intact.await_log(f"{topic}-0 is stopped")
        wait_until(lambda: replicas.view(intact, topic).leader == -1, "the partition stops")
        wait_until(lambda: 1 in replicas.view(intact, topic).live, "node 1 is live")
        election = ["--election-type", "unclean", "--topic", topic, "--partition", "0"]
        tool = kafka_tool("LeaderElectionCommand")
        run([*tool, "--bootstrap-server", cluster.bootstrap, *election])
        cluster.start()
        assert confluent.Confluent().consume(cluster.bootstrap, topic) == KEYED


def test_a_replica_that_compaction_gave_up_is_kept_if_its_leader_may_be_stale(tmp_path):
    impatient, compact = {"replica.compaction.wait.ms": 1000}, {"cleanup.policy": "compact"}
    with with_a_stale_leader(tmp_path, impatient, compact) as (cluster, topic):
        intact, *stale = cluster.nodes.values()
        wait_until(
            lambda: any(node.has_logged(f"{topic}-0: node 1 needs a fresh copy") for node in stale),
            "compaction gives node 1 up",
        )
        bring_back(intact)
        intact.await_log(f"{topic}-0 is copied afresh")
        (kept,) = intact.data_dir.glob(f"{topic}-0*-stray")
        assert sum(batch.count for batch in segments.batches(kept)) == len(KEYED)


def test_a_blank_node_keeps_no_stray_because_of_an_earlier_unclean_election(tmp_path):
    with ChiplogCluster(tmp_path, {"log.durability": "cached"}) as cluster:
        topic = replicas.create(cluster, IDS, {"cleanup.policy": "compact"})
        confluent.Confluent().produce(cluster.bootstrap, topic, KEYED, "none")
        # After a crash of all cached replicas, the election counts as unclean.
        cluster.kill()
        cluster.start()
        cluster.nodes[2].kill()
        cluster.wipe(2)
        cluster.start()
        assert list(cluster.nodes[2].data_dir.glob("*-stray")) == []
        assert replicas.count_on_disk(cluster.nodes[2], topic) == len(KEYED)
