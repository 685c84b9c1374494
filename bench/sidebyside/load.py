"""Running `chiplog bench` against a broker, and charging the broker for it."""

import json
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness import chiplog
from harness.broker import Broker, Settings
from harness.process import PATIENCE, Command, run
from sidebyside import proc
from sidebyside.workloads import GIB, MIB, LostDataError


@dataclass(frozen=True)
class Outcome:
    """What `chiplog bench --json` prints, and the broker's CPU time meanwhile."""

    seconds: float
    requests: int
    records: int
    bytes: int
    wire_bytes: int
    latency_us: dict[str, float]
    cpu_seconds: float

    @property
    def mib_per_second(self) -> float:
        return self.bytes / MIB / self.seconds

    @property
    def requests_per_second(self) -> float:
        return self.requests / self.seconds

    @property
    def cpu_seconds_per_gib(self) -> float:
        return self.cpu_seconds / (self.bytes / GIB)

    @property
    def cpu_us_per_request(self) -> float:
        return 1e6 * self.cpu_seconds / self.requests


def bench(broker: Broker, *arguments: str, address: str = "") -> Outcome:
    """The load fails by itself unless all that it writes or reads is there."""
    before = _cpu_seconds(broker)
    printed = json.loads(run(_command(address or broker.address, *arguments)).stdout)
    return Outcome(**printed, cpu_seconds=_cpu_seconds(broker) - before)


@contextmanager
def beside(broker: Broker, *arguments: str) -> Iterator[list[Outcome]]:
    """Runs a load for as long as the block does. Its outcome is in the list afterwards."""
    outcomes: list[Outcome] = []
    before = _cpu_seconds(broker)
    command = _command(broker.address, *arguments, "--duration=30m")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield outcomes
        finally:
            process.terminate()
            printed, _ = process.communicate(timeout=PATIENCE)
    if process.returncode != 0:
        raise LostDataError(f"the load {arguments} ended with {process.returncode}")
    cpu_seconds = _cpu_seconds(broker) - before
    outcomes.append(Outcome(**json.loads(printed), cpu_seconds=cpu_seconds))


@contextmanager
def in_thread(work: Callable[[Event], None]) -> Iterator[None]:
    """Runs `work` beside the block. It must return once its event is set."""
    is_over = Event()
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work, is_over)
        try:
            yield
        finally:
            is_over.set()
            working.result()


def new_topic(name: str, config: Settings) -> list[str]:
    """The arguments that have a load create its topic, and keep it."""
    return [f"--topic={name}", *(f"--config={key}={value}" for key, value in config.items())]


def has_begun(broker: Broker, topic: str) -> bool:
    """Whether a load has written to its new topic."""
    return any(path.stat().st_size for path in broker.partition_dir(topic).glob("*.log"))


def segments(broker: Broker, topic: str) -> list[Path]:
    return list(broker.data_dir.glob(f"{topic}-*/*.log"))


def _cpu_seconds(broker: Broker) -> float:
    return sum(map(proc.cpu_seconds, broker.pids))


def _command(address: str, *arguments: str) -> Command:
    return [chiplog.binary(), "bench", *arguments, "--json", "--bootstrap", address]
