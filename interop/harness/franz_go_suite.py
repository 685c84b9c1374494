"""Runs the tests of franz-go's kgo package that need a broker, and prints each one's result."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.broker import Broker, Settings
from harness.paths import CACHE, REPOSITORY
from harness.process import run, unwind_on_sigterm
from harness.serve import BROKERS

_PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
_GO = ["go", "-C", str(REPOSITORY / "interop" / "drivers" / "go")]
_TEST = re.compile(r"^func (Test\w+)\(.*?^}", re.MULTILINE | re.DOTALL)
# The package's helpers that connect to KGO_SEEDS. A test that calls none is a unit test.
_USES_BROKER = re.compile(r"\b(adm|newTestClient|testClientOpts|getSeedBrokers|tmpTopic\w*)\(")
# Some tests skip themselves unless an earlier one has asked the broker what it supports. This one
# asks, and runs before the parallel ones.
_OPENER = "TestClient_ProduceLargeMessages"
_RESULT = re.compile(r"^ *--- (PASS|FAIL|SKIP): (\S+) \((\S+)\)", re.MULTILINE)

# The tests of share groups need this.
_SETTINGS: Settings = {"group.share.delivery.count.limit": 10}


class Suite:
    """Each test has a process of its own, so that a panic or a hang takes no other with it."""

    def __init__(self, home: Path, logs: Path) -> None:
        self._program = home / "kgo.test"
        self._logs = logs
        run([*_GO, "test", "-c", "-o", self._program, _PACKAGE])
        self._source = Path(run([*_GO, "list", "-f", "{{.Dir}}", _PACKAGE]).stdout.decode().strip())

    def names(self) -> list[str]:
        text = "".join(file.read_text() for file in sorted(self._source.glob("*_test.go")))
        return sorted(test[1] for test in _TEST.finditer(text) if _USES_BROKER.search(test[0]))

    def run(self, name: str, broker: Broker, records: int, seconds: int) -> list[tuple[str, ...]]:
        """The outcome, name and duration of the test, and then of its subtests."""
        # Other variables of the package could name other brokers.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("KGO_")}
        ours = {"KGO_SEEDS": broker.address, "KGO_TEST_RF": "1", "KGO_TEST_RECORDS": str(records)}
        log = self._logs / f"{name}.log"
        chosen = f"-test.run=^({_OPENER}|{name})$"
        with log.open("wb") as output:
            status = subprocess.call(
                [self._program, "-test.v", chosen, f"-test.timeout={seconds}s"],
                env=inherited | ours,
                cwd=self._source,
                stdout=output,
                stderr=output,
            )
        printed = log.read_text(errors="replace")
        results = [each for each in _RESULT.findall(printed) if each[1].split("/")[0] == name]
        if not results or (status != 0 and results[0][0] != "FAIL"):
            return [("FAIL", name, "timed out" if "test timed out" in printed else "crashed")]
        return results


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="interop/franz-go-suite", description=__doc__)
    parser.add_argument("--broker", choices=BROKERS, default="chiplog")
    parser.add_argument("--run", default="", metavar="REGEX", help="only tests whose names match")
    parser.add_argument("--records", type=int, default=20_000, help="for each of the long tests")
    parser.add_argument("--seconds", type=int, default=300, help="the limit for one test")
    parser.add_argument("--jobs", type=int, default=3, help="how many tests run at once")
    return parser.parse_args()


def main() -> None:
    options = _options()
    unwind_on_sigterm()
    logs = CACHE / "franz-go-suite" / options.broker
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    outcomes: Counter[str] = Counter()

    with tempfile.TemporaryDirectory(prefix="franz-go-suite-") as home:
        suite = Suite(Path(home), logs)
        if not (names := [name for name in suite.names() if re.search(options.run, name)]):
            sys.exit("no test matches")
        with (
            BROKERS[options.broker](Path(home), _SETTINGS) as broker,
            ThreadPoolExecutor(options.jobs) as pool,
        ):
            for results in pool.map(
                lambda name: suite.run(name, broker, options.records, options.seconds), names
            ):
                outcomes[results[0][0]] += 1
                for outcome, name, duration in results:
                    print(f"{outcome}  {name}  ({duration})", flush=True)
            shutil.copy(broker.log, logs)
            broker.stop()

    print(", ".join(f"{outcomes[each]} {each}" for each in ("PASS", "FAIL", "SKIP")))
    print(f"each test's output, and the broker's log, are in {logs}", file=sys.stderr)
    sys.exit(1 if outcomes["FAIL"] else 0)


if __name__ == "__main__":
    main()
