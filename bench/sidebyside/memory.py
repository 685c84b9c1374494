"""Giving every contender the same memory to work in."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from sidebyside.workloads import MIB

HUGE_PAGE = 2 * MIB
MADV_COLD = 20

_kept: list[mmap.mmap] = []


def prepare(mib: int) -> None:
    """Before a load that writes so much: nothing is dirty, and the free pages have been used.

    On a virtual machine the first touch of a page costs several times a later one, and free blocks
    of a huge page's size soon go back to the host. So this uses huge pages, and keeps one small
    page of each until next time. The rest is then free in large pieces, as the page cache wants it.
    """
    os.sync()
    _kept.clear()
    size = min(2 * mib * MIB, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2)
    size = max(size // HUGE_PAGE, 1) * HUGE_PAGE
    _kept.append(pages := mmap.mmap(-1, size, mmap.MAP_PRIVATE))
    pages.madvise(mmap.MADV_HUGEPAGE)
    pages[:: mmap.PAGESIZE] = b"\1" * (size // mmap.PAGESIZE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    for start in range(0, size, HUGE_PAGE):
        # This splits the huge page, so that the next call frees its parts at once.
        pages.madvise(MADV_COLD, start, mmap.PAGESIZE)
        pages.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, HUGE_PAGE - mmap.PAGESIZE)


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
