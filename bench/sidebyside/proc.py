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
