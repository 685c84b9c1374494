"""Share groups with real clients and tools, and on their way from and to Kafka."""

import pytest
from confluent_kafka import AcknowledgeType, ShareConsumer
from playwright.sync_api import expect

from harness import segments, topics, transfer
from harness.browser import column
from harness.chiplog import Chiplog
from harness.clients.cli import chiplog as cli
from harness.clients.cli import chiplog_json
from harness.console import Console
from harness.faults import shares
from harness.java import kafka_tool
from harness.jobs import BRISK, WORKERS, Jobs
from harness.kafka import Kafka
from harness.mirror import Mirror
from harness.process import run, wait_until


@pytest.fixture(scope="module")
def brisk(broker_type, tmp_path_factory):
    with broker_type(tmp_path_factory.mktemp("shares"), BRISK) as broker:
        yield broker


def take(broker, name, count):
    """The next jobs, through chiplog's own share consumer."""
    arguments = ("--share-group", name, "--limit", str(count), "-b", broker.address)
    return [int(line) for line in cli("consume", name, *arguments).split()]


def holding(broker, name, verdicts):
    """A consumer that has got the first ten jobs, and has accepted those without a verdict."""
    config = {"group.id": name, "share.acknowledgement.mode": "explicit"}
    consumer, got = ShareConsumer({"bootstrap.servers": broker.address, **config}), []
    consumer.subscribe([name])
    wait_until(lambda: got.extend(consumer.poll(0.1)) or got, "it has the jobs")
    assert len(got) == 10
    for message in got:
        consumer.acknowledge(message, AcknowledgeType[verdicts.get(message.offset(), "ACCEPT")])
    assert not any(consumer.commit_sync().values())
    return consumer


@pytest.mark.parametrize("client", WORKERS)
def test_two_workers_accept_release_and_reject(brisk, tmp_path, client):
    jobs = Jobs(brisk, tmp_path)
    with jobs.worker(client), jobs.worker(client):
        jobs.add(3000)
        wait_until(lambda: jobs.lag() == 0, "every job is finished")
    assert jobs.check().endswith("4 jobs in 4 dead letters")


def test_kafkas_tools_and_our_commands_manage_a_share_group(brisk, tmp_path):
    jobs = Jobs(brisk, tmp_path)
    jobs.add(10)
    at, group = ("--bootstrap-server", brisk.address), ("--group", jobs.name)

    def tool(name, *arguments):
        return run([*kafka_tool(name), *at, *arguments]).stdout.decode()

    def share_groups(*arguments):
        return tool("consumer.group.ShareGroupCommand", *arguments)

    assert take(brisk, jobs.name, 4) == [0, 1, 2, 3]
    assert share_groups("--describe", *group).split()[-1] == "6"
    assert "Empty" in share_groups("--describe", "--state", *group)
    assert jobs.name in share_groups("--list")
    assert [jobs.name, "Share", "share"] in map(
        str.split, tool("GroupsCommand", "--list").splitlines()
    )
    share_groups("--reset-offsets", "--to-earliest", "--execute", "--topic", jobs.name, *group)
    printed = tool(
        "consumer.ConsoleShareConsumer", "--topic", jobs.name, *group, "--max-messages=10"
    )
    assert list(map(int, printed.split())) == list(range(10))

    cli("group", "reset", jobs.name, "--to=8", *at)
    assert (jobs.lag(), take(brisk, jobs.name, 2)) == (2, [8, 9])
    share_groups("--delete-offsets", "--topic", jobs.name, *group)
    assert take(brisk, jobs.name, 1) == [0]
    cli("group", "delete", jobs.name, *at)
    assert jobs.name not in {it["group"] for it in chiplog_json("group", "list", *at)}


@pytest.mark.chiplog
@pytest.mark.single
@pytest.mark.timeout(10 * 60)
def test_no_job_is_lost_or_comes_back_while_workers_and_nodes_are_killed(tmp_path):
    assert shares.run(tmp_path, seed=1, count=30_000, rounds=3).startswith("31000 jobs")


@pytest.mark.chiplog
@pytest.mark.single
def test_the_console_and_the_metrics_show_what_is_in_flight(tmp_path, page):
    with Chiplog(tmp_path / "broker", BRISK) as broker:
        jobs, console = Jobs(broker, tmp_path), Console(broker.console)
        topics.delete(broker, jobs.letter_topic)
        jobs.add(10)
        consumer = holding(broker, jobs.name, {0: "RELEASE", 1: "REJECT"})
        wait_until(lambda: consumer.poll(0.1), "job 0 is retried")
        page.goto(f"{broker.console}/#/groups?id={jobs.name}")
        expect(column(page, "In flight", "Offsets")).to_have_text(["0", "1"])
        expect(column(page, "In flight", "State")).to_have_text(
            ["being retried", "awaits its dead letter"]
        )
        expect(page.get_by_text("there is no topic")).to_be_visible()
        expected = {
            'alarm{alarm="dead_letters_failing"}': 1,
            "share_delivered_records_total": 11,
            'share_ended_deliveries_total{outcome="accepted"}': 8,
            f'group_lag_records{{group="{jobs.name}",topic="{jobs.name}"}}': 2,
        }
        assert console.metrics().items() >= expected.items()
        consumer.close()


@pytest.mark.chiplog
@pytest.mark.single
def test_delivery_state_goes_from_kafka_through_a_backup_and_back(tmp_path):
    chiplog = Chiplog(tmp_path / "chiplog", {**BRISK, **Chiplog.PROMPT_CLEANING})
    with Kafka(tmp_path / "kafka", BRISK) as kafka:
        jobs = Jobs(kafka, tmp_path)
        jobs.add(10)
        holding(kafka, jobs.name, dict.fromkeys([2, 5, 8], "RELEASE")).close()
        # So that its state is in more than one update.
        assert take(kafka, jobs.name, 1) == [2]
        jobs.add(2)
        kafka.kill()
    assert transfer.command("adopt", kafka.data_dir)["not_carried_over"] == []
    transfer.in_place_of(kafka, chiplog)
    with chiplog:
        states = "__share_group_state"
        topics.configure(chiplog, states, {"max.compaction.lag.ms": 1})
        wait_until(
            lambda: Console(chiplog.console).metrics()["compaction_passes_total"],
            "compaction has run",
        )
        chiplog.kill()
        chiplog.start()
        assert take(chiplog, jobs.name, 1) == [5]
        transfer.command("backup", chiplog.data_dir, tmp_path / "backup")
        chiplog.stop()
    with transfer.restored(tmp_path / "backup", tmp_path / "restored") as restored:
        assert take(restored, jobs.name, 3) == [8, 10, 11]
    with Kafka(tmp_path / "new-kafka", BRISK) as kafka:
        kafka.stop()
        transfer.export(chiplog, kafka)
        kafka.start()
        assert take(kafka, jobs.name, 3) == [8, 10, 11]
        assert topics.overrides(kafka, states)["cleanup.policy"] == "delete"


@pytest.mark.chiplog
@pytest.mark.single
def test_a_mirror_carries_the_start_offsets(kafka, tmp_path):
    jobs = Jobs(kafka, tmp_path)
    jobs.add(10)
    assert take(kafka, jobs.name, 10) == list(range(10))
    with Chiplog(tmp_path / "target", BRISK) as target:
        mirror = Mirror(target)
        mirror.start(kafka.address, "--topics", jobs.name, "--groups", jobs.name)
        mirror.catch_up()
        wait_until(
            lambda: jobs.name in cli("group", "list", "-b", target.address).decode(),
            "the group is copied",
        )
        jobs.add(3)
        mirror.catch_up()
        assert mirror.promote()["groups"] == [jobs.name]
        jobs.broker = target
        assert take(target, jobs.name, jobs.lag())[-3:] == [10, 11, 12]


@pytest.mark.chiplog
@pytest.mark.single
def test_a_group_reads_from_the_bucket_and_is_restored_from_it(tmp_path):
    (tmp_path / "bucket").mkdir()
    url = f"file://{tmp_path}/bucket"
    tiered = {"remote.storage.url": url, "remote.log.manager.task.interval.ms": 100}
    with Chiplog(tmp_path / "broker", {**BRISK, **Chiplog.PROMPT_CLEANING, **tiered}) as broker:
        jobs = Jobs(broker, tmp_path)
        topics.configure(broker, jobs.name, {"segment.bytes": 4096, "local.retention.ms": 1})
        for _ in range(10):
            jobs.add(100)
        directory = broker.partition_dir(jobs.name)
        wait_until(lambda: segments.base_offsets(directory)[0] > 500, "segments leave the disk")
        assert take(broker, jobs.name, 300) == list(range(300))
        cli("topic", "delete", jobs.name, "-b", broker.address)
        cli("topic", "restore", jobs.name, "-b", broker.address)
        assert take(broker, jobs.name, 100) == list(range(300, 400))
        broker.stop()
    restored = Chiplog(tmp_path / "restored", {**BRISK, **tiered})
    transfer.command("restore", "--bucket", url, "--data-dir", restored.data_dir, "--force")
    with restored:
        assert take(restored, jobs.name, 600) == list(range(400, 1000))
