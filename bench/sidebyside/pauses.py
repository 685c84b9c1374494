"""Pauses of the whole machine, as a sleeper on each core sees them."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NAP_SECONDS = 0.002


@contextmanager
def watched() -> Iterator[list[float]]:
    """Afterwards the list has each core's longest pause, in seconds."""
    sleepers = [
        subprocess.Popen(
            [sys.executable, "-I", __file__, str(core)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for core in os.sched_getaffinity(0)
    ]
    longest: list[float] = []
    try:
        for sleeper in sleepers:
            assert sleeper.stdout
            sleeper.stdout.readline()
        yield longest
    finally:
        longest.extend(float(sleeper.communicate()[0]) for sleeper in sleepers)


def _sleep(core: int) -> float:
    """Until stdin closes. As root it comes before every other process, so none can delay it."""
    os.sched_setaffinity(0, {core})
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(50))
    print(flush=True)
    longest = 0.0
    while True:
        began = time.perf_counter()
        if select.select([sys.stdin], [], [], NAP_SECONDS)[0]:
            return longest
        longest = max(longest, time.perf_counter() - began - NAP_SECONDS)


if __name__ == "__main__":
    print(_sleep(int(sys.argv[1])))
