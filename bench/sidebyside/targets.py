"""The figures that chiplog aims at, and how far it has come in one run."""

from dataclasses import dataclass

from sidebyside import quotas
from sidebyside.report import Result, Results, columns
from sidebyside.trial import BARE, BASELINE

CACHED_CPU = "Produce without syncs, CPU"
# Where the bare loop misses a target too, chiplog's target is this share of the bare loop's lead.
SHARE_OF_BARE = 0.85
# How many times as long as a bare write and sync a synced write may take on an idle broker.
IDLE_WRITE = 1.3
# The label, the benchmark, its figure, and the factor. Only rates are better when they are higher.
TARGETS = [
    ("Default settings: produce, throughput", "stock", "MiB/s", 2),
    ("Default settings: produce, CPU", "stock", "CPU s/GiB", 1.7),
    *(
        (f"librdkafka, {batch} batches, {name}", "librdkafka", f"{batch} x {width}, MiB/s", 1)
        for batch in ("default", "16 KiB")
        for width, name in ((1, "1 partition"), (8, "8 partitions"), (256, "256 partitions"))
    ),
    ("Produce without syncs, throughput", "paths", "produce, MiB/s", 2),
    (CACHED_CPU, "paths", "produce, CPU s/GiB", 2.5),
    ("One record a request, rate", "paths", "one record, requests/s", 3),
    ("One record a request, CPU", "paths", "one record, CPU µs/request", 4),
    ("lz4 batches of English, CPU", "paths", "lz4 of English, CPU s/GiB", 2.5),
    ("lz4 batches of source code, CPU", "paths", "lz4 of source code, CPU s/GiB", 2.5),
    ("zstd batches, CPU", "paths", "zstd, CPU s/GiB", 1.5),
    ("One consumer, throughput", "paths", "fetch by 1, MiB/s", 2),
    ("One consumer, CPU", "paths", "fetch by 1, CPU s/GiB", 2),
    ("Eight consumers, throughput", "paths", "fetch by 8, MiB/s", 2),
    ("Eight consumers, CPU", "paths", "fetch by 8, CPU s/GiB", 2),
    ("Produce to fetch, p50", "paths", "produce to fetch, p50 µs", 3),
    ("Produce to fetch, p99", "paths", "produce to fetch, p99 µs", 2),
    ("Synced writes over 64 partitions", "synced", "64 x 1 KiB, requests/s", 15),
    ("Start", "paths", "start, ms", 50),
    ("Restart after kill -9", "restart", "64 partitions, median ms", 20),
    ("Memory, idle", "paths", "idle memory, MiB", 20),
    ("Memory, peak", "paths", "peak memory, MiB", 10),
]


@dataclass(frozen=True)
class Lead:
    """How many times better than Kafka's a figure is."""

    label: str
    target: float
    chiplog: float
    bare_loop: float | None


def leads(finished: dict[str, Results]) -> list[Lead]:
    def lead(label: str, benchmark: str, figure: str, target: float) -> Lead:
        row = finished[benchmark][figure]
        power = 1 if figure.endswith("/s") else -1
        times = {name: (each.median / row[BASELINE].median) ** power for name, each in row.items()}
        if (bare := times.get(BARE)) is not None and bare < target:
            target = SHARE_OF_BARE * bare
        return Lead(label, target, times["chiplog"], bare)

    return [lead(*target) for target in TARGETS if target[1] in finished]


def table(all_leads: list[Lead]) -> str:
    def row(lead: Lead) -> list[str]:
        bare = "" if lead.bare_loop is None else f"{lead.bare_loop:.2f}"
        verdict = "met" if lead.chiplog >= lead.target else "short"
        return [lead.label, f"{lead.chiplog:.2f}", bare, f"{lead.target:.3g}", verdict]

    return columns(
        [["times better than Kafka", "chiplog", BARE, "target", ""], *map(row, all_leads)]
    )


@dataclass(frozen=True)
class Bound:
    """A figure that is held against another of the same run, or against a number."""

    label: str
    value: float
    limit: float
    is_upper: bool


def bounds(finished: dict[str, Results]) -> list[Bound]:
    found: list[Bound] = []

    def at_most(label: str, value: float, limit: float) -> None:
        found.append(Bound(label, value, limit, is_upper=True))

    def at_least(label: str, value: float, limit: float) -> None:
        found.append(Bound(label, value, limit, is_upper=False))

    def ratio(row: dict[str, Result], contender: str, other: str) -> float:
        return row[contender].median / row[other].median

    if stock := finished.get("stock"):
        rounds = zip(stock["MiB/s"]["chiplog"].rounds, stock["MiB/s"][BASELINE].rounds, strict=True)
        at_least("Default settings, the worst round over Kafka's", min(a / b for a, b in rounds), 1)
    if paths := finished.get("paths"):
        cost = ratio(paths["produce, CPU s/GiB"], "chiplog", BARE)
        at_most(f"{CACHED_CPU} over the bare loop's", cost, 1.3)
    if small := finished.get("small"):
        own = {figure: row["chiplog"].median for figure, row in small.items()}
        slower, bare = (
            own[name] / own["a bare write and sync, p50 µs"]
            for name in ("idle, p50 µs", "the bare loop, p50 µs")
        )
        limit = round(bare / SHARE_OF_BARE, 2) if bare > IDLE_WRITE else IDLE_WRITE
        at_most("A synced write over a bare write and sync, p50", slower, limit)
        for name in filter(lambda name: "this broker" in name, own):
            apart = own[name.replace("this broker", "another broker")]
            at_most(
                f"Small writes while {name.split(',')[0]}, p99 over another's", own[name] / apart, 2
            )
    if replicated := finished.get("replicated"):
        share = ratio(replicated["produce, MiB/s"], "chiplog synced", "chiplog cached")
        at_least("Three nodes, synced over cached", share, 0.7)
    for figure, row in finished.get("stalls", {}).items():
        for contender in row if figure.endswith("times quiet") else ():
            at_most(f"Produce p99, {contender}, {figure}", row[contender].median, 2)
    if lookups := finished.get("lookups"):
        growth = ratio(lookups["by offset, CPU µs"], "10x", "1x")
        at_most("Lookup by offset, ten times the log", growth, 1.3)
    if keys := finished.get("many-keys"):
        at_most("Compacting many keys, s", keys["compaction, s"]["chiplog"].median, 30)
        peak = keys["compaction, peak memory, MiB"]["chiplog"].median
        at_most("Compacting many keys, peak memory, MiB", peak, 64)
    found += [Bound(*each, is_upper=True) for each in quotas.upper_bounds(finished)]
    return found


def bounds_table(all_bounds: list[Bound]) -> str:
    def row(bound: Bound) -> list[str]:
        is_met = bound.value <= bound.limit if bound.is_upper else bound.value >= bound.limit
        target = f"{bound.limit:g} at {'most' if bound.is_upper else 'least'}"
        return [bound.label, f"{bound.value:.2f}", target, "met" if is_met else "short"]

    return columns([["", "chiplog", "target", ""], *map(row, all_bounds)])
