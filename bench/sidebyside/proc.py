"""What Linux knows about a running process."""

import os
import re
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads so far, ended ones included."""
    # This is how Linux numbers the clock that `clock_getcpuclockid` gives.
    return time.clock_gettime(~pid << 3 | 2)


def resident_bytes(pid: int) -> int:
    pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def reset_peak(pid: int) -> None:
    """Lowers the high-water mark of its resident size to the present size."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_resident_bytes(pid: int) -> int:
    (kib,) = re.findall(r"^VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M)
    return int(kib) * 1024


def written_bytes(pid: int) -> tuple[int, int]:
    """What it has passed to write calls so far, and the size of the pages that those changed."""
    counts = dict(re.findall(r"^(\w+): (\d+)", Path(f"/proc/{pid}/io").read_text(), re.M))
    return int(counts["wchar"]), int(counts["write_bytes"])


def idle_shares(pids: list[int], seconds: float) -> list[float]:
    """The percent of a core that each takes in the next `seconds`."""
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [100 * (cpu_seconds(pid) - cpu) / seconds for pid, cpu in zip(pids, before, strict=True)]
