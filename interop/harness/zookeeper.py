"""An old Kafka, with the ZooKeeper that it needs."""

import subprocess
from typing import Self

from harness.java import java
from harness.kafka import Kafka
from harness.process import PATIENCE, Command


class KafkaOnZooKeeper(Kafka):
    """Use it only in `with`. ZooKeeper listens where a controller would."""

    def __enter__(self) -> Self:
        host, port = self.listeners[1].split(":")
        config = self.home / "zookeeper.properties"
        config.write_text(
            f"dataDir={self.home}/zookeeper\nclientPortAddress={host}\nclientPort={port}\n"
            "admin.enableServer=false\n"
        )
        server = java("org.apache.zookeeper.server.ZooKeeperServerMain", jars=self.jars)
        self._zookeeper = subprocess.Popen([*server, config])
        try:
            return super().__enter__()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._zookeeper.kill()
        self._zookeeper.wait(PATIENCE)

    def _prepare(self) -> Command:
        # That needs no formatting.
        self.data_dir.mkdir(exist_ok=True)
        return super()._prepare()

    def _roles(self) -> dict[str, str | int]:
        broker, zookeeper = self.listeners
        return {
            "broker.id": 1,
            "listeners": f"PLAINTEXT://{broker}",
            "zookeeper.connect": zookeeper,
        }
