"""Clusters with very many partitions, and with many nodes."""

import random
import time
from statistics import median

from harness import replicas
from harness.broker import Broker, Settings
from harness.cluster import ChiplogCluster, Cluster
from harness.process import wait_until
from sidebyside import proc
from sidebyside.scale import wide
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

SAMPLE = 1000
IDLE_SECONDS = 30


def failover_benchmark(mib: int) -> Benchmark:
    count = wide.scaled(30_000, mib)

    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        places = wide.create_many(cluster, count)
        wide.write(cluster, cluster, places)
        cluster.stop(wide.LONG)
        cluster.start(wide.LONG)
        figures: Figures = {}
        for kills_controller in (False, True):
            name = "the controller" if kills_controller else "another node"
            for figure, value in _failover(cluster, places, kills_controller).items():
                figures[f"{name} is killed: {figure}"] = value
        return figures

    title = f"Three nodes with {count:,} partitions of three replicas"
    return Benchmark(
        title, {"partitions": count}, {"chiplog": ChiplogCluster}, in_one_turn(measure), True
    )


def _failover(cluster: Cluster, places: list[wide.Place], kills_controller: bool) -> Figures:
    cluster.command("rebalance")
    controller, before = cluster.command("status")["controller"], wide.leaders(cluster, places)
    victim = controller if kills_controller else controller % 3 + 1
    witness = cluster.nodes[victim % 3 + 1]
    led = [place for place in places if before[place] == victim]
    if not led:
        raise LostDataError(f"node {victim} leads nothing")
    sample = random.Random(1).sample(led, min(SAMPLE, len(led)))
    began = time.perf_counter()
    cluster.nodes[victim].kill()
    wide.write(cluster, witness, sample)
    figures = {"writes resume, s": time.perf_counter() - began}
    wide.write(cluster, witness, places)
    after = wide.leaders(witness, places)
    figures["needless elections"] = sum(before[p] not in (victim, after[p]) for p in places)
    began = time.perf_counter()
    cluster.start(wide.LONG)
    return figures | {"back in sync, s": time.perf_counter() - began}


def most_benchmark(mib: int) -> Benchmark:
    count = wide.scaled(200_000, mib)

    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        began = time.perf_counter()
        places = wide.create_many(cluster, count)
        sample = random.Random(1).sample(places, min(SAMPLE, count))
        before = wide.write(cluster, cluster, sample)
        figures = {"create, and write to the sample, s": time.perf_counter() - began}
        figures["memory of a node, MiB"] = max(map(proc.resident_bytes, cluster.pids)) / MIB
        began = time.perf_counter()
        cluster.stop(wide.LONG)
        figures["stop, s"], began = time.perf_counter() - began, time.perf_counter()
        cluster.start_nodes(wide.LONG)
        after = wide.write(cluster, cluster, sample)
        if any(after[place] <= before[place] for place in sample):
            raise LostDataError("a record was lost in the restart")
        return figures | {"start, and write to the sample, s": time.perf_counter() - began}

    title = f"Three nodes with {count:,} partitions of three replicas, and default limits"
    return Benchmark(
        title, {"partitions": count}, {"chiplog": ChiplogCluster}, in_one_turn(measure), True
    )


def nodes_benchmark(mib: int) -> Benchmark:
    size = max(6, wide.scaled(30, mib))

    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        places = wide.create_many(cluster, 10 * size)
        wide.write(cluster, cluster, places)
        time.sleep(IDLE_SECONDS)
        shares = proc.idle_shares(cluster.pids, IDLE_SECONDS)
        voters = cluster.voters()
        victim = max(voters)
        began = time.perf_counter()
        cluster.nodes[victim].kill()
        wait_until(lambda: len(cluster.voters() - {victim}) == len(voters), "an observer votes")
        seconds = time.perf_counter() - began
        wide.write(cluster, cluster, places)
        if victim in replicas.view(cluster, places[0][0]).live:
            raise LostDataError(f"node {victim} is not fenced")
        return {
            "idle, the median node, % of a core": median(shares),
            "idle, the second busiest node, % of a core": sorted(shares)[-2],
            "idle, the busiest node, % of a core": max(shares),
            "voters": len(voters),
            "a lost voter is replaced, s": seconds,
        }

    kafkas_session: Settings = {"broker.session.timeout.ms": 9000}
    contenders: dict[str, Contender] = {
        "chiplog": lambda home: ChiplogCluster(home, size=size),
        "with Kafka's session of 9 s": lambda home: ChiplogCluster(home, kafkas_session, size=size),
    }
    return Benchmark(f"{size} nodes", {"nodes": size}, contenders, in_one_turn(measure), True)
