"""How a run fails."""

from harness import damage
from harness.broker import Broker


class BrokenPromiseError(Exception):
    """The broker lost, invented or refused something."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise BrokenPromiseError(otherwise)


def require_no_damage(broker: Broker) -> None:
    """The broker must not be running."""
    verdict = damage.verify(broker.data_dir)
    require(not verdict.faults, f"verify found {[fault['message'] for fault in verdict.faults]}")
    require(verdict.batches, "verify read no batch")
