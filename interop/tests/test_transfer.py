"""Taking over from real Kafka, backing up under load, and handing the data back."""

import itertools
import shutil
from contextlib import ExitStack

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from harness import groups, topics, transfer
from harness.broker import BrokerError
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.cli import chiplog_json
from harness.clients.driver import JAVA
from harness.clients.secured import Way, cli
from harness.cluster import ChiplogCluster, KafkaCluster
from harness.faults.clients import PARTITIONS, Workload
from harness.faults.history import number
from harness.java import kafka_tool
from harness.kafka import Kafka
from harness.process import PATIENCE, CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single, pytest.mark.timeout(420)]

SMALL = {"offsets.topic.num.partitions": 4, "transaction.state.log.num.partitions": 3}
# One of each protocol. Java's consumers mind leader epochs, and commit them.
GROUPS = {"classic": groups.STEADY_JAVA_MEMBER, "new": groups.CONSUMER_MEMBERS["java-consumer"]}


class Changelog:
    """A compacted topic, and one producer of it."""

    def __init__(self, broker, sender):
        config = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
        self.topic = topics.create(broker, 1, {**config, broker.SEGMENT_BYTES: 1 << 14})
        self.latest, self._numbers, self._sender = {}, itertools.count(), sender

    def write(self, broker):
        for count in itertools.islice(self._numbers, 2000):
            key, value = b"%d" % (count * count % 97), b"%050d" % count
            self._sender.send(self.topic, Record(key, value))
            self.latest[key] = value
            if count % 100 == 99:
                self._sender.flush()
        broker.wait_until_compacted(self.topic)

    def check(self, broker):
        stored = confluent.read(broker.address, self.topic)
        assert {each.record.key: each.record.value for each in stored} == self.latest
        assert len(stored) < 2000


def check_backup(restored, plain, transactional):
    """It is one moment of the run: whole transactions, and no position beyond the data."""
    stored = confluent.read(restored.address, plain.topic, PARTITIONS)
    for group in GROUPS:
        positions = groups.committed(restored, group)
        assert positions
        for partition, offset in positions.items():
            assert offset <= sum(each.partition == partition for each in stored)
    found = {number(s) for s in confluent.read(restored.address, transactional.topic, PARTITIONS)}
    assert found
    for unit in transactional.history.units:
        there = {value in found for _, value in unit.records}
        assert there in ({False}, {unit.outcome == "committed"}), unit


def test_clients_go_on_from_a_killed_kafka_and_a_new_kafka_takes_it_all_back(tmp_path):
    settings = {**SMALL, **Kafka.PROMPT_CLEANING, **groups.QUICK_HEARTBEATS}
    chiplog = Chiplog(tmp_path / "chiplog", Chiplog.PROMPT_CLEANING)
    with ExitStack() as stack:
        kafka = stack.enter_context(Kafka(tmp_path / "kafka", settings))
        stack.callback(chiplog.__exit__)
        session = stack.enter_context(JAVA.session(kafka.address))
        changelog = Changelog(kafka, stack.enter_context(confluent.Sender(kafka.address)))
        payments = topics.create(kafka)
        plain, transactional = (Workload(kafka, 1, {}, kind) for kind in (False, True))
        members = [
            stack.enter_context(
                groups.Member(launch(kafka.address, id_, plain.topic), tmp_path / id_)
            )
            for id_, launch in GROUPS.items()
        ]

        def progress():
            counts = [len(member.values) for member in members]
            plain.await_progress()
            transactional.await_progress()
            for member, count in zip(members, counts, strict=True):
                wait_until(lambda m=member, c=count: len(m.values) > c, "a member reads on")

        with plain, transactional:
            changelog.write(kafka)
            progress()
            session.begin("p", "payments")
            session.send("p", payments, 0, "under-kafka")
            kafka.kill()

            report = transfer.command("adopt", kafka.data_dir)
            assert (report["stopped_cleanly"], report["not_carried_over"]) == (False, [])
            transfer.in_place_of(kafka, chiplog)
            chiplog.start()
            session.send("p", payments, 0, "under-chiplog")
            session.end("p", "commit")

            for round_ in range(3):
                progress()
                transfer.command("backup", chiplog.data_dir, tmp_path / "backup")
                shutil.copytree(tmp_path / "backup", tmp_path / f"backup-{round_}")
                changelog.write(chiplog)
                # Leader and coordinator epochs rise beyond any that the next Kafka has.
                chiplog.kill()
                chiplog.start()
            progress()
            session.begin("p", "payments")
            session.send("p", payments, 0, "aborted")
            session.end("p", "abort")

        plain.check()
        transactional.check()
        changelog.check(chiplog)
        assert plain.failed_sends == 0
        values = sorted(
            each.record.value.decode()
            for each in confluent.read(chiplog.address, plain.topic, PARTITIONS)
        )
        for id_, member in zip(GROUPS, members, strict=True):
            groups.wait_for_commits(chiplog, id_, len(values))
            member.leave()
            assert sorted(member.values) == values
        session.begin("p", "payments")
        session.send("p", payments, 0, "left-open")

        counts = {n: c for n, c in topics.partition_counts(chiplog).items() if n[:2] != "__"}
        before = {name: confluent.read(chiplog.address, name, n) for name, n in counts.items()}
        chiplog.stop()

    for round_ in range(3):
        with transfer.restored(tmp_path / f"backup-{round_}", tmp_path / f"r{round_}") as restored:
            # The transaction that the cut found open must end before all can be read.
            with JAVA.session(restored.address) as session:
                session.begin("p", transactional.topic)
            check_backup(restored, plain, transactional)

    with Kafka(tmp_path / "new-kafka", groups.QUICK_HEARTBEATS) as kafka:
        kafka.stop()
        assert transfer.export(chiplog, kafka)["topics"] == len(counts) + 2
        # What an earlier export has put there may be overwritten.
        assert transfer.export(chiplog, kafka)["exported"]
        kafka.start()
        for name, count in counts.items():
            topics.wait_until_served(kafka, name, count)
            assert confluent.read(kafka.address, name, count) == before[name]

        # Each gets an id that a producer of the first Kafka had, and begins at sequence 0.
        for topic, _ in itertools.product((plain.topic, changelog.topic), range(3)):
            with confluent.Sender(kafka.address) as sender:
                sender.send(topic, Record(b"key", b"new"), partition=0)
            assert sender.acknowledged[0].offset > before[topic][0].offset
        for id_, launch in GROUPS.items():
            with groups.Member(launch(kafka.address, id_, plain.topic), tmp_path / id_) as member:
                groups.wait_for_commits(kafka, id_, len(values) + 3)
                assert member.values == ["new"] * 3
        with JAVA.session(kafka.address) as session:
            session.begin("p", "payments")
            session.send("p", payments, 0, "back")
            session.end("p", "commit")
            expected = ["under-kafka", "under-chiplog", "back"]
            assert session.read(payments, "read_committed", "back") == expected

        kafka.stop()
        with pytest.raises(CommandError, match="Kafka has records that chiplog does not have"):
            transfer.export(chiplog, kafka)
        assert transfer.command("verify", kafka.data_dir)["faults"] == 0


@pytest.mark.slow
def test_one_directory_of_three_grows_to_three_nodes_with_the_old_replica_counts(tmp_path):
    layouts = {"three": [[1, 2, 3], [2, 3, 1], [3, 1, 2]], "two": [[1, 3], [3, 2]], "one": [[3]]}
    with KafkaCluster(tmp_path / "kafka", SMALL) as kafka:
        with AdminClient({"bootstrap.servers": kafka.address}) as admin:
            new = [NewTopic(name, len(at), replica_assignment=at) for name, at in layouts.items()]
            for created in admin.create_topics(new).values():
                created.result(PATIENCE)
        with confluent.Sender(kafka.address) as sender:
            for (name, layout), count in itertools.product(layouts.items(), range(300)):
                sender.send(name, Record(None, b"%d" % count), partition=count % len(layout))
        with groups.Member(
            groups.cli_member(kafka.address, "g", "three"), tmp_path / "g"
        ) as member:
            wait_until(lambda: len(member.values) == 300, "the member has read all")
            member.leave()
        before = {
            name: confluent.read(kafka.address, name, len(at)) for name, at in layouts.items()
        }
        kafka.nodes[1].stop()
        kafka.nodes[2].stop()
        # Without a majority it would wait for minutes to hand its partitions over.
        kafka.nodes[3].kill()

    with pytest.raises(
        CommandError, match=r"one-0.*\(on other brokers\).*\(this broker was not in the ISR"
    ):
        transfer.command("adopt", kafka.nodes[1].data_dir)
    report = transfer.command("adopt", kafka.nodes[3].data_dir)
    factors = {"__consumer_offsets": 3, "one": 1, "three": 3, "two": 2}
    assert {topic["topic"]: topic["replicas"] for topic in report["topics"]} == factors
    assert report["cluster_configs"] == {"min.insync.replicas": "2"}

    cluster = ChiplogCluster(tmp_path / "chiplog")
    cluster.nodes[3].data_dir = kafka.nodes[3].data_dir
    with cluster, AdminClient({"bootstrap.servers": cluster.bootstrap}) as admin:

        def has_grown():
            found = admin.list_topics(timeout=PATIENCE).topics.items()
            all_ = [(name, p) for name, topic in found for p in topic.partitions.values()]
            return all(len(p.replicas) == len(p.isrs) == factors[name] for name, p in all_)

        wait_until(has_grown, "every topic has its replicas again")
        cluster.nodes[3].kill()
        for name in ("three", "two"):
            assert confluent.read(cluster.address, name, len(layouts[name])) == before[name]
        groups.wait_for_commits(cluster, "g", 300)

        # Another directory of the same Kafka has its cluster id, but not its history.
        transfer.command("adopt", kafka.nodes[2].data_dir, "--take-what-is-here")
        cluster.nodes[2].stop()
        cluster.nodes[2].data_dir = kafka.nodes[2].data_dir
        with pytest.raises(BrokerError, match="adopted or restored separately from node 1"):
            cluster.nodes[2].start()


def restrict(admin):
    rule = (ResourceType.TOPIC, "old", ResourcePatternType.LITERAL, "User:ada", "*")
    binding = AclBinding(*rule, AclOperation.READ, AclPermissionType.ALLOW)
    admin.create_acls([binding])[binding].result(PATIENCE)
    credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
    upsertion = UserScramCredentialUpsertion("ada", credential, b"secret")
    admin.alter_user_scram_credentials([upsertion])["ada"].result(PATIENCE)


def kafka_configs(broker, *arguments):
    tool = [*kafka_tool("ConfigCommand"), "--bootstrap-server", broker.address]
    return run([*tool, *arguments]).stdout.decode()


def cluster_configs(broker, *action):
    return kafka_configs(broker, "--entity-type", "brokers", "--entity-default", *action)


def test_adoption_minds_what_kafka_was_told_and_what_it_does_afterwards(tmp_path):
    elsewhere = tmp_path / "metadata"
    settings = {
        "metadata.log.dir": str(elsewhere),
        "metadata.log.max.record.bytes.between.snapshots": 1024,
        "log.retention.hours": 24,
        "log.initial.task.delay.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with Kafka(tmp_path / "kafka", settings) as kafka:

        def adopt(*flags):
            return transfer.command("adopt", kafka.data_dir, *flags)

        topics.delete(kafka, topics.create(kafka, 2, {"retention.ms": 1}, "old"))
        wait_until(lambda: "old" not in topics.partition_counts(kafka), "the topic is gone")
        throttled = {"leader.replication.throttled.replicas": "*"}
        topics.create(kafka, 1, {kafka.SEGMENT_BYTES: 1024, **throttled}, "old")
        with confluent.Sender(kafka.address) as sender:
            for time in (1000, 2000, 0, 3000):
                sender.send("old", Record(None, bytes(600)), timestamp=time)
                sender.flush()
        with AdminClient({"bootstrap.servers": kafka.address}) as admin:
            restrict(admin)
        rates = "--add-config=producer_byte_rate=1048576,request_percentage=12.5"
        kafka_configs(kafka, "--user=ada", "--client-defaults", "--alter", rates)
        cluster_configs(
            kafka, "--alter", "--add-config=message.max.bytes=5000000,log.cleaner.threads=2"
        )
        wait_until(lambda: list(elsewhere.glob("*/*[1-9]*-*.checkpoint")), "Kafka has a snapshot")
        with pytest.raises(CommandError, match="in use by another chiplog or by Kafka"):
            adopt()
        early = adopt("--dry-run", "--metadata-dir", elsewhere, "--drop-access-control")
        assert (early["running"], early["topics"][0]["topic"]) == (True, "old")
        kafka.stop()

        with pytest.raises(CommandError, match="--metadata-dir"):
            adopt()
        assert not list(kafka.data_dir.glob("chiplog*"))
        report = adopt("--metadata-dir", elsewhere, "--drop-access-control")
        assert report["topics"][0]["configs"]["retention.ms"] == "-1"
        assert report["retention_will_delete"] == []
        assert any("-delete" in path.name for path in kafka.data_dir.iterdir())
        left = " ".join(report["not_carried_over"])
        assert all(word in left for word in ("ACL", "log.cleaner.threads", "throttled.replicas"))
        assert "quota" not in left

        kafka.start()
        topics.create(kafka, name="later")
        kafka.stop()
        shutil.copytree(kafka.data_dir, tmp_path / "as-it-was")
        prompt = {**Chiplog.PROMPT_CLEANING, "log.segment.delete.delay.ms": 0}
        chiplog = Chiplog(tmp_path / "chiplog", prompt)
        transfer.in_place_of(kafka, chiplog)
        with pytest.raises(BrokerError, match="run `chiplog adopt` again"):
            chiplog.start()
        report = adopt("--config", kafka.home / "server.properties")
        with pytest.raises(BrokerError, match="there are ACLs"):
            chiplog.start()
        chiplog.settings = {
            **chiplog.settings,
            **{name: settings[name] for name in ("authorizer.class.name", "super.users")},
            "listeners": "PLAINTEXT://:0,SASL_PLAINTEXT://127.0.0.1:0",
        }
        (doomed,) = report["retention_will_delete"]
        assert (doomed["topic"], doomed["segments"], doomed["start"]) == ("old", 2, 2)

        with chiplog:
            wait_until(lambda: topics.start_offset(chiplog, "old") == 2, "retention has run")
            ada = Way(
                chiplog.listeners["SASL_PLAINTEXT"], None, None, "SCRAM-SHA-256", "ada", "secret"
            )
            assert cli(ada, "topic", "list") == b"old\n"
            (quota,) = chiplog_json("quota", "list", "-b", chiplog.address)
            assert quota["entity"] == {"user": "ada", "client-id": None}
            assert quota["quotas"] == {"producer_byte_rate": 1048576, "request_percentage": 12.5}
            assert topics.overrides(chiplog, "later") == {"retention.ms": "86400000"}
            with confluent.Sender(chiplog.address, {"message.max.bytes": 9_000_000}) as sender:
                sender.send(topics.create(chiplog, name="large"), Record(None, bytes(3_000_000)))
            assert "message.max.bytes=5000000" in cluster_configs(chiplog, "--describe")
            change = ("--delete-config=message.max.bytes", "--add-config=log.retention.ms=1")
            cluster_configs(chiplog, "--alter", *change)
            wait_until(lambda: topics.start_offset(chiplog, "large") == 1, "that has expired")
            assert topics.start_offset(chiplog, "old") == 2
            chiplog.stop()
        assert not any("-delete" in path.name for path in chiplog.data_dir.iterdir())

        # The Kafka that it came from has two records which retention has deleted here.
        with chiplog:
            topics.delete(chiplog, "large")
            chiplog.stop()
        flags = ("--into", tmp_path / "as-it-was", "--metadata-dir", elsewhere)
        with pytest.raises(
            CommandError, match="records that chiplog does not have, in old-0 at offset 0"
        ):
            transfer.command("export", chiplog.data_dir, *flags)
