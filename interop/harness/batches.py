"""Encodes record batches, with none of chiplog's code."""

import struct
import time
from collections.abc import Iterable
from typing import NamedTuple

from crc32c import crc32c
from kafka.record.default_records import DefaultRecordBatchBuilder

from harness.clients.base import Record

# Positions in a v2 header. The CRC covers all from the attributes on.
_CRC, _ATTRIBUTES, _PRODUCER = 17, 21, 43
_TRANSACTIONAL = 0b10000


class Producer(NamedTuple):
    id: int
    epoch: int
    transactional_id: str | None


def encode(records: Iterable[Record]) -> bytes:
    """An uncompressed batch of no producer."""
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=False,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=1 << 30,
    )
    now = int(time.time() * 1000)
    for delta, (key, value, headers) in enumerate(records):
        builder.append(delta, timestamp=now, key=key, value=value, headers=list(headers))
    return bytes(builder.build())


def stamp(batch: bytes, producer: Producer, sequence: int) -> bytes:
    """What `encode` made, as a batch of `producer`. This is far quicker than encoding again."""
    stamped = bytearray(batch)
    struct.pack_into(">h", stamped, _ATTRIBUTES, _TRANSACTIONAL if producer.transactional_id else 0)
    struct.pack_into(">qhi", stamped, _PRODUCER, producer.id, producer.epoch, sequence)
    struct.pack_into(">I", stamped, _CRC, crc32c(memoryview(stamped)[_ATTRIBUTES:]))
    return bytes(stamped)
