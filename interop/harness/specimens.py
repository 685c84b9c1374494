"""Writes the files that every later version must open. `tests/cli/specimens.rs` does."""

import json
import os
import shutil
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Producer

from harness.broker import Broker
from harness.chiplog import Chiplog, binary
from harness.cluster import ChiplogCluster
from harness.paths import REPOSITORY
from harness.process import PATIENCE, Command, run, unwind_on_sigterm, wait_until

# Small, and with nothing that expires before a later version reads it.
SETTINGS: dict[str, str | int] = {
    "log.retention.ms": -1,
    "log.segment.bytes": 4096,
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.delete.retention.ms": 2**62,
    "log.segment.delete.delay.ms": 0,
    "log.reserve.bytes": 0,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "share.coordinator.state.topic.num.partitions": 2,
    "authorizer.class.name": "StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
# Each prints a part of what a directory holds. The test asks the same, and compares.
QUESTIONS = (
    "topic list",
    *(f"consume {topic} --to end" for topic in ("orders", "profiles", "trimmed", "again")),
    "consume payments --to end --committed",
    "group describe billing",
    "user list",
    "acl list",
)
# About what `fill_newer` adds.
NEWER_QUESTIONS = ("quota list", "consume copied --to end", "group describe workers")


def ask(broker: Broker, line: str, stdin: str = "") -> list[str]:
    command: Command = [binary(), *line.split(), "--json", "-b", broker.address]
    return run(command, stdin.encode()).stdout.decode().splitlines()


def fill(broker: Broker) -> None:
    ask(broker, "topic create orders -p 3")
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        lines = "".join(f"customer {n}:order {n} in {codec}\n" for n in range(9))
        flags = f"--key-separator : --header codec={codec} --compression {codec}"
        ask(broker, f"produce orders {flags}", lines)
    ask(broker, "group reset billing --topic orders --to 2")

    ask(broker, "topic create profiles -c cleanup.policy=compact -c min.cleanable.dirty.ratio=0")
    for n in range(40):
        record = {"key": f"user {n % 7}", "value": None if n == 33 else f"{n} " * 60}
        ask(broker, "produce profiles --format json", json.dumps(record))
    ask(broker, "produce trimmed", "a\nb\nc\nd\n")
    ask(broker, "topic trim trimmed --before 3")
    # Enough changes for a snapshot of the metadata.
    for n in range(24):
        ask(broker, "topic create again")
        ask(broker, "produce again", f"life {n}\n")
        ask(broker, "topic alter again -c durability=cached")
        if n < 23:
            ask(broker, "topic delete again")
    ask(broker, "user set ada", "ada's password\n")
    ask(broker, "acl allow ada --producer --topic orders --transactional-id checkout")
    ask(broker, "topic alter orders -c max.message.bytes=5000")

    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": "checkout"})
    producer.init_transactions(PATIENCE)
    for outcome in ("committed", "aborted", "committed", "open"):
        producer.begin_transaction()
        producer.produce("payments", outcome)
        producer.flush()
        if outcome == "committed":
            producer.commit_transaction(PATIENCE)
        elif outcome == "aborted":
            producer.abort_transaction(PATIENCE)
    for node in broker.nodes.values() if isinstance(broker, ChiplogCluster) else [broker]:
        node.wait_until_compacted("profiles")


def fill_newer(broker: Broker) -> None:
    """What 0.1.0 does not have: a quota, a stopped mirror, and a share group."""
    ask(broker, "quota set --for-user ada --produce 10MB")
    with TemporaryDirectory() as home, Chiplog(Path(home), SETTINGS) as source:
        ask(source, "produce copied", "a\nb\nc\n")
        ask(broker, f"mirror start old --from {source.address}")
        ask(broker, "mirror status old --wait 1m")
        ask(broker, "mirror stop old")
    ask(broker, "group reset workers --share --topic copied --to start")
    ask(broker, "consume copied --share-group workers --limit 2")


def keep(into: Path, broker: Broker) -> None:
    """Notes what the running broker answers."""
    answers = {line: sorted(ask(broker, line)) for line in QUESTIONS + NEWER_QUESTIONS}
    lines = (f"{line}\t{answer}\n" for line, each in answers.items() for answer in each)
    into.write_text("".join(lines))


def pack(archive: Path, dirs: list[Path]) -> None:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    with tarfile.open(archive, "w:gz") as tar:
        for node, path in enumerate(dirs, 1):
            tar.add(path, str(node), filter=anonymous)


def write_single(out: Path, home: Path) -> None:
    with Chiplog(home / "single", SETTINGS) as broker:
        fill(broker)
        fill_newer(broker)
        last = max(broker.partition_dir("orders").glob("*.log"))
        size = last.stat().st_size
        ask(broker, "produce orders -p 0", "only the journal has this\n")
        keep(out / "single.txt", broker)
        run([binary(), "backup", broker.data_dir, home / "backup"])
        pack(out / "backup.tar.gz", [home / "backup"])

        broker.kill()
        # As a power cut may.
        os.truncate(last, size)
        pack(out / "killed.tar.gz", [broker.data_dir])
        broker.start()
        broker.stop()
        pack(out / "clean.tar.gz", [broker.data_dir])


def write_cluster(out: Path, home: Path) -> None:
    with ChiplogCluster(home / "cluster", SETTINGS | {"cluster.secret": "shared"}) as cluster:
        fill(cluster)
        fill_newer(cluster)
        keep(out / "cluster.txt", cluster)
        cluster.kill()
        pack(out / "cluster.tar.gz", cluster.data_dirs)


def write_adoption(out: Path, home: Path) -> None:
    with tarfile.open(REPOSITORY / "crates/log/tests/fixtures/kraft-clean.tar.gz") as tar:
        tar.extractall(home)
    run([binary(), "adopt", home / "kraft-clean"])
    shutil.copy(home / "kraft-clean" / "chiplog.adoption", out)


def write_bucket(out: Path, home: Path) -> None:
    """It has spans, packs, several restore points, and a topic that was restored."""
    out.mkdir(parents=True)
    (bucket := home / "bucket").mkdir()
    settings: dict[str, str | int] = {
        "remote.storage.url": f"file://{bucket}",
        "remote.log.manager.task.interval.ms": 100,
    }
    with Chiplog(home / "tiered", SETTINGS | settings) as broker:
        fill(broker)
        fill_newer(broker)
        ask(broker, "topic alter orders -c local.retention.bytes=0")
        ask(broker, "produce orders -p 0", f"{'x' * 4000}\n")
        wait_until(lambda: any(bucket.rglob("*.log")), "a span is uploaded")
        ask(broker, "topic delete orders")
        ask(broker, "topic restore orders")
        keep(out / "bucket.txt", broker)
        broker.stop()
    pack(out / "bucket.tar.gz", [bucket])


def main() -> None:
    unwind_on_sigterm()
    version = run([binary(), "--version"]).stdout.decode().split()[-1]
    out = REPOSITORY / "tests" / "specimens" / version
    # What a version has written is never replaced.
    out.mkdir(parents=True)
    with TemporaryDirectory() as home:
        for write in (write_single, write_cluster, write_adoption):
            write(out, Path(home))
        write_bucket(out.with_name("buckets") / version, Path(home))


if __name__ == "__main__":
    main()
