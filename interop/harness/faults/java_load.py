"""Java's transactional producer, which speaks the newer protocol, with the same history.

`TransactionLoad ADDRESS TOPIC PARTITIONS SEED` prints each step before it, and each answer:

    begin
    send PARTITION VALUE
    stored PARTITION VALUE OFFSET
    outcome unknown|committed|aborted
    failed|refused|replaced WHAT THE CLIENT SAID
"""

import subprocess
import threading
from typing import cast

from harness.broker import Broker, Settings
from harness.faults.checks import require
from harness.faults.clients import PARTITIONS, Workload
from harness.faults.history import Outcome, Unit
from harness.java import QUICK_START_FLAGS, java

# It would warn of every connection that it loses.
_FLAGS = (*QUICK_START_FLAGS, "-Dorg.slf4j.simpleLogger.defaultLogLevel=off")


class JavaWorkload(Workload):
    def __init__(self, broker: Broker, seed: int, config: Settings) -> None:
        super().__init__(broker, seed, config, transactional=True)
        self._process: subprocess.Popen[str] | None = None

    def _transact(self) -> None:
        arguments = [self._bootstrap, self.topic, str(PARTITIONS), str(self._rng.getrandbits(32))]
        command = [*java("TransactionLoad", _FLAGS), *arguments]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as self._process:
            threading.Thread(target=self._pass_stop_on, daemon=True).start()
            for line in self._process.stdout or []:
                self._note(line.split())
        require(self._process.returncode == 0, f"Java exited with {self._process.returncode}")

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            super().__exit__(failure)
        finally:
            # Without brokers, it would try for minutes to end its transaction.
            if self._process is not None:
                self._process.kill()

    def _pass_stop_on(self) -> None:
        self._stopping.wait()
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()

    def _note(self, words: list[str]) -> None:
        units = self.history.units
        match words:
            case ["begin"]:
                units.append(Unit([], "aborted"))
            case ["send", partition, value]:
                units[-1].records.append((int(partition), int(value)))
                self._last_sent = int(value)
            case ["stored", partition, value, offset]:
                self.history.acknowledged[int(value)] = (int(partition), int(offset))
            case ["outcome", outcome]:
                units[-1].outcome = cast(Outcome, outcome)
            case ["failed", *_]:
                self.failed_sends += 1
            case ["refused", *said]:
                print("Java aborts after:", *said)
            case ["replaced", *said]:
                print("a new Java producer takes over after:", *said)
            case _:
                raise ValueError(f"TransactionLoad printed {words}")
