"""chiplog in a control group that limits its memory, page cache included."""

import os
import re
from pathlib import Path

from harness.broker import Settings
from harness.chiplog import Chiplog
from harness.process import Command


class Capped(Chiplog):
    def __init__(self, home: Path, mib: int, threads: int, settings: Settings) -> None:
        """`threads` is the number of network threads."""
        cap: Command = ["systemd-run", "--quiet", "--scope", f"--property=MemoryMax={mib}M"]
        self._group: Path | None = None
        if ours := re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.M):
            # The first version of cgroups. Below our own group, whatever limits we have still hold.
            self._group = Path("/sys/fs/cgroup/memory", ours[1], f"{home.name}-{os.getpid()}")
            self._group.mkdir()
            (self._group / "memory.limit_in_bytes").write_text(str(mib << 20))
            cap = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', self._group / "cgroup.procs"]
        super().__init__(home, settings, [*cap, "env", f"TOKIO_WORKER_THREADS={threads}"])

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        if self._group:
            self._group.rmdir()
