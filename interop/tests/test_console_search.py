"""Searching a topic in Chromium, on one node, and from a node that has none of its partitions."""

import re

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from playwright.sync_api import expect

from harness import browser, damage, segments, topics
from harness.browser import link, rows
from harness.clients.base import Record
from harness.clients.driver import JAVA
from harness.console import Console
from harness.process import PATIENCE, wait_until
from harness.site import KINDS

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

ORDERS, NEW_YEAR = 200_000, 1_767_225_600_000
MARKUP = "<img src=x onerror=alert(1)>.*"
in_a_cluster = pytest.mark.parametrize("site", KINDS[1:], indirect=True)


@pytest.fixture(scope="module")
def orders(site):
    """One a second from the start of 2026, over four partitions."""
    topic = site.topic(4, {"segment.bytes": 1 << 20})
    site.produce(
        topic,
        (
            {
                "partition": n % 4,
                "key": f"customer-{n % 1000}",
                "value": f"order {n};{MARKUP if n == 5 else ''}",
                "headers": {"trace": f"t{n}"} if n % 50_000 == 7 else {},
                "timestamp": NEW_YEAR + 1000 * n,
            }
            for n in range(ORDERS)
        ),
    )
    return topic


def search(page, **fields):
    for name in ("key", "text", "header", "since", "until"):
        page.locator(f"input[name={name}]").fill(fields.get(name, ""))
    page.get_by_role("button", name="Search").click()


def expect_orders(page, numbers):
    values = rows(page, "Matches").locator("td.prose > .payload")
    expect(values).to_have_text([re.compile(f"^order {n};") for n in numbers])


def test_an_order_is_found_and_leads_to_its_record_and_its_place_on_disk(
    site, orders, page, chromium
):
    site.visit(page, f"topics/{orders}")
    search(page, text="order 123456;")
    expect_orders(page, [123456])
    expect(page.locator(".progress")).to_contain_text("Searched 4 partitions")
    shared = page.url
    link(page, f"0 / {123456 // 4}").click()
    expect(rows(page, "Records").first).to_contain_text("order 123456;")
    page.go_back()
    link(page, "on disk").click()
    directory = site.holder.partition_dir(orders)
    stored = [
        batch for file in segments.files(directory) for batch in segments.segment_batches(file)
    ]
    (position,) = [b.position for b in stored if b.base_offset <= 123456 // 4 <= b.last_offset]
    expect(page.locator("[data-position]")).to_have_text(f"byte {position}")
    with browser.tab(chromium) as other:
        site.visit(other, shared.split("#/")[1])
        expect_orders(other, [123456])


def test_the_fields_combine_and_are_plain_text(site, orders, page):
    site.visit(page, f"topics/{orders}")
    for fields, numbers in [
        ({"header": "trace"}, [150_007, 100_007, 50_007, 7]),
        ({"header": "trace=t50007"}, [50_007]),
        (
            {"key": "customer-7", "text": "order 12", "until": "2026-01-02 10:00"},
            [122_007, 121_007, 120_007, 12_007],
        ),
        ({"since": "2026-01-01 0:01", "until": "2026-01-01 0:01:03"}, [62, 61, 60]),
        ({"text": MARKUP}, [5]),
    ]:
        search(page, **fields)
        expect_orders(page, numbers)
    expect(page.locator("main img")).to_have_count(0)
    for fields, words in [
        ({"text": "order .*"}, "Not found. Every record was searched."),
        ({"text": "order", "until": "2025-01-01"}, "Every record in that range of times was"),
        ({"header": "trace: t7"}, "Give a header's value as name=value."),
        ({"until": "2028"}, "“2028” is not a time"),
        ({"since": "yesterday"}, "“yesterday” is not a time"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "“From” must be earlier"),
        ({"key": "k" * 1001}, "“Key” takes at most 1,000 characters"),
    ]:
        search(page, **fields)
        expect(page.locator("main")).to_contain_text(words)


def test_an_address_that_is_no_search_says_so(site, orders, page):
    for query, words in [("value=v", "does not know “value”"), ("key=%FF", "are not UTF-8")]:
        site.visit(page, f"topics/{orders}?{query}")
        expect(page.locator("main .notice")).to_contain_text(words)
    assert site.console.ask(f"/api/v1/topics/{orders}/0/search?contains=x").status == 400


def test_the_newest_come_first_and_a_search_stops_and_resumes(site, orders, page):
    site.visit(page, f"topics/{orders}?text=order")
    expect_orders(page, range(ORDERS - 1, ORDERS - 51, -1))
    page.get_by_role("button", name="Resume").click()
    expect_orders(page, range(ORDERS - 1, ORDERS - 101, -1))

    held = []
    page.route("**/3/search?*", lambda route: held.append(route))
    search(page, text="order 199999;")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".progress")).to_contain_text("Paused at")
    expect(page.locator("main")).to_contain_text("not every record was searched")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".progress")).to_contain_text("Searching 75%")
    held[0].continue_()
    expect_orders(page, [199_999])


def test_a_key_has_its_history_and_its_current_value_in_any_partition(site, page):
    topic = site.topic(12)
    history = [
        {"partition": 11, "key": "k", "value": value, "timestamp": n}
        for n, value in enumerate("ab", 1)
    ]
    site.produce(topic, history)
    producer = Producer({"bootstrap.servers": site.broker.address, "transactional.id": topic})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, b"never", b"k", 11)
    producer.flush()
    producer.abort_transaction(PATIENCE)
    site.visit(page, f"topics/{topic}?key=k")
    expect(rows(page, "Matches").locator("td.prose")).to_have_text(["abortednever", "b", "a"])
    expect(page.locator(".current .payload")).to_have_text("b")

    site.produce(
        topic,
        [
            {"partition": 11, "key": "k", "value": None},
            {"key": "k", "value": "elsewhere", "timestamp": 3},
        ],
    )
    expect(page.locator("main")).to_contain_text("The topic has changed since this search began")
    search(page, key="k")
    expect(page.locator(".current")).to_have_text(
        [re.compile("The key is deleted"), re.compile("elsewhere")]
    )
    expect(page.locator("main")).to_contain_text("The key is in several partitions")


@pytest.mark.parametrize("site", KINDS[:1], indirect=True)
def test_the_likely_partitions_are_those_that_real_clients_choose(site):
    topic, keys = site.topic(30), [f"key-{n}" for n in range(5)]
    for partitioner in ("consistent_random", "fnv1a_random"):
        producer = Producer({"bootstrap.servers": site.broker.address, "partitioner": partitioner})
        for key in keys:
            producer.produce(topic, b"", key)
        producer.flush()
    JAVA.produce(site.broker.address, topic, [Record(key.encode(), b"") for key in keys], "none")
    console = Console(site.front.console)
    for key in keys:
        chosen = {
            n for n in range(30) if console.api(f"/topics/{topic}/{n}/search?key={key}")["records"]
        }
        assert set(console.api(f"/topics/{topic}/search?key={key}")["likely"]) == chosen


def test_damage_keeps_a_search_from_saying_not_found(site, page):
    topic = site.topic(config={"segment.bytes": 4096})
    site.produce(topic, ({"value": f"order {n};"} for n in range(500)), "--batch-size=200")
    file = segments.files(site.holder.partition_dir(topic))[1]
    lost = damage.spoil(file, list(segments.segment_batches(file))[2])
    site.holder.stop()
    site.broker.start()
    site.visit(page, f"topics/{topic}?text=order {lost[0]};")
    expect(page.locator("main")).to_contain_text(
        f"the offsets {lost[0]} to {lost[-1]} cannot be read"
    )
    expect(page.locator("main")).to_contain_text("not every record was searched")
    search(page, text="order 0;")
    expect_orders(page, [0])
    topics.delete(site.broker, topic)


@in_a_cluster
def test_a_search_needs_the_right_to_read_on_whichever_node(site, page):
    topic = site.topic()
    site.produce(topic, [{"value": "order 1;"}])
    site.run("acl", "allow", "ada", "--operation=describe", f"--topic={topic}")
    site.visit(page, f"topics/{topic}?text=order")
    expect_orders(page, [1])
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")
    site.visit(page, f"topics/{topic}?text=order", user="ada")
    expect(page.locator("main .notice")).to_have_text(f"User:ada may not read topic {topic}.")
    expect_orders(page, [])
    token = page.evaluate("localStorage.getItem('chiplog-token')")
    ada = Console(site.front.console, {"Authorization": f"Bearer {token}"})
    assert ada.ask(f"/api/v1/topics/{topic}/0/search?text=order").status == 403
    site.run("acl", "allow", "ada", "--operation=read", f"--topic={topic}")
    search(page, text="order")
    expect_orders(page, [1])


@in_a_cluster
def test_a_partition_that_is_offline_is_named_and_searched_on_resuming(site, page):
    topic = site.topic(2)
    site.produce(topic, [{"partition": n, "value": f"order {n};", "timestamp": n} for n in (0, 1)])
    site.holder.stop()
    site.visit(page, f"topics/{topic}?text=order")
    expect_orders(page, [1])
    expect(page.locator("main")).to_contain_text("Partition 0 was not searched to its start")
    expect(page.locator("main")).to_contain_text(
        "Node 2 does not answer, so the rates leave it out"
    )
    site.broker.start()
    page.get_by_role("button", name="Resume").click()
    expect_orders(page, [1, 0])


@in_a_cluster
def test_records_that_a_leader_has_yet_to_confirm_are_not_passed_over_in_silence(site):
    """With one of two replicas down, a new leader's high watermark stays where it was saved."""
    topic, (leader, follower) = topics.unused_name(), site.holders.values()
    with AdminClient({"bootstrap.servers": site.broker.address}) as admin:
        new = NewTopic(topic, 1, replica_assignment=[list(site.holders)])
        admin.create_topics([new])[topic].result(PATIENCE)
    topics.wait_until_served(site.broker, topic)
    site.produce(topic, [{"key": "k", "value": "v"}])
    leader.kill()

    def is_searched():
        reply = site.console.ask(f"/api/v1/topics/{topic}/0/search?key=k")
        if reply.status == 200:
            found = reply.json
            assert found["records"] or "new leader" in found["omissions"][0]
        return reply.status == 200

    wait_until(is_searched, f"{follower.address} leads")
    site.broker.start()
