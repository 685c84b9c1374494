"""How a run fails."""

from harness import damage
from harness.broker import Broker


class BrokenPromiseError(Exception):
    """The broker lost, invented or refused something."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise BrokenPromiseError(otherwise)


def require_no_damage(*brokers: Broker) -> None:
    """They must not be running. Some of them may have left all of their records to a bucket."""
    verdicts = [damage.verify(broker.data_dir) for broker in brokers]
    faults = [fault["message"] for verdict in verdicts for fault in verdict.faults]
    require(not faults, f"verify found {faults}")
    require(any(verdict.batches for verdict in verdicts), "verify read no batch")
