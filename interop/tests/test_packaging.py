"""The release archive, and the settings of the image and of the compose files, without Docker."""

import json
import os
import re
import subprocess
import tarfile
from collections import defaultdict
from contextlib import ExitStack

import pytest
import yaml

from harness.chiplog import binary
from harness.image import DOCKERFILE, instruction
from harness.paths import REPOSITORY
from harness.ports import free_addresses
from harness.process import PATIENCE, run

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

PACKAGING = REPOSITORY / "packaging"


def test_the_archive_has_a_program_that_works_and_its_completions(tmp_path):
    environment = os.environ | {"CHIPLOG_BIN": str(binary()), "CARGO_TARGET_DIR": str(tmp_path)}
    archive = subprocess.check_output([PACKAGING / "archive"], env=environment, text=True)
    with tarfile.open(archive.strip()) as tar:
        tar.extractall(tmp_path / "unpacked")
    [root] = (tmp_path / "unpacked").iterdir()
    run([PACKAGING / "try", root / "bin/chiplog"])

    typed = "COMP_WORDS=(chiplog serve --temp); COMP_CWORD=2; _chiplog chiplog --temp serve"
    script = f'. "$0"; {typed}; echo "${{COMPREPLY[@]}}"'
    completions = root / "share/bash-completion/completions/chiplog"
    assert run(["bash", "-c", script, completions]).stdout == b"--temporary\n"
    assert "/usr/local/bin/chiplog" in (root / "lib/systemd/system/chiplog.service").read_text()


class Network:
    """Each port of each service is a free one on loopback."""

    def __init__(self, services):
        self.addresses = defaultdict(iter(set(free_addresses(32))).__next__)
        self.published = {
            outer: self.addresses[name, inner]
            for name, service in services.items()
            for outer, inner in (port.rsplit(":", 1) for port in service["ports"])
        }

    def translate(self, service, text):
        def address(found):
            if found[0] in self.published:
                return self.published[found[0]]
            return self.addresses[service if found[1] == "0.0.0.0" else found[1], found[2]]

        return re.sub(r"([\w.-]+):(\d+)", address, text)


@pytest.mark.parametrize("file", ["compose.yaml", "compose.cluster.yaml"])
def test_a_compose_file_serves_the_host_and_other_containers(tmp_path, file):
    # Compose puts the user's variables in.
    text = re.sub(r"\$\{\w+:\?.*\}", "a-long-random-string", (PACKAGING / file).read_text())
    services = yaml.safe_load(text)["services"]
    network = Network(services)
    defaults = (REPOSITORY / re.search(r"^COPY (\S+\.properties)", DOCKERFILE, re.M)[1]).read_text()
    [volume] = re.findall(r"^VOLUME (\S+)", DOCKERFILE, re.MULTILINE)

    with ExitStack() as running:
        nodes = []
        for name, service in services.items():
            config = tmp_path / f"{name}.properties"
            [mounted] = (mount.split(":")[0] for mount in service["volumes"] if volume in mount)
            text = defaults.replace(volume, str(tmp_path / mounted))
            config.write_text(network.translate(name, text))
            variables = {k: network.translate(name, v) for k, v in service["environment"].items()}
            variables["CHIPLOG_CONFIG"] = config
            command = [binary(), *instruction("CMD"), "--json"]
            node = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)
            nodes.append(running.enter_context(node))
            running.callback(node.kill)
        for name, node in zip(services, nodes, strict=True):
            assert json.loads(node.stdout.readline())["data_dir"].startswith(str(tmp_path))
            *curl, url = instruction("HEALTHCHECK")
            url = network.translate(name, url.replace("127.0.0.1", name))
            run([*curl, "--noproxy", "*", url])

        inside = [network.addresses[name, "9092"] for name in services]
        outside = [network.addresses[name, "19092"] for name in services]
        assert network.published["127.0.0.1:9092"] == outside[0]
        for addresses in (inside, outside):
            status = ["cluster", "status", f"--wait={PATIENCE}s", "--json", "-b", addresses[0]]
            told = json.loads(run([binary(), *status]).stdout.splitlines()[-1])["nodes"]
            assert [node["address"] for node in told] == addresses
        run([binary(), "produce", "orders", "-b", outside[0]], b"two lamps\n")
        read = run([binary(), "consume", "orders", "--to", "end", "-b", inside[-1]])
        assert read.stdout == b"two lamps\n"
