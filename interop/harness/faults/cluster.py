"""A cluster goes through faults of processes, disks, clocks and the network, under real clients."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from harness import segments
from harness.bucket import URL, Bucket
from harness.cluster import ChiplogCluster
from harness.faults.checks import require, require_no_damage
from harness.faults.clients import PARTITIONS, Workload, await_progress
from harness.faults.java_load import JavaWorkload
from harness.faults.nemesis import CONDITIONS, LOSSES, OUTAGES, Nemesis
from harness.faults.network import Network

SESSION_SECONDS = 1
SETTINGS: dict[str, str | int] = {
    "broker.session.timeout.ms": 1000 * SESSION_SECONDS,
    "replica.lag.time.max.ms": 2000 * SESSION_SECONDS,
    "leader.imbalance.check.interval.seconds": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    # So that a wrong clock or setting has its chance to delete something.
    "log.retention.check.interval.ms": 250,
    "log.cleaner.backoff.ms": 250,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 250,
    # So that a disk is quickly copied.
    "log.journal.bytes": 4 << 20,
    "log.reserve.bytes": 1 << 20,
}
TIERED: dict[str, str | int] = {
    "remote.storage.url": URL,
    "remote.log.manager.task.interval.ms": 500,
    "remote.log.manager.sweep.interval.ms": 3000,
    "remote.restore.window.ms": 0,
    "log.local.retention.ms": 2000,
    "log.segment.delete.delay.ms": 0,
}
# Of the requests to the bucket.
FAULTY_SHARE = 0.1
# Seconds. Writes must go on with syncs this slow, as with 1 s under the default session.
BEARABLE_SYNC = SESSION_SECONDS / 2
# As in Kafka, a leader whose clock is behind would refuse records for being from the future.
ANY_TIMESTAMP = {"message.timestamp.after.max.ms": 2**63 - 1}
KINDS = (*OUTAGES, *CONDITIONS)


def run(
    home: Path, rng: random.Random, count: int, kinds: Sequence[str] = KINDS, nodes: int = 3
) -> None:
    _run(ChiplogCluster(home, SETTINGS, size=nodes), rng, count, kinds)


def run_with_bucket(
    home: Path, rng: random.Random, count: int, kinds: Sequence[str] = KINDS, nodes: int = 3
) -> None:
    """All but the latest segments leave the disks, so the last check reads from the bucket."""
    with Bucket(home / "bucket") as bucket:
        bucket.fail_at_random(random.Random(rng.getrandbits(32)), FAULTY_SHARE, SESSION_SECONDS)
        # A first start must find the bucket in order.
        choose = bucket.choose_fault
        bucket.choose_fault = lambda request: (
            choose(request) if bucket.requests["PUT"] > 30 else None
        )
        cluster = ChiplogCluster(home, {**SETTINGS, **TIERED}, bucket.wrapper(), nodes)
        _run(cluster, rng, count, kinds)
        print(f"{bucket.requests.total()} requests to the bucket, with {dict(bucket.faults)}")
        starts = [
            segments.base_offsets(directory)[0]
            for node in cluster.nodes.values()
            for directory in node.data_dir.glob("interop-*[0-9]")
        ]
        require(min(starts) > 0, "a replica has left nothing to the bucket")


def _run(cluster: ChiplogCluster, rng: random.Random, count: int, kinds: Sequence[str]) -> None:
    done = Counter[str]()
    with Network(cluster) as network:
        nemesis = Nemesis(cluster, network, rng)
        with cluster:
            streams = [
                Workload(cluster, rng.getrandbits(32), {**ANY_TIMESTAMP, **config}, False)
                for config in ({}, cluster.CACHED)
            ]
            loads = [
                *streams,
                Workload(cluster, rng.getrandbits(32), ANY_TIMESTAMP, True),
                JavaWorkload(cluster, rng.getrandbits(32), ANY_TIMESTAMP),
            ]
            with ExitStack() as running:
                for load in loads:
                    running.enter_context(load)
                await_progress(loads)
                for faults in rounds(rng, count, kinds):
                    done.update(faults)
                    go_through(faults, nemesis, rng, streams, loads)
                cluster.start()
                await_progress(loads)
            check(cluster, loads)
    print(f"{count} faults: {dict(done)}")
    logs = "".join(node.log.read_text() for node in cluster.nodes.values())
    snapshots, changes = logs.count("has got a snapshot"), logs.count("the voters are now")
    print(f"{snapshots} snapshots were installed, and the voters changed {changes} times")
    require(snapshots > 0 or not done["long-absence"], "the absent nodes needed no snapshots")


def rounds(rng: random.Random, count: int, kinds: Sequence[str]) -> Iterator[list[str]]:
    """Every kind once, then again in another order, in groups of up to three that come together."""
    faults: list[str] = []
    while len(faults) < count:
        faults += rng.sample(kinds, len(kinds))
    group: list[str] = []
    for kind in faults[:count]:
        clashes = kind in group or (kind in OUTAGES and any(each in OUTAGES for each in group))
        clashes |= {"stall", "kill-all-and-roll-back"} <= {kind, *group}
        if group and (clashes or len(group) == 3 or rng.random() < 0.2):
            yield group
            group = []
        group.append(kind)
    yield group


def go_through(
    faults: list[str],
    nemesis: Nemesis,
    rng: random.Random,
    streams: list[Workload],
    loads: list[Workload],
) -> None:
    """The faults last for a random time, which is not always enough for the nodes to notice."""
    # A loss waits until all are in sync, which a cut would prevent. A stall needs connections.
    for kind in sorted(faults, key=lambda kind: (kind not in LOSSES, kind != "stall")):
        # The time is written as in the nodes' logs.
        print(f"{datetime.now(UTC):%H:%M:%S.%f} {nemesis.strike(kind)}", flush=True)
    time.sleep(rng.uniform(0, 3 * SESSION_SECONDS))
    nemesis.relent(BEARABLE_SYNC)
    # Half of the rounds come while the last is still being made up for.
    is_awaited = rng.random() < 0.5
    # A transaction takes many syncs in a row, so under slow ones only the streams are waited for.
    is_slow = any(kind.startswith("slow") for kind in faults)
    if is_awaited:
        await_progress(streams if is_slow else loads)
    nemesis.end()
    if is_awaited and is_slow:
        await_progress(loads)


def check(cluster: ChiplogCluster, loads: list[Workload]) -> None:
    for load in loads:
        load.check()
        outcomes = Counter(unit.outcome for unit in load.history.units)
        print(f"{load.topic}: {dict(outcomes)}; {len(load.history.seen)} records read live")
    cluster.start()
    cluster.stop()
    require_same_bytes(cluster, [load.topic for load in loads])
    require_no_damage(*cluster.nodes.values())
    for node in cluster.nodes.values():
        require("panicked" not in node.log.read_text(), f"{node.log} shows a panic")


def require_same_bytes(cluster: ChiplogCluster, topics: list[str]) -> None:
    for topic in topics:
        for partition in range(PARTITIONS):
            directories = (node.partition_dir(topic, partition) for node in cluster.nodes.values())
            held = [directory for directory in directories if directory.exists()]
            copies = [b"".join(f.read_bytes() for f in segments.files(d)) for d in held]
            # With a bucket, each replica has kept another share of the end.
            is_tiered, longest = "remote.storage.url" in cluster.settings, max(copies, key=len)
            agree = all(longest.endswith(copy) if is_tiered else longest == copy for copy in copies)
            require(
                len(held) == cluster.REPLICAS and agree,
                f"the replicas of {topic}-{partition} differ",
            )
