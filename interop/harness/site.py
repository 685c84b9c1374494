"""A console to test: that of one open broker, or that of a cluster's node which needs a login."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from playwright.sync_api import Page

from harness import topics
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.clients.cli import chiplog
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.process import PATIENCE

KINDS = ("one node", "three nodes and a login")
PASSWORD = "secret"
GUARDED: Settings = {
    "cluster.secret": "shared",
    "listeners": "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0",
    "authorizer.class.name": "StandardAuthorizer",
    "super.users": "User:ANONYMOUS;User:admin",
}


@dataclass(frozen=True)
class Site:
    broker: Broker
    # The node that serves the console, and those that get the partitions. In a cluster they differ.
    front: Chiplog
    holders: Mapping[int, Broker]

    def topic(self, partitions: int = 1, config: Settings | None = None, name: str = "") -> str:
        name, ids = name or topics.unused_name(), list(self.holders)
        strings = {key: str(value) for key, value in {"retention.ms": -1, **(config or {})}.items()}
        placed = [[ids[index % len(ids)]] for index in range(partitions)]
        new = NewTopic(name, partitions, replica_assignment=placed, config=strings)
        with AdminClient({"bootstrap.servers": self.broker.address, "log_level": 5}) as admin:
            admin.create_topics([new])[name].result(PATIENCE)
        topics.wait_until_served(self.broker, name, partitions)
        return name

    def produce(self, topic: str, records: Iterable[Mapping[str, object]], *flags: str) -> None:
        """Each is a line for `chiplog produce`, and goes to partition 0 unless it names another."""
        lines = "".join(json.dumps({"partition": 0, **record}) + "\n" for record in records)
        self.run("produce", topic, "--format=json", "--keep-partitions", *flags, stdin=lines)

    def run(self, *arguments: str, stdin: str = "") -> bytes:
        return chiplog(*arguments, "-b", self.broker.address, stdin=stdin.encode())

    @property
    def holder(self) -> Broker:
        """The node that has partition 0 of each topic."""
        return next(iter(self.holders.values()))

    @property
    def console(self) -> Console:
        """Its API, for the administrator."""
        login = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
        is_open = self.front is self.broker
        return Console(self.front.console, {} if is_open else {"Authorization": f"Basic {login}"})

    def visit(self, page: Page, path: str, user: str = "admin") -> None:
        """Logs in if it has to."""
        page.goto(f"{self.front.console}/#/{path}")
        heading = page.locator("h1")
        if heading.text_content() == "Log in":
            page.get_by_label("User").fill(user)
            page.get_by_label("Password").fill(PASSWORD)
            page.keyboard.press("Enter")
            heading.filter(has_not_text="Log in").wait_for()


@contextmanager
def running(kind: str, home: Path) -> Iterator[Site]:
    if kind == KINDS[0]:
        with Chiplog(home, Chiplog.PROMPT_CLEANING) as single:
            yield Site(single, single, {1: single})
        return
    with ChiplogCluster(home, {**Chiplog.PROMPT_CLEANING, **GUARDED}) as cluster:
        front, *holders = cluster.nodes.items()
        assert isinstance(front[1], Chiplog)
        site = Site(cluster, front[1], dict(holders))
        for user in ("admin", "ada"):
            site.run("user", "set", user, stdin=PASSWORD)
        yield site
