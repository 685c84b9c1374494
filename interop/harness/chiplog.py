"""The chiplog binary: building it, and running it as a broker."""

import io
import json
import os
import select
import subprocess
from functools import cache
from pathlib import Path
from typing import ClassVar

from harness.broker import Broker, Settings
from harness.paths import REPOSITORY
from harness.process import PATIENCE, Command


class Chiplog(Broker):
    SEGMENT_BYTES = "segment.bytes"
    SYNCED: ClassVar[Settings] = {}
    CACHED: ClassVar[Settings] = {"durability": "cached"}
    PROMPT_UNLINK: ClassVar[Settings] = {"file.delete.delay.ms": 0}
    CLEAN_EXIT = 0
    # Their addresses, by name.
    listeners: dict[str, str]
    # Its address, with the scheme.
    console: str
    # What the next start runs, if not the binary under test.
    program: Path | None = None

    def _prepare(self) -> Command:
        place: Command = ["--data-dir", self.data_dir, "--listen", self.address]
        # Not as arguments, which may have no secrets.
        properties = self.home / "chiplog.properties"
        settings = {"console": "127.0.0.1:0", **self.settings}
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return [self.program or binary(), "serve", *place, "--config", properties, "--json"]

    def starts_within(self, seconds: float) -> bool:
        """Between `launch` and `await_start`: whether it prints its address, or exits.

        A node that finds its disk rolled back may exit and ask for a restart, and gets one.
        """
        for may_restart in (True, False):
            stdout = self.process.stdout
            assert isinstance(stdout, io.BufferedReader)
            if not select.select([stdout], [], [], seconds)[0]:
                return False
            last_line = self.log_tail().rpartition("\n")[2]
            if stdout.peek() or not may_restart or "start it again" not in last_line:
                break
            self.process.communicate(timeout=PATIENCE)
            self.launch()
        return True

    def _learn_address(self) -> None:
        has_started, stdout = self.starts_within(PATIENCE), self.process.stdout
        assert stdout is not None
        if not has_started or not (line := stdout.readline()):
            raise self._failure("printed no address")
        started = json.loads(line)
        self.address, self.listeners = started["address"], started.get("listeners", {})
        self.console = started.get("console", "")


@cache
def binary() -> Path:
    """The program that `CHIPLOG_BIN` names, or else a fresh release build."""
    if given := given_binary():
        return REPOSITORY / given
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=REPOSITORY, check=True)
    return built("chiplog")


def given_binary() -> str | None:
    return os.environ.get("CHIPLOG_BIN")


def built(program: str) -> Path:
    """Where a release build puts it."""
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / program
