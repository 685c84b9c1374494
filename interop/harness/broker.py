"""The life of a broker process, whichever broker it is."""

import os
import shutil
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

from harness import segments, wire
from harness.process import PATIENCE, Command, run, wait_until

Settings = Mapping[str, str | int]


class BrokerError(Exception):
    """A broker did not start or stop as it should. The message holds the end of its log."""


class Broker(ABC):
    """A broker on loopback, with its files under `home`. It keeps its address across restarts.

    As a context manager it starts on entry and is killed on exit, if it is still running.
    """

    # The topic config that takes a segment size under 1 MiB.
    SEGMENT_BYTES: ClassVar[str]
    # Topic configs under which a write is synced before it is answered, and under which it is not.
    SYNCED: ClassVar[Settings]
    CACHED: ClassVar[Settings]
    # Topic configs that unlink a deleted segment as soon as the broker can bear it.
    PROMPT_UNLINK: ClassVar[Settings]
    # Broker settings under which retention and compaction look for work ten times a second.
    PROMPT_CLEANING: ClassVar[Settings] = {
        "log.retention.check.interval.ms": 100,
        "log.cleaner.backoff.ms": 100,
    }
    CLEAN_EXIT: ClassVar[int]
    # What a topic gets by default.
    REPLICAS: ClassVar[int] = 1

    def __init__(self, home: Path, settings: Settings | None = None, wrapper: Command = ()) -> None:
        """`wrapper` goes before the command, and must leave the broker as our direct child."""
        home.mkdir(parents=True, exist_ok=True)
        self.home = home.resolve()
        self.data_dir = self.home / "data"
        # Its other data directories, if it has several.
        self.more_dirs: list[Path] = []
        self.log = self.home / "broker.log"
        self.settings = settings or {}
        self.address = "127.0.0.1:0"
        # From exec to the first ApiVersions answer, for the latest start.
        self.start_seconds = 0.0
        self._launched = 0.0
        self.wrapper = wrapper
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _prepare(self) -> Command:
        """Does what must come before a start, and returns the command that starts the broker."""

    @abstractmethod
    def _learn_address(self, patience: float) -> None:
        """Sets `address` for the process that was just launched."""

    def start(self, patience: float = PATIENCE) -> None:
        self.launch()
        self.await_start(patience)

    def launch(self) -> None:
        command = [*self.wrapper, *self._prepare()]
        with self.log.open("ab") as log:
            self._launched = time.perf_counter()
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            )

    def await_start(self, patience: float = PATIENCE) -> None:
        try:
            self._learn_address(patience)
            wait_until(self._answers, f"the broker answers on {self.address}", patience)
        except BaseException:
            self._end(signal.SIGKILL)
            raise
        self.start_seconds = time.perf_counter() - self._launched

    def stop(self, patience: float = PATIENCE) -> None:
        """Stops the broker with SIGTERM, which it must take cleanly."""
        self._end_expecting(signal.SIGTERM, self.CLEAN_EXIT, patience)

    def kill(self) -> None:
        """Sends SIGKILL. A broker that had already died is an error."""
        self._end_expecting(signal.SIGKILL, -signal.SIGKILL)

    def pause(self) -> None:
        """Returns once every thread stands still."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        """Returns once no thread stands still, so that a later silence is the broker's own."""

        def has_continued() -> bool:
            self.process.send_signal(signal.SIGCONT)
            return all(state != "T" for state in self._thread_states())

        wait_until(has_continued, "the broker continues")

    def copy_disk(self, copy: Path) -> None:
        """Takes a snapshot, as of a virtual machine. The broker must be paused or stopped."""
        run(["cp", "--archive", self.data_dir, copy])

    def restore_disk(self, copy: Path) -> None:
        """The broker must not be running. The copy can be used again."""
        shutil.rmtree(self.data_dir)
        run(["cp", "--archive", copy, self.data_dir])

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise BrokerError("the broker is not running")
        return self._process

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def pids(self) -> list[int]:
        return [self.process.pid]

    @property
    def data_dirs(self) -> list[Path]:
        return [self.data_dir, *self.more_dirs]

    @property
    def addresses(self) -> dict[int, str]:
        """Of each node, by its id."""
        return {1: self.address}

    @property
    def cluster_id(self) -> str:
        lines = (self.data_dir / "meta.properties").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)["cluster.id"]

    def partition_dir(self, topic: str, partition: int = 0) -> Path:
        return self.data_dir / f"{topic}-{partition}"

    def cleaned_offset(self, topic: str) -> int:
        """Where the latest compaction pass over partition 0 ended, or 0 before the first."""
        checkpoint = self.data_dir / "cleaner-offset-checkpoint"
        # A version and a count come first.
        entries = checkpoint.read_text().splitlines()[2:] if checkpoint.exists() else []
        offsets = dict(entry.rsplit(" ", 1) for entry in entries)
        return int(offsets.get(f"{topic} 0", 0))

    def wait_until_compacted(self, topic: str, patience: float = PATIENCE) -> None:
        """Waits until compaction reaches the segment of partition 0 that is now active."""
        active = segments.base_offsets(self.partition_dir(topic))[-1]

        def compacted() -> bool:
            # A broker that several processes share is a child of only one.
            if self._process and (status := self._process.poll()) is not None:
                raise self._failure(f"exited with {status} while compacting")
            return self.cleaned_offset(topic) >= active

        wait_until(compacted, f"{topic} is compacted up to offset {active}", patience)

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-30:])

    def has_logged(self, *words: str) -> bool:
        """Whether one line has them all."""
        lines = self.log.read_text(errors="replace").splitlines()
        return any(all(word in line for word in words) for line in lines)

    def await_log(self, *words: str) -> None:
        wait_until(lambda: self.has_logged(*words), f"{self.log} has a line with {words}")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._process is not None:
            self._end(signal.SIGKILL)

    def _thread_states(self) -> list[str]:
        """As `ps` shows them."""
        states = []
        for stat in Path(f"/proc/{self.process.pid}/task").glob("*/stat"):
            # The thread may have ended.
            with suppress(OSError):
                states.append(stat.read_text().rpartition(") ")[2][0])
        return states

    def _failure(self, what: str) -> BrokerError:
        return BrokerError(f"{type(self).__name__} {what}. Its log ends:\n{self.log_tail()}")

    def _answers(self) -> bool:
        if (status := self.process.poll()) is not None:
            raise self._failure(f"exited with {status} while starting")
        try:
            with wire.Connection(self.address) as connection:
                connection.api_versions()
        except ConnectionError:
            return False
        return True

    def _end_expecting(
        self, how: signal.Signals, expected: int, patience: float = PATIENCE
    ) -> None:
        if (status := self._end(how, patience)) != expected:
            raise self._failure(f"exited with {status} on {how.name}, not with {expected}")

    def _end(self, how: signal.Signals, patience: float = PATIENCE) -> int:
        process = self.process
        process.send_signal(how)
        process.communicate(timeout=patience)
        self._process = None
        return process.returncode
