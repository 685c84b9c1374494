"""How soon the console's pages are there, and what an open one costs producers."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from threading import Event

from playwright.sync_api import Browser

from harness import browser, topics
from harness.broker import Broker
from harness.chiplog import Chiplog
from harness.clients.cli import chiplog
from harness.console import Console
from sidebyside import load
from sidebyside.trial import Benchmark, Figures, in_one_turn

REFRESH_SECONDS = 2
TRIES = 9
WIDTH = 100
# From a change of address until the page that it names has been drawn and painted.
_TIME_A_PAGE = """async (address) => {
  const begun = performance.now();
  location.hash = address;
  await new Promise((done) => addEventListener("drawn", done, { once: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return [performance.now() - begun, document.querySelector("main .notice")?.textContent];
}"""


def _cached(home: Path) -> Broker:
    return Chiplog(home, {"log.durability": "cached"})


def pages_benchmark(mib: int) -> Benchmark:
    partitions = max(WIDTH, 10_000 * mib // 10_240 // WIDTH * WIDTH)

    def measure(broker: Broker) -> Figures:
        assert isinstance(broker, Chiplog)
        for number in range(partitions // WIDTH):
            shape = (f"--partitions={WIDTH}", "--record-size=100", "--batch-size=100")
            load.bench(broker, "produce", f"--size={WIDTH * 100}", f"--topic=wide-{number}", *shape)
            chiplog("consume", f"wide-{number}", "--group=all", "--to=end", "-b", broker.address)
        end = load.bench(broker, "produce", "--partitions=1", f"--size={mib}MiB", "--topic=long")
        broker.stop()
        broker.start()
        topics.wait_until_served(broker, "long")
        return _time_pages(broker, end.records)

    title = f"The console's pages with {partitions:,} partitions, and one of {mib} MiB"
    workload = {"partitions": partitions, "mib": mib}
    return Benchmark(title, workload, {"chiplog": _cached}, in_one_turn(measure), single_round=True)


def _time_pages(broker: Chiplog, end: int) -> Figures:
    rng, console, long = random.Random(1), Console(broker.console), "topics/long/0"
    segments = console.api(f"/{long}/segments")["segments"]
    times: dict[str, list[float]] = {}
    with browser.chromium() as chromium, browser.tab(chromium) as page:
        page.goto(f"{broker.console}/#/sandbox")
        page.wait_for_selector(".stage")
        for _ in range(TRIES):
            offset, segment = rng.randrange(end), rng.choice(segments)
            inside = rng.randrange(segment["base"], segment["end"])
            moment = rng.randint(segment["first_time"], segment["last_time"])
            for name, address in {
                "overview": "",
                "topics": "topics",
                "topic": "topics/wide-0",
                "partition": long,
                "segment": f"{long}/segments/{segment['base']}?from={inside}",
                "trace by offset": f"{long}/trace?offset={offset}",
                "records": f"{long}/records?from={rng.randrange(end)}",
                "trace by time": f"{long}/trace?time={moment}ms",
                "groups": "groups",
                "group": "groups?id=all",
            }.items():
                taken, refusal = page.evaluate(_TIME_A_PAGE, f"#/{address}")
                if refusal:
                    raise LookupError(f"{address}: {refusal}")
                times.setdefault(name, []).append(taken)
            begun = time.perf_counter()
            console.ask("/metrics")
            times.setdefault("/metrics", []).append(1000 * (time.perf_counter() - begun))
    return {
        f"{name}, {which} ms": pick(taken)
        for name, taken in times.items()
        for which, pick in (("median", statistics.median), ("worst", max))
    }


def watched_benchmark(mib: int) -> Benchmark:
    def measure(broker: Broker) -> Iterator[Figures]:
        assert isinstance(broker, Chiplog)
        topics.create(broker, 8, name="busy")
        shape = ("--topic=busy", "--record-size=100", "--batch-size=100")
        seconds = f"--duration={max(200, 4 * mib)}ms"
        with browser.chromium() as chromium:
            states: dict[str, Callable[[], AbstractContextManager[None]]] = {
                "closed": nullcontext,
                "open elsewhere": partial(_asking, Console(broker.console)),
                "open here": partial(_showing, chromium, broker.console),
            }
            taken: dict[str, list[load.Outcome]] = {state: [] for state in states}
            for state in [*states, *reversed(states)] * 2:
                with states[state]():
                    taken[state].append(load.bench(broker, "produce", seconds, *shape))
        for state, loads in taken.items():
            yield {
                f"{state}, requests/s": statistics.mean(o.requests_per_second for o in loads),
                f"{state}, CPU µs/request": statistics.mean(o.cpu_us_per_request for o in loads),
            }

    title = "Small writes to 8 partitions, with two pages of the console open and with none"
    return Benchmark(title, {"mib": mib}, {"chiplog": _cached}, measure)


@contextmanager
def _showing(chromium: Browser, console: str) -> Iterator[None]:
    with ExitStack() as tabs:
        for address in ("", "topics/busy/0"):
            page = tabs.enter_context(browser.tab(chromium))
            page.goto(f"{console}/#/{address}")
            page.wait_for_selector(".card")
        yield


def _asking(console: Console) -> AbstractContextManager[None]:
    """What the broker gets from those pages, without a browser on its cores."""
    paths = ["/overview", *(f"/topics/busy/0{rest}" for rest in ("", "/segments", "/groups"))]

    def ask(is_over: Event) -> None:
        while not is_over.is_set():
            for path in paths:
                console.api(path)
            is_over.wait(REFRESH_SECONDS)

    return load.in_thread(ask)
