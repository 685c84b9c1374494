"""A small ext4 file system fills up, and another process takes its last byte."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import KafkaException

from harness import calls, groups, topics, wire
from harness.broker import Broker, Settings
from harness.chiplog import Chiplog
from harness.faults import disk
from harness.faults.checks import BrokenPromiseError, require, require_no_damage
from harness.faults.transactor import Transactor
from harness.faults.writer import Shape, Writer
from harness.process import wait_until

DISK_MIB = 128
MIB = 1 << 20
GROUP = "readers"
_SMALL_SEGMENTS: Settings = {"segment.bytes": MIB}
# About 100 KiB a request.
_SPARE = Shape(partitions=1, records=1, value_bytes=200 << 10, config=_SMALL_SEGMENTS)
_KEPT = Shape(partitions=16, records=4, value_bytes=8 << 10, config=_SMALL_SEGMENTS)


def run(home: Path, rng: random.Random) -> None:
    with disk.mounted(home, DISK_MIB) as volume:
        broker = Chiplog(home, Chiplog.PROMPT_CLEANING)
        broker.data_dir = volume.root / "data"
        with broker:
            _run(broker, volume, rng)


def _run(broker: Broker, volume: disk.Disk, rng: random.Random) -> None:
    @contextmanager
    def step(claim: str) -> Iterator[None]:
        """Begins with no free block, whatever the steps before have freed."""
        volume.fill()
        require(volume.free_bytes == 0, f"the filler left {volume.free_bytes} bytes")
        yield
        print(f"With no free byte: {claim}", flush=True)

    kept = Writer(broker, _KEPT, rng)
    trimmed, expired, deleted = (Writer(broker, _SPARE, rng) for _ in range(3))
    for spare in (trimmed, expired, deleted):
        spare.write(150)
    transactor = Transactor(broker, {}, rng)
    transactor.begin()

    _require_refusal(kept.write)
    require(volume.free_bytes > 0, "writes were refused only once the last byte was gone")
    print(f"Refused after {kept.acknowledged:,} records, with {volume.free_bytes >> 10:,} KiB free")

    with step("writes and new topics get a retriable error, and reads work"):
        _require_refusal(kept.resume)
        _require_refusal(lambda: topics.create(broker))
        kept.check()
    with step("the broker's first offset commit works"):
        _commit(broker, kept.topic, 1)
    with step("an open transaction commits"):
        transactor.end(commit=True)
        transactor.check()
    with step("a config changes"):
        topics.configure(broker, kept.topic, {"retention.ms": -1})
    for committed, (name, end) in enumerate([("kill -9", broker.kill), ("stop", broker.stop)], 1):
        with step(f"the broker starts after a {name}, has all of that, and takes a commit"):
            end()
            require_no_damage(broker)
            volume.fill()
            broker.start()
            kept.check()
            transactor.check()
            require("retention.ms" in topics.overrides(broker, kept.topic), "the config is gone")
            groups.wait_for_commits(broker, GROUP, committed)
            _commit(broker, kept.topic, committed + 1)

    remedies: dict[str, Callable[[], None]] = {
        "DeleteRecords": lambda: topics.trim(broker, trimmed.topic, trimmed.acknowledged),
        "retention": lambda: topics.configure(broker, expired.topic, {"retention.ms": 1}),
        "deleting a topic": lambda: topics.delete(broker, deleted.topic),
    }
    for name, remedy in remedies.items():
        with step(f"{name} frees room, and writing resumes"):
            _require_refusal(kept.write)
            volume.fill()
            remedy()
            _wait_until_writable(kept)
    with step("the filler is removed, and writing resumes"):
        _require_refusal(kept.write)
        volume.remove_filler()
        _wait_until_writable(kept)
        topics.create(broker)

    kept.check()
    broker.stop()
    require_no_damage(broker)
    print(f"All {kept.acknowledged:,} acknowledged records are there")


def _require_refusal(action: Callable[[], object]) -> None:
    try:
        action()
    except calls.RefusedError as refusal:
        require(refusal.codes == {wire.STORAGE_ERROR}, str(refusal))
    except KafkaException as refusal:
        require(refusal.args[0].code() == wire.STORAGE_ERROR, str(refusal))
    else:
        raise BrokenPromiseError("a full disk refused nothing")


def _wait_until_writable(writer: Writer) -> None:
    """Less patient than `file.delete.delay.ms`, which must not hold room back from a full disk."""

    def writable() -> bool:
        try:
            writer.resume()
        except calls.RefusedError as refusal:
            require(refusal.codes == {wire.STORAGE_ERROR}, str(refusal))
            return False
        return True

    wait_until(writable, "writing resumes", patience=30)


def _commit(broker: Broker, topic: str, offset: int) -> None:
    groups.commit(broker, GROUP, topic, offset)
    groups.wait_for_commits(broker, GROUP, offset)
