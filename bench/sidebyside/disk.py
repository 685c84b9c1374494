"""What the disk allows a program that does nothing else."""

import mmap
import os
import tempfile
import time
from pathlib import Path
from statistics import median

from sidebyside.workloads import MIB


def direct_speed(directory: Path, mib: int, sync_bytes: int) -> float:
    """MiB/s of direct I/O to the reserved blocks of a new file, with a sync after each write."""
    count = mib * MIB // sync_bytes + 1
    # A map is aligned, as direct I/O needs.
    with mmap.mmap(-1, sync_bytes) as block, tempfile.TemporaryDirectory(dir=directory) as home:
        block.write(os.urandom(sync_bytes))
        file = os.open(Path(home) / "direct", os.O_CREAT | os.O_WRONLY | os.O_DIRECT)
        try:
            os.posix_fallocate(file, 0, count * sync_bytes)
            started = time.perf_counter()
            for _ in range(count):
                os.write(file, block)
                os.fdatasync(file)
            return count * sync_bytes / MIB / (time.perf_counter() - started)
        finally:
            os.close(file)


def append_microseconds(directory: Path, size: int, rate: int, seconds: float) -> float:
    """The median time to append `size` bytes to a file and sync it, `rate` times a second."""
    record, times = os.urandom(size), []
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(max(1, round(rate * seconds))):
            time.sleep(1 / rate)
            started = time.perf_counter()
            file.write(record)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
    return 1e6 * median(times)
