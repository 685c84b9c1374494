"""Kafka's DumpLogSegments as a judge of a partition directory.

The tool exits with 0 whatever it finds, so we read what it prints. Any line that is not known to
be harmless counts as a complaint.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import segments
from harness.java import kafka_tool
from harness.process import run

_HARMLESS = re.compile(
    "|".join(
        [
            r"Dumping .*",
            r"Log starting offset: \d+",
            r"baseOffset: .* isvalid: true",
            r"\| offset: .*",
            r"producerId: .*",
            r".* passed sanity check\.",
            # A segment smaller than `index.interval.bytes` has no index entries.
            r".*index is empty\.",
            # Only headings. The findings follow them, one a line.
            r"Non-consecutive offsets in .*",
            r"Found timestamp mismatch in .*",
            # Kafka 4.4.0 reports this gap for every segment but the first, its own included.
            r"  -1 is followed by \d+",
        ]
    )
)
_GAP = re.compile(r"  \d+ is followed by \d+")
_ABORTED = re.compile(
    r"version: 0 producerId: \d+ firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)"
)


@dataclass(frozen=True)
class Verdict:
    complaints: list[str]
    # The offset of every record that the tool decoded.
    offsets: list[int]
    sane_indexes: int
    # The last offset of each producer in each snapshot, the oldest snapshot first.
    snapshot_offsets: list[int]


def judge(partition_dir: Path, compacted: bool = False) -> Verdict:
    """Gaps between offsets are complaints, unless the log is `compacted`."""

    def files(*suffixes: str) -> list[Path]:
        return [file for suffix in suffixes for file in segments.files(partition_dir, suffix)]

    indexes = files(".index", ".timeindex")
    # The sanity check takes the place of the verification, so it needs a run of its own.
    output = _dump(["--index-sanity-check"], indexes)
    output += _dump(
        ["--deep-iteration", "--verify-index-only"], files(".log", ".snapshot") + indexes
    )

    def numbers(pattern: str) -> list[int]:
        return [int(number) for number in re.findall(pattern, output, re.MULTILINE)]

    # The tool finds no time in a batch that compaction has emptied, in Kafka's own files either.
    emptied = numbers(r"^baseOffset: .* count: 0 .* CreateTime: (\d+)")
    excused = {f"  Index timestamp: {time}, log timestamp: -1" for time in emptied}

    def harmless(line: str) -> bool:
        if compacted and (_GAP.fullmatch(line) or line in excused):
            return True
        return bool(_HARMLESS.fullmatch(line))

    return Verdict(
        complaints=[line for line in output.splitlines() if not harmless(line)],
        offsets=numbers(r"^\| offset: (\d+)"),
        sane_indexes=output.count(" passed sanity check."),
        snapshot_offsets=numbers(r"^producerId: .* lastOffset: (\d+)"),
    )


def aborted_transactions(partition_dir: Path) -> list[tuple[int, int, int]]:
    """The first offset, marker and last stable offset of each entry in the `.txnindex` files."""
    output = _dump([], segments.files(partition_dir, ".txnindex"))
    entries = []
    for line in output.splitlines():
        if match := _ABORTED.fullmatch(line):
            entries.append((int(match[1]), int(match[2]), int(match[3])))
        elif not _HARMLESS.fullmatch(line):
            raise ValueError(f"the dump tool printed {line}")
    return entries


def _dump(options: list[str], files: list[Path]) -> str:
    result = run([*kafka_tool("DumpLogSegments"), *options, "--files", ",".join(map(str, files))])
    return (result.stdout + result.stderr).decode()
