"""A cluster on slow disks goes on, more slowly, and says why. All settings are the defaults."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import replicas, topics
from harness.clients import confluent
from harness.clients.base import Record
from harness.cluster import IDS, ChiplogCluster
from harness.faults.shim import Shim
from harness.process import PATIENCE, wait_until
from harness.wire import Connection

pytestmark = pytest.mark.chiplog


@pytest.fixture
def cluster(tmp_path):
    """With `slow_down`, which delays every sync of every node."""

    def slow_down(seconds):
        for shim in shims:
            shim.delay_syncs(seconds)

    cluster = ChiplogCluster(tmp_path)
    shims = [Shim(node) for node in cluster.nodes.values()]
    cluster.slow_down = slow_down
    with cluster:
        yield cluster


def await_warnings(cluster):
    for node in cluster.nodes.values():
        if node.is_running:
            node.await_log("WARN", "is slow", str(node.data_dir))


@contextmanager
def always_served(cluster, led):
    """Each node is asked all along for the end of the topic that it leads. None may refuse."""

    def ask():
        while not done.wait(0.05):
            for id_, topic in led.items():
                error, _ = replicas.latest_offset(cluster.nodes[id_], topic)
                assert error == 0, f"node {id_} stopped serving"

    done = threading.Event()
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(ask)
        try:
            yield
        finally:
            done.set()
            asking.result()


def test_a_controller_is_replaced_when_every_sync_takes_120_ms(cluster):
    controller = cluster.command("status")["controller"]
    others = [id_ for id_ in IDS if id_ != controller]
    topic = replicas.create(cluster, [controller, *others])
    records = [Record(None, b"before"), Record(None, b"after")]
    cluster.slow_down(0.12)
    confluent.Confluent().produce(cluster.bootstrap, topic, records[:1], "none")

    cluster.nodes[controller].kill()
    survivor = cluster.nodes[others[0]]
    wait_until(lambda: replicas.view(survivor, topic).leader in others, "another node leads")
    confluent.Confluent().produce(survivor.address, topic, records[1:], "none")
    await_warnings(cluster)
    cluster.slow_down(0)
    assert confluent.Confluent().consume(survivor.address, topic) == records


@pytest.mark.parametrize("seconds", [0.45, 1], ids=["450 ms", "1 s"])
def test_all_nodes_keep_serving_through_config_changes_when_every_sync_is_slow(cluster, seconds):
    def write(id_):
        with Connection(cluster.nodes[id_].address) as connection:
            return connection.produce(led[id_], [b"value"])[0].error

    def has_config(node):
        return replicas.config(node, led[1], "max.message.bytes") == str(size)

    led = {id_: replicas.create(cluster, IDS[n:] + IDS[:n]) for n, id_ in enumerate(IDS)}
    cluster.slow_down(seconds)
    sizes = (5000, 6000)
    with always_served(cluster, led), ThreadPoolExecutor() as threads:
        for size in sizes:
            topics.configure(cluster, led[1], {"max.message.bytes": size})
            wait_until(lambda: all(map(has_config, cluster.nodes.values())), "all have the config")
            assert list(threads.map(write, IDS, timeout=PATIENCE)) == [0, 0, 0]
    for id_, topic in led.items():
        assert replicas.view(cluster.nodes[id_], topic) == (set(IDS), id_, set(IDS))
        assert replicas.latest_offset(cluster.nodes[id_], topic) == (0, len(sizes))
    await_warnings(cluster)
