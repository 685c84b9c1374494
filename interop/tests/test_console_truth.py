"""A page says when it is stale, partial, hidden or replaced, and its paging is exact."""

import re

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from harness import damage, groups, segments, topics
from harness.browser import column, link, rows
from harness.chiplog import Chiplog
from harness.process import PATIENCE, wait_until
from harness.site import KINDS

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

NEW_YEAR, DAY = 1_767_225_600_000, 86_400_000
in_a_cluster = pytest.mark.parametrize("site", KINDS[1:], indirect=True)


def offsets(page):
    return rows(page, "Records").locator("td.number")


def turn_pages(page, name, cells):
    """Follows a link until it leads nowhere, and returns the numbers on each page."""
    pages = []
    while True:
        expect(cells.first).to_be_visible()
        pages.append([int(re.match(r"\d+", text)[0]) for text in cells.all_text_contents()])
        if link(page, name).count() == 0:
            return pages
        shown = cells.first.text_content()
        link(page, name).click()
        expect(cells.first).not_to_have_text(shown)


def joined(pages):
    return [number for page in pages for number in page]


@pytest.fixture(scope="module")
def large(site):
    topic = site.topic()
    site.produce(topic, [{"value": "x" * 900_000}] * 40 + [{"value": "the newest"}])
    return topic


def test_the_live_tail_has_the_newest_on_top_after_large_values(site, large, page):
    site.visit(page, f"topics/{large}/0/records?tail=1")
    expect(rows(page, "Records").first).to_contain_text("the newest")


def test_the_live_tail_says_when_the_broker_has_frozen(site, page):
    site.visit(page, f"topics/{site.topic()}/0/records?tail=1")
    expect(page.locator(".empty")).to_have_text("Waiting for records…")
    site.front.pause()
    try:
        expect(page.locator("footer")).to_contain_text("out of date")
    finally:
        site.front.resume()
    site.run("cluster", "status", f"--wait={PATIENCE}s")
    expect(page.locator("footer")).to_be_empty()


def test_paging_is_exact_with_large_values_and_with_gaps(site, large, page):
    compacted = site.topic(config={"cleanup.policy": "compact", "max.compaction.lag.ms": 1})
    kept = [*range(0, 3000, 25), 2999]
    site.produce(
        compacted, ({"key": f"{n if n in kept else 2999}", "value": "v"} for n in range(3000))
    )
    wait_until(lambda: site.holder.cleaned_offset(compacted) == 3000, "it is compacted")
    for topic, expected in [(large, list(range(41))), (compacted, kept)]:
        site.visit(page, f"topics/{topic}/0/records")
        expect(page.locator("h1")).to_have_text(f"{topic}-0")
        forwards = turn_pages(page, "Next", offsets(page))
        assert joined(forwards) == expected
        assert turn_pages(page, "Previous", offsets(page)) == forwards[::-1]
        link(page, "Last").click()
        expect(offsets(page).last).to_have_text(str(expected[-1]))
        assert joined(turn_pages(page, "Previous", offsets(page))[::-1]) == expected

    site.visit(page, f"topics/{compacted}/0/records?from=26")
    expect(page.locator("main .notice")).to_contain_text(
        "no record at offset 26, because compaction"
    )
    site.visit(page, f"topics/{large}/0/segments/0")
    batches = page.locator(".opener")
    forwards = turn_pages(page, "Next", batches)
    assert turn_pages(page, "Previous", batches) == forwards[::-1]


def test_next_passes_a_damaged_batch(site, page):
    topic = site.topic(config={"segment.bytes": 4096})
    site.produce(topic, ({"value": f"order {n};"} for n in range(500)), "--batch-size=200")
    file = segments.files(site.holder.partition_dir(topic))[0]
    lost = damage.spoil(file, list(segments.segment_batches(file))[2])
    site.holder.stop()
    site.broker.start()
    site.visit(page, f"topics/{topic}/0/records")
    expect(offsets(page).last).to_have_text(str(lost[0] - 1))
    expect(page.locator(".card .notice")).to_contain_text(
        f"offsets {lost[0]} to {lost[-1]} cannot be read"
    )
    link(page, "Next").click()
    expect(offsets(page).first).to_have_text(str(lost[-1] + 1))
    topics.delete(site.broker, topic)


def test_times_cover_every_record_and_lead_to_it(site, page):
    topic = site.topic(config={"segment.ms": 100 * DAY})
    site.produce(
        topic, ({"value": f"{n}", "timestamp": NEW_YEAR + DAY * n // 500} for n in range(2000))
    )
    site.visit(page, f"topics/{topic}/0")
    expect(rows(page, "Segments")).to_contain_text("2026-01-01 00:00:00 \u2013 2026-01-04 23:57:07")
    site.visit(page, f"topics/{topic}/0/trace?time=2026-01-04 6:00")
    link(page, "offset 1625").click()
    expect(offsets(page).first).to_have_text("1625")
    page.get_by_label("From offset or time").fill("2026-01-02 6:00")
    page.keyboard.press("Enter")
    expect(offsets(page).first).to_have_text("625")


def test_a_group_says_what_it_has_lost_and_that_a_marker_remains(site, page):
    trimmed, ledger = site.topic(), site.topic()
    site.produce(trimmed, [{"value": "v"}] * 100)
    groups.commit(site.broker, trimmed, trimmed, 10)
    topics.trim(site.broker, trimmed, 60)
    site.visit(page, f"groups?id={trimmed}")
    expect(column(page, "Offsets", "Lag")).to_have_text("9050 deleted unread")

    producer = Producer({"bootstrap.servers": site.broker.address, "transactional.id": ledger})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(ledger, b"paid")
    producer.commit_transaction(PATIENCE)
    groups.commit(site.broker, ledger, ledger, 1)
    site.visit(page, f"groups?id={ledger}")
    expect(column(page, "Offsets", "Lag")).to_have_text("1only a transaction marker remains")


@in_a_cluster
def test_a_group_says_that_some_of_its_topics_are_hidden(site, page):
    topic = site.topic()
    groups.commit(site.broker, "g", topic, 0)
    site.run("acl", "allow", "ada", "--operation=describe", "--group=g")
    site.visit(page, "groups?id=g", user="ada")
    expect(page.locator("main .notice")).to_contain_text("Some of this group's topics are hidden")
    expect(page.locator(".empty")).to_have_text("All of its offsets are hidden.")
    expect(page.locator("main")).not_to_contain_text(topic)


def test_a_page_recovers_when_its_topic_is_created_again(site, page):
    topic = site.topic()
    site.produce(topic, [{"value": "old"}])
    site.visit(page, f"topics/{topic}/0/records")
    expect(rows(page, "Records")).to_contain_text("old")
    topics.delete(site.broker, topic)
    expect(page.locator("h1")).to_have_text("Not found")
    site.produce(site.topic(name=topic), [{"value": "new"}])
    expect(rows(page, "Records")).to_contain_text("new")
    expect(page.locator("main .notice")).to_contain_text("deleted and created again")


def test_null_is_not_the_text_null_and_names_keep_their_case(site, page):
    topic = site.topic(name="lower")
    site.produce(topic, [{"value": "v", "headers": [["a", None], ["b", "null"]]}])
    site.visit(page, f"topics/{topic}/0/records")
    expect(page.locator(".header")).to_have_text(["a: no value", "b: null"])
    expect(page.locator(".header .badge")).to_have_count(1)
    script = "async () => (await import('./format.js')).sentence('lower-0 has stopped')"
    assert page.evaluate(script) == "lower-0 has stopped."


def test_an_address_is_understood_or_its_fault_is_named(site, large, page):
    for rest, words in [
        ("records?as=xml", "“xml” is not a way to show records"),
        ("records?form=5", "does not know “form”"),
        ("records?time=noon", "“noon” is neither an offset nor a time"),
        ("records?from=5&before=3", "both “from” and “before”"),
        ("records/extra", "no page “extra”"),
        ("segments/0?batch=x", "“x” is not a whole number"),
        ("segments/0?from=99", "has no offset 99"),
        ("recordz", "no page “recordz”"),
    ]:
        site.visit(page, f"topics/{large}/0/{rest}")
        expect(page.locator("main .notice")).to_contain_text(words)


def test_each_nodes_disk_and_a_topics_rates_are_shown(site, page):
    site.visit(page, "")
    expect(column(page, "Nodes", "Disk")).to_have_text(
        [re.compile("free")] * len(site.broker.addresses)
    )
    topic = site.topic()
    site.visit(page, f"topics/{topic}")
    rate = page.locator(".stat", has_text="Records").locator("b")
    expect(rate).to_have_text("0/s")
    site.produce(topic, [{"value": "v"}] * 100)
    expect(rate).to_have_text(re.compile(r"^[1-9][\d.]*/s"))
    expect(column(page, "Partitions", "Offsets")).to_have_text("0\u201399")


def test_the_login_page_tells_the_truth_about_the_token(tmp_path, page):
    token = "sixteen-letters!"
    with Chiplog(tmp_path, {"console.token": token}) as broker:
        page.goto(broker.console)
        expect(page.locator(".login")).to_contain_text("the broker's setting console.token")
        page.goto(f"{broker.console}/#token={token}")
        expect(page.locator("h1")).to_have_text("Node 1")
        page.goto(f"{broker.console}/#token=wrong")
        expect(page.locator("main .notice")).to_contain_text("The token in this link was not used")
        expect(page.locator("h1")).to_have_text("Node 1")
