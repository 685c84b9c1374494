"""Kafka's own decoders for the records in its internal topics."""

import json
import re
from typing import Any, NamedTuple

from harness.broker import Broker
from harness.java import kafka_tool
from harness.process import run

_OPTIONS = {
    "__consumer_offsets": "--offsets-decoder",
    "__transaction_state": "--transaction-log-decoder",
}
_RECORD = re.compile(r"\| offset: .* headerKeys: \[\] key: (\{.*?\}) payload: (\{.*\}|<DELETE>)")


class Decoded(NamedTuple):
    """Fields go by their names in Kafka's schemas. A tombstone has no value."""

    type: int
    key: dict[str, Any]
    value: dict[str, Any] | None


def decode(broker: Broker, topic: str) -> list[Decoded]:
    """Every record but transaction markers. One that the decoder cannot read is an error."""
    files = ",".join(map(str, sorted(broker.data_dir.glob(f"{topic}-*/*.log"))))
    dump = run([*kafka_tool("DumpLogSegments"), _OPTIONS[topic], "--files", files])
    if dump.stderr:
        raise ValueError(f"the decoder complained: {dump.stderr.decode()[:2000]}")
    lines = dump.stdout.decode().splitlines()
    return [_parse(line) for line in lines if line.startswith("|") and "endTxnMarker" not in line]


def _parse(line: str) -> Decoded:
    if (match := _RECORD.fullmatch(line)) is None:
        raise ValueError(f"the decoder printed {line}")
    key = json.loads(match[1])
    value = None if match[2] == "<DELETE>" else json.loads(match[2])["data"]
    return Decoded(int(key["type"]), key["data"], value)
