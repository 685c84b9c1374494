"""The side-by-side benchmark still runs. Its loads check their own data; no time is judged here."""

import json
from xml.etree import ElementTree

import pytest

from harness.paths import REPOSITORY
from harness.process import run

pytestmark = pytest.mark.chiplog


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_tiny_run_gives_every_lead_and_a_chart(tmp_path):
    figures, chart = tmp_path / "figures.json", tmp_path / "chart.svg"
    options = ["--mib=8", "--rounds=1", f"--json={figures}", f"--chart={chart}"]
    names = ["stock", "librdkafka", "small", "paths", "connections", "lookups", "search"]
    run([REPOSITORY / "bench/run", *names, *options])

    document = json.loads(figures.read_text())
    produced = document["benchmarks"]["paths"]["results"]["produce, MiB/s"]
    leads = {lead["label"]: lead["chiplog"] for lead in document["leads"]}
    ratio = produced["chiplog"]["median"] / produced["kafka"]["median"]
    assert leads["Produce without syncs, throughput"] == pytest.approx(ratio)
    assert set(leads) <= {element.text for element in ElementTree.parse(chart).iter()}
