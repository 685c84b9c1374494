"""A broker that holds much data is killed under load, and timed until it takes a write again."""

import itertools
import random
import shutil
import time
from statistics import median

from harness import batches, calls, topics, wire
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.clients.base import Record
from harness.kafka import Kafka
from harness.process import wait_until
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB, RECORD_BYTES, LostDataError

KILLS = 5
# As the Java producer's batches of 16 KiB.
BATCH_RECORDS = 16
# Between kills. It is chiplog's default for what may be unflushed, so kills meet all of that range.
MOST_MIB_BETWEEN = 256


def benchmark(mib: int) -> Benchmark:
    return _benchmark(mib, {BASELINE: Kafka, "chiplog": Chiplog})


def large_benchmark(mib: int) -> Benchmark:
    return _benchmark(mib, {"chiplog": Chiplog})


def _benchmark(mib: int, contenders: dict[str, Contender]) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        many = _restarts(broker, 64, mib)
        broker.kill()
        shutil.rmtree(broker.data_dir)
        broker.start()
        return {
            f"{name}, {statistic} ms": 1000 * summarise(seconds)
            for name, seconds in (
                ("64 partitions", many),
                ("1 partition", _restarts(broker, 1, mib)),
            )
            for statistic, summarise in (("median", median), ("worst", max))
        }

    title = (
        f"From exec to the first write, after each of {KILLS} kills with {mib} MiB or more stored"
    )
    return Benchmark(title, {"mib": mib, "kills": KILLS}, contenders, in_one_turn(measure))


def _restarts(broker: Broker, partitions: int, mib: int) -> list[float]:
    topic = topics.create(broker, partitions)
    rng = random.Random(1)
    between = [rng.randint(1, min(mib, MOST_MIB_BETWEEN)) for _ in range(KILLS - 1)]
    seconds = []
    for load_mib in (mib, *between):
        acknowledged = _kill_under_load(broker, topic, partitions, load_mib)
        broker.start()
        answering = time.perf_counter()
        replies = _first_write(broker, topic, partitions)
        seconds.append(broker.start_seconds + time.perf_counter() - answering)
        if short := [each for each in replies if each.base_offset < acknowledged[each.partition]]:
            raise LostDataError(f"{len(short)} partitions lost acknowledged records")
    return seconds


def _kill_under_load(broker: Broker, topic: str, partitions: int, mib: int) -> dict[int, int]:
    """Kills it with requests in flight. Returns each partition's acknowledged end."""
    rng = random.Random(1)
    batch = batches.encode(Record(None, rng.randbytes(RECORD_BYTES)) for _ in range(BATCH_RECORDS))
    count = mib * MIB // (partitions * BATCH_RECORDS * RECORD_BYTES)
    with wire.Connection(broker.address) as connection:
        producer = calls.new_producer(connection)
        stamped = (batches.stamp(batch, producer, n) for n in itertools.count(step=BATCH_RECORDS))
        requests = (
            wire.produce_request(topic, dict.fromkeys(range(partitions), b)) for b in stamped
        )
        for reply in itertools.islice(connection.pipeline(requests), count):
            answers = wire.produced(reply)
            if errors := {answer.error for answer in answers} - {0}:
                raise LostDataError(f"a write was answered with errors {errors}")
        broker.kill()
    return {answer.partition: answer.base_offset + BATCH_RECORDS for answer in answers}


def _first_write(broker: Broker, topic: str, partitions: int) -> list[wire.ProduceReply]:
    """One record for each partition. Kafka answers requests before it leads its partitions."""
    accepted: dict[int, wire.ProduceReply] = {}

    def all_accepted() -> bool:
        rest = [index for index in range(partitions) if index not in accepted]
        for reply in connection.produce(topic, [b"first"], rest):
            if not reply.error:
                accepted[reply.partition] = reply
            elif reply.error not in calls.NOT_READY:
                raise LostDataError(f"the first write was answered with error {reply.error}")
        return len(accepted) == partitions

    with wire.Connection(broker.address) as connection:
        wait_until(all_accepted, "every partition has taken a write")
    return list(accepted.values())
