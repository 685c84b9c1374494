"""A broker's console as programs use it: its JSON and its metrics."""

import http.client
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from typing import Any

from harness.process import PATIENCE


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Message
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


@dataclass(frozen=True)
class Console:
    url: str
    # Sent with each request.
    headers: Mapping[str, str] | None = None
    tls: ssl.SSLContext | None = None

    def ask(self, path: str, body: object = None, method: str = "") -> Answer:
        """A GET, or with a body a POST."""
        host = self.url.split("://")[1]
        connection = (
            http.client.HTTPSConnection(host, timeout=PATIENCE, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(host, timeout=PATIENCE)
        )
        sent = None if body is None else json.dumps(body)
        headers = {"Content-Type": "application/json", **(self.headers or {})}
        try:
            connection.request(method or ("POST" if sent else "GET"), path, sent, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def api(self, path: str, body: object = None) -> Any:
        return json.loads(self._text(f"/api/v1{path}", body))

    def metrics(self) -> dict[str, float]:
        """By name and labels, less the prefix."""
        lines = self._text("/metrics").splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("chiplog_"): float(value) for name, value in samples}

    def _text(self, path: str, body: object = None) -> str:
        answer = self.ask(path, body)
        if answer.status != http.client.OK:
            raise ConnectionError(f"{path} was answered with {answer.status}: {answer.text}")
        return answer.text
