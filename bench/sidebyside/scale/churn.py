"""The memory that stays after very many topics or groups have come and gone."""

import struct
import time
from collections.abc import Callable

from harness import calls, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.process import wait_until
from sidebyside import proc
from sidebyside.scale import wide
from sidebyside.trial import Benchmark, Figures, in_one_turn
from sidebyside.workloads import MIB, LostDataError

AT_ONCE = 500
# Longer than it takes a checkpoint to come, and the directories of deleted topics to go.
SETTLE_SECONDS = 130
_OFFSET_COMMIT, _DELETE_GROUPS = 8, 42

Step = Callable[[wire.Connection, list[str]], None]


def benchmark(mib: int) -> Benchmark:
    counts = {"topics": wide.scaled(30_000, mib), "groups": wide.scaled(20_000, mib)}

    def measure(broker: Broker) -> Figures:
        topic, figures = topics.create(broker), Figures()
        steps: dict[str, tuple[Step, Step]] = {
            "topics": (lambda to, names: wide.create(to, names, 1, 1), wide.delete),
            "groups": (lambda to, names: _commit(to, names, topic), _delete_groups),
        }
        for kind, (make, remove) in steps.items():
            # A few first, so that threads, buffers and internal topics are there.
            for count in (min(AT_ONCE, counts[kind]), counts[kind]):
                before, names = _mib(broker), [f"{kind}-{count}-{n}" for n in range(count)]
                _in_turns(broker, make, names)
                figures[f"{kind}: all made, MiB more"] = _mib(broker) - before
                _in_turns(broker, remove, names)
            time.sleep(SETTLE_SECONDS)
            figures[f"{kind}: all removed, MiB more"] = _mib(broker) - before
        return figures

    title = f"{counts['topics']:,} topics and {counts['groups']:,} groups are made and removed"
    return Benchmark(title, counts, {"chiplog": Chiplog}, in_one_turn(measure), True)


def _mib(broker: Broker) -> float:
    return proc.resident_bytes(broker.process.pid) / MIB


def _in_turns(broker: Broker, step: Step, names: list[str]) -> None:
    with wire.Connection(broker.address) as connection:
        for start in range(0, len(names), AT_ONCE):
            step(connection, names[start : start + AT_ONCE])


def _commit(connection: wire.Connection, groups: list[str], topic: str) -> None:
    def request(group: str) -> bytes:
        no_member = struct.pack(">i", -1) + wire.string("") + struct.pack(">q", -1)
        offset = struct.pack(">iq", 0, 0) + wire.string("")
        return wire.frame(
            _OFFSET_COMMIT, 2, wire.string(group) + no_member + wire.one_topic(topic, [offset])
        )

    def are_committed() -> bool:
        connection.call(wire.frame(calls.FIND_COORDINATOR, 0, wire.string(groups[0])))
        return all(r.body[-2:] == b"\0\0" for r in list(connection.pipeline(map(request, groups))))

    wait_until(are_committed, "the offsets are committed")


def _delete_groups(connection: wire.Connection, groups: list[str]) -> None:
    body = connection.call(wire.frame(_DELETE_GROUPS, 0, wide.array(map(wire.string, groups)))).body
    if any(wire.string(group) + b"\0\0" not in body for group in groups):
        raise LostDataError("a group was not deleted")
