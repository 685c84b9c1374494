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


def test_a_bucket_keeps_what_the_disk_lets_go(box, page):
    spans = page.locator(".remote .span")
    box.choose(bucket="on")
    box.fill(4)
    box.press("+1 hour")
    expect(box.ends).to_contain_text("Log start 0 · local start 80 ")
    expect(box.stored).to_have_count(0)
    box.press("Cut the power", "Step")
    expect(box.notes).to_contain_text("Offset 0: read by the consumer from the bucket")
    box.press("Follow")
    expect(box.position).to_have_text("80")
    spans.last.click()
    expect(page.locator(".steps")).to_contain_text("Download one block")
    page.locator("select[name=policy]").select_option("compact")
    expect(page.locator("main .notice")).to_contain_text("The bucket has history")
    box.press("+1 day")
    expect(box.ends).to_contain_text("Log start 80 · durable")
    expect(spans).to_have_count(0)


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


OUTCOMES = [
    r"got the offsets \d+ to \d+",
    r"Segment \d+ is closed, and segment \d+ is now",
    r"jumped to byte (\d+) .* found its batch at byte (?!\1\.)",
    "read by the consumer",
    "The cleaner dropped",
    "expired: retention deletes whole segments",
    "lost, although acknowledged",
]


def do_step(page, number):
    """It must say what it has done, and have that marked and in view."""
    page.evaluate(
        f"sessionStorage.setItem('chiplog-step', {number - 1}); dispatchEvent(new Event('redraw'))"
    )
    expect(page.locator(".walkthrough h2")).to_contain_text(f"{number} of {len(OUTCOMES)}")
    page.locator(".walkthrough .primary").click()
    expect(page.locator(".outcome")).to_contain_text(re.compile(OUTCOMES[number - 1]))
    marked = page.locator("[data-marked]").last
    expect(marked).to_be_in_viewport(ratio=0.9)
    assert marked.bounding_box()["y"] < page.locator(".outcome").bounding_box()["y"]
    assert browser.small_texts(page) == []
    if number == 5:
        page.locator(".outcome").get_by_role("button", name="+1 day").click()
        expect(page.locator(".outcome")).to_contain_text("tombstone")
        expect(page.locator(".files .tombstone")).to_have_count(0)
    page.locator(".outcome button").last.click()
    expect(page.locator(".walkthrough h2")).to_be_in_viewport()


@pytest.mark.parametrize("size", [(1280, 800), (360, 640)], ids=["desk", "phone"])
def test_each_step_of_the_walkthrough_shows_what_it_says(box, page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    box.press("Run random lookups")
    expect(page.locator(".plot")).to_be_visible()
    for number in range(1, 8):
        do_step(page, number)


@pytest.mark.parametrize("order", [(2, 6, 5, 3), (7, 7, 4, 6, 6, 3, 5, 5, 4, 1)])
def test_the_walkthrough_works_from_any_state_and_in_any_order(box, page, order):
    box.choose(segment_bytes=16384, index_interval=4096, keys=26, retention_ms=-1, codec="zstd")
    box.press(*["Produce 20"] * 3, "Keep producing", "Follow")
    for number in order:
        do_step(page, number)


def test_the_walkthrough_defines_its_words_and_remembers_its_place(box, page):
    text = page.locator(".walkthrough p").first.text_content()
    for definition in ("A log is", "calls partitions", "called a segment", "a record's offset"):
        assert definition in text
    box.press(*["Next"] * 5)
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
        expect(other.locator("main .notice")).to_contain_text("keys must be from 1 to 26,")
    page.reload()
    expect(box.stored).to_have_count(20)


def test_an_address_may_have_units_and_a_bad_value_leaves_the_others(host, page):
    page.goto(f"{host.console}/#/sandbox?retention_ms=7d&segment_bytes=-5&batch_bytes=0.4kB")
    expect(page.locator("main .notice")).to_have_text(
        "The setting segment_bytes must be from 1024 to 16384 bytes, so “-5” was not used."
    )
    for name, value in {
        "retention_ms": 7 * 86_400_000,
        "batch_bytes": 400,
        "segment_bytes": 1024,
    }.items():
        expect(page.locator(f"select[name={name}]")).to_have_value(str(value))
    browser.link(page, "Topics").click()
    browser.link(page, "Sandbox").click()
    expect(page).to_have_url(re.compile("batch_bytes=400"))


def test_a_sandbox_that_has_ended_is_not_passed_off_as_the_old_one(box, page, host):
    box.fill(1)
    for _ in range(8):
        Console(host.console).api("/sandboxes", {})
    box.press("Cut the power")
    expect(page.locator("main .notice")).to_contain_text("A new, empty sandbox was started")
    expect(box.notes).not_to_contain_text("Nothing was lost")


def test_a_menu_shows_the_setting_that_is_in_force(box, page):
    expect(box.ends).to_be_visible()
    page.route("**/sandboxes/*", lambda route: route.abort())
    page.locator("select[name=codec]").select_option("lz4")
    expect(page.locator("main .notice")).to_have_text("The broker does not answer.")
    expect(page.locator("select[name=codec]")).to_have_value("none")


def test_a_trace_says_that_an_offset_is_gone_and_ends_when_the_log_changes(box, page):
    box.choose(keys=1, policy="compact")
    box.fill(3)
    box.press("Compact")
    expect(box.notes).to_contain_text("The cleaner dropped")
    page.get_by_label("Offset", exact=True).fill("3")
    box.press("Trace")
    following = box.stored.first.get_attribute("data-offset")
    expect(box.notes.locator("li").first).to_have_text(
        re.compile(f"Offset 3 is gone.* gets offset {following}")
    )
    expect(page.locator(".steps")).to_contain_text("Offset 3 itself is gone")
    box.press("Produce 1", "Send now")
    expect(page.locator(".steps")).to_have_count(0)


def test_the_focus_stays_on_step_when_its_offset_was_deleted(box, page):
    box.fill(2)
    box.press("+1 day", "+1 day", "Produce 20", "Send now")
    expect(page.locator(".consumer")).to_contain_text("That offset is deleted")
    expect(box.ends).to_contain_text("high watermark 60")
    step = page.get_by_role("button", name="Step", exact=True)
    step.press("Enter")
    expect(box.position).to_have_text("41")
    expect(step).to_be_focused()


def test_sandboxes_are_bounded_in_size_and_number(host):
    console = Console(host.console)
    first = f"/sandboxes/{console.api('/sandboxes', {})['id']}"
    picture = console.api(first, [{"do": "produce", "count": 255}] * 4)
    assert (picture["full"], len(picture["records"]) < 620) == (True, True)
    assert console.ask(f"/api/v1{first}", [{"do": "send"}] * 17).status == 400
    for _ in range(8):
        console.api("/sandboxes", {})
    assert console.ask(f"/api/v1{first}", []).status == 404
