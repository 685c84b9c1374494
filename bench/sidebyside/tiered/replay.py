"""Reading history that only the bucket has, and replacing a node that need not copy it."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import wire
from harness.broker import Broker
from harness.bucket import BUCKET, PREFIX, Bucket
from harness.cluster import Cluster
from harness.process import run
from sidebyside import load, proc, reads
from sidebyside.tiered import brokers
from sidebyside.trial import BASELINE, Benchmark, Contender, Figures, in_one_turn
from sidebyside.workloads import MIB

DELAY_SECONDS = 0.05
# How many plain downloads run at once, and the MiB of each. The broker's are like the second.
PLAIN_DOWNLOADS = ((32, 1), (12, 4))
PLACES, CONSUMERS_AT_EACH = 20, 5


def benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        assert isinstance(broker, brokers.WithS3)
        topic, bucket = brokers.fill_bucket(broker, mib), broker.bucket
        end = brokers.end_offset(broker, topic)
        broker.stop()
        broker.start()
        bucket.delay = DELAY_SECONDS
        with wire.Connection(broker.address) as connection:
            began = time.perf_counter()
            request = reads.fetch_request(topic, 0, max_wait_ms=10_000)
            reads.fetched(topic, connection.call(request))
            first = time.perf_counter() - began
        rates: Figures = {
            "one consumer, MiB/s": load.bench(broker, "consume", topic).mib_per_second
        }
        for at_once, size in PLAIN_DOWNLOADS:
            name = f"{at_once} plain downloads of {size} MiB at a time, MiB/s"
            rates[name] = _download_plainly(bucket, at_once, size, 28 // size)

        def consume(place: int) -> None:
            start, size = f"--from={end * place // PLACES}", CONSUMERS_AT_EACH * mib // PLACES
            many = f"--consumers={CONSUMERS_AT_EACH}"
            load.bench(broker, "consume", topic, start, many, f"--size={max(1, size)}MiB")

        proc.reset_peak(broker.process.pid)
        with ThreadPoolExecutor(PLACES) as threads:
            list(threads.map(consume, range(PLACES)))
        return {
            "the first record, ms": 1000 * first,
            "one plain download, ms": 1000 / _download_plainly(bucket, 1, 1, 1),
            **rates,
            "100 consumers, peak MiB": proc.peak_resident_bytes(broker.process.pid) / MIB,
        }

    contenders: dict[str, Contender] = {
        "chiplog": partial(brokers.WithS3, settings=brokers.PROMPT, proxied=True)
    }
    title = f"Replaying {mib} MiB from an S3 server, with 50 ms added to each request"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure))


def directory_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Figures:
        topic = brokers.fill_bucket(broker, mib)
        # The first replay warms the JVM up.
        _, replayed = (load.bench(broker, "consume", topic) for _ in range(2))
        return {"MiB/s": replayed.mib_per_second, "CPU, s/GiB": replayed.cpu_seconds_per_gib}

    contenders: dict[str, Contender] = {
        BASELINE: brokers.kafka_in_a_directory,
        "chiplog": brokers.in_a_directory,
    }
    title = f"Replaying {mib} MiB from a directory"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure), True)


def replacing_benchmark(mib: int) -> Benchmark:
    def measure(cluster: Broker) -> Figures:
        assert isinstance(cluster, Cluster)
        topic, figures = brokers.fill_bucket(cluster, mib), {}
        for history in (mib, 10 * mib):
            # The second time it adds the other nine tenths, a tenth at a time.
            for _ in range(history // mib - 1):
                brokers.add_to_bucket(cluster, topic, mib)
            cluster.nodes[3].stop()
            cluster.wipe(3)
            began = time.perf_counter()
            cluster.start()
            figures[f"{history} MiB of history, s"] = time.perf_counter() - began
        return figures

    contenders: dict[str, Contender] = {"chiplog": brokers.cluster_in_a_directory}
    title = "From the start of a node with an empty disk until it is in sync"
    return Benchmark(title, {"mib": mib}, contenders, in_one_turn(measure), True)


def _download_plainly(bucket: Bucket, at_once: int, mib: int, ranges: int) -> float:
    """MiB in a second, for so many `ranges` of `mib` at the start of each span."""
    bucket.open_to_readers()
    starts = range(0, ranges * mib * MIB, mib * MIB)
    transfers = "next\n".join(
        f"url = http://{bucket.address}/{BUCKET}/{PREFIX}/{name}\noutput = /dev/null\n"
        f"range = {start}-{start + mib * MIB - 1}\nnoproxy = *\n"
        'write-out = "%{size_download}\\n"\n'
        for name in bucket.objects("*.log")
        for start in starts
    )
    parallel = ["--parallel", "--parallel-immediate", "--parallel-max", str(at_once)]
    began = time.perf_counter()
    sizes = run(["curl", "--silent", *parallel, "--config", "-"], transfers.encode()).stdout
    return sum(map(int, sizes.split())) / MIB / (time.perf_counter() - began)
