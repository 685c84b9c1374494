"""The program of the last release, for the tests of upgrades."""

import fcntl
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from harness.paths import CACHE, REPOSITORY
from harness.process import run

COMMIT = "3b6d3ab"
# Under its own name, it would replace the program under test in the target directory.
_NAME = "chiplog-released"


@cache
def binary() -> Path:
    """The program that `CHIPLOG_RELEASE_BIN` names, or else one that is built from git, once."""
    if given := os.environ.get("CHIPLOG_RELEASE_BIN"):
        return REPOSITORY / given
    home = CACHE / f"release-{COMMIT}"
    home.mkdir(parents=True, exist_ok=True)
    # Each of pytest's workers comes here.
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "chiplog").exists():
            _unpack(home / "source")
            # Renamed, so that an interrupted copy is never taken for the program.
            shutil.copy(_build(home / "source"), home / "chiplog.tmp")
            (home / "chiplog.tmp").rename(home / "chiplog")
            shutil.rmtree(home / "source")
    return home / "chiplog"


def _unpack(source: Path) -> None:
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    archive = run(["git", "-C", REPOSITORY, "archive", COMMIT]).stdout
    run(["tar", "--extract", "--touch", "--directory", source], archive)
    manifest = source / "Cargo.toml"
    before, after = manifest.read_text().split('[[bin]]\nname = "chiplog"\n')
    manifest.write_text(f'{before}[[bin]]\nname = "{_NAME}"\npath = "src/main.rs"\n{after}')


def _build(source: Path) -> Path:
    """A debug build in the repository's target directory, which has most dependencies already."""
    target = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
    # Cargo would take the release's crates for today's, which have the same names and paths.
    # It keeps apart what is built through a wrapper, and uses that only for the workspace.
    apart = {"CARGO_TARGET_DIR": str(target), "RUSTC_WORKSPACE_WRAPPER": "/usr/bin/env"}
    command = ["cargo", "build", "--locked", "--bin", _NAME]
    subprocess.run(command, cwd=source, env={**os.environ, **apart}, check=True)
    return target / "debug" / _NAME
