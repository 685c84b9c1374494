"""Brokers with several data directories, and `chiplog disk`."""

from pathlib import Path

from harness.broker import Broker
from harness.clients.cli import chiplog, chiplog_json


def add_dir(*nodes: Broker) -> None:
    """Gives each a second directory, for its next start."""
    for node in nodes:
        node.more_dirs = [node.home / "second"]


def homes(node: Broker, id_: int = 1) -> dict[str, Path]:
    """The directory of each of the node's replicas that is online, by a name such as `orders-0`."""
    rows = chiplog_json("disk", "list", "--partitions", "-b", node.address)
    own = (row for row in rows if row["node"] == id_)
    return {f"{row['topic']}-{row['partition']}": Path(row["dir"]) for row in own}


def offline(node: Broker) -> set[Path]:
    """Of all nodes."""
    rows = chiplog_json("disk", "list", "-b", node.address)
    return {Path(row["dir"]) for row in rows if row["offline"]}


def other_dir(node: Broker, home: Path) -> Path:
    (other,) = set(node.data_dirs) - {home}
    return other


def move_all(node: Broker, id_: int = 1) -> None:
    """Moves each of the node's replicas to its other directory, and waits for that."""
    for name, home in homes(node, id_).items():
        place = ["--node", str(id_), "--to", str(other_dir(node, home))]
        chiplog("disk", "move", name, *place, "-b", node.address)
