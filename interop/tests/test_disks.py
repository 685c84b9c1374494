"""Several data directories, under real clients and Kafka's tools."""

import json
import shutil
from contextlib import ExitStack

import pytest

from harness import groups, log_dirs, replicas, topics, transfer, wire
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.cluster import ChiplogCluster, KafkaCluster
from harness.console import Console
from harness.faults.clients import PARTITIONS, Workload, await_progress
from harness.java import kafka_tool
from harness.kafka import Kafka
from harness.process import CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

SMALL = {"offsets.topic.num.partitions": 2, "transaction.state.log.num.partitions": 2}


@pytest.mark.parametrize("size", [1, 3])
def test_every_replica_moves_under_load_and_no_client_notices(tmp_path, size):
    broker = ChiplogCluster(tmp_path, SMALL) if size > 1 else Chiplog(tmp_path, SMALL)
    nodes = broker.nodes if size > 1 else {1: broker}
    log_dirs.add_dir(*nodes.values())
    with broker:
        loads = [Workload(broker, 1, {}, is_transactional) for is_transactional in (False, True)]
        groups.commit(broker, "readers", loads[0].topic, 0, 7)
        with loads[0], loads[1]:
            await_progress(loads)
            before = log_dirs.homes(nodes[1])
            log_dirs.move_all(nodes[1])
            await_progress(loads)
        after = {name: log_dirs.other_dir(nodes[1], home) for name, home in before.items()}
        assert log_dirs.homes(nodes[1]) == after
        assert loads[0].failed_sends == 0

        broker.kill()
        transfer.command("verify", *broker.data_dirs)
        broker.start()
        assert log_dirs.homes(nodes[1]) == after
        groups.wait_for_commits(broker, "readers", 7)
        for load in loads:
            load.check()


def test_kafkas_tool_moves_a_replica_at_its_throttle_and_across_a_restart(tmp_path):
    def reassign(*arguments):
        tool = kafka_tool("reassign.ReassignPartitionsCommand")
        place = ["--bootstrap-server", broker.address, "--reassignment-json-file", plan]
        return run([*tool, *place, *arguments]).stdout.decode()

    def futures():
        asked = ["--bootstrap-server", broker.address, "--describe", "--topic-list", topic]
        printed = run([*kafka_tool("LogDirsCommand"), *asked]).stdout.splitlines()[-1]
        dirs = json.loads(printed)["brokers"][0]["logDirs"]
        return {d["logDir"]: p["size"] for d in dirs for p in d["partitions"] if p["isFuture"]}

    log_dirs.add_dir(broker := Chiplog(tmp_path))
    with broker:
        topic, values = topics.create(broker), 100 * [b"x" * 100_000]
        with wire.Connection(broker.address) as connection:
            assert not any(reply.error for reply in connection.produce(topic, values))
        target = log_dirs.other_dir(broker, log_dirs.homes(broker)[f"{topic}-0"])
        move = {"topic": topic, "partition": 0, "replicas": [1], "log_dirs": [str(target)]}
        (plan := tmp_path / "plan.json").write_text(json.dumps({"partitions": [move]}))

        reassign("--execute", "--replica-alter-log-dirs-throttle=1024")
        broker.kill()
        broker.start()
        assert futures()[str(target)] <= 1 << 20
        assert Console(broker.console).metrics()["moving_replicas"] == 1

        reassign("--execute", "--additional", f"--replica-alter-log-dirs-throttle={1 << 30}")
        wait_until(lambda: log_dirs.homes(broker).get(f"{topic}-0") == target, "the move is done")
        assert "completed successfully" in reassign("--verify")
        assert [stored.record.value for stored in confluent.read(broker.address, topic)] == values


def test_a_node_that_starts_without_a_disk_copies_its_replicas_to_the_other(tmp_path):
    cluster = ChiplogCluster(tmp_path, SMALL)
    log_dirs.add_dir(*cluster.nodes.values())
    node = cluster.nodes[2]
    with cluster:
        with (load := Workload(cluster, 1, {}, False)):
            load.await_progress()
            before = log_dirs.homes(node, 2)
            node.kill()
            node.data_dir.rename(away := tmp_path / "unmounted")
            node.data_dir.mkdir()
            cluster.start()
            load.await_progress()
            assert log_dirs.homes(node, 2) == dict.fromkeys(before, node.more_dirs[0])
            assert not list(node.data_dir.iterdir())
            metrics = Console(node.console).metrics()
            assert (
                metrics['alarm{alarm="disk_offline"}'] == metrics['log_dir_offline{dir="0"}'] == 1
            )

            node.stop()
            away.replace(node.data_dir)
            cluster.start()
            load.await_progress()
        load.check()
        assert not log_dirs.offline(node)
        assert log_dirs.homes(node, 2) == dict.fromkeys(before, node.more_dirs[0])
        strays = {path.name.rpartition(".")[0] for path in node.data_dir.glob("*-stray")}
        assert strays == {name for name, home in before.items() if home == node.data_dir}


def test_no_replica_is_given_up_while_its_leader_lacks_a_disk_too(tmp_path):
    def complete():
        nodes = cluster.nodes.values()
        if any(replicas.view(node, load.topic).live != set(cluster.nodes) for node in nodes):
            return set(cluster.nodes)
        return set().union(*(replicas.complete(node, load.topic, index) for node in nodes))

    cluster = ChiplogCluster(tmp_path, SMALL)
    log_dirs.add_dir(*cluster.nodes.values())
    with cluster:
        with (load := Workload(cluster, 1, {}, False)):
            load.await_progress()
        homes = {id_: log_dirs.homes(node, id_) for id_, node in cluster.nodes.items()}
        index = next(
            index
            for index in range(PARTITIONS)
            if all(own[f"{load.topic}-{index}"].name == "second" for own in homes.values())
        )
        name = f"{load.topic}-{index}"
        cluster.stop()
        for node in cluster.nodes.values():
            node.more_dirs[0].rename(node.home / "unmounted")
        cluster.start_nodes()
        wait_until(lambda: len(complete()) == 1, "two replicas have reported")
        (last,) = complete()
        cluster.stop()
        assert not any((node.data_dir / name).exists() for node in cluster.nodes.values())

        for id_, node in cluster.nodes.items():
            if id_ == last:
                dropped = ["disk", "drop", node.more_dirs[0], "--data-dir", node.data_dir]
                assert name in transfer.command(*dropped)["lost"]
            else:
                (node.home / "unmounted").rename(node.more_dirs[0])
        cluster.start()
        load.check()


@pytest.mark.timeout(420)
@pytest.mark.parametrize("ending", [pytest.param("stop", marks=pytest.mark.slow), "kill"])
def test_three_kafka_brokers_are_adopted_in_place_and_exported_again(tmp_path, ending):
    def adopt(id_, metadata):
        node = kafka.nodes[id_]
        where = ["--config", node.home / "server.properties", "--metadata-dir", metadata]
        return transfer.command("adopt", *node.data_dirs, "--whole-cluster", *where)

    def segments():
        paths = (path for home in kafka.data_dirs for path in home.glob("interop-*/*.log"))
        return {path: path.stat().st_ino for path in paths if path.stat().st_size}

    replicas_of_two = {"offsets.topic.replication.factor": 2, "min.insync.replicas": 1}
    replicas_of_two |= {"transaction.state.log.replication.factor": 2}
    replicas_of_two |= {"transaction.state.log.min.isr": 1}
    kafka = KafkaCluster(tmp_path / "kafka", SMALL | replicas_of_two)
    chiplog = ChiplogCluster(tmp_path / "chiplog")
    kafka.REPLICAS = 2
    log_dirs.add_dir(*kafka.nodes.values())
    with ExitStack() as stack:
        stack.enter_context(kafka)
        stack.callback(chiplog.__exit__)
        shutil.copytree(
            kafka.data_dir / "__cluster_metadata-0",
            old := tmp_path / "old" / "__cluster_metadata-0",
        )
        loads = [Workload(kafka, 1, {}, is_transactional) for is_transactional in (False, True)]
        groups.commit(kafka, "readers", loads[0].topic, 0, 7)
        with loads[0], loads[1]:
            await_progress(loads)
            placed = replicas.placement(kafka, loads[0].topic)
            getattr(kafka, ending)()

            logs = [node.data_dir / "__cluster_metadata-0" for node in kafka.nodes.values()]
            newest = max(logs, key=lambda log: sum(f.stat().st_size for f in log.glob("*.log")))
            shutil.copytree(newest, metadata := tmp_path / "newest" / newest.name)
            with pytest.raises(CommandError, match="is newer than"):
                adopt(2, old)
            files = segments()
            for id_, node in kafka.nodes.items():
                assert adopt(id_, metadata)["stopped_cleanly"] == (ending == "stop")
                transfer.in_place_of(node, chiplog.nodes[id_])
            chiplog.address, chiplog.bootstrap = kafka.address, kafka.bootstrap
            chiplog.start()
            await_progress(loads)

        assert files.items() <= segments().items()
        assert replicas.placement(chiplog, loads[0].topic) == placed
        assert not [path for home in kafka.data_dirs for path in home.glob("*-stray")]
        groups.wait_for_commits(chiplog, "readers", 7)
        for load in loads:
            load.check()
        served = [confluent.read(chiplog.address, load.topic, PARTITIONS) for load in loads]
        chiplog.stop()

    with Kafka(tmp_path / "new-kafka") as back:
        back.stop()
        with pytest.raises(CommandError, match="has no replica of"):
            transfer.export(chiplog.nodes[1], back)
        assert transfer.export(chiplog, back)["exported"]
        back.start()
        for load, records in zip(loads, served, strict=True):
            topics.wait_until_served(back, load.topic, PARTITIONS)
            assert confluent.read(back.address, load.topic, PARTITIONS) == records
        groups.wait_for_commits(back, "readers", 7)
