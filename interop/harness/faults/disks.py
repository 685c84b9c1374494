"""One of a node's two disks fills up, hangs, and fails under load: on one node, and on three."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import calls, log_dirs, topics, transfer, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.cluster import ChiplogCluster
from harness.faults import disk
from harness.faults.checks import BrokenPromiseError, require
from harness.faults.clients import Workload, await_progress
from harness.faults.writer import Shape, Writer
from harness.process import wait_until

DISK_MIB = 512
# More than a broker has threads for one disk.
_CLIENTS = 40
_SHAPE = Shape(partitions=1, records=4, value_bytes=8 << 10)


def run(home: Path, rng: random.Random) -> None:
    for failing in (0, 1):
        _one_node(home / f"one-{failing}", rng, failing)
        _one_node_hangs(home / f"hung-{failing}", rng, failing)
    _three_nodes(home / "three", rng)
    _three_nodes_hang(home / "three-hung", rng)


@contextmanager
def _on_two_disks(node: Broker) -> Iterator[list[disk.Disk]]:
    with (
        disk.mounted(node.home / "a", DISK_MIB) as first,
        disk.mounted(node.home / "b", DISK_MIB) as second,
    ):
        node.data_dir, node.more_dirs = first.root / "data", [second.root / "data"]
        yield [first, second]


def _one_node(home: Path, rng: random.Random, failing: int) -> None:
    broker = Chiplog(home)
    with _on_two_disks(broker) as disks, broker:
        bad, bad_dir = disks[failing], broker.data_dirs[failing]
        writers = [Writer(broker, _SHAPE, rng) for _ in range(2)]
        writers.sort(key=lambda writer: log_dirs.homes(broker)[f"{writer.topic}-0"] != bad_dir)
        hit, spared = writers

        bad.fill()
        _require_storage_error(hit)
        spared.write(200)
        # All its partitions go to the disk that has room.
        load = Workload(broker, 1, {}, transactional=False)
        bad.remove_filler()
        wait_until(lambda: _is_writable(hit), "writing resumes")
        print(f"Disk {failing} is full: only its partition refuses writes", flush=True)

        with load:
            hit.write(200)
            load.await_progress()
            bad.cut_power()
            _require_storage_error(hit)
            wait_until(lambda: log_dirs.offline(broker) == {bad_dir}, "the directory is offline")
            spared.write(200)
            created = Writer(broker, _SHAPE, rng)
            created.write(20)
            load.await_progress()
        require(load.failed_sends == 0, f"{load.failed_sends} sends to the good disk failed")
        print(f"Disk {failing} fails: only its partition refuses writes", flush=True)

        broker.kill()
        bad.unmount()
        broker.start()
        _require_storage_error(hit)
        require(not list(bad.root.iterdir()), "something was written under the mount point")
        Writer(broker, _SHAPE, rng).write(20)
        for each in (spared, created, load):
            each.check()
        broker.stop()
        bad.mount()
        transfer.command("verify", *broker.data_dirs)
        broker.start()
        hit.resume()
        for each in (hit, spared, created, load):
            each.check()
        print(f"Disk {failing} is unmounted, and returns: every record is there", flush=True)


def _one_node_hangs(home: Path, rng: random.Random, failing: int) -> None:
    """The good disk's work must be done before the other is given up."""
    broker = Chiplog(home, {"log.dir.failure.timeout.ms": 15_000})
    with _on_two_disks(broker) as disks, broker, ThreadPoolExecutor(_CLIENTS) as pool:
        writers = [Writer(broker, _SHAPE, rng) for _ in range(2 * _CLIENTS + 2)]
        homes, bad_dir = log_dirs.homes(broker), broker.data_dirs[failing]
        writers.sort(key=lambda writer: homes[f"{writer.topic}-0"] != bad_dir)
        deleted, hit, spared = writers[0], writers[1 : _CLIENTS + 1], writers[-1]
        with disks[failing].frozen():
            hanging = [pool.submit(writer.write, 10) for writer in hit]
            created = Writer(broker, _SHAPE, rng)
            topics.delete(broker, deleted.topic)
            topics.configure(broker, hit[0].topic, {"retention.ms": "-1"})
            for writer in (spared, created, Writer(broker, _SHAPE, rng)):
                writer.write(200)
                writer.check()
            require(not log_dirs.offline(broker), "the good disk had to wait for the other")
            wait_until(lambda: log_dirs.offline(broker) == {bad_dir}, "the directory is offline")
            _require_storage_error_from(broker, hit[0].topic)
            spared.write(200)
        wait(hanging)
        broker.kill()
        broker.start()
        for writer in (*hit, spared, created):
            writer.resume()
            writer.check()
        print(f"Disk {failing} hangs: only its partitions wait, and then go offline", flush=True)


def _three_nodes_hang(home: Path, rng: random.Random) -> None:
    cluster = ChiplogCluster(home, {"log.dir.failure.timeout.ms": 3000})
    with ExitStack() as stack:
        disks = {id_: stack.enter_context(_on_two_disks(n)) for id_, n in cluster.nodes.items()}
        stack.enter_context(cluster)
        loads = [Workload(cluster, 1, {}, transactional) for transactional in (False, True)]
        with loads[0], loads[1], ExitStack() as frozen:
            for id_, node in cluster.nodes.items():
                await_progress(loads)
                failing, before = rng.randrange(2), log_dirs.homes(node, id_)
                frozen.enter_context(disks[id_][failing].frozen())
                _await_copies(node, id_, dict.fromkeys(before, node.data_dirs[1 - failing]))
                cluster.start()
                print(f"Disk {failing} of node {id_} hangs: its replicas are in sync on the other")
            await_progress(loads)
        cluster.kill()
        cluster.start()
        for load in loads:
            load.check()


def _three_nodes(home: Path, rng: random.Random) -> None:
    cluster = ChiplogCluster(home)
    with ExitStack() as stack:
        disks = {id_: stack.enter_context(_on_two_disks(n)) for id_, n in cluster.nodes.items()}
        stack.enter_context(cluster)
        loads = [Workload(cluster, 1, {}, transactional) for transactional in (False, True)]
        with loads[0], loads[1]:
            await_progress(loads)
            node, written = cluster.nodes[1], log_dirs.homes(cluster.nodes[1])
            disks[1][0].fill()
            busy = [name for name in written if name.startswith(loads[0].topic)]
            _await_copies(node, 1, dict.fromkeys(busy, node.data_dirs[1]))
            cluster.start()
            disks[1][0].remove_filler()
            print("A disk of node 1 is full: its replicas are in sync on the other", flush=True)
            for id_, node in cluster.nodes.items():
                await_progress(loads)
                failing, before = rng.randrange(2), log_dirs.homes(node, id_)
                disks[id_][failing].cut_power()
                _await_copies(node, id_, dict.fromkeys(before, node.data_dirs[1 - failing]))
                cluster.start()
                print(f"Disk {failing} of node {id_} fails: its replicas are in sync on the other")
            await_progress(loads)
        require(loads[0].failed_sends == 0, f"{loads[0].failed_sends} sends failed")
        cluster.kill()
        cluster.start()
        for load in loads:
            load.check()
        counts = topics.partition_counts(cluster)
        print(f"All acknowledged records of {sum(counts.values())} partitions are there")


def _await_copies(node: Broker, id_: int, wanted: dict[str, Path]) -> None:
    def have_moved() -> bool:
        return wanted.items() <= log_dirs.homes(node, id_).items()

    wait_until(have_moved, "the replicas are on the other disk")


def _require_storage_error(writer: Writer) -> None:
    try:
        writer.write(100_000)
    except calls.RefusedError as refusal:
        require(refusal.codes == {wire.STORAGE_ERROR}, str(refusal))
    else:
        raise BrokenPromiseError("the disk refused nothing")


def _require_storage_error_from(broker: Broker, topic: str) -> None:
    with wire.Connection(broker.address) as connection:
        errors = {reply.error for reply in connection.produce(topic, [b"refused"])}
    require(errors == {wire.STORAGE_ERROR}, f"a write to {topic} got {errors}")


def _is_writable(writer: Writer) -> bool:
    try:
        writer.resume()
    except calls.RefusedError:
        return False
    return True
