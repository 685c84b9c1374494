"""Applications move from a running Kafka to three chiplog nodes through a mirror, and back."""

import shutil
from contextlib import ExitStack

import pytest

from harness import groups, topics, transfer
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.secured import Way, write_properties
from harness.cluster import ChiplogCluster, KafkaCluster
from harness.faults.clients import PARTITIONS, Workload, await_progress
from harness.kafka import Kafka
from harness.mirror import Mirror
from harness.ports import free_addresses
from harness.process import wait_until
from harness.streams import Text, WordCount

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

SETTINGS = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    **groups.QUICK_HEARTBEATS,
}
# One of each protocol. Java's consumers mind leader epochs.
GROUPS = {"classic": groups.STEADY_JAVA_MEMBER, "new": groups.CONSUMER_MEMBERS["java-consumer"]}
PASSWORD = "known to the mirror"


def kafka_3_9(home, _authority):
    kafka = Kafka(home, {**SETTINGS, "group.coordinator.rebalance.protocols": "classic,consumer"})
    return kafka.older("3.9.1"), [kafka.listeners[0]]


def kafka_with_sasl_ssl(home, authority):
    """The mirror logs in with a user that may only read. The applications use plain text."""
    kafka, (secure,) = Kafka(home), free_addresses(1)
    plain, controller = kafka.listeners
    users = f'required user_mirror="{PASSWORD}";'
    kafka.settings = {
        **SETTINGS,
        "listeners": f"PLAINTEXT://{plain},SASL_SSL://{secure},CONTROLLER://{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",  # noqa: E501
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule {users}"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": authority.issue("/CN=kafka"),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    way = Way(secure, authority.certificate, None, "PLAIN", "mirror", PASSWORD)
    return kafka, [secure, f"--from-config={write_properties(home / 'client', way.for_java())}"]


def three_kafkas(home, _authority):
    kafka = KafkaCluster(home, {**SETTINGS, "broker.session.timeout.ms": 4000})
    return kafka, [kafka.bootstrap]


def let_the_mirror_read(kafka):
    """With the rights that the manual lists."""
    allow = ("acl", "allow", "mirror", "-b", kafka.address)
    transfer.command(*allow, "--topic=*", "--operation=read", "--operation=describe-configs")
    transfer.command(*allow, "--group=*", "--operation=describe")


def member(broker, group, topic, home):
    return groups.Member(GROUPS[group](broker.address, group, topic), home / group)


def values_in(broker, topic):
    stored = confluent.read(broker.address, topic, PARTITIONS)
    return sorted(each.record.value.decode() for each in stored)


@pytest.mark.timeout(15 * 60)
@pytest.mark.parametrize(
    "source",
    [kafka_3_9, kafka_with_sasl_ssl, pytest.param(three_kafkas, marks=pytest.mark.slow)],
)
def test_every_value_is_processed_exactly_once(tmp_path, authority, source):
    kafka, way_in = source(tmp_path / "kafka", authority)
    with kafka, ChiplogCluster(tmp_path / "chiplog", SETTINGS) as chiplog, ExitStack() as stack:
        if source is kafka_with_sasl_ssl:
            let_the_mirror_read(kafka)
        mirror = Mirror(chiplog)
        loads = plain, _ = [Workload(kafka, 1, {}, kind) for kind in (False, True)]
        members = {
            id_: stack.enter_context(member(kafka, id_, plain.topic, tmp_path)) for id_ in GROUPS
        }
        app = stack.enter_context(WordCount(kafka, tmp_path))
        text = Text(app)

        def work():
            text.feed()
            await_progress(loads)

        with loads[0], loads[1]:
            work()
            mirror.start(*way_in)
            for id_, node in chiplog.nodes.items():
                node.kill()
                work()
                if id_ == 2 or source is three_kafkas:
                    broker = kafka.nodes[id_] if source is three_kafkas else kafka
                    broker.kill()
                    broker.start()
                    topics.wait_until_served(kafka, app.input, 2)
                    work()
                chiplog.start()
            text.check_counts()
            app.kill()
            for each in members.values():
                wait_until(lambda each=each: each.values, "a member reads")
                each.leave()
            # All of them leave something to do after the move.
            work()
        read_before = {id_: set(each.values) for id_, each in members.items()}

        # Streams trims its repartition topic at once, so a kill here may have stopped that one.
        def has_caught_up():
            for topic in mirror.stopped():
                assert topic.endswith("-repartition")
                topics.delete(chiplog, topic)
            return mirror.status()["caught_up"]

        wait_until(has_caught_up, "the mirror has caught up")
        assert set(mirror.promote()["groups"]) == {*GROUPS, app.name}
        kafka.kill()

        for client in (*loads, app):
            client.move_to(chiplog)
        shutil.rmtree(app.state_dir)
        app.start()
        members = {
            id_: stack.enter_context(member(chiplog, id_, plain.topic, tmp_path)) for id_ in GROUPS
        }
        with loads[0], loads[1]:
            work()
        text.check_counts()
        for load in loads:
            load.check()
        values = values_in(chiplog, plain.topic)
        for id_, each in members.items():
            groups.wait_for_commits(chiplog, id_, len(values))
            each.leave()
            assert sorted([*read_before[id_], *each.values]) == values
        assert not any(node.has_logged(PASSWORD) for node in chiplog.nodes.values())


def test_export_is_the_way_back(tmp_path):
    with (
        Kafka(tmp_path / "kafka", SETTINGS) as kafka,
        Chiplog(tmp_path / "chiplog", SETTINGS) as chiplog,
    ):
        loads = plain, _ = [Workload(kafka, 2, {}, kind) for kind in (False, True)]
        mirror = Mirror(chiplog)
        mirror.start(kafka.address)
        with loads[0], loads[1]:
            await_progress(loads)
        mirror.catch_up()
        mirror.promote()
        for load in loads:
            load.move_to(chiplog)
        with loads[0], loads[1]:
            await_progress(loads)
        with member(chiplog, "classic", plain.topic, tmp_path) as reader:
            groups.wait_for_commits(chiplog, "classic", len(values_in(chiplog, plain.topic)))
            reader.leave()
        chiplog.stop()

    with Kafka(tmp_path / "new-kafka", SETTINGS) as kafka:
        kafka.stop()
        transfer.export(chiplog, kafka)
        kafka.start()
        for load in loads:
            topics.wait_until_served(kafka, load.topic, PARTITIONS)
            load.move_to(kafka)
        with confluent.Sender(kafka.address) as sender:
            sender.send(plain.topic, Record(None, b"back"))
        with member(kafka, "classic", plain.topic, tmp_path) as reader:
            wait_until(lambda: reader.values, "the group reads on")
            assert reader.values == ["back"]
