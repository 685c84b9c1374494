"""A slow disk and a wrong wall clock for one broker. `drivers/shim` is the other half."""

import mmap

from harness.broker import Broker
from harness.paths import SHIM

DAY = 24 * 60 * 60

# The fields of `struct shared`.
_SYNC_DELAY, _CLOCK_ERROR, _SYNCS = _FIELDS = range(3)


class Shim:
    """Make it before the broker starts. What is set takes effect at once, and outlasts restarts.

    The times that the kernel gives to files stay right.
    """

    def __init__(self, broker: Broker) -> None:
        # The loader would only print a warning, and the test would run without its fault.
        if not SHIM.exists():
            raise FileNotFoundError(f"{SHIM} is missing; run interop/install")
        path = broker.home / "shim"
        path.write_bytes(bytes(8 * len(_FIELDS)))
        with path.open("r+b") as file:
            self._shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        broker.wrapper = [*broker.wrapper, "env", f"LD_PRELOAD={SHIM}", f"FAULT_SHIM_FILE={path}"]

    def delay_syncs(self, seconds: float) -> None:
        """Each sync takes so much longer, those that are waiting now too."""
        self._shared[_SYNC_DELAY] = round(seconds * 1e9)

    def shift_clock(self, seconds: float) -> None:
        """The wall clock is so far ahead of the true time, or behind it if this is negative."""
        self._shared[_CLOCK_ERROR] = round(seconds * 1e9)

    @property
    def syncs(self) -> int:
        """How many the broker has begun, in all its runs."""
        return self._shared[_SYNCS]
