"""A distributed Kafka Connect worker, which keeps its state in the broker and is run by REST."""

import http.client
import json
import subprocess
from pathlib import Path
from typing import Any, Self

from harness import topics
from harness.broker import Broker, Settings
from harness.java import java
from harness.paths import CONNECT_JARS
from harness.ports import free_addresses
from harness.process import PATIENCE, wait_until

_TEXT = "org.apache.kafka.connect.storage.StringConverter"


class Worker:
    """As a context manager it starts on entry and is killed on exit."""

    def __init__(self, broker: Broker, home: Path) -> None:
        self.group = topics.unused_name()
        self._port = int(free_addresses(1)[0].split(":")[1])
        self._properties = home / "worker.properties"
        settings = self._config(broker).items()
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in settings))

    def __enter__(self) -> Self:
        program = java("org.apache.kafka.connect.cli.ConnectDistributed", jars=CONNECT_JARS)
        self._process = subprocess.Popen([*program, self._properties])
        try:
            wait_until(self._healthy, "the worker is healthy")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait(PATIENCE)

    def call(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self._request(method, path, body)
        if status >= 300:
            raise RuntimeError(f"{method} {path} was answered with {status}: {answer!r}")
        return json.loads(answer or "null")

    def _healthy(self) -> bool:
        if (status := self._process.poll()) is not None:
            raise RuntimeError(f"the worker exited with {status}")
        try:
            return self._request("GET", "/health", None)[0] == 200
        except ConnectionError:
            return False

    def _request(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)
        try:
            content = None if body is None else json.dumps(body)
            connection.request(method, path, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _config(self, broker: Broker) -> Settings:
        stores = ("config", "offset", "status")
        return {
            "bootstrap.servers": broker.address,
            "group.id": self.group,
            "listeners": f"http://127.0.0.1:{self._port}",
            "key.converter": _TEXT,
            "value.converter": _TEXT,
            # Sources and the worker's own configuration are then written in transactions.
            "exactly.once.source.support": "enabled",
            # The default also scans every class of every jar.
            "plugin.discovery": "service_load",
            **{f"{store}.storage.topic": f"{self.group}-{store}" for store in stores},
            **{f"{store}.storage.replication.factor": 1 for store in stores},
        }
