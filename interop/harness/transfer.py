"""`chiplog adopt`, `export` and `backup`, with what an operator does around them."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from harness.broker import Broker
from harness.chiplog import Chiplog, binary
from harness.java import kafka_tool
from harness.kafka import Kafka
from harness.process import run

_SCRIPTS = {"kafka-topics.sh": "TopicCommand", "kafka-configs.sh": "ConfigCommand"}


def command(*arguments: str | Path) -> Any:
    """The last line of what it prints."""
    return json.loads(run([binary(), *arguments, "--json"]).stdout.splitlines()[-1])


def in_place_of(kafka: Broker, successor: Broker) -> None:
    """Has a broker that is not running yet serve Kafka's directory, at Kafka's address."""
    successor.data_dir, successor.address = kafka.data_dir, kafka.address
    successor.more_dirs = kafka.more_dirs


def restored(backup: Path, home: Path) -> Chiplog:
    """A broker on a copy of a backup, which has passed `chiplog verify`."""
    run([binary(), "verify", backup])
    broker = Chiplog(home)
    shutil.copytree(backup, broker.data_dir)
    return broker


def export(source: Broker, kafka: Kafka) -> Any:
    """Gives a stopped Kafka the commands that it needs, and then the data."""
    arguments: list[str | Path] = ["export", *source.data_dirs, "--into", kafka.data_dir]
    asked = subprocess.run([binary(), *arguments], capture_output=True, text=True, check=False)
    if commands := [line for line in asked.stdout.splitlines() if line.startswith("kafka-")]:
        kafka.start()
        for line in commands:
            script, rest = line.split(" ", 1)
            run(["sh", "-c", f'exec "$@" {rest}', "sh", *kafka_tool(_SCRIPTS[script])])
        kafka.stop()
    return command(*arguments)
