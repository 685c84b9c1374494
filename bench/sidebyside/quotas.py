"""Client quotas: how exact they are, how they shield a neighbour, and what they cost if unused."""

import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median
from threading import Event

from harness import batches, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.clients.base import Record
from harness.clients.cli import chiplog
from harness.console import Console
from harness.paths import REPOSITORY
from harness.process import wait_until
from sidebyside import load, memory
from sidebyside.report import Results
from sidebyside.trial import Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, PARTITIONS, RECORD_BYTES, LostDataError

QUOTA_MIB = 10
PRODUCE, FETCH = "producer_byte_rate", "consumer_byte_rate"
ONE_RECORD = ("--partitions=1", "--record-size=100", "--batch-size=100")
LIGHT_RATE = 500
# What is compared takes turns so often, because the speed of the disk and of the cores drifts.
NEIGHBOUR_TURNS = 5
COST_TURNS = 20
OTHER_BUILD = "baseline"


def accuracy_benchmark(mib: int) -> Benchmark:
    def settled(broker: Broker, quota: str, *arguments: str) -> float:
        with load.beside(broker, *arguments):
            _await_throttling(broker, quota)
        outcome = load.bench(broker, *arguments, _duration(10, mib))
        return outcome.wire_bytes / MIB / outcome.seconds

    def measure(broker: Broker) -> Figures:
        topic = topics.create(broker, PARTITIONS, broker.CACHED)
        _limit(broker, "chiplog-bench")
        return {
            "producer, MiB/s": settled(broker, PRODUCE, "produce", f"--topic={topic}"),
            "consumer, MiB/s": settled(broker, FETCH, "consume", topic, "--repeat"),
        }

    title = f"Greedy clients with a quota of {QUOTA_MIB} MiB/s, once their savings are spent"
    workload = {"mib": mib, "quota_mib": QUOTA_MIB}
    return Benchmark(title, workload, {"chiplog": Chiplog}, in_one_turn(measure))


def neighbour_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        own, bulk = topics.create(broker), topics.create(broker, PARTITIONS)
        _limit(broker, "harness")
        pace = (f"--rate={LIGHT_RATE}", _duration(2.5, mib))

        def light() -> float:
            outcome = load.bench(broker, "produce", f"--topic={own}", *ONE_RECORD, *pace)
            return outcome.latency_us["p99"]

        alone, beside = [], []
        for _ in range(NEIGHBOUR_TURNS):
            memory.prepare(mib // 4)
            alone.append(light())
            with _greedy_producer(broker, bulk):
                _await_throttling(broker, PRODUCE)
                beside.append(light())
        return {"alone, p99 µs": median(alone), "beside, p99 µs": median(beside)}

    title = (
        f"{LIGHT_RATE} small synced writes a second, "
        f"beside a greedy producer that is held to {QUOTA_MIB} MiB/s"
    )
    workload = {"mib": mib, "quota_mib": QUOTA_MIB}
    return Benchmark(title, workload, {"chiplog": Chiplog}, in_one_turn(measure))


def cost_benchmark(mib: int) -> Benchmark:
    given = os.environ.get("CHIPLOG_BASELINE_BIN")

    def other(home: Path) -> Broker:
        broker = Chiplog(home)
        broker.program = REPOSITORY / given if given else None
        return broker

    def measure(broker: Broker) -> Iterator[Figures]:
        written, read = (topics.create(broker, 1, broker.CACHED) for _ in range(2))
        load.bench(broker, "produce", f"--topic={read}", *ONE_RECORD, "--size=1MiB")
        loads = {
            "produce": ("produce", f"--topic={written}", "--acks=1", *ONE_RECORD),
            "fetch": ("consume", read, "--repeat", "--fetch-size=200"),
        }
        costs: dict[str, list[float]] = {name: [] for name in loads}
        for _, (name, arguments) in itertools.product(range(COST_TURNS), loads.items()):
            yield {}
            outcome = load.bench(broker, *arguments, _duration(0.3, mib))
            costs[name].append(outcome.cpu_us_per_request)
        yield {f"{name}, CPU µs/request": median(each) for name, each in costs.items()}

    against = given or "the same build, since CHIPLOG_BASELINE_BIN is not set"
    contenders: dict[str, Contender] = {
        OTHER_BUILD if given else "the same build": other,
        "chiplog": Chiplog,
    }
    title = f"Requests of one record with no quotas, against {against}"
    return Benchmark(title, {"mib": mib}, contenders, measure, usual_rounds=4)


def upper_bounds(finished: dict[str, Results]) -> Iterator[tuple[str, float, float]]:
    """The label, the value and the limit of each target."""
    for figure, row in finished.get("quota-accuracy", {}).items():
        off = 100 * abs(row["chiplog"].median / QUOTA_MIB - 1)
        yield f"A greedy {figure.split(',')[0]}, % off its quota", off, 10
    if neighbour := finished.get("quota-neighbour"):
        alone, beside = (row["chiplog"].median for row in neighbour.values())
        yield "Small writes beside a client with a quota, p99 over alone", beside / alone, 2
    for figure, row in finished.get("quota-cost", {}).items():
        if OTHER_BUILD in row:
            more = 100 * (row["chiplog"].median / row[OTHER_BUILD].median - 1)
            yield f"A small {figure.split(',')[0]}, % more CPU than the baseline", more, 2


def _duration(seconds_per_gib: float, mib: int) -> str:
    return f"--duration={max(100, round(1000 * seconds_per_gib * mib / 1024))}ms"


def _limit(broker: Broker, client_id: str) -> None:
    rates = (f"--produce={QUOTA_MIB}MiB", f"--fetch={QUOTA_MIB}MiB")
    chiplog("quota", "set", f"--for-client={client_id}", *rates, "-b", broker.address)


def _await_throttling(broker: Broker, quota: str) -> None:
    assert isinstance(broker, Chiplog)
    console, name = Console(broker.console), f'throttled_seconds_total{{quota="{quota}"}}'
    before = console.metrics()[name]
    wait_until(lambda: console.metrics()[name] > before, "the savings are spent")


def _greedy_producer(broker: Broker, topic: str) -> AbstractContextManager[None]:
    """It ignores throttle times. Its client id is `harness`, unlike that of `chiplog bench`."""
    batch = batches.encode([Record(None, bytes(RECORD_BYTES))] * 16)
    request = wire.produce_request(topic, dict.fromkeys(range(PARTITIONS), batch))

    def write(done: Event) -> None:
        requests = itertools.takewhile(lambda _: not done.is_set(), itertools.repeat(request))
        with wire.Connection(broker.address) as connection:
            for reply in connection.pipeline(requests):
                if errors := {each.error for each in wire.produced(reply)} - {0}:
                    raise LostDataError(f"the greedy producer got the errors {errors}")

    return load.in_thread(write)
