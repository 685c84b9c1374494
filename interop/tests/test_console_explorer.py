"""The explorer in Chromium, on what real clients wrote."""

import json
import random
import re
import time
from urllib.parse import quote

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from harness import browser, damage, groups, segments, topics
from harness.browser import column, link, rows
from harness.chiplog import Chiplog
from harness.clients.base import Record
from harness.clients.cli import chiplog_json
from harness.clients.confluent import Sender
from harness.console import Console
from harness.process import PATIENCE, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
ORDERS, COMMITTED = 1200, 700
BEGINNING = int(time.time() - 3600) * 1000


def order(number):
    value = {"id": number, "item": f"lamp {number * 7919 % 1000}", "big": 2**70}
    return Record(b"customer-%d" % (number % 9), json.dumps(value).encode())


def send(broker, topic, records, config=None):
    """Each is a second later than the one before."""
    with Sender(broker.address, config) as sender:
        for number, record in enumerate(records):
            sender.send(topic, record, 0, BEGINNING + 1000 * number)
            if number % 5 == 4:
                sender.flush()


@pytest.fixture(scope="module")
def shop(site):
    small = {"segment.bytes": 16384, "index.interval.bytes": 1024, "retention.ms": 604_800_000}
    site.topic(2, small, "orders")
    send(site.broker, "orders", map(order, range(ORDERS)), {"compression.type": "zstd"})
    groups.commit(site.broker, "billing", "orders", COMMITTED)
    site.topic(1, {"segment.bytes": 4096, "cleanup.policy": "compact"}, "latest")
    send(site.broker, "latest", map(order, range(200)))
    wait_until(lambda: site.holder.cleaned_offset("latest") > 0, "compaction has run")
    marked = MARKUP.encode()
    odd = [Record(marked, marked, ((MARKUP, marked),)), Record(b"\x1b\xff", None)]
    send(site.broker, site.topic(name="odd"), odd)
    groups.commit(site.broker, MARKUP, "odd", 1)
    return site


def lane(page, name):
    return page.locator(".lane", has=page.get_by_text(name, exact=True)).locator(".value")


def test_links_lead_from_the_overview_to_a_record(shop, page):
    shop.visit(page, "")
    expect(page.locator(".verdict")).to_contain_text("healthy")
    expect(page.locator(".heading")).to_contain_text("3 topics · 4 partitions")
    link(page, "Topics").click()
    link(page, "orders").click()
    link(page, "orders-0").click()

    files = segments.files(shop.holder.partition_dir("orders"))
    bases = [str(int(file.stem)) for file in files]
    assert len(bases) > 2
    expect(column(page, "Segments", "Segment")).to_have_text(bases)
    expect(page.locator(".block.closed")).to_have_count(len(bases) - 1)
    expect(page.locator(".block.active")).to_have_count(1)
    for end in ("Log end", "Durable end", "High watermark", "Last stable"):
        expect(lane(page, end)).to_have_text(str(ORDERS))
    expect(lane(page, "billing")).to_have_text(f"{COMMITTED} lag {ORDERS - COMMITTED}")

    link(page, bases[1]).click()
    stored = list(segments.segment_batches(files[1]))[:25]
    expect(column(page, "Batches", "Position")).to_have_text([str(b.position) for b in stored])
    expect(column(page, "Batches", "Codec")).to_have_text([batch.codec for batch in stored])
    entries = [e for e in chiplog_json("dump", files[1].with_suffix(".index")) if "position" in e]
    shown = [
        f"{e['offset']} → {e['position']}" for e in entries if e["position"] <= stored[-1].position
    ]
    assert shown
    expect(page.locator(".entry")).to_have_text(shown)

    page.locator(".opener").nth(2).click()
    value, first = order(stored[2].base_offset).value, page.locator("td.prose .payload").first
    expect(first).to_have_text(value.decode())
    link(page, "JSON").click()
    expect(first).to_have_text(json.dumps(json.loads(value), indent=2))
    link(page, "Hex").click()
    expect(first).to_contain_text(value[:16].hex(" "))


def test_the_command_line_says_what_the_page_says_of_each_segment(shop):
    def ageless(why):
        return re.sub(r"\d+ \w+ old", "", why)

    said = chiplog_json("topic", "describe", "orders", "--why", "-p0", "-b", shop.broker.address)
    shown = shop.console.api("/topics/orders/0/segments")["segments"]
    assert [(s["base"], s["end"], s["bytes"], ageless(s["why"])) for s in said] == [
        (s["base"], s["end"], s["bytes"], ageless(s["why"])) for s in shown
    ]
    week_later = time.gmtime(BEGINNING // 1000 + said[0]["end"] - 1 + 7 * 86400)
    assert time.strftime("is deleted on %Y-%m-%dT%H:%M", week_later) in said[0]["why"]


def test_a_traced_position_is_the_one_that_dump_prints(shop, page):
    directory = shop.holder.partition_dir("orders")
    dumped = [
        (file, batch)
        for file in segments.files(directory)
        for batch in chiplog_json("dump", file)
        if "base_offset" in batch
    ]
    shop.visit(page, "topics/orders/0/trace")
    bases = segments.base_offsets(directory)
    for offset in [
        0,
        bases[1] - 1,
        bases[1],
        *random.Random(1).sample(range(ORDERS), 5),
        ORDERS - 1,
    ]:
        file, batch = [pair for pair in dumped if pair[1]["base_offset"] <= offset][-1]
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(BEGINNING // 1000 + offset))
        for target, steps in ((str(offset), 4), (moment, 7)):
            page.get_by_label("Offset or time").fill(target)
            page.keyboard.press("Enter")
            expect(page.locator(".steps > li")).to_have_count(steps)
            expect(page.locator(".steps")).to_contain_text(file.name)
            expect(page.locator("[data-position]")).to_have_text(f"byte {batch['position']}")
            sent = f"Bytes {batch['position']} to {file.stat().st_size} would be sent"
            expect(page.locator(".steps")).to_contain_text(sent)


@pytest.mark.parametrize(
    ("target", "outcome"),
    [
        (str(BEGINNING + 7000), "offset 7"),
        (time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(BEGINNING // 1000 + 7)), "offset 7"),
        *((wrong, "neither an offset nor a time") for wrong in ("today", "2026-02-31", "9" * 25)),
    ],
    ids=["milliseconds", "utc", "word", "no such day", "too long"],
)
def test_a_time_is_read_as_people_give_it(shop, page, target, outcome):
    shop.visit(page, "topics/orders/0/trace")
    page.get_by_label("Offset or time").fill(target)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text(re.compile(rf"{outcome}\b", re.IGNORECASE))


def test_a_wrong_address_is_told_in_plain_words(shop, page):
    for n, rest in enumerate(
        ["?skip=", "/orders/", "/orders/0/segments/", "/orders/0/records?from="]
    ):
        shop.visit(page, f"topics{rest}x{n}")
        expect(page.locator("main .notice")).to_contain_text(f"“x{n}” is not a whole number")


def test_markup_stays_text(shop, page):
    shop.visit(page, "topics/odd/0/records")
    expect(page.locator(".payload")).to_have_text([MARKUP] * 4 + ["\\u{1b}\ufffd"])
    expect(rows(page, "Records").last).to_contain_text("tombstone")
    expect(page.locator("main img, main script")).to_have_count(0)
    link(page, "Groups").click()
    link(page, MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(column(page, "Offsets", "Lag")).to_have_text(["1"])
    shop.visit(page, f"topics/{quote(MARKUP, safe='')}")
    expect(page.locator("main .notice")).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_the_policy_stops_a_script_that_makes_markup(shop, chromium):
    """It also shows that the other tests would notice an error."""

    def make_markup():
        with browser.tab(chromium) as page:
            shop.visit(page, "")
            with page.expect_event("pageerror"):
                page.evaluate("text => setTimeout(() => document.body.innerHTML = text)", MARKUP)

    with pytest.raises(browser.ScriptError, match="TrustedHTML"):
        make_markup()


def test_compaction_shows_as_gaps(shop, page):
    shop.visit(page, "topics/latest/0")
    expect(rows(page, "Segments").first).to_contain_text("compacted away")
    expect(page.locator(".legend")).to_contain_text("Gaps that compaction left")


def test_records_are_paged_and_the_tail_is_live(shop, page):
    shop.visit(page, "topics/orders/0/records")
    offsets = rows(page, "Records").locator("td.number")
    expect(offsets).to_have_text([str(offset) for offset in range(50)])
    link(page, "Next").click()
    expect(offsets).to_have_text([str(offset) for offset in range(50, 100)])
    expect(offsets.first).to_be_in_viewport()

    shop.visit(page, "topics/orders/1/records")
    link(page, "Live tail").click()
    expect(page.locator(".empty")).to_have_text("Waiting for records…")
    with Sender(shop.broker.address) as sender:
        for value in ("first", "second"):
            sender.send("orders", Record(None, value.encode()), 1)
            sender.flush()
            expect(rows(page, "Records").first).to_contain_text(value)


def test_the_keyboard_is_enough_and_the_address_can_be_shared(shop, page, chromium):
    def press(target):
        expect(target).to_be_visible()
        for _ in range(60):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {target}")

    shop.visit(page, "")
    for name, title in [("Topics", "Topics"), ("orders", "orders"), ("orders-0", "orders-0")]:
        press(link(page, name))
        expect(page.locator("h1")).to_have_text(title)
        expect(page.locator("h1")).to_be_focused()
    press(link(page, "0"))
    press(page.locator(".opener").nth(1))
    press(link(page, "Hex"))
    expect(page.locator(".payload.hex").first).to_be_visible()
    with browser.tab(chromium) as other:
        shop.visit(other, page.url.split("#/")[1])
        expect(other.locator(".inside")).to_have_text(page.locator(".inside").text_content())


@pytest.mark.parametrize("width", [360, 1280])
def test_no_page_is_wider_than_its_window_or_has_small_text(shop, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    first = "topics/orders/0"
    below = ["", "/segments/0?batch=0", "/records?as=hex", "/trace?time=2000-01-01"]
    others = ["", "topics", "topics/orders", "groups", f"groups?id={quote(MARKUP)}", "sandbox"]
    others += ["changes", "topics/orders?key=customer-1"]
    for path in [*others, *(first + rest for rest in below)]:
        page.goto("about:blank")
        shop.visit(page, path)
        expect(page.locator(".card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == width, path
        assert browser.small_texts(page) == [], path


def test_an_empty_broker_says_what_to_do_and_listings_are_paged(tmp_path, page):
    with Chiplog(tmp_path) as broker:
        for path, words in [("", "No records yet"), ("topics", "no topic"), ("groups", "no group")]:
            page.goto(f"{broker.console}/#/{path}")
            expect(page.locator(".empty")).to_contain_text(words)
        topics.create(broker, 120, name="wide" * 60)
        page.goto(f"{broker.console}/#/topics/{'wide' * 60}")
        expect(rows(page, "Partitions")).to_have_count(50)
        expect(column(page, "Partitions", "State").first).to_be_in_viewport()
        link(page, "Last").click()
        expect(rows(page, "Partitions")).to_have_count(20)
        broker.stop()
        expect(page.locator("footer")).to_contain_text("out of date")
        expect(rows(page, "Partitions")).to_have_count(20)


def test_damage_is_on_the_overview_and_at_its_batch(tmp_path, page):
    with Chiplog(tmp_path, {"log.scrub.interval.ms": 100}) as broker:
        topics.create(broker, config={"segment.bytes": 4096}, name="hurt")
        send(broker, "hurt", map(order, range(100)))
        file = segments.files(broker.partition_dir("hurt"))[0]
        batch = list(segments.segment_batches(file))[1]
        damage.spoil(file, batch)
        page.goto(broker.console)
        expect(rows(page, "Problems")).to_contain_text(f"damaged at byte {batch.position}")
        link(page, "hurt-0").click()
        page.locator(".block.damaged").click()
        expect(rows(page, "Batches").nth(1).locator(".badge.bad")).to_be_visible()
        assert Console(broker.console).metrics()['troubled_partitions{fault="failed"}'] == 1


def test_an_open_transaction_holds_the_last_stable_offset(tmp_path, page):
    with Chiplog(tmp_path) as broker:
        topics.create(broker, name="ledger")
        producer = Producer({"bootstrap.servers": broker.address, "transactional.id": "t"})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce("ledger", b"undecided")
        producer.flush()
        page.goto(f"{broker.console}/#/topics/ledger/0")
        expect(lane(page, "High watermark")).to_have_text("1")
        expect(lane(page, "Last stable")).to_have_text("0")
        producer.abort_transaction(PATIENCE)
        expect(lane(page, "Last stable")).to_have_text("2")
        link(page, "Records").click()
        expect(page.locator(".records .badge")).to_have_text(["no key", "aborted", "abort marker"])


def test_the_latest_changes_are_shown_as_text(shop, page):
    shop.visit(page, "changes")
    changes = column(page, "Changes", "Change")
    expect(changes.filter(has_text="created topic orders")).to_have_count(1)
    expect(changes.filter(has_text=f"set offsets {MARKUP}")).to_have_count(1)
    expect(column(page, "Changes", "By").first).to_contain_text("User:ANONYMOUS")
