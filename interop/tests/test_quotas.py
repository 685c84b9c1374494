"""Client quotas, through Kafka's tools, chiplog's command line, librdkafka and the console."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from harness import browser, topics, wire
from harness.chiplog import Chiplog, binary
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.cli import chiplog_json
from harness.console import Console
from harness.java import kafka_tool
from harness.process import CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

RATE = 200_000
# The first is more than a client can save up, so it overdraws the quota however slowly it is sent.
RECORDS = [Record(None, bytes(RATE + 50_000)), *(Record(None, b"%500d" % n) for n in range(100))]


@pytest.fixture
def node(tmp_path):
    """A client can save up one second of its quota."""
    with Chiplog(tmp_path, {"quota.window.num": 2}) as node:
        yield node
        node.stop()


def quota(node, *arguments):
    """What it prints: a table on stdout, or a message on stderr."""
    result = run([binary(), "quota", *arguments, "-b", node.address])
    return (result.stdout if arguments[0] == "list" else result.stderr).decode()


def quota_json(node, *arguments):
    return chiplog_json("quota", *arguments, "-b", node.address)


def listed(node):
    """By entity, such as `client-id=app user=None`."""
    return {
        " ".join(f"{kind}={name}" for kind, name in sorted(line["entity"].items())): line["quotas"]
        for line in quota_json(node, "list")
    }


def kafka_configs(node, *calls):
    """The lines that they all print. They run at once, since each starts a JVM."""
    command = [*kafka_tool("ConfigCommand"), "--bootstrap-server", node.address]
    with ThreadPoolExecutor() as pool:
        results = pool.map(run, ([*command, *arguments.split()] for arguments in calls))
        return {line for result in results for line in result.stdout.decode().splitlines()}


def throttled_seconds(node, name):
    return Console(node.console).metrics()[f'throttled_seconds_total{{quota="{name}"}}']


def test_what_kafka_configs_sets_is_listed_and_outlives_a_restart(node):
    kafka_configs(
        node,
        "--user ada --alter --add-config producer_byte_rate=1024,request_percentage=12.5",
        "--user-defaults --alter --add-config controller_mutation_rate=0.5",
        "--client app --alter --add-config consumer_byte_rate=2048",
        "--ip 127.0.0.2 --alter --add-config connection_creation_rate=7",
    )
    expected = {
        "user=ada": {"producer_byte_rate": 1024, "request_percentage": 12.5},
        "user=None": {"controller_mutation_rate": 0.5},
        "client-id=app": {"consumer_byte_rate": 2048},
        "ip=127.0.0.2": {"connection_creation_rate": 7},
    }
    assert listed(node) == expected
    assert {" ".join(line.split()) for line in quota(node, "list").splitlines()} == {
        "USER CLIENT IP PRODUCE FETCH REQUEST TIME MUTATIONS CONNECTIONS",
        "ada - - 1.0 KiB/s - 12.5% - -",
        "(each) - - - - - 0.5/s -",
        "- app - - 2.0 KiB/s - - -",
        "- - 127.0.0.2 - - - - 7/s",
    }

    quota(node, "remove", "--for-user=ada", "--only=request-time")
    del expected["user=ada"]["request_percentage"]
    for end in (node.kill, node.stop):
        end()
        node.start()
        assert listed(node) == expected


def test_what_the_command_line_sets_is_described_by_kafka_configs(node):
    quota(node, "set", "--for-user=ada", "--produce=1MB")
    quota(node, "set", "--each-user", "--request-time=12.5")
    quota(node, "set", "--for-client=app", "--fetch=2KiB")
    quota(node, "set", "--for-ip=127.0.0.2", "--connections=7")
    calls = (f"--entity-type {kind} --describe" for kind in ("users", "clients", "ips"))
    assert kafka_configs(node, *calls) == {
        "Quota configs for user-principal 'ada' are producer_byte_rate=1000000.0",
        "Quota configs for the default user-principal are request_percentage=12.5",
        "Quota configs for client-id 'app' are consumer_byte_rate=2048.0",
        "Quota configs for ip '127.0.0.2' are connection_creation_rate=7.0",
    }


def test_the_command_line_changes_only_what_it_is_told_to(node):
    whose, key = ("--for-user=ada", "--each-client"), "client-id=None user=ada"
    named = "for user ada with each client-id.\n"
    said = quota(node, "set", *whose, "--produce=1KB", "--dry-run")
    assert (said, listed(node)) == (f"Would set producer_byte_rate {named}", {})

    assert quota(node, "set", *whose, "--produce=1KB") == f"Set producer_byte_rate {named}"
    entity, more = {"user": "ada", "client-id": None}, {"consumer_byte_rate": 5}
    said = quota_json(node, "set", *whose, "--fetch=5")
    assert said == [{"entity": entity, "quotas": more, "changed": True}]
    both = {"producer_byte_rate": 1000, **more}
    said = quota_json(node, "remove", *whose, "--dry-run")
    assert said == [{"entity": entity, "quotas": dict.fromkeys(both), "changed": False}]
    assert listed(node) == {key: both}

    assert quota(node, "remove", *whose, "--only=produce") == f"Removed producer_byte_rate {named}"
    assert listed(node) == {key: more}
    for absent in ([*whose, "--only=produce"], ["--for-user=ada"]):
        with pytest.raises(CommandError, match="has no such quota") as refusal:
            quota(node, "remove", *absent)
        assert refusal.value.status == 1
    quota(node, "remove", *whose)
    assert listed(node) == {}


def test_bad_input_is_a_usage_error_and_changes_nothing(node):
    for arguments, reason in {
        "set --produce=1MB": "required",
        "set --for-user=ada": "required",
        "set --for-user=ada --each-user --produce=1MB": "cannot be used with",
        "set --for-user=User:ada --produce=1MB": "without the User: prefix",
        "set --for-client= --produce=1MB": "is empty",
        "set --for-user=ada --produce=fast": "expected a size",
        "set --for-user=ada --produce=1MB --fetch=0": "must be more than 0",
        "set --for-user=ada --request-time=NaN": "must be more than 0",
        "set --for-user=ada --mutations=-1": "must be more than 0",
        "set --for-user=ada --connections=1": "cannot be set on user ada",
        "set --each-ip --produce=1MB": "cannot be set on each ip",
        "set --each-ip --connections=3000000000": "at most 2147483647",
        "set --each-ip --each-user --connections=1": "or an ip",
        "set --for-ip=localhost --connections=1": "must be an address",
        "remove --for-user=ada --only=everything": "possible values",
    }.items():
        with pytest.raises(CommandError) as refusal:
            quota(node, *arguments.split())
        assert reason in refusal.value.stderr, arguments
        assert refusal.value.status == 2, arguments
    assert listed(node) == {}


def test_librdkafka_is_told_to_wait_and_loses_nothing_and_another_client_is_not(node):
    quota(node, "set", "--for-client=held", f"--produce={RATE}", f"--fetch={RATE}")

    def round_trip(client_id):
        """The throttle times that the producer gets, and those that the consumer gets."""
        topic, sent, writing, reading = topics.create(node), [], [], []
        config = {"client.id": client_id, "throttle_cb": writing.append}
        with confluent.Sender(node.address, config) as sender:

            def send():
                for record in RECORDS:
                    sender.send(topic, record)
                sent.extend(RECORDS)
                sender.flush()
                # A sync that takes longer than the wait leaves nothing to report.
                return writing or client_id != "held"

            wait_until(send, "the producer is throttled")
        stored = confluent.read(node.address, topic, 1, {**config, "throttle_cb": reading.append})
        assert [each.record for each in stored] == sent
        return [[event.throttle_time for event in events] for events in (writing, reading)]

    names = ("producer_byte_rate", "consumer_byte_rate")
    assert round_trip("free") == [[], []]
    assert [throttled_seconds(node, name) for name in names] == [0, 0]
    assert [any(times) for times in round_trip("held")] == [True, True]
    assert [throttled_seconds(node, name) > 0 for name in names] == [True, True]


def test_an_address_beyond_its_connection_rate_is_refused_and_another_is_served(node):
    def is_served(connection):
        try:
            connection.api_versions()
        except ConnectionError:
            return False
        return True

    def burst():
        """Whether all connections of 127.0.0.1 are served. Those of 127.0.0.2 must be."""
        with ExitStack() as stack:
            held, free = (
                [stack.enter_context(wire.Connection(node.address, source)) for _ in range(20)]
                for source in ("127.0.0.1", "127.0.0.2")
            )
            assert all(map(is_served, free))
            return all(map(is_served, held))

    assert burst()
    quota(node, "set", "--for-ip=127.0.0.1", "--connections=1")
    wait_until(lambda: not burst(), "a connection is refused")
    node.await_log("refusing a connection from 127.0.0.1", "connection_creation_rate")
    assert throttled_seconds(node, "connection_creation_rate") > 0

    def is_served_again():
        with wire.Connection(node.address) as connection:
            return is_served(connection)

    wait_until(is_served_again, "the address has earned another connection")


def test_the_console_shows_the_quotas_and_a_hostile_client_id_as_text(node, page):
    hostile = '<img src=x onerror="alert(1)"><script>alert(2)</script>'
    quota(node, "set", f"--for-client={hostile}", "--produce=1MiB", "--fetch=2KiB")
    quota(node, "set", "--each-user", "--request-time=12.5", "--mutations=3")
    quota(node, "set", "--for-ip=127.0.0.2", "--connections=7")
    page.goto(node.console)
    rows = browser.rows(page, "Quotas")
    expect(rows.locator("td")).to_have_text(
        [
            *("ip 127.0.0.2", "", "", "", "", "7/s"),
            *(f"client-id {hostile}", "1 MiB/s", "2 KiB/s", "", "", ""),
            *("each user", "", "", "12.5%", "3/s", ""),
        ]
    )
    expect(rows.locator("img, script")).to_have_count(0)
    page.goto("about:blank")
