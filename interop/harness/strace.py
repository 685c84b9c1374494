"""Records a broker's writes and syncs with strace, and reads the record back."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.process import Command, wait_until

WRITES = ("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg")
SYNCS = ("fsync", "fdatasync")
SENDFILE = "sendfile"

# A descriptor prints as 7</a/file> or 8<TCP:[here->there]>, whose arrow is not the closing bracket.
_DESCRIPTOR = r"\d+<((?:->|[^>])*)>"
_ENTRY = re.compile(rf"(\w+)\({_DESCRIPTOR}(?:, {_DESCRIPTOR})?")
_SUCCESS = re.compile(r"\) += (\d+)$")
# A buffer that is not all text prints wholly in hex.
_BINARY = re.compile(r'"(\\x[\\x0-9a-f]*)"')
_LONGEST_BUFFER = 8 << 20


@dataclass(frozen=True)
class Call:
    """A system call that succeeded.

    `began` and `ended` are line numbers. strace holds a thread at each entry and exit until it has
    printed it, so `a.ended < b.began` proves that `a` was over before `b` started.
    """

    name: str
    target: str
    # The file that `sendfile` read.
    source: str | None
    result: int
    began: int
    ended: int
    # What a write was given, unless that was text.
    data: bytes = field(repr=False)

    def goes_to_port(self, port: int) -> bool:
        return self.target.endswith(f":{port}]")


def wrapper(output: Path) -> Command:
    """What to put before a command. The tracer detaches, so the command keeps its process id."""
    traced = ",".join((*WRITES, *SYNCS, SENDFILE))
    options = ["--daemonize", "--seccomp-bpf", "-f", "-yy", f"--trace={traced}"]
    return ["strace", *options, "-x", f"-s{_LONGEST_BUFFER}", "-o", output]


def read(output: Path, pid: int) -> list[Call]:
    """The calls of a process that has been told to stop, in the order in which they ended."""
    last_line = re.compile(rf"^{pid} +\+\+\+ ", re.MULTILINE)
    wait_until(lambda: last_line.search(output.read_text()), "strace has finished")
    return list(parse(output.read_text().splitlines()))


def parse(lines: Iterable[str]) -> Iterator[Call]:
    # A call takes two lines when another thread's call is printed before it returns.
    entered: dict[str, tuple[int, re.Match[str]]] = {}
    for number, line in enumerate(lines):
        thread, rest = line.split(maxsplit=1)
        if entry := _ENTRY.match(rest):
            entered[thread] = number, entry
        if (success := _SUCCESS.search(rest)) and thread in entered:
            began, entry = entered.pop(thread)
            data = bytes.fromhex("".join(_BINARY.findall(entry.string)).replace("\\x", ""))
            yield Call(entry[1], entry[2], entry[3], int(success[1]), began, number, data)


def carrier(writes: Iterable[Call], position: int) -> Call:
    """Of successive writes to one file or socket, the one that carried the byte at `position`."""
    written = 0
    for write in writes:
        written += write.result
        if position < written:
            return write
    raise ValueError(f"the trace shows {written} bytes written, so none at position {position}")
