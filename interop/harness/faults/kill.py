"""kill -9 at random moments under load."""

import random
from pathlib import Path

from harness.chiplog import Chiplog
from harness.faults import soak


def run(home: Path, rng: random.Random, rounds: int) -> None:
    with Chiplog(home, soak.BUSY) as broker:
        soak.run(broker, broker.kill, set(), rng, rounds, broker.SYNCED)
        broker.stop()
