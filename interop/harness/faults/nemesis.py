"""The faults that a cluster is put through, and the end of each."""

import math
import random
import shutil
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from harness import replicas
from harness.broker import Broker, Settings
from harness.cluster import ChiplogCluster
from harness.faults.network import Network
from harness.faults.shim import DAY, Shim
from harness.process import wait_until

# These take processes away, so only one of them comes at a time.
OUTAGES = (
    "kill",
    "kill-two",
    "kill-all",
    "stop",
    "pause",
    "wipe",
    "roll-back",
    "kill-all-and-roll-back",
    "other-settings",
    "long-absence",
)
# These can come together with any other.
CONDITIONS = (
    "isolate",
    "cut-one-link",
    "stall",
    "slow-disk",
    "slow-disks",
    "clocks-off-by-seconds",
    "clock-off-by-months",
)
# These wait until all is well. Losing data is safe only while the other disks have all of it.
LOSSES = ("wipe", "roll-back", "kill-all-and-roll-back", "long-absence")

# A cluster that went by any of these would lose records.
ODD_SETTINGS: Settings = {
    "min.insync.replicas": 1,
    "unclean.leader.election.enable": "true",
    "log.retention.ms": 1,
    "log.retention.bytes": 1,
    "log.cleanup.policy": "compact",
    "log.durability": "cached",
}
# Seconds. The longest outlasts a node's wait for an answer, so a retry overtakes what is stalled.
STALLS = (0.3, 1.5, 4, 10)
KEPT_SNAPSHOTS = 3


class Nemesis:
    """Make it before the cluster starts. It has a method for each kind of fault."""

    def __init__(self, cluster: ChiplogCluster, network: Network, rng: random.Random) -> None:
        self._cluster, self._network, self._rng = cluster, network, rng
        self._nodes = list(cluster.nodes.values())
        self._shims = {node: Shim(node) for node in self._nodes}
        self._settings = {node: node.settings for node in self._nodes}
        self._snapshots: dict[Broker, list[Path]] = {node: [] for node in self._nodes}
        self._paused: list[Broker] = []
        self._sync_delays: dict[Broker, float] = {}
        # Each clock's error is the sum of these.
        self._skews = dict.fromkeys(self._nodes, 0.0)
        self._jumps: dict[Broker, int] = {}

    def strike(self, kind: str) -> str:
        """Begins a fault, and says what it did."""
        begin: Callable[[], str] = getattr(self, "_" + kind.replace("-", "_"))
        return f"{kind} {begin()}".rstrip()

    def relent(self, bearable_sync: float) -> None:
        """Leaves only what a cluster must work with: clocks, settings, stalls and such syncs."""
        for node, delay in list(self._sync_delays.items()):
            if delay > bearable_sync:
                self._delay_syncs(node, 0)
        self._network.heal()
        while self._paused:
            self._paused.pop().resume()
        self._cluster.start_nodes()

    def end(self) -> None:
        """Errors of seconds and odd settings stay. Each stall ends in its own time."""
        for node in self._nodes:
            self._delay_syncs(node, 0)
        self._jumps.clear()
        self._set_clocks()

    def _kill(self) -> str:
        (node := self._any()).kill()
        return _name(node)

    def _kill_two(self) -> str:
        nodes = self._rng.sample(self._nodes, 2)
        for node in nodes:
            node.kill()
        return " and ".join(map(_name, nodes))

    def _kill_all(self) -> str:
        self._cluster.kill()
        return ""

    def _stop(self) -> str:
        (node := self._any()).stop()
        return _name(node)

    def _pause(self) -> str:
        (node := self._any()).pause()
        self._paused.append(node)
        self._snapshot(node)
        return _name(node)

    def _wipe(self) -> str:
        self._cluster.start()
        (node := self._any()).kill()
        shutil.rmtree(node.data_dir)
        return _name(node)

    def _roll_back(self) -> str:
        return self._restore(lambda node: node.kill())

    def _kill_all_and_roll_back(self) -> str:
        return self._restore(lambda _: self._cluster.kill())

    def _other_settings(self) -> str:
        names = self._rng.sample(list(ODD_SETTINGS), self._rng.randint(1, 3))
        node = self._any()
        node.stop()
        node.settings = {**self._settings[node], **{name: ODD_SETTINGS[name] for name in names}}
        return f"{_name(node)}: {', '.join(names)}"

    def _long_absence(self) -> str:
        """A voter is gone until it needs a snapshot, and any observer has taken its vote."""
        self._cluster.start()
        id_ = self._rng.choice(sorted(voters := self._cluster.voters()))
        self._cluster.nodes[id_].kill()
        replicas.outgrow_the_metadata_log(next(node for node in self._nodes if node.is_running))
        if len(voters) < len(self._nodes):
            wait_until(lambda: self._cluster.voters() - voters, f"node {id_} has lost its vote")
        return f"node {id_}"

    def _isolate(self) -> str:
        one, *others = self._rng.sample(list(self._cluster.nodes), len(self._nodes))
        self._network.cut(one, others)
        return f"node {one}"

    def _cut_one_link(self) -> str:
        one, other = self._rng.sample(list(self._cluster.nodes), 2)
        self._network.cut(one, [other])
        return f"nodes {one} and {other}"

    def _stall(self) -> str:
        # How many links there are depends on timing, and must not change the later faults.
        seconds, chooser = self._rng.choice(STALLS), random.Random(self._rng.random())
        links = self._network.stall(lambda _: chooser.random() < 0.5)
        delivery = threading.Timer(seconds, self._network.deliver, [links])
        delivery.daemon = True
        delivery.start()
        return f"{len(links)} connections for {seconds} s"

    def _slow_disk(self) -> str:
        node, delay = self._any(), self._sync_delay()
        self._delay_syncs(node, delay)
        return f"{_name(node)}: {delay * 1000:.0f} ms"

    def _slow_disks(self) -> str:
        delay = self._sync_delay()
        for node in self._nodes:
            self._delay_syncs(node, delay)
        return f"{delay * 1000:.0f} ms"

    def _clocks_off_by_seconds(self) -> str:
        for node in self._nodes:
            self._skews[node] = self._rng.uniform(-60, 60)
        self._set_clocks()
        return ", ".join(f"{skew:+.0f} s" for skew in self._skews.values())

    def _clock_off_by_months(self) -> str:
        """Only one, since the majority's clock decides what is old."""
        node, days = self._any(), self._rng.choice((-30, 30)) * self._rng.randint(1, 12)
        self._jumps = {node: days * DAY}
        self._set_clocks()
        return f"{_name(node)}: {days:+} days"

    def _restore(self, kill: Callable[[Broker], None]) -> str:
        """To a state of this run, or to any that is kept: also from before a start or a wipe."""
        node = self._any()
        if self._rng.random() < 0.5 or not self._snapshots[node]:
            node.pause()
            snapshot = self._snapshot(node)
            node.resume()
            # Meanwhile it acknowledges more.
            time.sleep(self._rng.uniform(0.2, 1))
        else:
            snapshot = self._rng.choice(self._snapshots[node])
        self._cluster.start()
        kill(node)
        node.restore_disk(snapshot)
        return f"{_name(node)} to {snapshot.name}"

    def _snapshot(self, node: Broker) -> Path:
        kept = self._snapshots[node]
        if len(kept) == KEPT_SNAPSHOTS:
            shutil.rmtree(kept.pop(self._rng.randrange(KEPT_SNAPSHOTS)))
        kept.append(node.home / f"snapshot-{datetime.now(UTC):%H:%M:%S.%f}")
        node.copy_disk(kept[-1])
        return kept[-1]

    def _sync_delay(self) -> float:
        """From 1 ms to 2 s. Each order of magnitude is as likely as another."""
        return math.exp(self._rng.uniform(math.log(0.001), math.log(2)))

    def _delay_syncs(self, node: Broker, seconds: float) -> None:
        self._sync_delays[node] = seconds
        self._shims[node].delay_syncs(seconds)

    def _set_clocks(self) -> None:
        for node, shim in self._shims.items():
            shim.shift_clock(self._skews[node] + self._jumps.get(node, 0))

    def _any(self) -> Broker:
        return self._rng.choice(self._nodes)


def _name(node: Broker) -> str:
    return f"node {node.settings['node.id']}"
