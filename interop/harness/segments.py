"""Reads batch headers from segment files, with none of chiplog's code."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# In the order of their numbers in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# Base offset, length, magic, attributes, last offset delta and count, of a v2 header.
_HEADER = struct.Struct(">qi4xb4xhi30xi")
_CONTROL = 0b100000
# The length counts neither the base offset nor itself.
_FRAMING = 12
# While chiplog writes a segment fast, it grows the file by this many zeros at a time.
STRIDE = 256 << 10


@dataclass(frozen=True)
class Batch:
    base_offset: int
    last_offset: int
    count: int
    position: int
    size: int
    magic: int
    codec: str
    # Whether it holds a transaction's marker.
    control: bool


def files(partition_dir: Path, suffix: str = ".log") -> list[Path]:
    return sorted(partition_dir.glob(f"*{suffix}"))


def base_offsets(partition_dir: Path) -> list[int]:
    return [int(segment.stem) for segment in files(partition_dir)]


def total_size(partition_dir: Path) -> int:
    return sum(segment.stat().st_size for segment in files(partition_dir))


def segment_batches(segment: Path) -> Iterator[Batch]:
    data = segment.read_bytes()
    position = 0
    while position < len(data):
        if len(data) % STRIDE == 0 and len(data) - position <= STRIDE and not any(data[position:]):
            return
        base, length, magic, attributes, delta, count = _HEADER.unpack_from(data, position)
        size = _FRAMING + length
        if magic != 2 or not _HEADER.size <= size <= len(data) - position:
            raise ValueError(f"{segment} has no whole v2 batch at position {position}")
        codec, control = CODECS[attributes & 0b111], bool(attributes & _CONTROL)
        yield Batch(base, base + delta, count, position, size, magic, codec, control)
        position += size


def contents(partition_dir: Path) -> list[bytes]:
    """The bytes of each batch that has records, without its leader epoch."""
    found = []
    for segment in files(partition_dir):
        data = segment.read_bytes()
        for batch in filter(lambda batch: batch.count, segment_batches(segment)):
            whole = data[batch.position : batch.position + batch.size]
            found.append(whole[:_FRAMING] + whole[_FRAMING + 4 :])
    return found


def batches(partition_dir: Path) -> list[Batch]:
    return [batch for segment in files(partition_dir) for batch in segment_batches(segment)]
