"""`chiplog mirror`, as an operator runs it."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any

from harness.broker import Broker
from harness.chiplog import binary
from harness.clients.cli import chiplog_json
from harness.process import PATIENCE, Command, wait_until


@dataclass(frozen=True)
class Mirror:
    """One that copies into `target`."""

    target: Broker
    name: str = "move"

    def start(self, source: str, *options: str) -> Any:
        return self.command("start", "--from", source, *options)

    def catch_up(self, patience: float = PATIENCE) -> None:
        self.command("status", f"--wait={patience}s")

    def promote(self, *options: str) -> Any:
        return self.command("promote", "--yes", *options)

    def command(self, verb: str, *options: str) -> Any:
        return chiplog_json(*self._arguments(verb), *options)[-1]

    def status(self) -> Any:
        """Whether or not it has caught up."""
        command: Command = [binary(), *self._arguments("status"), "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)

    def stopped(self) -> dict[str, str]:
        """The topics that have a stopped partition, each with the reason."""
        partitions = ((t["topic"], p) for t in self.status()["topics"] for p in t["partitions"])
        return {topic: it["trouble"] for topic, it in partitions if it["stopped"]}

    def await_stop(self, topic: str) -> str:
        wait_until(lambda: topic in self.stopped(), f"the mirror has stopped copying {topic}")
        return self.stopped()[topic]

    def _arguments(self, verb: str) -> list[str]:
        running = getattr(self.target, "nodes", {1: self.target}).values()
        bootstrap = ",".join(node.address for node in running if node.is_running)
        return ["mirror", verb, self.name, "--bootstrap", bootstrap]
