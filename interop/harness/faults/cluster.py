"""Three nodes go through kills, pauses, network splits and wiped disks under real clients."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from harness import segments
from harness.cluster import IDS, ChiplogCluster
from harness.faults.checks import require, require_no_damage
from harness.faults.clients import PARTITIONS, Workload
from harness.faults.network import Network

SESSION_SECONDS = 1
SETTINGS = {
    "broker.session.timeout.ms": 1000 * SESSION_SECONDS,
    "replica.lag.time.max.ms": 2000 * SESSION_SECONDS,
    "leader.imbalance.check.interval.seconds": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
}
KINDS = ("kill", "kill two", "kill all", "stop", "pause", "isolate", "cut one link", "wipe")


def run(home: Path, rng: random.Random, rounds: int) -> None:
    cluster, done = ChiplogCluster(home, SETTINGS), Counter[str]()
    with Network(cluster) as network, cluster:
        loads = [
            Workload(cluster, rng.getrandbits(32), config, transactional)
            for config, transactional in (({}, False), (cluster.CACHED, False), ({}, True))
        ]
        with ExitStack() as running:
            for load in loads:
                running.enter_context(load)
            kinds: list[str] = []
            for _ in range(rounds):
                kinds = kinds or rng.sample(KINDS, len(KINDS))
                done[kind := kinds.pop()] += 1
                strike(kind, cluster, network, rng)
                # Half of the faults come while the last is still being made up for.
                for load in loads if rng.random() < 0.5 else []:
                    load.await_progress()
            cluster.start()
            for load in loads:
                load.await_progress()
        for load in loads:
            load.check()
            outcomes = Counter(unit.outcome for unit in load.history.units)
            print(f"{load.topic}: {dict(outcomes)}; {len(load.history.seen)} records read live")
        cluster.start()
        cluster.stop()
        require_same_bytes(cluster, [load.topic for load in loads])
        for node in cluster.nodes.values():
            require_no_damage(node)
            require("panicked" not in node.log.read_text(), f"{node.log} shows a panic")
    print(f"{rounds} faults: {dict(done)}")


def strike(kind: str, cluster: ChiplogCluster, network: Network, rng: random.Random) -> None:
    """The fault lasts for a random time, which is not always enough for the others to notice."""
    one, other, third = rng.sample(IDS, len(IDS))
    node = cluster.nodes[one]
    if kind == "wipe":
        # Losing a disk is safe only while other disks have everything.
        cluster.start()
    if kind in ("kill", "kill two", "wipe"):
        node.kill()
    if kind == "kill two":
        cluster.nodes[other].kill()
    elif kind == "wipe":
        cluster.wipe(one)
    elif kind == "kill all":
        cluster.kill()
    elif kind == "stop":
        node.stop()
    elif kind == "pause":
        node.process.send_signal(signal.SIGSTOP)
    elif kind in ("isolate", "cut one link"):
        network.cut(one, (other, third) if kind == "isolate" else (other,))
    time.sleep(rng.uniform(0, 3 * SESSION_SECONDS))
    network.heal()
    if kind == "pause":
        node.process.send_signal(signal.SIGCONT)
    cluster.start_nodes()


def require_same_bytes(cluster: ChiplogCluster, topics: list[str]) -> None:
    for topic in topics:
        for partition in range(PARTITIONS):
            directories = (node.partition_dir(topic, partition) for node in cluster.nodes.values())
            copies = {b"".join(f.read_bytes() for f in segments.files(d)) for d in directories}
            require(len(copies) == 1, f"the replicas of {topic}-{partition} differ")
