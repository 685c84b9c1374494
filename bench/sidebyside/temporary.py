"""How long a test waits for a throwaway broker."""

import json
import subprocess
import time
from contextlib import ExitStack
from statistics import median

from harness.broker import Broker
from harness.chiplog import Chiplog, binary
from sidebyside.trial import Benchmark, Figures, in_one_turn

COUNT = 50


def benchmark(_mib: int) -> Benchmark:
    def measure(lasting: Broker) -> Figures:
        alone = [_start(1) for _ in range(COUNT)]
        return {
            "a broker that syncs, ms": 1000 * lasting.start_seconds,
            "a temporary one, median, ms": median(alone),
            "a temporary one, worst, ms": max(alone),
            f"{COUNT} at once, ms": _start(COUNT),
        }

    title = "From exec until `serve --temporary` has a topic of three partitions"
    return Benchmark(title, {"count": COUNT}, {"chiplog": Chiplog}, in_one_turn(measure))


def _start(count: int) -> float:
    """The milliseconds until so many have printed their addresses."""
    command = [str(binary()), "serve", "--temporary", "--topic=orders:3"]
    with ExitStack() as running:
        began, outputs = time.perf_counter(), []
        for _ in range(count):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            running.enter_context(process)
            running.callback(process.terminate)
            assert process.stdout is not None
            outputs.append(process.stdout)
        addresses = {json.loads(output.readline())["address"] for output in outputs}
        assert len(addresses) == count
        return 1000 * (time.perf_counter() - began)
