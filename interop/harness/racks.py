"""A cluster whose nodes are in racks."""

from collections.abc import Sequence
from pathlib import Path

from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.process import PATIENCE, wait_until


class RackedCluster(ChiplogCluster):
    """`racks` has the rack of each node, from node 1 on."""

    def __init__(
        self, home: Path, settings: Settings | None = None, racks: Sequence[str] = "aabbcc"
    ) -> None:
        self.racks = dict(enumerate(racks, 1))
        super().__init__(home, settings, size=len(racks))

    def _node(self, home: Path, id_: int, address: str) -> Broker:
        node = super()._node(home, id_, address)
        node.settings = {**node.settings, "broker.rack": self.racks[id_]}
        return node

    def console(self, id_: int) -> Console:
        node = self.nodes[id_]
        assert isinstance(node, Chiplog)
        return Console(node.console)

    def warnings(self) -> list[str]:
        """Those of `chiplog cluster status`, once every replica is in sync."""
        return list(self.command("status", f"--wait={PATIENCE}s")["warnings"])

    def await_no_warning(self) -> None:
        """The votes are spread over the racks only after the nodes have joined."""
        wait_until(lambda: not self.warnings(), "the cluster has no warning")

    def kill_controllers_rack(self) -> None:
        """All of its nodes get the signal before any is waited for."""
        rack = self.racks[self.command("status")["controller"]]
        victims = [node for id_, node in self.nodes.items() if self.racks[id_] == rack]
        for node in victims:
            node.process.kill()
        for node in victims:
            node.kill()
