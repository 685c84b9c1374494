"""kill -9 at random moments under load."""

import random
from contextlib import nullcontext
from pathlib import Path

from harness.chiplog import Chiplog
from harness.faults import disk, soak

DISK_MIB = 2048


def run(home: Path, rng: random.Random, rounds: int, file_system: str | None) -> None:
    place = disk.directory_on(home, DISK_MIB, file_system) if file_system else nullcontext(home)
    with place as root:
        broker = Chiplog(home, soak.BUSY)
        broker.data_dir = root / "data"
        with broker:
            soak.run(broker, broker.kill, set(), rng, rounds, broker.SYNCED)
            broker.stop()
