"""Groups of real consumers, and Kafka's tools for them."""

import pytest

from harness import groups, topics
from harness.clients.cli import chiplog, chiplog_json
from harness.groups import CONSUMER_MEMBERS, MEMBERS
from harness.java import kafka_tool
from harness.process import CommandError, run
from harness.rounds import PARTITIONS, ROUND, produce_round, wait_for_values


@pytest.mark.parametrize("client", [*MEMBERS, *CONSUMER_MEMBERS])
def test_members_share_a_topic_lose_one_and_resume(request, start, client):
    broker = request.getfixturevalue("broker" if client in MEMBERS else "brisk_broker")
    topic = topics.create(broker, PARTITIONS)
    with start(client, broker, topic) as lost, start(client, broker, topic) as survivor:
        groups.wait_for_shares(broker, topic, [2, 2])
        sent = produce_round(broker, topic, "shared")
        wait_for_values([lost, survivor], sent)
        assert len(lost.values) == ROUND // 2
        groups.wait_for_commits(broker, topic, ROUND)

        lost.process.kill()
        groups.wait_for_shares(broker, topic, [PARTITIONS])
        sent += produce_round(broker, topic, "taken over")
        wait_for_values([lost, survivor], sent)
        groups.wait_for_commits(broker, topic, 2 * ROUND)

        survivor.process.terminate()
        groups.wait_for_shares(broker, topic, [])

    sent = produce_round(broker, topic, "resumed")
    with start(client, broker, topic) as successor:
        wait_for_values([successor], sent)


def test_a_member_carries_on_after_the_broker_is_killed(broker_type, start, tmp_path):
    with broker_type(tmp_path / "broker") as broker:
        topic = topics.create(broker, PARTITIONS)
        with start("java", broker, topic) as member:
            sent = produce_round(broker, topic, "before")
            wait_for_values([member], sent)
            groups.wait_for_commits(broker, topic, ROUND)
            broker.kill()
            broker.start()
            topics.wait_until_served(broker, topic, PARTITIONS)
            sent += produce_round(broker, topic, "after")
            wait_for_values([member], sent)
            groups.wait_for_commits(broker, topic, 2 * ROUND)


def test_kafkas_tools_manage_a_group_and_decode_its_records(broker, start):
    topic = topics.create(broker)
    place = ["--bootstrap-server", broker.address]
    run([*kafka_tool("ConsoleProducer"), *place, "--topic", topic], stdin=b"a\nb\nc\n")

    def tool(*arguments):
        command = [*kafka_tool("consumer.group.ConsumerGroupCommand"), *place, *arguments]
        return [line.split() for line in run(command).stdout.decode().splitlines() if line]

    with start("confluent", broker, topic) as member:
        wait_for_values([member], "abc")
        groups.wait_for_commits(broker, topic, 3)
        member.process.terminate()
        groups.wait_for_shares(broker, topic, [])

    tool("--group", topic, "--reset-offsets", "--all-topics", "--to-offset", "1", "--execute")
    assert tool("--describe", "--group", topic)[-1][:6] == [topic, topic, "0", "1", "3", "2"]
    assert [topic] in tool("--list")

    files = ",".join(map(str, broker.data_dir.glob("__consumer_offsets-*/*.log")))
    dump = run([*kafka_tool("DumpLogSegments"), "--offsets-decoder", "--files", files])
    lines = [line for line in dump.stdout.decode().splitlines() if f'"{topic}"' in line]
    assert any('"offset":3,' in line and '"topicId":' in line for line in lines)
    assert any('"protocol":"range"' in line and '"clientHost":"/127' in line for line in lines)
    assert not any("Error" in line for line in lines)

    tool("--delete", "--group", topic)
    assert [topic] not in tool("--list")


@pytest.mark.chiplog
@pytest.mark.parametrize("name", ["chiplog", "kafka"])
@pytest.mark.parametrize("client", ["confluent", "confluent-consumer"])
def test_the_command_line_shows_and_moves_a_group(request, start, name, client):
    server = request.getfixturevalue(name)
    topic = topics.create(server, PARTITIONS)
    place = [topic, "-b", server.address]
    sent = produce_round(server, topic, "value")
    with start(client, server, topic) as member:
        # librdkafka's admin client crashes if it asks a Kafka that has no coordinator yet.
        wait_for_values([member], sent)
        groups.wait_for_commits(server, topic, ROUND)
        (described,) = chiplog_json("group", "describe", *place)
        readers = [partition["member"] for partition in described["partitions"]]
        assert (described["lag"], readers) == (0, [described["members"][0]["id"]] * PARTITIONS)
        with pytest.raises(CommandError, match="has 1 member"):
            chiplog("group", "reset", *place, "--to", "start")
        member.process.terminate()
        groups.wait_for_shares(server, topic, [])

    chiplog("group", "reset", *place, "--to", "3")
    groups.wait_for_commits(server, topic, 3 * PARTITIONS)
    assert chiplog_json("group", "describe", *place)[0]["lag"] == ROUND - 3 * PARTITIONS
    chiplog("group", "delete", *place)
    listed = chiplog_json("group", "list", "-b", server.address)
    assert topic not in [line["group"] for line in listed]


@pytest.mark.chiplog
@pytest.mark.parametrize("name", ["chiplog", "kafka"])
@pytest.mark.parametrize(("leader", "follower"), [("cli", "confluent"), ("confluent", "cli")])
def test_the_command_line_shares_a_group_with_another_client(
    request, start, name, leader, follower
):
    server = request.getfixturevalue(name)
    topic = topics.create(server, PARTITIONS)
    sent = produce_round(server, topic, "alone")
    with start(leader, server, topic) as first:
        wait_for_values([first], sent)
        with start(follower, server, topic) as second:
            groups.wait_for_shares(server, topic, [2, 2])
            sent += produce_round(server, topic, "shared")
            wait_for_values([first, second], sent)
            first.process.terminate()
            groups.wait_for_shares(server, topic, [PARTITIONS])
            sent += produce_round(server, topic, "left")
            wait_for_values([first, second], sent)
