"""Each hot path under `chiplog bench`. Kafka, chiplog and the bare loop take turns at each load."""

import time
from collections.abc import Iterator

from harness import topics
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from harness.paths import REPOSITORY
from sidebyside import load, memory, proc
from sidebyside.bare import Bare
from sidebyside.trial import BARE, BASELINE, Benchmark, Contender, Figures
from sidebyside.workloads import MIB, PARTITIONS, LostDataError

CONTENDERS: dict[str, Contender] = {BASELINE: Kafka, "chiplog": Chiplog, BARE: Bare}

IDLE_SECONDS = 2
# A load that is bounded by time, and not by size, gets this long for each GiB of `--mib`.
SECONDS_PER_GIB = 3
# How often the data is read in each fetch load.
PASSES = 8
# The payloads of the lz4 loads, which are the project's own files.
TEXTS = {"English": "docs/*.md", "source code": "crates/log/src/log/*.rs"}


def benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Iterator[Figures]:
        time.sleep(IDLE_SECONDS)
        idle_bytes = proc.resident_bytes(broker.process.pid)
        yield {"start, ms": broker.start_seconds * 1000, "idle memory, MiB": idle_bytes / MIB}
        if isinstance(broker, Kafka):
            list(_Loads(broker, mib, is_warm_up=True).run())
        yield {}
        yield from _Loads(broker, mib, is_warm_up=False).run()
        yield {"peak memory, MiB": proc.peak_resident_bytes(broker.process.pid) / MIB}

    title = f"The hot paths under chiplog bench, with {mib} MiB in each bulk load"
    return Benchmark(title, {"mib": mib, "partitions": PARTITIONS}, CONTENDERS, measure)


class _Loads:
    def __init__(self, broker: Broker, mib: int, is_warm_up: bool) -> None:
        self.broker, self.mib, self.is_warm_up = broker, mib, is_warm_up
        self.duration = f"--duration={SECONDS_PER_GIB * 1000 * mib // 1024 + 100}ms"

    def run(self) -> Iterator[Figures]:
        topic = topics.unused_name()
        written = self.bulk(self.broker.CACHED, "--acks=1", topic=topic)
        yield _per_gib("produce", written)
        yield self.fetch(topic, 1, written.records)
        yield self.fetch(topic, PASSES, written.records)
        yield self.fetch(topic, 1, written.records, request_mib=PARTITIONS)
        yield self.small()
        yield self.compressed("lz4")
        yield from map(self.compressed_text, TEXTS)
        yield self.compressed("zstd")
        yield self.latency()

    def fetch(self, topic: str, consumers: int, records: int, request_mib: int = 1) -> Figures:
        memory.load(load.segments(self.broker, topic))
        more = ["--repeat", f"--size={PASSES * self.mib}MiB"] if consumers == 1 else []
        shape = (f"--consumers={consumers}", f"--fetch-size={request_mib}MiB")
        read = load.bench(self.broker, "consume", topic, *shape, *more)
        if read.records < (consumers if consumers > 1 else PASSES - 1) * records:
            raise LostDataError(f"{consumers} consumers read only {read.records} records")
        return _per_gib(
            f"fetch by {consumers}" + f" of {request_mib} MiB" * (request_mib > 1), read
        )

    def small(self) -> Figures:
        shape = ("--partitions=1", "--record-size=100", "--batch-size=100", "--acks=1")
        written = self.write(self.broker.CACHED, "produce", self.duration, *shape)
        return {
            "one record, requests/s": written.requests_per_second,
            "one record, CPU µs/request": written.cpu_us_per_request,
        }

    def compressed(self, codec: str) -> Figures:
        shape = (f"--compression={codec}", "--record-size=100", "--acks=1")
        figures = _per_gib(codec, self.bulk(self.broker.CACHED, *shape))
        if type(self.broker) is Chiplog:
            trusting = self.bulk({**self.broker.CACHED, "validation": "header"}, *shape)
            figures |= _per_gib(f"{codec} with validation=header", trusting)
        return figures

    def compressed_text(self, kind: str) -> Figures:
        files, payload = sorted(REPOSITORY.glob(TEXTS[kind])), self.broker.home / "payload"
        payload.write_bytes(b"".join(path.read_bytes() for path in files))
        shape = ("--compression=lz4", "--record-size=100", "--acks=1", f"--payload-file={payload}")
        return _per_gib(f"lz4 of {kind}", self.bulk(self.broker.CACHED, *shape))

    def latency(self) -> Figures:
        # The warm-up is faster, so that the JVM has compiled this path.
        rate = f"--rate={10_000 if self.is_warm_up else 1000}"
        arguments = ("latency", self.duration, rate, "--record-size=100", "--acks=1")
        timed = self.write(self.broker.CACHED, *arguments).latency_us
        return {f"produce to fetch, {share} µs": timed[share] for share in ("p50", "p99")}

    def bulk(self, config: Settings, *shape: str, topic: str = "") -> load.Outcome:
        return self.write(config, "produce", f"--size={self.mib}MiB", *shape, topic=topic)

    def write(self, config: Settings, *arguments: str, topic: str = "") -> load.Outcome:
        memory.evict(load.segments(self.broker, "*"))
        if not self.is_warm_up and arguments[0] == "produce":
            memory.prepare(self.mib)
        topic = topic or topics.unused_name()
        written = load.bench(self.broker, *arguments, *load.new_topic(topic, config))
        if (read := load.bench(self.broker, "consume", topic).records) < written.records:
            raise LostDataError(f"{read} of {written.records} records came back")
        return written


def _per_gib(name: str, outcome: load.Outcome) -> Figures:
    return {
        f"{name}, MiB/s": outcome.mib_per_second,
        f"{name}, CPU s/GiB": outcome.cpu_seconds_per_gib,
    }
