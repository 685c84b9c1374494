"""Giving every contender the same memory to work in."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sidebyside.workloads import MIB


@contextmanager
def warmed(mib: int) -> Iterator[None]:
    """Has so much of the free memory be pages that were used before, for as long as this lasts.

    On a virtual machine the first touch of a page costs several times a later one, and large free
    blocks soon go back to the host. So this uses the pages, and keeps one in each MiB.
    """
    half = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // MIB // 2
    with mmap.mmap(-1, min(mib, half) * MIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) as pages:
        for start in range(0, len(pages), MIB):
            pages.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, MIB - mmap.PAGESIZE)
        yield


def evict(paths: Iterable[Path]) -> None:
    """Takes these files out of the page cache."""
    os.sync()
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def load(paths: Iterable[Path]) -> None:
    """Brings back into the page cache what the system has dropped of these files."""
    os.sync()
    block = bytearray(MIB)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
