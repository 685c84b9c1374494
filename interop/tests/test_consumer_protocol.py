"""What the consumer protocol of KIP-848 adds to groups. `test_groups.py` has what both share."""

from contextlib import ExitStack

import pytest
from confluent_kafka import ConsumerGroupType

from harness import decoders, groups, topics
from harness.groups import CONSUMER_CONFIG, Member
from harness.java import kafka_tool
from harness.process import run
from harness.rounds import PARTITIONS, ROUND, produce_round, wait_for_values


@pytest.fixture(scope="module")
def broker(brisk_broker):
    return brisk_broker


@pytest.mark.parametrize(("assignor", "shares"), [("uniform", [3, 3]), ("range", [2, 4])])
def test_the_broker_assigns_as_members_ask(broker, tmp_path, assignor, shares):
    """Two topics of three partitions tell the assignors apart."""
    left, right = topics.create(broker, 3), topics.create(broker, 3)
    group = left
    config = {**CONSUMER_CONFIG, "group.remote.assignor": assignor}
    command = groups.python_member("confluent", config)(broker.address, group, f"{left},{right}")
    with Member(command, tmp_path / "first"), Member(command, tmp_path / "second"):
        groups.wait_for_shares(broker, group, shares)
        described = groups.describe(broker, group)

    assert (described.type, described.partition_assignor) == (ConsumerGroupType.CONSUMER, assignor)
    held = [
        {(each.topic, each.partition) for each in member.assignment.topic_partitions}
        for member in described.members
    ]
    assert held[0] | held[1] == {(topic, index) for topic in (left, right) for index in range(3)}
    if assignor == "range":
        assert all(((left, index) in held[0]) == ((right, index) in held[0]) for index in range(3))


@pytest.mark.parametrize(
    "launch",
    [groups.java_pattern_member, groups.python_member("confluent", CONSUMER_CONFIG)],
    ids=["java", "confluent"],
)
def test_a_pattern_takes_in_a_topic_that_is_created_later(broker, launch, tmp_path):
    group = topics.unused_name()
    early = topics.create(broker, PARTITIONS, name=f"{group}-1")
    # The pattern must match the whole of a name.
    other = topics.create(broker, PARTITIONS, name=f"{group}-1-other")
    produce_round(broker, other, "other")

    with Member(launch(broker.address, group, rf"^{group}-\d+"), tmp_path / "member") as member:
        sent = produce_round(broker, early, "early")
        wait_for_values([member], sent)
        late = topics.create(broker, PARTITIONS, name=f"{group}-2")
        groups.wait_for_shares(broker, group, [2 * PARTITIONS])
        wait_for_values([member], sent + produce_round(broker, late, "late"))


def test_members_carry_on_after_the_broker_is_killed(broker_type, start, tmp_path):
    def holdings():
        members = groups.describe(broker, topic).members
        return {member.member_id: set(member.assignment.topic_partitions) for member in members}

    with broker_type(tmp_path / "broker", groups.QUICK_HEARTBEATS) as broker:
        topic = topics.create(broker, PARTITIONS)
        with (
            start("java-consumer", broker, topic) as first,
            start("confluent-consumer", broker, topic) as second,
        ):
            groups.wait_for_shares(broker, topic, [2, 2])
            sent = produce_round(broker, topic, "before")
            groups.wait_for_commits(broker, topic, ROUND)
            before = holdings()

            broker.kill()
            broker.start()
            topics.wait_until_served(broker, topic, PARTITIONS)
            groups.wait_for_shares(broker, topic, [2, 2])

            sent += produce_round(broker, topic, "after")
            wait_for_values([first, second], sent)
            groups.wait_for_commits(broker, topic, 2 * ROUND)
            assert holdings() == before


def test_a_live_group_moves_to_the_consumer_protocol_and_back(broker, start):
    topic = topics.create(broker, PARTITIONS)
    # Each takes the place of the older of two members, and leaves the group with this type.
    arrivals = [
        ("java-cooperative", None),
        ("java-cooperative", ConsumerGroupType.CLASSIC),
        ("confluent-consumer", ConsumerGroupType.CONSUMER),
        ("java-consumer", ConsumerGroupType.CONSUMER),
        ("java", ConsumerGroupType.CONSUMER),
        ("confluent", ConsumerGroupType.CLASSIC),
    ]
    members, sent = [], []
    with ExitStack() as stack:
        for number, (client, group_type) in enumerate(arrivals):
            if number >= 2:
                members[-2].leave()
                groups.wait_for_shares(broker, topic, [PARTITIONS])
            members.append(stack.enter_context(start(client, broker, topic)))
            if group_type is None:
                continue
            groups.wait_for_shares(broker, topic, [2, 2])
            assert groups.describe(broker, topic).type == group_type
            sent += produce_round(broker, topic, f"round {number}")
            wait_for_values(members, sent)
            assert len(members[-1].values) == ROUND // 2
            groups.wait_for_commits(broker, topic, len(sent))

    # What a classic member says of itself goes into a tagged field of its record in the new format.
    written = decoders.decode(broker, "__consumer_offsets")
    profiles = [each.value for each in written if each.type == 5 and topic in each.key.values()]
    classic = [each.get("classicMemberMetadata") for each in profiles if each]
    protocols = {each["supportedProtocols"][0]["name"] for each in classic if each}
    assert protocols >= {"cooperative-sticky", "range"}


def test_kafkas_tools_describe_a_group_and_decode_its_records(broker, tmp_path):
    topic = topics.create(broker, PARTITIONS)
    group = topic

    def tool(*arguments):
        program = kafka_tool("consumer.group.ConsumerGroupCommand")
        printed = run([*program, "--bootstrap-server", broker.address, *arguments]).stdout.decode()
        return [line.split() for line in printed.splitlines() if line]

    def records():
        decoded = decoders.decode(broker, "__consumer_offsets")
        return [each for each in decoded if group in each.key.values()]

    launch = groups.python_member("confluent", CONSUMER_CONFIG)
    with Member(launch(broker.address, group, f"^{topic}"), tmp_path / "member") as member:
        wait_for_values([member], produce_round(broker, topic, "value"))
        groups.wait_for_commits(broker, group, ROUND)
        member_id = groups.describe(broker, group).members[0].member_id

        assert [group, "Consumer", "Stable"] in tool("--list", "--type", "consumer", "--state")
        _, *offsets = tool("--describe", "--group", group)
        assert sorted(row[:7] for row in offsets) == [
            [group, topic, str(index), "10", "10", "0", member_id] for index in range(PARTITIONS)
        ]
        _, row = tool("--describe", "--group", group, "--members", "--verbose")
        epoch, everything = row[-4], f"{topic}:0,1,2,3"
        assert (row[1], row[-3:]) == (member_id, [everything, epoch, everything])
        member.leave()
    groups.wait_for_shares(broker, group, [])
    tool("--delete", "--group", group)

    written = records()
    values = {each.type: each.value for each in written if each.value is not None}
    # An offset, the group's epoch, a member, the epoch of the target, the member's part in the
    # target, what the member holds, and a resolved pattern.
    assert values.keys() == {1, 3, 5, 6, 7, 8, 16}
    assert values[1]["offset"] == 10
    assert topic in values[5]["subscribedTopicRegex"]
    assert values[8]["memberEpoch"] == int(epoch)
    assert sorted(values[8]["assignedPartitions"][0]["partitions"]) == list(range(PARTITIONS))
    assert values[16]["topics"] == [topic]
    # Deleting the group leaves compaction nothing of it to keep.
    latest = {(each.type, *each.key.values()): each.value for each in written}
    assert [key for key, value in latest.items() if value is not None] == []
