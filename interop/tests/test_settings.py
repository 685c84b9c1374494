"""Every setting that a release of Kafka defines, taken from that release's jars."""

import json
import subprocess
from typing import NamedTuple

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from harness.chiplog import Chiplog, binary
from harness.java import java
from harness.paths import KAFKA_RELEASES
from harness.process import run

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

# Kafka takes these. Each asks for safety that chiplog cannot give, or would break what it promises.
REFUSED = {
    "default.replication.factor": {"0"},
    "internal.segment.bytes": {"-2147483648", "-2", "-1", "0", "1", "2"},
    "log.cleaner.threads": {"0"},
    "log.initial.task.delay.ms": {"32767", "2147483647", "9223372036854775807"},
    "remote.storage.enable": {"true", "TRUE"},
}


class Definition(NamedTuple):
    release: str
    name: str
    default: str
    samples: list[str]

    @property
    def values(self):
        return [self.default] * bool(self.default) + self.samples


@pytest.fixture(scope="module")
def definitions():
    releases = sorted(path for path in KAFKA_RELEASES.iterdir() if path.is_dir())
    assert [releases[0].name[:3], releases[-1].name[:3]] == ["2.8", "4.4"]
    found = {"broker": [], "topic": []}
    for line in run([*java("Definitions"), *releases]).stdout.decode().splitlines():
        release, scope, name, default, *samples = line.split("\t")
        found[scope].append(Definition(release, name, default, samples))
    assert min(len({each.release for each in all_}) for all_ in found.values()) == len(releases)
    return found


def check(tmp_path, lines):
    """What is wrong with each of these lines by itself, and the warnings."""
    file = tmp_path / "server.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in lines))
    command = [binary(), "serve", "--check", "--json", "--temporary", "--config", file]
    verdict = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    problems = [text.removeprefix(f"{file}, line ") for text in verdict["problems"]]
    numbered = [text.split(": ", 1) for text in problems if text[0].isdigit()]
    return {lines[int(line) - 1]: text for line, text in numbered}, verdict["warnings"]


def test_every_default_and_every_value_that_kafka_takes_is_taken(definitions, tmp_path):
    lines = sorted({(each.name, value) for each in definitions["broker"] for value in each.values})
    assert len(lines) > 1500
    problems, _ = check(tmp_path, lines)
    refused = {(name, value) for name, values in REFUSED.items() for value in values}
    assert {line: text for line, text in problems.items() if line not in refused} == {}
    assert refused & set(lines) == set(problems)


def test_kafkas_switch_for_tiered_storage_is_refused_without_a_bucket(tmp_path):
    file = tmp_path / "server.properties"
    file.write_text("remote.log.storage.system.enable=true\n")
    command = [binary(), "serve", "--check", "--json", "--temporary", "--config", file]
    verdict = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    assert ["needs a bucket" in problem for problem in verdict["problems"]] == [True]


def test_every_name_is_known_and_one_letter_less_is_an_error(definitions, tmp_path):
    names = sorted({each.name for each in definitions["broker"]})
    problems, warnings = check(tmp_path, [(name, "?") for name in names])
    assert [text for text in problems.values() if "there is no setting" in text] == []
    assert [text for text in warnings if "neither" in text] == []

    # A name in these families is ignored unless it is one of chiplog's, or nearly so.
    families = ("zookeeper.", "password.encoder.", "sasl.oauthbearer.", "sasl.login.re")
    misspelt = [(name[:-1], "1") for name in names if not name.startswith(families)]
    misspelt.remove(("log.dir", "1"))
    assert set(misspelt) - set(check(tmp_path, misspelt)[0]) == set()


def test_every_topic_config_is_taken_with_every_value(definitions, tmp_path):
    pairs = sorted({(each.name, value) for each in definitions["topic"] for value in each.values})
    assert len(pairs) > 150
    topics = [NewTopic(f"t{n}", 1, config={name: value}) for n, (name, value) in enumerate(pairs)]
    with Chiplog(tmp_path) as broker, AdminClient({"bootstrap.servers": broker.address}) as admin:
        outcomes = admin.create_topics(topics, validate_only=True)
        errors = {pair: outcomes[f"t{n}"].exception() for n, pair in enumerate(pairs)}
    refused = {pair: error for pair, error in errors.items() if error}
    assert {pair: e for pair, e in refused.items() if pair[1] not in REFUSED.get(pair[0], ())} == {}
    assert refused
