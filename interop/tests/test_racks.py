"""Racks, reads from followers and replication throttles, on one cluster of six nodes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from harness import replicas, topics, wire
from harness.chiplog import binary
from harness.clients import confluent
from harness.faults.clients import Workload
from harness.groups import Member
from harness.java import kafka_tool
from harness.process import PATIENCE, CommandError, run, wait_until
from harness.racks import RackedCluster

pytestmark = pytest.mark.chiplog

SETTINGS = {"offsets.topic.num.partitions": 3, "transaction.state.log.num.partitions": 3}
# So large that the headers of all batches are less than one value.
VALUE_BYTES = 20_000
# Copying this takes half an hour at the tiny rate.
HISTORY = 100 * [b"x" * VALUE_BYTES]
TINY_RATE, HIGH_RATE = 1024, 1 << 30


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with RackedCluster(tmp_path_factory.mktemp("racks"), SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Nodes 1 and 2 are in rack a, 3 and 4 in b, and 5 and 6 in c. All are up, with no topics."""
    shared_cluster.start()
    for topic in topics.partition_counts(shared_cluster):
        if not topic.startswith("__"):
            topics.delete(shared_cluster, topic)
    shared_cluster.await_no_warning()
    return shared_cluster


def write(node, topic, values):
    """With acks=all."""
    with wire.Connection(node.address) as connection:
        assert [reply.error for reply in connection.produce(topic, values)] == [0] * len(values)


def racks_of(cluster, topic):
    """For each partition, such as `aab`."""
    return [
        "".join(sorted(map(cluster.racks.get, nodes)))
        for nodes in replicas.placement(cluster, topic)
    ]


def copied_bytes(cluster, node):
    return cluster.console(node).metrics()["copied_bytes_total"]


def node_throttles(cluster):
    nodes = cluster.console(1).api("/overview")["nodes"]
    return {rate for node in nodes for rate in node["throttles"] if rate is not None}


def await_no_throttle(cluster, topic):
    wait_until(lambda: not node_throttles(cluster), "no node has a throttle")
    topics.wait_for_overrides(cluster, topic, {})
    cluster.await_no_warning()


def test_two_replicas_in_one_rack_are_named_and_a_rebalance_parts_them(cluster):
    def critical_partitions():
        metrics = console.metrics()
        return [metrics[f'rack_critical_partitions{{rack="{rack}"}}'] for rack in "abc"]

    console, nodes = cluster.console(1), cluster.command("status")["nodes"]
    assert {node["node"]: node["rack"] for node in nodes} == cluster.racks
    topic = replicas.create(cluster, [1, 2, 3])
    write(cluster.nodes[1], topic, [b"kept"])

    warning = f"the loss of rack a would stop writes to {topic}-0"
    wait_until(lambda: cluster.warnings() == [warning], "the status names the partition")
    assert console.api("/overview")["warnings"] == [warning]
    assert critical_partitions() == [1, 0, 0]

    cluster.command("rebalance")
    wait_until(lambda: racks_of(cluster, topic) == ["abc"], "each rack has a replica")
    cluster.await_no_warning()
    wait_until(lambda: not console.api("/overview")["warnings"], "the console has no warning")
    assert critical_partitions() == [0, 0, 0]
    assert [stored.record.value for stored in confluent.read(cluster.address, topic)] == [b"kept"]


def test_kafkas_throttle_holds_back_a_copy_and_no_write(cluster, tmp_path):
    def reassign(*arguments):
        tool = kafka_tool("reassign.ReassignPartitionsCommand")
        place = ["--bootstrap-server", cluster.address, "--reassignment-json-file", plan]
        return run([*tool, *place, *arguments]).stdout.decode()

    leader, topic = cluster.nodes[1], replicas.create(cluster, [1, 3, 5])
    write(leader, topic, HISTORY)
    move = {"topic": topic, "partition": 0, "replicas": [1, 3, 6]}
    (plan := tmp_path / "plan.json").write_text(json.dumps({"partitions": [move]}))
    before = copied_bytes(cluster, 1)

    reassign("--execute", f"--throttle={TINY_RATE}")
    wait_until(lambda: copied_bytes(cluster, 1) > before, "the copy has begun")
    # The tool also lists the replicas in the ISR as throttled, and they must not be held back.
    for value in HISTORY:
        write(leader, topic, [value])
    assert replicas.view(leader, topic).isr == {1, 3, 5}
    assert copied_bytes(cluster, 1) - before < len(HISTORY) * VALUE_BYTES
    assert node_throttles(cluster) == {TINY_RATE}

    reassign("--execute", "--additional", f"--throttle={HIGH_RATE}")
    wait_until(lambda: replicas.view(leader, topic).isr == {1, 3, 6}, "the move is done")
    assert replicas.count_on_disk(cluster.nodes[6], topic) == 2 * len(HISTORY)
    assert copied_bytes(cluster, 1) - before >= 2 * len(HISTORY) * VALUE_BYTES
    wait_until(lambda: "throttle" in "".join(cluster.warnings()), "the status names the throttle")

    assert "is completed" in reassign("--verify")
    await_no_throttle(cluster, topic)


def test_a_rebalance_keeps_to_its_rate_until_another_raises_it_and_leaves_no_throttle(cluster):
    topic = replicas.create(cluster, [1, 2, 3])
    write(cluster.nodes[1], topic, HISTORY)
    before = copied_bytes(cluster, 1)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(cluster.command, "rebalance", f"--rate={TINY_RATE}")
        try:
            wait_until(lambda: copied_bytes(cluster, 1) > before, "the copy has begun")
            for _ in range(20):
                write(cluster.nodes[1], topic, [b"live"])
            assert node_throttles(cluster) == {TINY_RATE}
            assert replicas.view(cluster.nodes[1], topic).isr == {1, 2, 3}
        finally:
            cluster.command("rebalance", f"--rate={HIGH_RATE}")
        assert slow.result(PATIENCE)["bytes"] >= len(HISTORY) * VALUE_BYTES
    wait_until(lambda: racks_of(cluster, topic) == ["abc"], "each rack has a replica")
    await_no_throttle(cluster, topic)


def test_a_rebalance_that_is_cancelled_fails_and_clears_the_throttles_of_an_earlier_one(
    cluster, tmp_path
):
    earlier, topic = replicas.create(cluster, [2, 4, 6]), replicas.create(cluster, [1, 2, 3])
    topics.configure(cluster, earlier, {"follower.replication.throttled.replicas": "0:6"})
    write(cluster.nodes[1], topic, HISTORY)
    before = copied_bytes(cluster, 1)
    move = {"topic": topic, "partition": 0, "replicas": [1, 2, 3]}
    (plan := tmp_path / "plan.json").write_text(json.dumps({"partitions": [move]}))
    place = ["--bootstrap-server", cluster.address, "--reassignment-json-file", plan]
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(cluster.command, "rebalance", f"--rate={TINY_RATE}")
        wait_until(lambda: copied_bytes(cluster, 1) > before, "the copy has begun")
        tool = kafka_tool("reassign.ReassignPartitionsCommand")
        run([*tool, *place, "--cancel", "--preserve-throttles"])
        with pytest.raises(CommandError, match="of 1 partition was cancelled"):
            slow.result(PATIENCE)
    topics.delete(cluster, topic)
    await_no_throttle(cluster, earlier)


class JavaReader(Member):
    def __init__(self, address, topic, config, output):
        command = [
            *kafka_tool("consumer.ConsoleConsumer"),
            *("--bootstrap-server", address, "--topic", topic),
            *("--partition=0", "--offset=earliest", "--command-property=auto.offset.reset=none"),
            *(f"--command-property={name}={value}" for name, value in config.items()),
        ]
        super().__init__(command, output)

    def words(self):
        assert self.process.poll() is None
        return [value.strip() for value in self.values]


class LibrdkafkaReader(confluent.Reader):
    def __init__(self, address, topic, config, _output):
        super().__init__(address, topic, config={**config, "log_level": 2})
        self._words = []

    def words(self):
        self._words += [stored.record.value.decode().strip() for stored in self.poll()]
        return self._words


def test_consumers_read_from_the_follower_in_their_rack_and_outlive_it(cluster, tmp_path):
    def padded(word):
        return word.encode().rjust(VALUE_BYTES)

    def begin(word):
        producer.begin_transaction()
        producer.produce(topic, padded(word))
        assert producer.flush(PATIENCE) == 0

    def expect(**by_level):
        for (kind, level), reader in readers.items():
            words = by_level[level]
            wait_until(lambda r=reader, w=words: w[-1] in r.words(), f"{kind} has read {words}")
            assert reader.words() == words, (kind, level)

    def follower_bytes():
        metrics = {id_: cluster.console(id_).metrics() for id_ in cluster.nodes}
        return {id_: each["follower_read_bytes_total"] for id_, each in metrics.items()}

    leader, topic = cluster.nodes[1], replicas.create(cluster, [1, 3, 5])
    config = {"transactional.id": topic, "transaction.timeout.ms": 600_000, "log_level": 2}
    producer = Producer({"bootstrap.servers": cluster.bootstrap, **config})
    producer.init_transactions(PATIENCE)
    begin("aborted")
    producer.abort_transaction(PATIENCE)
    begin("committed")
    producer.commit_transaction(PATIENCE)

    with ExitStack() as stack:
        readers = {}
        for kind in (JavaReader, LibrdkafkaReader):
            for level in ("read_committed", "read_uncommitted"):
                config = {"client.rack": "b", "isolation.level": level}
                reader = kind(cluster.bootstrap, topic, config, tmp_path / level)
                readers[kind.__name__, level] = stack.enter_context(reader)
        committed, everything = ["committed"], ["aborted", "committed"]
        expect(read_committed=committed, read_uncommitted=everything)

        # These reach fetches that wait on the follower.
        write(leader, topic, [padded("plain")])
        begin("open")
        write(leader, topic, [padded("behind")])
        committed, everything = [*committed, "plain"], [*everything, "plain", "open", "behind"]
        expect(read_committed=committed, read_uncommitted=everything)
        served = follower_bytes()
        # It is the client that drops the aborted record.
        values_per_client = len(everything) + len(committed) + 1
        assert served.pop(3) >= 2 * values_per_client * VALUE_BYTES
        assert set(served.values()) == {0}

        before = follower_bytes()[3]
        own = ["consume", topic, "--rack=b", "--to=end", "--bootstrap", leader.address]
        assert run([binary(), *own]).stdout.decode().split() == everything
        assert follower_bytes()[3] >= before + len(everything) * VALUE_BYTES

        cluster.nodes[3].kill()
        producer.abort_transaction(PATIENCE)
        write(leader, topic, [padded("after")])
        committed, everything = [*committed, "behind", "after"], [*everything, "after"]
        expect(read_committed=committed, read_uncommitted=everything)


def test_each_partition_is_in_every_rack_and_outlives_the_controllers_rack(cluster):
    load = Workload(cluster, 1, {}, transactional=False)
    assert set(racks_of(cluster, load.topic)) == {"abc"}
    with load:
        load.await_progress()
        cluster.kill_controllers_rack()
        load.await_progress()
    load.check()
    assert load.failed_sends == 0

    # This spoils the cluster for other tests.
    lost = {id_ for id_, node in cluster.nodes.items() if not node.is_running}
    for id_ in lost:
        cluster.command("remove", str(id_))
    cluster.command("status", f"--wait={PATIENCE}s")
    assert {len(set(nodes) - lost) for nodes in replicas.placement(cluster, load.topic)} == {3}
