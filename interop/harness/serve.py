"""Runs a throwaway broker, prints its address, and deletes its data when interrupted."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.cluster import ChiplogCluster, KafkaCluster
from harness.kafka import Kafka
from harness.process import unwind_on_sigterm

BROKERS: dict[str, type[Broker]] = {
    "chiplog": Chiplog,
    "kafka": Kafka,
    "cluster": ChiplogCluster,
    "kafka-cluster": KafkaCluster,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="interop/serve", description=__doc__)
    parser.add_argument("broker", choices=BROKERS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = dict(setting.split("=", 1) for setting in options.set)

    unwind_on_sigterm()
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix=f"{options.broker}-") as home,
        BROKERS[options.broker](Path(home), settings) as broker,
    ):
        print(broker.address, flush=True)
        print(f"data in {broker.data_dir}, log in {broker.log}", file=sys.stderr)
        status = broker.process.wait()
        sys.exit(f"the broker exited with {status}:\n{broker.log_tail()}")


if __name__ == "__main__":
    main()
