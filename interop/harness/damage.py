"""Damaging files, and what `chiplog verify` and `chiplog repair` say of them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import segments
from harness.chiplog import binary
from harness.clients.cli import chiplog_json
from harness.process import PATIENCE, Command, CommandError


@dataclass(frozen=True)
class Verdict:
    # Every finding but the notes, which are about what a crash leaves.
    faults: list[dict[str, Any]]
    notes: list[str]
    partitions: int
    batches: int


def flip_bit(file: Path, position: int) -> None:
    """In place, so that a broker which has the file open sees it."""
    with file.open("r+b") as opened:
        opened.seek(position)
        (byte,) = opened.read(1)
        opened.seek(position)
        opened.write(bytes([byte ^ 1]))


def spoil(segment: Path, batch: segments.Batch) -> range:
    """Flips a bit in the batch's last record, and returns the batch's offsets."""
    flip_bit(segment, batch.position + batch.size - 2)
    return range(batch.base_offset, batch.last_offset + 1)


def verify(directory: Path) -> Verdict:
    command: Command = [binary(), "verify", directory, "--json"]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    faults = [line for line in lines[:-1] if line["kind"] != "note"]
    if not lines or result.returncode != (1 if faults else 0):
        raise CommandError(result)
    notes = [line["message"] for line in lines[:-1] if line["kind"] == "note"]
    return Verdict(faults, notes, lines[-1]["partitions"], lines[-1]["batches"])


def repair(directory: Path) -> dict[str, list[int]]:
    """The offsets that it says are gone, by the name of their partition's directory."""
    lost: dict[str, list[int]] = {}
    for change in chiplog_json("repair", directory)[:-1]:
        if span := change["lost"]:
            offsets = lost.setdefault(Path(change["file"]).parent.name, [])
            offsets += range(span["first"], span["last"] + 1)
    return lost
