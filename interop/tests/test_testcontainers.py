"""The image starts under the Kafka modules of Testcontainers for Java, Go and Python.

Each case does what its module does to a container: it starts a shell that waits for a script,
copies that script in, and waits for a line in the log.
"""

import re
from dataclasses import dataclass, field, replace

import pytest

from harness.chiplog import binary
from harness.image import Container, instruction
from harness.process import PATIENCE, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

CONFLUENT = "/etc/confluent/docker"
RUNNING = "Transitioning from RECOVERY to RUNNING"
STARTED = r"\[KafkaServer id=\d+\] started"
EDIT_CONFIGURE = [
    f"sed -i /KAFKA_ZOOKEEPER_CONNECT/d {CONFLUENT}/configure",
    f"echo 'kafka-storage format --ignore-formatted -t id' >> {CONFLUENT}/configure",
]
EMPTY_ENSURE = f"echo '' > {CONFLUENT}/ensure"
START_ZOOKEEPER = [
    "echo clientPort=2181 > zookeeper.properties",
    "zookeeper-server-start zookeeper.properties &",
    "export KAFKA_ZOOKEEPER_CONNECT=localhost:2181",
]
LAUNCH = [f". {CONFLUENT}/bash-config", f"{CONFLUENT}/configure", f"{CONFLUENT}/launch"]


@dataclass(frozen=True)
class Module:
    script: str
    lines: list[str]
    awaited: str
    # The port for the host's clients, and that for other containers.
    ports: tuple[int, int] = (9093, 9092)
    # What runs the script, if not its first line.
    shell: str = ""
    # Whether the module replaces the image's entry point by `sh`.
    has_own_entrypoint: bool = False
    has_kraft: bool = True
    more: dict[str, str] = field(default_factory=dict)

    def variables(self):
        outer, inner = self.ports
        listeners = f"PLAINTEXT://0.0.0.0:{outer},BROKER://0.0.0.0:{inner}"
        protocols = "BROKER:PLAINTEXT,PLAINTEXT:PLAINTEXT"
        kraft = {
            "CLUSTER_ID": "MkU3OEVBNTcwNTJENDM2Qk",
            "KAFKA_NODE_ID": "1",
            "KAFKA_PROCESS_ROLES": "broker,controller",
            "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
            "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@localhost:9094",
            "KAFKA_LISTENERS": f"{listeners},CONTROLLER://0.0.0.0:9094",
            "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": f"{protocols},CONTROLLER:PLAINTEXT",
        }
        return {
            "KAFKA_BROKER_ID": "1",
            "KAFKA_LISTENERS": listeners,
            "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": protocols,
            "KAFKA_INTER_BROKER_LISTENER_NAME": "BROKER",
            "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
            "KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS": "1",
            "KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
            "KAFKA_TRANSACTION_STATE_LOG_MIN_ISR": "1",
            "KAFKA_LOG_FLUSH_INTERVAL_MESSAGES": str(2**63 - 1),
            "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
            **(kraft if self.has_kraft else {}),
            **self.more,
        }


JAVA = Module("/tmp/testcontainers_start.sh", ["/etc/kafka/docker/run"], RUNNING, (9092, 9093))
PYTHON = Module("/tc-start.sh", [*EDIT_CONFIGURE, *LAUNCH], "Kafka Server started", shell="sh")
MODULES = {
    "java": JAVA,
    "java-confluent": replace(JAVA, lines=[f"{CONFLUENT}/run"]),
    "java-zookeeper": Module(
        JAVA.script,
        [EMPTY_ENSURE, *START_ZOOKEEPER, f"{CONFLUENT}/run"],
        STARTED,
        has_own_entrypoint=True,
        has_kraft=False,
    ),
    "go": Module(
        "/usr/sbin/testcontainers_start.sh",
        [*EDIT_CONFIGURE, EMPTY_ENSURE, *LAUNCH],
        RUNNING,
        shell="bash",
        has_own_entrypoint=True,
        more={"KAFKA_REST_BOOTSTRAP_SERVERS": "PLAINTEXT://0.0.0.0:9093"},
    ),
    "python": replace(PYTHON, lines=[*START_ZOOKEEPER, *LAUNCH], awaited=STARTED, has_kraft=False),
    "python-kraft": PYTHON,
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_starts_the_image_and_its_client_is_served_at_once(tmp_path, name):
    module, container = MODULES[name], Container(tmp_path)
    outer, inner = module.ports
    entrypoint = ["sh"] if module.has_own_entrypoint else [*instruction("ENTRYPOINT"), "sh"]
    waiting = f"until [ -f {module.script} ]; do sleep 0.1; done; {module.shell} {module.script}"
    advertised = f"PLAINTEXT://localhost:{outer},BROKER://localhost:{inner}"
    lines = ["#!/bin/bash", f"export KAFKA_ADVERTISED_LISTENERS={advertised}", *module.lines]

    with container.running(entrypoint, ["-c", waiting], module.variables()) as process:
        container.write(module.script, "\n".join(lines) + "\n")

        def is_ready():
            assert process.poll() is None, container.log.read_text()
            return re.search(module.awaited, container.log.read_text())

        wait_until(is_ready, "the log has the line")
        bootstrap = ["-b", container.address(outer)]
        run([binary(), "produce", "orders", *bootstrap], b"two lamps\n")
        read = run([binary(), "consume", "orders", "--group=g", "--to=end", *bootstrap])
        assert read.stdout == b"two lamps\n"


def test_a_broker_that_cannot_start_is_not_announced(tmp_path):
    container = Container(tmp_path)
    command, wrong = ["/etc/kafka/docker/run"], {"KAFKA_LOG_RETENTION_MS": "soon"}
    with container.running(instruction("ENTRYPOINT"), command, wrong) as process:
        assert process.wait(PATIENCE) == 2
    assert RUNNING not in container.log.read_text()


def test_other_arguments_are_chiplogs_and_so_are_signals(tmp_path):
    container = Container(tmp_path)
    with container.running(instruction("ENTRYPOINT"), instruction("CMD"), {}) as process:
        wait_until(lambda: "is listening" in container.log.read_text(), "the broker listens")
        process.terminate()
        assert process.wait(PATIENCE) == 0
    assert container.log.read_text().endswith("Stopped cleanly.\n")
