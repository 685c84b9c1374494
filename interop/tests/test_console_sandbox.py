"""Each control of the sandbox, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from harness import browser, topics
from harness.chiplog import Chiplog
from harness.console import Console

pytestmark = [pytest.mark.chiplog, pytest.mark.single]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Chiplog(tmp_path_factory.mktemp("sandbox")) as broker:
        yield broker
        assert topics.partition_counts(broker) == {}
        broker.stop()
        assert not list(broker.data_dir.glob("*/"))


class Sandbox:
    def __init__(self, page):
        self.page = page
        self.stored = page.locator("main .files .chip[data-offset]")
        self.segments = page.locator("main .segment")
        self.batches = page.locator("main .batch")
        self.ends = page.locator(".ends")
        self.notes = page.locator(".notes")
        self.position = page.locator(".position b")

    def press(self, *names):
        for name in names:
            self.page.get_by_role("button", name=name, exact=True).click()

    def choose(self, **settings):
        for name, value in settings.items():
            self.page.locator(f"select[name={name}]").select_option(str(value))
            expect(self.page).to_have_url(re.compile(f"[?&]{name}={value}(&|$)"))

    def fill(self, twenties):
        """In an empty log."""
        self.press(*["Produce 20"] * twenties, "Send now")
        expect(self.ends).to_contain_text(f"high watermark {20 * twenties} ")

    def write(self, key, value):
        self.page.get_by_label("Key", exact=True).fill(key)
        self.page.get_by_label("Value").fill(value)
        self.press("Write")


@pytest.fixture
def box(host, page):
    page.goto(f"{host.console}/#/sandbox")
    return Sandbox(page)


def test_a_batch_leaves_when_it_has_lingered_or_is_told_to(box, page):
    box.press("Produce 1")
    expect(box.stored).to_have_count(1)
    box.choose(linger_ms=10_000, batch_bytes=900)
    box.press("Produce 1")
    box.write("<b>", "<img src=x>")
    expect(page.locator(".tray .chip")).to_have_count(2)
    box.press("Send now")
    expect(box.stored).to_have_count(3)
    expect(box.batches).to_have_count(2)
    expect(box.stored.last.locator("b")).to_have_text("<b>")
    box.choose(linger_ms=0)
    box.press("Produce 20")
    expect(box.batches).to_have_count(22)
    box.press("Start over")
    expect(box.stored).to_have_count(0)


def test_the_settings_shape_the_files(box, page):
    box.choose(keys=1, index_interval=4096, segment_bytes=2048)
    box.fill(5)
    assert set(box.stored.locator("b").all_text_contents()) == {"A"}
    assert (box.segments.count() > 1, box.batches.locator(".entry").count()) == (True, 0)

    box.choose(index_interval=0, segment_bytes=16384)
    box.press("Start over")
    box.fill(4)
    expect(box.segments).to_have_count(1)
    expect(box.batches.locator(".entry")).to_have_count(box.batches.count() - 1)
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        box.choose(codec=codec)
        box.press("Produce 20", "Send now")
        expect(box.batches.last).to_have_attribute("title", re.compile(f"codec {codec}"))


def test_the_consumer_steps_follows_and_rewinds(box, page):
    box.fill(1)
    box.press("Step", "Step")
    expect(box.position).to_have_text("2")
    expect(page.locator(".read li")).to_have_count(2)
    page.get_by_label("Rate").select_option("10")
    box.press("Keep producing", "Follow")
    expect(box.segments.nth(2)).to_be_attached()
    box.press("Keep producing", "Send now")
    expect(page.locator(".tray .chip")).to_have_count(0)
    expect(page.locator(".position")).to_have_text(f"{box.stored.count()} lag 0")
    box.press("Follow", "Rewind")
    expect(box.position).to_have_text("0")


def test_retention_acts_as_the_clock_advances(box):
    box.choose(retention_ms=3_600_000)
    box.fill(4)
    box.press("+1 minute")
    expect(box.notes).to_contain_text("retention found no segment to delete")
    box.choose(retention_bytes=2048)
    box.press("+1 minute")
    expect(box.notes).to_contain_text("expired: retention deletes whole segments")
    assert 0 < box.stored.count() < 80
    box.press("+1 hour")
    expect(box.ends).to_contain_text("Log start 80 ")
    expect(box.stored).to_have_count(0)


def test_compaction_leaves_gaps_and_a_tombstone_goes_later(box, page):
    box.choose(keys=3, tombstone_ms=86_400_000)
    box.write("Z", "doomed")
    box.press("Delete key", "Produce 20", "Produce 20", "Produce 20", "Send now", "Compact")
    expect(box.notes).to_contain_text("Compaction is off")
    box.choose(policy="compact")
    box.press("Compact")
    expect(box.notes).to_contain_text("The cleaner dropped")
    expect(page.locator(".files .gone").first).to_be_attached()
    of_z = box.stored.filter(has_text="Z")
    expect(of_z).to_have_attribute("title", "Z: tombstone")
    box.press("+1 hour")
    expect(box.notes.locator("li").first).to_contain_text("Time has passed")
    expect(of_z).to_have_count(1)
    box.press("+1 day")
    expect(of_z).to_have_count(0)


def test_a_power_cut_takes_only_what_was_not_synced(box, page):
    box.fill(1)
    box.press("Cut the power")
    expect(box.notes).to_contain_text("Nothing was lost")
    # A roll or a recovery is followed by a flush, which would save the records.
    box.choose(durability="cached", segment_bytes=16384)
    box.press("Start over")
    expect(box.stored).to_have_count(0)
    # So would a tick. One is due while records linger, and must not come once they are sent.
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    box.press("Produce 20")
    expect(page.locator(".tray .chip")).to_have_count(5)
    box.press("Send now")
    expect(box.stored).to_have_count(20)
    page.clock.run_for(1000)
    box.press("Cut the power")
    expect(box.notes).to_contain_text("lost, although acknowledged")
    assert box.stored.count() < 20


def test_a_lookup_is_traced_by_click_or_by_number(box, page):
    box.fill(3)
    for offset, ask in [(17, "click"), (44, "type")]:
        chip = page.locator(f'main .files [data-offset="{offset}"]')
        if ask == "click":
            chip.click()
        else:
            page.get_by_label("Offset", exact=True).fill(str(offset))
            box.press("Trace")
        expect(page.locator(".steps")).to_contain_text(f"≤ {offset}")
        expect(box.notes).to_contain_text(f"Looking for offset {offset},")
        batch = chip.locator("..")
        expect(batch).to_have_class(re.compile("scanned"))
        assert f"at {page.locator('[data-position]').text_content()}," in batch.get_attribute(
            "title"
        )


def test_the_plot_trades_index_size_for_bytes_scanned(box, page, host):
    for count, pattern in enumerate(("sequential", "random", "tail"), 1):
        box.press(f"Run {pattern} lookups")
        expect(page.locator(".plot polyline")).to_have_count(count)
    id_ = page.evaluate("sessionStorage.getItem('chiplog-sandbox')")
    curves = Console(host.console).api(f"/sandboxes/{id_}", [])["curves"]
    dense, *_, sparse = curves["random"]["points"]
    assert dense["index_bytes"] > 10 * sparse["index_bytes"]
    assert 10 * dense["scanned"] < sparse["scanned"]
    assert curves["tail"]["points"][-1]["scanned"] < sparse["scanned"]


def test_each_step_of_the_walkthrough_does_what_it_says(box, page):
    outcomes = [
        box.stored.nth(9),
        box.segments.nth(1),
        page.locator("main .batch.scanned").first,
        page.locator(".read li").nth(4),
        box.notes.get_by_text("The cleaner dropped"),
        box.notes.get_by_text("retention deletes whole segments").first,
        box.notes.get_by_text("lost, although acknowledged"),
    ]
    for number, outcome in enumerate(outcomes, 1):
        expect(page.locator(".walkthrough h2")).to_contain_text(f"{number} of {len(outcomes)}")
        expect(outcome).to_have_count(0)
        page.locator(".walkthrough .primary").click()
        expect(outcome).to_be_attached()
        box.press("Next" if number < len(outcomes) else "Back")
    page.reload()
    expect(page.locator(".walkthrough h2")).to_contain_text("Retention")
    page.get_by_text("Other words on this page").click()
    box.press("Next", "From the top")
    expect(page.locator(".walkthrough h2")).to_contain_text("1 of 7")
    expect(page.get_by_text("A checksum of each batch")).to_be_visible()


def test_an_address_shares_the_settings_but_not_the_records(box, page, chromium):
    box.choose(codec="lz4")
    box.fill(1)
    with browser.tab(chromium) as other:
        other.goto(page.url)
        expect(other.locator("select[name=codec]")).to_have_value("lz4")
        expect(Sandbox(other).ends).to_contain_text("log end 0")
        other.goto(page.url.replace("keys=6", "keys=200"))
        expect(other.locator("main .notice")).to_have_text("Keys must be from 1 to 26.")
    page.reload()
    expect(box.stored).to_have_count(20)


def test_sandboxes_are_bounded_in_size_and_number(host):
    console = Console(host.console)
    first = f"/sandboxes/{console.api('/sandboxes', {})['id']}"
    picture = console.api(first, [{"do": "produce", "count": 255}] * 4)
    assert (picture["full"], len(picture["records"]) < 620) == (True, True)
    assert console.ask(f"/api/v1{first}", [{"do": "send"}] * 17).status == 400
    for _ in range(8):
        console.api("/sandboxes", {})
    assert console.ask(f"/api/v1{first}", []).status == 404
