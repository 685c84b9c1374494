"""Clients in other languages, each driven by a small program in `drivers/`.

    PROGRAM produce ADDRESS TOPIC CODEC    sends the records on stdin
    PROGRAM consume ADDRESS TOPIC          prints partition 0 from its start to its end
    PROGRAM member ADDRESS TOPIC GROUP     prints values as text, in a group (not Java)
    PROGRAM session ADDRESS                runs transactions, as `session.py` describes

A record is one line of fields between commas: key, value, then each header's name and value.
A field is its bytes in hex, or `-` for null.
"""

from collections.abc import Iterable

from harness.clients.base import Client, Record
from harness.clients.session import DriverSession, Session
from harness.java import java
from harness.paths import GO_DRIVER, NODE_DRIVER
from harness.process import Command, run

_NULL = "-"


class Driver(Client):
    def __init__(self, program: Command) -> None:
        self._program = program

    def produce(self, address: str, topic: str, records: Iterable[Record], codec: str) -> None:
        lines = "".join(_format(record) + "\n" for record in records)
        run([*self._program, "produce", address, topic, codec], lines.encode())

    def consume(self, address: str, topic: str) -> list[Record]:
        lines = run([*self._program, "consume", address, topic]).stdout.decode().splitlines()
        return [_parse(line) for line in lines]

    def session(self, address: str) -> Session:
        return DriverSession(self._program, address)


JAVA = Driver(java("Driver"))
FRANZ_GO = Driver([GO_DRIVER, "franz-go"])
SARAMA = Driver([GO_DRIVER, "sarama"])
KAFKAJS = Driver(["node", NODE_DRIVER])


def _format(record: Record) -> str:
    fields = [record.key, record.value]
    for name, value in record.headers:
        fields += [name.encode(), value]
    return ",".join(_NULL if field is None else field.hex() for field in fields)


def _parse(line: str) -> Record:
    key, value, *rest = line.split(",")
    names = (bytes.fromhex(name).decode() for name in rest[::2])
    headers = zip(names, map(_parse_field, rest[1::2]), strict=True)
    return Record(_parse_field(key), _parse_field(value), tuple(headers))


def _parse_field(text: str) -> bytes | None:
    return None if text == _NULL else bytes.fromhex(text)
