"""Running programs, and waiting for what they do."""

import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Command = Sequence[str | Path]

# Seconds before a wait is taken for a hang. Generous, so that a busy machine fails nothing.
PATIENCE = 90


class CommandError(Exception):
    """A program exited with a failure. The message holds the end of what it printed."""

    def __init__(self, result: subprocess.CompletedProcess[bytes]) -> None:
        self.status = result.returncode
        self.stderr = result.stderr.decode(errors="replace")
        stdout = result.stdout[-4000:].decode(errors="replace")
        command = shlex.join(map(str, result.args))[:1000]
        super().__init__(f"{command} exited with {self.status}\n{stdout}\n{self.stderr[-4000:]}")


def run(command: Command, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Runs a program to its end, which must be a success."""
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=30 * 60)
    if result.returncode != 0:
        raise CommandError(result)
    return result


def wait_until(condition: Callable[[], object], what: str, patience: float = PATIENCE) -> None:
    if not happens(condition, patience):
        raise TimeoutError(f"gave up waiting until {what}")


def happens(condition: Callable[[], object], patience: float) -> bool:
    """Waits for something that need not happen."""
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def unwind_on_sigterm() -> None:
    """Treats SIGTERM like Ctrl-C, so that no broker outlives the program that started it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
