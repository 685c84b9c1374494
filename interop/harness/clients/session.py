"""Transactions through any client, one step at a time.

A driver's `session` command takes one step a line, in words between spaces:

    begin PRODUCER TRANSACTIONAL_ID
    send PRODUCER TOPIC PARTITION VALUE
    end PRODUCER commit|abort
    copy GROUP SOURCE SINK COUNT commit|abort
    read TOPIC read_committed|read_uncommitted LAST

It answers each with a line: `ok` and any values, or `error` and what the client said.
"""

import subprocess
from abc import ABC, abstractmethod
from typing import Literal, Self

from harness.process import PATIENCE, Command

Outcome = Literal["commit", "abort"]
Isolation = Literal["read_committed", "read_uncommitted"]


class StepError(Exception):
    """The client reported a failure. The message is in its own words."""


class Session(ABC):
    """Producers that go by names, and last until `with` is left. Values are single words."""

    @abstractmethod
    def begin(self, producer: str, transactional_id: str) -> None:
        """A new name makes a new producer, which fences any other with that id."""

    @abstractmethod
    def send(self, producer: str, topic: str, partition: int, value: str) -> None:
        """Returns once the record is acknowledged."""

    @abstractmethod
    def end(self, producer: str, outcome: Outcome) -> None: ...

    @abstractmethod
    def copy(self, group: str, source: str, sink: str, count: int, outcome: Outcome) -> None:
        """Joins `group`, and writes its next `count` values to `sink` in upper case.

        One transaction, whose id is the group's name, holds the values and the group's offset.
        Both topics have one partition.
        """

    @abstractmethod
    def read(self, topic: str, isolation: Isolation, last: str) -> list[str]:
        """The values of partition 0 from its start, as soon as `last` is among them."""

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    def __enter__(self) -> Self:
        return self


class DriverSession(Session):
    def __init__(self, program: Command, address: str) -> None:
        self._process = subprocess.Popen(
            [*program, "session", address], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def begin(self, producer: str, transactional_id: str) -> None:
        self._step("begin", producer, transactional_id)

    def send(self, producer: str, topic: str, partition: int, value: str) -> None:
        self._step("send", producer, topic, partition, value)

    def end(self, producer: str, outcome: Outcome) -> None:
        self._step("end", producer, outcome)

    def copy(self, group: str, source: str, sink: str, count: int, outcome: Outcome) -> None:
        self._step("copy", group, source, sink, count, outcome)

    def read(self, topic: str, isolation: Isolation, last: str) -> list[str]:
        return self._step("read", topic, isolation, last)

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate(timeout=PATIENCE)

    def _step(self, *words: str | int) -> list[str]:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin is not None
        assert stdout is not None
        print(*words, file=stdin, flush=True)
        match stdout.readline().split():
            case ["ok", *values]:
                return values
            case ["error", *message]:
                raise StepError(" ".join(message))
            case other:
                raise RuntimeError(f"the driver answered {words} with {other or 'its exit'}")
