"""Bulk produce and fetch on two listeners of one broker, without TLS and with it."""

from collections.abc import Iterator
from pathlib import Path

from harness import topics
from harness.broker import Broker
from harness.certificates import Authority
from harness.chiplog import Chiplog
from harness.kafka import Kafka
from harness.ports import free_addresses
from sidebyside import load, memory
from sidebyside.trial import BASELINE, Benchmark, Figures
from sidebyside.workloads import LostDataError

# How often the data is read in each fetch load.
PASSES = 3


def benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Iterator[Figures]:
        secured = str(broker.settings["listeners"]).rsplit("SSL://")[-1]
        trust = f"--tls-ca={broker.home / 'authority' / 'ca.pem'}"
        ways = {"plain": (broker.address, ()), "TLS": (secured, (trust,))}
        if isinstance(broker, Kafka):
            for address, flags in ways.values():
                _loads(broker, mib, address, *flags)
        yield {}
        for way, (address, flags) in ways.items():
            outcomes = _loads(broker, mib, address, *flags).items()
            yield {f"{name}, {way}, MiB/s": each.mib_per_second for name, each in outcomes} | {
                f"{name}, {way}, CPU s/GiB": each.cpu_seconds_per_gib for name, each in outcomes
            }

    title = f"TLS 1.3 with AES-GCM, with {mib} MiB in batches of 16 KiB"
    return Benchmark(title, {"mib": mib}, {BASELINE: _kafka, "chiplog": _chiplog}, measure)


def _secure(broker: Broker, others: str) -> Broker:
    broker.settings = {
        "listeners": f"{others},SSL://{free_addresses(1)[0]}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(Authority(broker.home / "authority").issue("/CN=broker")),
    }
    return broker


def _kafka(home: Path) -> Broker:
    kafka = Kafka(home)
    return _secure(kafka, "PLAINTEXT://{},CONTROLLER://{}".format(*kafka.listeners))


def _chiplog(home: Path) -> Broker:
    return _secure(Chiplog(home), "PLAINTEXT://127.0.0.1:0")


def _loads(broker: Broker, mib: int, address: str, *flags: str) -> dict[str, load.Outcome]:
    topic = topics.unused_name()
    memory.evict(load.segments(broker, "*"))
    memory.prepare(mib)
    shape = (f"--size={mib}MiB", "--acks=1", *load.new_topic(topic, broker.CACHED))
    written = load.bench(broker, "produce", *shape, *flags, address=address)
    memory.load(load.segments(broker, topic))
    again = ("--repeat", f"--size={PASSES * mib}MiB")
    read = load.bench(broker, "consume", topic, *again, *flags, address=address)
    if read.records < (PASSES - 1) * written.records:
        raise LostDataError(f"only {read.records} records were read")
    return {"produce": written, "fetch": read}
