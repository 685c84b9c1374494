"""Java's AdminClient, and the tools that Kafka builds on it."""

import json
import re
import time

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from harness import segments, topics
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.confluent_session import ConfluentSession
from harness.clients.driver import JAVA
from harness.java import java, kafka_tool
from harness.process import PATIENCE, CommandError, run, wait_until

# Recent, or retention would delete the records. The newest is not the last.
START = int(time.time() * 1000)
TIMES = [START + 10, START + 20, START + 90, START + 30]


def admin(broker, *arguments):
    return json.loads(run([*java("AdminCall"), broker.address, *map(str, arguments)]).stdout)


def tool(broker, name, *arguments):
    command = [*kafka_tool(name), "--bootstrap-server", broker.address, *map(str, arguments)]
    return run(command).stdout.decode()


def described(printed):
    """The names and values that `kafka-configs --describe` printed."""
    return dict(re.findall(r"^  (\S+?)=(.*) sensitive=", printed, re.MULTILINE))


def wait_until_deleted(broker, topic):
    wait_until(lambda: topic not in topics.partition_counts(broker), "the topic is not listed")
    wait_until(lambda: not broker.partition_dir(topic).exists(), "its directory is gone")


@pytest.fixture(scope="module")
def cluster(broker):
    return admin(broker, "cluster")


@pytest.fixture(scope="module")
def timed_topic(broker):
    """Two partitions: the first holds records with `TIMES`, and the second is empty."""
    topic = topics.create(broker, partitions=2)
    with confluent.Sender(broker.address) as sender:
        for timestamp in TIMES:
            sender.send(topic, Record(None, b"v"), partition=0, timestamp=timestamp)
    return topic


def test_describe_cluster(broker, cluster):
    assert cluster["id"] == broker.cluster_id
    assert cluster["nodes"] == {str(id_): address for id_, address in broker.addresses.items()}
    assert cluster["controller"] in broker.addresses


def test_the_calls_that_consoles_and_connectors_begin_with(broker, timed_topic):
    group = topics.unused_name()
    with ConfluentSession(broker.address) as session:
        session.copy(group, timed_topic, topics.create(broker), 1, "commit")

    survey = admin(broker, "survey")

    assert {"DESCRIBE", "DESCRIBE_CONFIGS", "CREATE"} <= set(survey["allowed"])
    assert survey["features"].items() >= {"transaction.version": 2, "group.version": 1}.items()
    assert survey["settings"]["default.replication.factor"] == str(broker.REPLICAS)
    assert survey["logDirs"] in [[str(each)] for each in broker.data_dirs]
    internal = {name for name, is_internal in survey["internal"].items() if is_internal}
    assert internal == {"__consumer_offsets", "__transaction_state"}
    assert timed_topic in survey["internal"]
    assert survey["groups"][group] == "Empty"
    assert survey["acls"] == "SecurityDisabledException"


def test_create_describe_and_delete_a_topic(broker):
    topic, nodes = topics.unused_name(), sorted(broker.addresses)
    created = admin(broker, "create", topic, 3)
    assert created["partitions"] == 3
    topics.wait_until_served(broker, topic, partitions=3)

    found = admin(broker, "describe", topic)
    assert found["id"] == created["id"]
    assert [each["index"] for each in found["partitions"]] == [0, 1, 2]
    for each in found["partitions"]:
        assert each["leader"] == each["replicas"][0]
        assert sorted(each["replicas"]) == sorted(each["isr"]) == nodes
    on_disk = (broker.partition_dir(topic) / "partition.metadata").read_text()
    assert on_disk == f"version: 0\ntopic_id: {created['id']}"
    assert topic in admin(broker, "list")
    assert admin(broker, "create", topic, 3) == {"error": "TopicExistsException"}

    assert admin(broker, "delete", topic) is None
    wait_until_deleted(broker, topic)
    assert admin(broker, "describe", topic) == {"error": "UnknownTopicOrPartitionException"}


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"cleanup.policy": "compact"}, id="compacted"),
        pytest.param({"retention.ms": "604800000", "retention.bytes": "1073741824"}, id="bounded"),
    ],
)
def test_create_a_topic_with_a_cleanup_policy_and_produce(broker, config):
    topic = topics.unused_name()
    created = admin(broker, "create", topic, 1, *map("=".join, config.items()))
    assert created["partitions"] == 1
    topics.wait_until_served(broker, topic)
    assert topics.overrides(broker, topic) == config

    # The active segment is never compacted, so the repeated keys all stay.
    records = [Record(b"%d" % (number % 10), b"%d" % number) for number in range(100)]
    JAVA.produce(broker.address, topic, records, "none")
    assert JAVA.consume(broker.address, topic) == records


def test_a_bad_config_creates_nothing(broker):
    topic = topics.unused_name()
    answer = admin(broker, "create", topic, 1, "compression.type=brotli")
    assert answer == {"error": "InvalidConfigurationException"}
    assert topic not in topics.partition_counts(broker)


def test_describe_configs_tells_chosen_from_default(broker):
    configs = admin(broker, "configs", topics.create(broker, config={"max.message.bytes": 51200}))
    assert configs["max.message.bytes"] == {"value": "51200", "source": "DYNAMIC_TOPIC_CONFIG"}
    assert configs["segment.bytes"] == {"value": str(1 << 30), "source": "DEFAULT_CONFIG"}


def test_list_offsets(broker, timed_topic):
    expected = {
        "earliest": {"offset": 0, "timestamp": -1},
        "latest": {"offset": 4, "timestamp": -1},
        "max-timestamp": {"offset": 2, "timestamp": TIMES[2]},
        str(START + 15): {"offset": 1, "timestamp": TIMES[1]},
        str(START + 30): {"offset": 2, "timestamp": TIMES[2]},
        str(START + 91): {"offset": -1, "timestamp": -1},
    }
    assert admin(broker, "offsets", timed_topic, *expected) == expected


def test_kafka_topics_tool(broker):
    def kafka_topics(*arguments):
        return tool(broker, "TopicCommand", *arguments)

    topic = topics.unused_name()
    kafka_topics("--create", "--topic", topic, "--partitions", 2, "--config", "segment.ms=60000")
    topics.wait_until_served(broker, topic, partitions=2)
    assert topic in kafka_topics("--list").splitlines()

    summary, *partitions = kafka_topics("--describe", "--topic", topic).splitlines()
    assert re.search(
        rf"PartitionCount: 2\s+ReplicationFactor: {broker.REPLICAS}\s.*segment\.ms=60000", summary
    )
    assert len(partitions) == 2
    for index, line in enumerate(partitions):
        assert re.search(
            rf"Partition: {index}\tLeader: (\d)\tReplicas: (\1[\d,]*)\tIsr: \2\b", line
        )

    kafka_topics("--alter", "--topic", topic, "--partitions", 3)
    topics.wait_until_served(broker, topic, partitions=3)
    with pytest.raises(CommandError, match="InvalidPartitionsException"):
        kafka_topics("--alter", "--topic", topic, "--partitions", 2)
    assert topics.partition_counts(broker)[topic] == 3

    kafka_topics("--delete", "--topic", topic)
    wait_until_deleted(broker, topic)


@pytest.mark.parametrize(
    ("when", "offsets"),
    [
        pytest.param("earliest", ["0:0", "1:0"], id="earliest"),
        pytest.param("latest", ["0:4", "1:0"], id="latest"),
        pytest.param(START + 15, ["0:1"], id="time"),
    ],
)
def test_kafka_get_offsets_tool(broker, timed_topic, when, offsets):
    printed = tool(broker, "GetOffsetShell", "--topic", timed_topic, "--time", when)
    assert printed.splitlines() == [f"{timed_topic}:{offset}" for offset in offsets]


def test_kafka_configs_tool_on_a_topic(broker):
    def kafka_configs(*arguments):
        return tool(broker, "ConfigCommand", "--topic", topic, *arguments)

    topic = topics.create(broker, config={"segment.ms": 60000})
    kafka_configs("--alter", "--add-config", "retention.ms=5000,cleanup.policy=[compact,delete]")
    chosen = {"segment.ms": "60000", "retention.ms": "5000", "cleanup.policy": "compact,delete"}
    topics.wait_for_overrides(broker, topic, chosen)
    assert described(kafka_configs("--describe")) == chosen

    with pytest.raises(CommandError, match=r"InvalidConfigurationException.*retention\.ms"):
        kafka_configs("--alter", "--add-config", "segment.ms=1000,retention.ms=-2")

    kafka_configs("--alter", "--delete-config", "retention.ms")
    del chosen["retention.ms"]
    topics.wait_for_overrides(broker, topic, chosen)
    everything = described(kafka_configs("--describe", "--all"))
    assert everything.items() >= {**chosen, "retention.ms": "604800000"}.items()


def test_kafka_configs_tool_on_the_broker(broker, cluster):
    options = ["--broker", cluster["controller"], "--describe", "--all"]
    expected = {
        "default.replication.factor": str(broker.REPLICAS),
        "num.partitions": "1",
        "delete.topic.enable": "true",
        "log.cleaner.backoff.ms": str(broker.settings["log.cleaner.backoff.ms"]),
    }
    settings = described(tool(broker, "ConfigCommand", *options))
    assert {name: settings.get(name) for name in expected} == expected


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_alter_configs_replaces_every_override(broker):
    """Java's client no longer has this older call."""
    topic = topics.create(broker, config={"segment.ms": 60000})
    resource = ConfigResource("topic", topic, set_config={"retention.bytes": "4096"})
    with AdminClient({"bootstrap.servers": broker.address}) as client:
        client.alter_configs([resource])[resource].result(PATIENCE)
    topics.wait_for_overrides(broker, topic, {"retention.bytes": "4096"})


def test_kafka_delete_records_tool(broker, tmp_path):
    topic = topics.create(broker, partitions=3)
    with confluent.Sender(broker.address) as sender:
        for number in range(30):
            sender.send(topic, Record(None, b"%d" % number), partition=number % 3)
    # Into a batch, to the end, and past the end.
    wanted = [{"topic": topic, "partition": p, "offset": o} for p, o in enumerate([4, -1, 11])]
    file = tmp_path / "offsets.json"
    file.write_text(json.dumps({"version": 1, "partitions": wanted}))

    printed = tool(broker, "DeleteRecordsCommand", "--offset-json-file", file)

    assert f"{topic}-0\tlow_watermark: 4\n" in printed
    assert f"{topic}-1\tlow_watermark: 10\n" in printed
    assert re.search(rf"{topic}-2\terror: .*OffsetOutOfRangeException", printed)
    starts = [4, 10, 0]
    printed = tool(broker, "GetOffsetShell", "--topic", topic, "--time", "earliest")
    assert printed.splitlines() == [f"{topic}:{p}:{start}" for p, start in enumerate(starts)]
    left = [each for each in sender.acknowledged if each.offset >= starts[each.partition]]
    assert confluent.read(broker.address, topic, 3) == sorted(left)


def test_kafka_log_dirs_tool(broker, timed_topic):
    printed = tool(broker, "LogDirsCommand", "--describe", "--topic-list", timed_topic)

    nodes = {node["broker"]: node for node in json.loads(printed.splitlines()[-1])["brokers"]}
    assert nodes.keys() == broker.addresses.keys()
    (directory,) = nodes[1]["logDirs"]
    assert (directory["logDir"], directory["error"]) == (str(broker.data_dir), None)
    assert {each["partition"]: each["size"] for each in directory["partitions"]} == {
        f"{timed_topic}-0": segments.total_size(broker.partition_dir(timed_topic)),
        f"{timed_topic}-1": 0,
    }
