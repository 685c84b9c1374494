"""A broker takes ten times what its disk holds, and replays it byte for byte."""

import random
import struct
import zlib
from collections import Counter
from pathlib import Path

from harness import batches, topics, wire
from harness.broker import Broker
from harness.bucket import URL, Bucket
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.console import Console
from harness.faults import disk
from harness.faults.checks import require, require_no_damage
from harness.process import wait_until

VALUE_BYTES, RECORDS_IN_BATCH = 1 << 16, 8
# So many share the disk that none has enough for a whole span.
MANY_PARTITIONS = 64
BATCHES_IN_MIB = (1 << 20) // (VALUE_BYTES * RECORDS_IN_BATCH)


def run(home: Path, rng: random.Random, mib: int) -> None:
    """All settings are the defaults. The bucket is down at first, until the disk is full."""
    noise = rng.randbytes(2 * VALUE_BYTES)
    with (
        Bucket(home / "bucket") as bucket,
        disk.mounted(home, mib) as volume,
        Chiplog(volume.root / "broker", {"remote.storage.url": URL}, bucket.wrapper()) as broker,
    ):
        count = 5 * mib * BATCHES_IN_MIB
        written = {topics.create(broker, partitions=n): n for n in (MANY_PARTITIONS, 1)}
        bucket.fail("503")
        refusals = sum(_write(broker, bucket, each, noise, count) for each in written.items())
        require(refusals > 0, "the disk never filled while the bucket was down")
        print(f"wrote {10 * mib} MiB; {refusals - 1} writes were refused after the bucket was back")
        only_there = Console(broker.console).metrics()["bucket_only_records"]
        require(only_there > 0.9 * 2 * count * RECORDS_IN_BATCH, "it is on the disk")
        broker.kill()
        broker.start()
        for topic, partitions in written.items():
            _replay(broker, (topic, partitions), noise, count * RECORDS_IN_BATCH)
        broker.stop()
        require_no_damage(broker)


def _value(noise: bytes, partition: int, offset: int) -> bytes:
    place = struct.pack(">iq", partition, offset)
    start = zlib.crc32(place) % VALUE_BYTES
    return place + noise[start : start + VALUE_BYTES - len(place)]


def _batch(noise: bytes, partition: int, number: int) -> bytes:
    offsets = range(number * RECORDS_IN_BATCH, (number + 1) * RECORDS_IN_BATCH)
    return batches.encode(Record(None, _value(noise, partition, offset)) for offset in offsets)


def _write(broker: Broker, bucket: Bucket, to: tuple[str, int], noise: bytes, count: int) -> int:
    """Heals the bucket at the first refusal. Returns how many batches were refused."""
    (topic, partitions), refused = to, set()
    with wire.Connection(broker.address) as connection:
        for number in range(count):
            turn, partition = divmod(number, partitions)
            batch = {partition: _batch(noise, partition, turn)}

            def is_taken(number: int = number, batch: dict[int, bytes] = batch) -> bool:
                (reply,) = wire.produced(connection.call(wire.produce_request(topic, batch)))
                require(reply.error in {0, wire.STORAGE_ERROR}, f"a write got error {reply.error}")
                if reply.error:
                    refused.add(number)
                    bucket.heal()
                return not reply.error

            wait_until(is_taken, "the disk has room again")
    return len(refused)


def _replay(broker: Broker, of: tuple[str, int], noise: bytes, count: int) -> None:
    (topic, partitions), ends = of, Counter[int]()
    with confluent.Reader(broker.address, topic, partitions) as reader:
        while reader.unfinished:
            for stored in reader.poll():
                partition, expected = stored.partition, ends[stored.partition]
                is_same = stored.record.value == _value(noise, partition, expected)
                require(stored.offset == expected and is_same, f"offset {expected} differs")
                ends[partition] += 1
    require(ends.total() == count, f"{ends.total()} of {count} records were read")
