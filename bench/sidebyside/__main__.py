"""Starts Kafka and chiplog in turn, and prints their speed, CPU time and memory side by side."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from harness import chiplog, kafka
from harness.process import unwind_on_sigterm
from sidebyside import (
    adoption,
    bare,
    chart,
    cold,
    compaction,
    console,
    disks,
    growth,
    mirrors,
    paths,
    quotas,
    racks,
    replicated,
    report,
    restart,
    search,
    shares,
    small,
    stalls,
    stock,
    synced,
    targets,
    temporary,
    throughput,
    tls,
)
from sidebyside.scale import churn, clusters, lanes, quiet, trims
from sidebyside.tiered import replay, restoring, uploading
from sidebyside.trial import Benchmark

# Each takes `--mib`.
BENCHMARKS: dict[str, Callable[[int], Benchmark]] = {
    "stock": stock.benchmark,
    "librdkafka": lambda mib: stock.librdkafka_benchmark(max(1, mib // 4)),
    "small": small.benchmark,
    "paths": paths.benchmark,
    "throughput": throughput.benchmark,
    "compaction": lambda mib: compaction.benchmark(2 * mib),
    "many-keys": lambda mib: compaction.many_keys_benchmark(2 * mib),
    "synced": synced.benchmark,
    "synced-widths": synced.widths_benchmark,
    "restart": restart.benchmark,
    "restart-large": lambda mib: restart.large_benchmark(10 * mib),
    "replicated": replicated.benchmark,
    "adoption": lambda mib: adoption.benchmark(10 * mib),
    "mirror": lambda mib: mirrors.benchmark(2 * mib),
    "promotion": mirrors.promotion_benchmark,
    "shares": shares.benchmark,
    "tls": tls.benchmark,
    "disks": disks.benchmark,
    "quota-accuracy": quotas.accuracy_benchmark,
    "quota-neighbour": quotas.neighbour_benchmark,
    "quota-cost": quotas.cost_benchmark,
    "temporary": temporary.benchmark,
    "stalls": stalls.benchmark,
    "cold": cold.benchmark,
    "partitions": growth.partitions_benchmark,
    "connections": growth.connections_benchmark,
    "lookups": growth.lookups_benchmark,
    "cores": growth.cores_benchmark,
    "trims": trims.benchmark,
    "trims-replicated": trims.replicated_benchmark,
    "quiet": quiet.benchmark,
    "failover": clusters.failover_benchmark,
    "most-partitions": clusters.most_benchmark,
    "nodes": clusters.nodes_benchmark,
    "crowded": lanes.crowded_benchmark,
    "copy": lanes.copy_benchmark,
    "churn": churn.benchmark,
    "rack-loss": racks.loss_benchmark,
    "follower-reads": racks.follower_benchmark,
    "throttle": racks.throttle_benchmark,
    "uploading": uploading.benchmark,
    "upload-latency": uploading.latency_benchmark,
    "quiet-bucket": uploading.quiet_benchmark,
    "replay": replay.benchmark,
    "replay-directory": replay.directory_benchmark,
    "replace": replay.replacing_benchmark,
    "restore": restoring.benchmark,
    "restore-topic": restoring.topic_benchmark,
    "restore-loss": restoring.loss_benchmark,
    "restore-commit": restoring.commit_benchmark,
    "pages": lambda mib: console.pages_benchmark(10 * mib),
    "search": search.benchmark,
    "watched": console.watched_benchmark,
}


def main() -> None:
    options = parse_arguments()
    unwind_on_sigterm()
    # Built now, so that a broken build shows before Kafka has run for a minute.
    chiplog.binary()
    bare.binary()

    print(
        f"{os.cpu_count()} cores, Kafka {kafka.version()}. "
        "Medians of the rounds, with half of their range and the ratio to Kafka's figure.",
        flush=True,
    )
    finished: dict[str, object] = {}
    summaries: dict[str, report.Results] = {}
    document: dict[str, object] = {
        "machine": {"platform": platform.platform(), "cores": os.cpu_count()},
        "kafka": kafka.version(),
        "benchmarks": finished,
    }
    for name in options.names or BENCHMARKS:
        benchmark = BENCHMARKS[name](options.mib)
        results = report.summarise(benchmark.run(options.rounds, options.dir))
        print(f"\n{benchmark.title}\n\n{report.table(results)}", flush=True)
        finished[name] = {"workload": benchmark.workload, "results": results}
        summaries[name] = results
        document["leads"], document["bounds"] = targets.leads(summaries), targets.bounds(summaries)
        # Written each time, so that a later failure loses nothing.
        if options.json:
            options.json.write_text(json.dumps(document, default=asdict, indent=2) + "\n")
    if leads := targets.leads(summaries):
        print(f"\n{targets.table(leads)}")
    if bounds := targets.bounds(summaries):
        print(f"\n{targets.bounds_table(bounds)}")
    if options.chart:
        options.chart.write_text(chart.svg(leads, kafka.version()))


def parse_arguments() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be 1 or more")
        return int(text)

    # Python 3.11 checks an empty list against `choices`, and refuses it.
    def known(text: str) -> str:
        if text not in BENCHMARKS:
            raise argparse.ArgumentTypeError(f"must be one of {names}")
        return text

    names = ", ".join(BENCHMARKS)
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", type=known, metavar="BENCHMARK", help=f"{names} (default: all)")
    add("--mib", type=positive, default=1024, help="the size that loads scale with (1024)")
    add("--rounds", type=positive, help="trials of each broker (default 3, and 5 for stock)")
    add("--dir", type=Path, help="where brokers keep data (default: the temporary directory)")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures to FILE")
    add("--chart", type=Path, metavar="FILE", help="also draw the leads over Kafka, as SVG")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted")
