"""The chiplog binary: building it, and running it as a broker."""

import json
import os
import select
import subprocess
from functools import cache
from pathlib import Path
from typing import ClassVar

from harness.broker import Broker, Settings
from harness.paths import REPOSITORY
from harness.process import Command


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
    # Of its output since the latest launch. It is empty if the process exited without any.
    _first_line: bytes | None = None

    def launch(self) -> None:
        self._first_line = None
        super().launch()

    def _prepare(self) -> Command:
        place: Command = [
            *(f"--data-dir={path}" for path in self.data_dirs),
            "--listen",
            self.address,
        ]
        # Not as arguments, which may have no secrets.
        properties = self.home / "chiplog.properties"
        settings = {"console": "127.0.0.1:0", **self.settings}
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return [self.program or binary(), "serve", *place, "--config", properties, "--json"]

    def starts_within(self, seconds: float) -> bool:
        """Between `launch` and `await_start`: whether it prints its address, or exits."""
        stdout = self.process.stdout
        assert stdout is not None
        if self._first_line is None and select.select([stdout], [], [], seconds)[0]:
            self._first_line = stdout.readline()
        return self._first_line is not None

    def _learn_address(self, patience: float) -> None:
        if not self.starts_within(patience) or not self._first_line:
            raise self._failure("printed no address")
        started = json.loads(self._first_line)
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
