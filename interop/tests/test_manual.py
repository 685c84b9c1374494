"""What the README, the manual and the examples tell a new user to do."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness import strace
from harness.chiplog import binary
from harness.java import java
from harness.paths import REPOSITORY
from harness.process import PATIENCE, run

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

README = (REPOSITORY / "README.md").read_text()
EXAMPLES = REPOSITORY / "examples"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


@contextmanager
def serving(command, **options):
    """Yields the process, and what it printed once it served."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_quick_start_works_in_an_empty_home(tmp_path):
    setup, session = blocks(README, "sh")[:2]
    [serve] = re.findall(r"^chiplog serve[^#\n]*", setup, re.MULTILINE)
    environment = {"HOME": tmp_path, "PATH": f"{binary().parent}:{os.defpath}"}
    # Only the ports differ from a user's.
    environment |= {"CHIPLOG_LISTEN": "127.0.0.1:0", "CHIPLOG_CONSOLE": "127.0.0.1:0"}
    with serving([*serve.split(), "--json"], cwd=tmp_path, env=environment) as (_, started):
        environment["CHIPLOG_BOOTSTRAP"] = started["address"]
        shell = ["bash", "-eo", "pipefail", "-c", session]
        printed = subprocess.check_output(shell, cwd=tmp_path, env=environment, timeout=PATIENCE)
    # `consume` shows both, and `dump` one of them again.
    assert (printed.count(b"two lamps"), printed.count(b"a chair")) in {(2, 1), (1, 2), (2, 2)}


def test_the_readmes_rust_is_from_the_examples():
    sources = (file.read_text() for file in EXAMPLES.glob("*.rs"))
    compiled = {line.strip() for source in sources for line in source.splitlines()}
    shown = [line.strip() for block in blocks(README, "rust") for line in block.splitlines()]
    assert shown
    assert [line for line in shown if line not in compiled] == []


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings}

    def exists(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    pages = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("*/*.md")]
    links = [(p, link) for p in pages for link in re.findall(r"\]\(([^):]+)\)", p.read_text())]
    assert len(links) > 100
    assert [(page.name, link) for page, link in links if not exists(page, link)] == []


@pytest.mark.parametrize("language", ["java", "python"])
def test_a_client_example_goes_on_where_it_stopped(language):
    programs = {
        "java": java(str(EXAMPLES / "Orders.java")),
        "python": [sys.executable, EXAMPLES / "orders.py"],
    }
    with serving([binary(), "serve", "--temporary"]) as (_, started):
        runs = [run([*programs[language], started["address"]]).stdout for _ in range(2)]
    assert runs == [b"0 ada: two lamps\n1 bo: a chair\n", b"2 ada: two lamps\n3 bo: a chair\n"]


@pytest.mark.parametrize(("flag", "syncs"), [("--temporary", False), ("--data-dir=data", True)])
def test_only_a_temporary_broker_never_syncs(tmp_path, flag, syncs):
    flags = [flag, "--listen=127.0.0.1:0", "--console=off", "--json"]
    command = [*strace.wrapper(tmp_path / "trace"), binary(), "serve", *flags]
    with serving(command, cwd=tmp_path) as (process, started):
        run([binary(), "produce", "t", "-b", started["address"]], b"x\n")
    names = {call.name for call in strace.read(tmp_path / "trace", process.pid)}
    assert not names.isdisjoint(strace.WRITES)
    assert names.isdisjoint(strace.SYNCS) != syncs
