"""The bare loop of `bench/bare`, run as if it were a broker."""

import subprocess
from functools import cache
from pathlib import Path

from harness import chiplog
from harness.paths import REPOSITORY
from harness.process import Command


class Bare(chiplog.Chiplog):
    """It ignores every config, and only `chiplog bench` can talk to it."""

    def _prepare(self) -> Command:
        return [binary(), self.data_dir]


@cache
def binary() -> Path:
    """The one beside the chiplog that is measured."""
    path = chiplog.binary().with_name("chiplog-bare")
    if not (path.exists() and chiplog.given_binary()):
        command = ["cargo", "build", "--release", "--locked", "--package", path.name]
        subprocess.run(command, cwd=REPOSITORY, check=True)
        return chiplog.built(path.name)
    return path
