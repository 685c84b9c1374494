"""Power cuts: a file system on a loop device is shut down with nothing flushed."""

import random
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import wire
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.faults import disk, soak
from harness.faults.checks import require, require_no_damage
from harness.faults.writer import Shape, Writer

DISK_MIB = 2048
WRITES = 1600


def run(
    home: Path, rng: random.Random, rounds: int, kind: type[Broker], cached: bool, file_system: str
) -> None:
    config = kind.CACHED if cached else {}
    with _on_a_disk(home / "stock", kind, {}, file_system) as (broker, cut):
        writer = Writer(
            broker, Shape(partitions=1, records=1, value_bytes=1024, config=config), rng
        )
        writer.write(WRITES)
        cut()
        broker.start()
        lost = writer.count_lost()
        require(not lost, f"{lost:,} of {writer.acknowledged:,} acknowledged writes are gone")
        writer.check()
        broker.stop()
        require_no_damage(broker)
        print(f"With stock settings, all {writer.acknowledged:,} acknowledged writes are there")

    with _on_a_disk(home / "busy", kind, soak.BUSY if kind is Chiplog else {}, file_system) as (
        broker,
        cut,
    ):
        soak.run(broker, cut, {wire.STORAGE_ERROR}, rng, rounds, config)
        broker.stop()


@contextmanager
def _on_a_disk(
    home: Path, kind: type[Broker], settings: Settings, file_system: str
) -> Iterator[tuple[Broker, Callable[[], None]]]:
    """A running broker, and what cuts its power and leaves it ready to start again."""

    def cut() -> None:
        # No answer may leave after the cut, because ext4 can report success for a sync that its
        # shutdown has overtaken. A kill in its place would give syncs time to end.
        try:
            broker.process.send_signal(signal.SIGSTOP)
            volume.cut_power()
        finally:
            broker.kill()
        volume.unmount()
        volume.mount()

    with disk.mounted(home, DISK_MIB, file_system) as volume:
        broker = kind(home, settings)
        broker.data_dir = volume.root / "data"
        with broker:
            yield broker, cut
