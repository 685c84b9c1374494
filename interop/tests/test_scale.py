"""Observers, partitions that are opened on use, and work that must not wait for other work."""

import pytest

from harness import batches, calls, replicas, segments, topics, wire
from harness.chiplog import Chiplog, binary
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import ChiplogCluster
from harness.process import run, wait_until

pytestmark = pytest.mark.chiplog

NONE_PREOPENED = {"max.preopened.partitions": 0, **Chiplog.PROMPT_CLEANING}


def write(broker, topic, partitions=(0,)):
    with wire.Connection(broker.address) as connection:
        replies = connection.produce(topic, [b"x" * 700], partitions)
    assert [reply.error for reply in replies] == [0] * len(partitions)
    return [reply.base_offset for reply in replies]


def test_an_observer_takes_a_lost_vote_and_the_old_voter_returns_by_a_snapshot(tmp_path):
    with ChiplogCluster(tmp_path, {"broker.session.timeout.ms": 1000}, size=4) as cluster:
        wait_until(lambda: len(cluster.voters()) == 3, "three nodes vote")
        first, second, third = sorted(cluster.voters())
        (observer,) = set(cluster.nodes) - {first, second, third}
        cluster.nodes[first].kill()
        wait_until(lambda: cluster.voters() == {second, third, observer}, "the observer votes")

        # Two of the three first voters are gone now.
        cluster.nodes[second].kill()
        replicas.outgrow_the_metadata_log(cluster.nodes[third])
        topic = replicas.create(cluster, [observer, third])
        cluster.start()
        cluster.nodes[first].await_log("has got a snapshot")
        assert replicas.view(cluster.nodes[first], topic).isr == {observer, third}


def test_removing_the_controller_of_five_nodes_leaves_an_observer_that_follows(tmp_path):
    with ChiplogCluster(tmp_path, size=5) as cluster:
        controller = cluster.command("status")["controller"]
        cluster.command("remove", str(controller))
        cluster.nodes.pop(controller).stop()
        wait_until(lambda: len(cluster.voters() - {controller}) == 3, "three of the others vote")
        (observer,) = (cluster.nodes[id_] for id_ in set(cluster.nodes) - cluster.voters())
        topic = replicas.create(cluster, [*cluster.nodes])
        assert replicas.view(observer, topic).isr == set(cluster.nodes)


def test_two_of_four_nodes_delete_by_age_and_a_node_that_waits_names_the_absent_ones(tmp_path):
    with ChiplogCluster(tmp_path, Chiplog.PROMPT_CLEANING, size=4) as cluster:
        cluster.nodes[1].stop()
        wait_until(lambda: cluster.voters() == {2, 3, 4}, "the others vote")
        cluster.nodes[2].stop()
        node = cluster.nodes[3]
        topic = replicas.create(cluster, [3, 4], {"retention.ms": 1})
        write(node, topic)
        wait_until(lambda: topics.start_offset(node, topic) == 1, "retention has deleted")
        cluster.kill()
        cluster.nodes[1].launch()
        cluster.nodes[1].await_log("these nodes do not answer: 2, 3, 4")


def test_a_slow_partition_holds_up_no_other_transaction(tmp_path):
    def transact(producer, topic, sequence):
        calls.add_partitions(connection, producer, topic, 1)
        batch = batches.stamp(batches.encode([Record(None, b"x")]), producer, sequence)
        request = wire.produce_request(topic, {0: batch}, producer.transactional_id, acks=1)
        assert [reply.error for reply in wire.produced(connection.call(request))] == [0]
        calls.end_transaction(connection, producer, commit=True)

    settings = {
        "broker.session.timeout.ms": 30_000,
        "replica.lag.time.max.ms": 600_000,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
    }
    with ChiplogCluster(tmp_path, settings) as cluster:
        with wire.Connection(cluster.address) as connection:
            connection.call(wire.frame(calls.FIND_COORDINATOR, 1, wire.string("any") + b"\1"))
        wait_until(lambda: replicas.view(cluster, "__transaction_state").leader > 0, "it has one")
        coordinator = replicas.view(cluster, "__transaction_state").leader
        paused = min(set(cluster.nodes) - {coordinator, cluster.command("status")["controller"]})
        slow, quick = (replicas.create(cluster, [coordinator, *more]) for more in ([paused], []))
        node = cluster.nodes[coordinator]
        with wire.Connection(node.address) as connection:
            held, free = (calls.new_producer(connection, name) for name in ("held", "free"))
            cluster.nodes[paused].pause()
            transact(held, slow, 0)
            for sequence in range(5):
                transact(free, quick, sequence)
            # It logs that once its first try at the slow marker has timed out.
            assert not node.has_logged("waits to end")
            assert replicas.latest_offset(node, slow) == (0, 0)
            cluster.nodes[paused].resume()
            transact(held, slow, 1)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_partitions_that_were_not_opened_serve_as_the_others_do(tmp_path, end):
    with Chiplog(tmp_path, NONE_PREOPENED) as broker:
        topic = topics.create(broker, 40)
        write(broker, topic, range(40))
        getattr(broker, end)()
        broker.start()
        assert write(broker, topic, [7, 39]) == [1, 1]
        found = [stored.partition for stored in confluent.read(broker.address, topic, 40)]
        assert sorted(found) == sorted([*range(40), 7, 39])


def test_retention_and_backups_reach_partitions_that_nobody_uses(tmp_path):
    config = {"segment.bytes": 1024, **Chiplog.PROMPT_UNLINK}
    with Chiplog(tmp_path / "source", NONE_PREOPENED) as broker:
        kept, expiring = (topics.create(broker, 1, config) for _ in range(2))
        for topic in 3 * [kept, expiring]:
            write(broker, topic)
        broker.kill()
        broker.start()
        topics.configure(broker, expiring, {"retention.bytes": 1})
        directory = broker.partition_dir(expiring)
        wait_until(lambda: segments.base_offsets(directory) == [2], "retention has deleted")
        restored = Chiplog(tmp_path / "restored")
        run([binary(), "backup", broker.data_dir, restored.data_dir])
    with restored:
        assert [topics.start_offset(restored, topic) for topic in (kept, expiring)] == [0, 2]
        assert write(restored, kept) == [3]
