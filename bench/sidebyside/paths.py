"""Each hot path under `chiplog bench`, for Kafka, chiplog and the bare loop."""

import time
from collections.abc import Callable

from harness import topics
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from sidebyside import load, proc
from sidebyside.bare import Bare
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, prepare_page_cache
from sidebyside.workloads import MIB, PARTITIONS, LostDataError

BARE = "bare loop"
CONTENDERS: dict[str, Contender] = {BASELINE: Kafka, "chiplog": Chiplog, BARE: Bare}

IDLE_SECONDS = 2
# A load that is bounded by time, and not by size, gets this long for each GiB of `--mib`.
SECONDS_PER_GIB = 3
SMALL = ("--partitions=1", "--record-size=100", "--batch-size=100", "--acks=1")
READS = 4


def benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        time.sleep(IDLE_SECONDS)
        idle_bytes = proc.resident_bytes(broker.process.pid)
        _Loads(broker, mib, is_warm_up=True).run()
        return {
            **_Loads(broker, mib, is_warm_up=False).run(),
            "start, ms": broker.start_seconds * 1000,
            "idle memory, MiB": idle_bytes / MIB,
            "peak memory, MiB": proc.peak_resident_bytes(broker.process.pid) / MIB,
        }

    title = f"The hot paths under chiplog bench, with {2 * mib} MiB in each bulk load"
    return Benchmark(title, {"mib": 2 * mib, "partitions": PARTITIONS}, CONTENDERS, measure)


class _Loads:
    def __init__(self, broker: Broker, mib: int, is_warm_up: bool) -> None:
        self.broker, self.is_warm_up = broker, is_warm_up
        self.mib = mib // 2 + 1 if is_warm_up else 2 * mib
        self.duration = f"--duration={SECONDS_PER_GIB * 1000 * mib // 1024 + 100}ms"

    def run(self) -> Figures:
        parts: list[Callable[[], Figures]] = [self.bulk, self.small, self.codecs, self.latency]
        return {name: figure for part in parts for name, figure in part().items()}

    def bulk(self) -> Figures:
        topic = topics.unused_name()
        size = f"--size={self.mib}MiB"
        written = self.write(self.broker.CACHED, "produce", size, "--acks=1", topic=topic)
        figures = _bulk_figures("produce", written)
        for consumers in (1, 8):
            figures |= self.fetch(topic, consumers, written.records)
        # Without configs, chiplog syncs and Kafka does not.
        return figures | _bulk_figures("acks=all", self.write({}, "produce", size, "--acks=all"))

    def fetch(self, topic: str, consumers: int, records: int) -> Figures:
        prepare_page_cache(self.broker.home, 0)
        passes = max(READS, consumers)
        size = f"--size={passes * self.mib}MiB"
        repeat = ["--repeat", size] if consumers < passes else []
        read = load.bench(self.broker, "consume", topic, f"--consumers={consumers}", *repeat)
        if not repeat and read.records != consumers * records:
            raise LostDataError(f"{consumers} consumers read {read.records} of {records} each")
        return _bulk_figures(f"fetch, {consumers} consumer{'s' * (consumers > 1)}", read)

    def small(self) -> Figures:
        written = self.write(self.broker.CACHED, "produce", self.duration, *SMALL)
        return {
            "100-byte requests/s": written.requests_per_second,
            "100-byte requests, CPU µs each": written.cpu_us_per_request,
        }

    def codecs(self) -> Figures:
        figures: Figures = {}
        for codec in ("lz4", "zstd"):
            shape = (f"--compression={codec}", "--record-size=100", "--acks=1")
            arguments = ("produce", f"--size={self.mib // 2 + 1}MiB", *shape)
            full = trusting = self.write(self.broker.CACHED, *arguments)
            if type(self.broker) is Chiplog:
                trusting = self.write({**self.broker.CACHED, "validation": "header"}, *arguments)
            figures |= _bulk_figures(codec, full)
            figures |= _bulk_figures(f"{codec}, validation=header", trusting)
        return figures

    def latency(self) -> Figures:
        # The warm-up is faster, so that the JVM has compiled this path.
        rate = f"--rate={10_000 if self.is_warm_up else 2000}"
        arguments = ("latency", self.duration, rate, "--record-size=100", "--acks=1")
        timed = self.write(self.broker.CACHED, *arguments).latency_us
        return {f"produce to fetch, {share} µs": timed[share] for share in ("p50", "p99")}

    def write(self, config: Settings, *arguments: str, topic: str = "") -> load.Outcome:
        prepare_page_cache(self.broker.home, 0 if self.is_warm_up else _mib_of(arguments))
        new = load.new_topic(topic or topics.unused_name(), config)
        return load.bench(self.broker, *arguments, *new)


def _mib_of(arguments: tuple[str, ...]) -> int:
    sizes = [each.removeprefix("--size=") for each in arguments if each.startswith("--size=")]
    return int(sizes[0].removesuffix("MiB")) if sizes else 256


def _bulk_figures(name: str, outcome: load.Outcome) -> Figures:
    return {
        f"{name}, MiB/s": outcome.mib_per_second,
        f"{name}, CPU s/GiB": outcome.cpu_seconds_per_gib,
    }
