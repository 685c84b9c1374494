"""How far ahead of Kafka chiplog aims to be, and how far it is in one run."""

from dataclasses import dataclass

from sidebyside.report import Results, columns
from sidebyside.trial import BARE, BASELINE

MOST_OVER_BARE = 1.3
# The label, the benchmark, its figure, and the factor. Only rates are better when they are higher.
TARGETS = [
    ("Produce, throughput", "paths", "produce, MiB/s", 2),
    ("Produce, CPU", "paths", "produce, CPU s/GiB", 2.5),
    ("Produce synced, while Kafka does not sync", "paths", "acks=all, MiB/s", 1),
    ("One record a request, rate", "paths", "one record, requests/s", 3),
    ("One record a request, CPU", "paths", "one record, CPU µs/request", 4),
    ("lz4 batches, CPU", "paths", "lz4, CPU s/GiB", 2.5),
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
        return Lead(label, target, times["chiplog"], times.get(BARE))

    return [lead(*target) for target in TARGETS if target[1] in finished]


def table(all_leads: list[Lead]) -> str:
    def row(lead: Lead) -> list[str]:
        bare = "" if lead.bare_loop is None else f"{lead.bare_loop:.2f}"
        verdict = "met" if lead.chiplog >= lead.target else "short"
        return [lead.label, f"{lead.chiplog:.2f}", bare, f"{lead.target:g}", verdict]

    rows = [["times better than Kafka", "chiplog", BARE, "target", ""], *map(row, all_leads)]
    for lead in all_leads:
        if lead.label == "Produce, CPU" and lead.bare_loop:
            cost = lead.bare_loop / lead.chiplog
            verdict = "met" if cost <= MOST_OVER_BARE else "short"
            label = "Produce, CPU as a multiple of the bare loop's"
            rows.append([label, f"{cost:.2f}", "", f"{MOST_OVER_BARE} at most", verdict])
    return columns(rows)
