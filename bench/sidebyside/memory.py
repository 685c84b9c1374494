"""Giving every contender the same memory to work in."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from sidebyside.workloads import MIB

_kept: list[mmap.mmap] = []


def prepare(mib: int) -> None:
    """Before a load that writes so much: nothing is dirty, and the free pages have been used.

    On a virtual machine the first touch of a page costs several times a later one, and large free
    blocks soon go back to the host. So this uses pages, and keeps one in each MiB until next time.
    """
    os.sync()
    _kept.clear()
    size = min(2 * mib * MIB, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // MIB // 2 * MIB)
    _kept.append(pages := mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    for start in range(0, size, MIB):
        pages.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, MIB - mmap.PAGESIZE)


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
