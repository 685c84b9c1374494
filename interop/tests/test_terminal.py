"""The commands that destroy records ask a person first."""

import os
import pty
import subprocess

import pytest

from harness import topics
from harness.bucket import URL, Bucket
from harness.chiplog import Chiplog, binary
from harness.clients.cli import chiplog
from harness.process import PATIENCE

COMMANDS = {
    "delete": (("delete",), b"up to 3 records in 1 partition"),
    "trim": (("trim", "--before=end"), b"deletes 3 records permanently"),
    "alter": (("alter", "--config=retention.ms=1"), b"will be deleted"),
}


def on_terminal(broker, arguments, typed):
    """The exit status, and all that the terminal shows."""
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        terminal.write(typed)
        command = [binary(), "topic", *arguments, "--bootstrap-server", broker.address]
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        status = subprocess.run(command, **streams, timeout=PATIENCE, check=False).returncode
        os.write(theirs, b"the end")
        shown = b""
        while not shown.endswith(b"the end"):
            shown += terminal.read(4096)
        os.close(theirs)
    return status, shown


def filled(broker):
    topic = topics.create(broker)
    chiplog("produce", topic, "-b", broker.address, stdin=b"a\nb\nc\n")
    return topic


@pytest.mark.parametrize("name", COMMANDS)
def test_only_a_yes_destroys_records(broker, name):
    (arguments, loss), topic = COMMANDS[name], filled(broker)
    describe = ("topic", "describe", topic, "--json", "-b", broker.address)
    before = chiplog(*describe)
    for typed in (b"\n", b"no\n", b"\x04"):
        status, shown = on_terminal(broker, [*arguments, topic], typed)
        assert (status, loss in shown, b"[y/N]" in shown) == (1, True, True), shown
        assert chiplog(*describe) == before
    assert on_terminal(broker, [*arguments, topic], b"Y\n")[0] == 0
    status, shown = on_terminal(broker, [*arguments, filled(broker), "--yes"], b"")
    assert (status, b"[y/N]" in shown) == (0, False)


@pytest.mark.chiplog
@pytest.mark.single
def test_with_a_bucket_the_prompt_offers_an_undo_and_asks_again_if_that_fails(tmp_path):
    with (
        Bucket(tmp_path / "bucket") as bucket,
        Chiplog(tmp_path / "broker", {"remote.storage.url": URL}, bucket.wrapper()) as broker,
    ):
        for arguments, _ in COMMANDS.values():
            status, shown = on_terminal(broker, [*arguments, filled(broker)], b"y\n")
            assert (status, b"can undo this" in shown, b"To undo this" in shown) == (0, True, True)
        bucket.fail("403")
        topic = filled(broker)
        status, shown = on_terminal(broker, ["delete", topic], b"y\nn\n")
        assert (status, b"may lack the latest records" in shown) == (1, True), shown
        assert topic in topics.partition_counts(broker)


def test_a_change_that_loses_nothing_is_not_asked_about(broker):
    status, shown = on_terminal(broker, ["alter", filled(broker), "--config=retention.ms=-1"], b"")
    assert (status, b"[y/N]" in shown) == (0, False)


def test_a_shorter_lag_of_compaction_is_asked_about(broker):
    config = {"cleanup.policy": "compact", "min.compaction.lag.ms": 86_400_000}
    change = ["alter", topics.create(broker, config=config), "--unset=min.compaction.lag.ms"]
    status, shown = on_terminal(broker, change, b"\n")
    assert (status, b"the replaced values" in shown) == (1, True), shown
