"""Brokers that act as one. There are three unless a size is given."""

import json
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any, ClassVar

from harness.broker import Broker, Settings
from harness.chiplog import Chiplog, binary
from harness.kafka import Kafka, new_cluster_id
from harness.ports import free_addresses
from harness.process import PATIENCE, Command, run

IDS = (1, 2, 3)


class Cluster(Broker):
    """Its address, directory and log are those of the first node."""

    REPLICAS = 3

    def __init__(
        self, home: Path, settings: Settings | None = None, wrapper: Command = (), size: int = 3
    ) -> None:
        super().__init__(home / "1", settings, wrapper)
        ids, addresses = range(1, size + 1), free_addresses(3 * size)
        clients, peers, spare = (dict(zip(ids, addresses[n::3], strict=True)) for n in range(3))
        self.peers, self.spare_addresses = peers, spare
        self.nodes = {id_: self._node(home / str(id_), id_, clients[id_]) for id_ in ids}
        self.address, self.bootstrap = clients[1], ",".join(clients.values())

    def _node(self, home: Path, id_: int, address: str) -> Broker:
        raise NotImplementedError

    def _prepare(self) -> Command:
        raise NotImplementedError

    def _learn_address(self, patience: float) -> None:
        raise NotImplementedError

    def start(self, patience: float = PATIENCE) -> None:
        """Starts the nodes that are not running, and waits until every replica is in sync."""
        self.start_nodes(patience)
        self.command("status", f"--wait={patience}s")

    def start_nodes(self, patience: float = PATIENCE) -> None:
        stopped = [node for node in self.nodes.values() if not node.is_running]
        try:
            for node in stopped:
                node.launch()
            for node in stopped:
                node.await_start(patience)
        except BaseException:
            self.__exit__()
            raise

    def stop(self, patience: float = PATIENCE) -> None:
        for node in self._running():
            node.process.send_signal(signal.SIGTERM)
        for node in self._running():
            node.stop(patience)

    def kill(self) -> None:
        for node in self._running():
            node.process.kill()
        for node in self._running():
            node.kill()

    def wipe(self, id_: int) -> None:
        shutil.rmtree(self.nodes[id_].data_dir)

    def command(self, *arguments: str) -> Any:
        """The last line of what `chiplog cluster` prints, which works against Kafka too."""
        printed = run([binary(), "cluster", *arguments, "--json", "--bootstrap", self.bootstrap])
        return json.loads(printed.stdout.splitlines()[-1])

    def voters(self) -> set[int]:
        """As the controller has them."""
        command: Command = [binary(), "cluster", "status", "--json", "--bootstrap", self.bootstrap]
        # It fails while a node is down, and prints the status all the same.
        printed = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False).stdout
        nodes = json.loads(printed)["nodes"] if printed else []
        return {node["node"] for node in nodes if node["voter"]}

    @property
    def data_dirs(self) -> list[Path]:
        return [path for node in self.nodes.values() for path in node.data_dirs]

    @property
    def addresses(self) -> dict[int, str]:
        return {id_: node.address for id_, node in self.nodes.items()}

    @property
    def pids(self) -> list[int]:
        return [node.process.pid for node in self._running()]

    @property
    def process(self) -> subprocess.Popen[bytes]:
        return self.nodes[1].process

    def __exit__(self, *_: object) -> None:
        for node in self.nodes.values():
            node.__exit__()

    def _running(self) -> list[Broker]:
        return [node for node in self.nodes.values() if node.is_running]


class ChiplogCluster(Cluster):
    SEGMENT_BYTES = Chiplog.SEGMENT_BYTES
    SYNCED: ClassVar[Settings] = Chiplog.SYNCED
    CACHED: ClassVar[Settings] = Chiplog.CACHED
    PROMPT_UNLINK: ClassVar[Settings] = Chiplog.PROMPT_UNLINK

    def _node(self, home: Path, id_: int, address: str) -> Broker:
        listed = ",".join(f"{other}={peer}" for other, peer in self.peers.items())
        own: Settings = {"node.id": id_, "cluster": listed, "group.initial.rebalance.delay.ms": 0}
        node = Chiplog(home, {**own, **self.settings}, self.wrapper)
        node.address = address
        return node


class KafkaCluster(Cluster):
    SEGMENT_BYTES = Kafka.SEGMENT_BYTES
    SYNCED: ClassVar[Settings] = Kafka.SYNCED
    CACHED: ClassVar[Settings] = Kafka.CACHED
    PROMPT_UNLINK: ClassVar[Settings] = Kafka.PROMPT_UNLINK
    PROMPT_CLEANING: ClassVar[Settings] = Kafka.PROMPT_CLEANING

    def __init__(self, home: Path, settings: Settings | None = None, wrapper: Command = ()) -> None:
        self._id = new_cluster_id()
        super().__init__(home, settings, wrapper)

    def _node(self, home: Path, id_: int, address: str) -> Broker:
        own: Settings = {
            "node.id": id_,
            "controller.quorum.voters": ",".join(f"{n}@{peer}" for n, peer in self.peers.items()),
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
        }
        node = Kafka(home, {**own, **self.settings}, self.wrapper)
        node.listeners, node.format_with = (address, self.peers[id_]), self._id
        return node
