"""Metrics, probes of health and the example alerts."""

import json
import re

import pytest

from harness import groups, topics, wire
from harness.chiplog import Chiplog
from harness.clients.cli import chiplog, chiplog_json
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.paths import PROMTOOL, REPOSITORY
from harness.process import CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

ALERTS = REPOSITORY / "docs" / "alerts.yml"
DASHBOARD = REPOSITORY / "docs" / "dashboard.json"
GROUP = 'a "group"\\\nwith all that needs escaping'


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A broker with a bucket, which has taken ten batches and has a group that is seven behind."""
    bucket = {"remote.storage.url": tmp_path_factory.mktemp("bucket").as_uri()}
    with Chiplog(tmp_path_factory.mktemp("used"), bucket) as broker:
        topics.create(broker, name="t")
        with wire.Connection(broker.address) as connection:
            connection.produce("t", [bytes(50_000)] * 10)
            connection.produce("t", [b"lost"], [1])
        groups.commit(broker, GROUP, "t", 3)
        yield broker


def test_promtool_accepts_the_metrics_and_the_alerts(used):
    text = Console(used.console).ask("/metrics").text
    run([PROMTOOL, "check", "metrics"], text.encode())
    with pytest.raises(CommandError):
        run([PROMTOOL, "check", "metrics"], text.replace('\\"', '"').encode())
    run([PROMTOOL, "check", "rules", "--lint-fatal", ALERTS])


def test_the_manual_has_each_metric_and_the_alerts_have_no_other(used):
    text = Console(used.console).ask("/metrics").text
    families = set(re.findall(r"^# TYPE chiplog_(\w+)", text, re.M))
    manual = (REPOSITORY / "docs" / "monitoring.md").read_text()
    listed = " ".join(re.findall(r"^\| (`\w.*?) \|", manual, re.M))
    assert set(re.findall(r"`(\w+)", listed)) == families
    alerts = ALERTS.read_text()
    assert set(re.findall(r"chiplog_(\w+?)(?:_bucket)?\b", alerts)) <= families
    assert all(label in text for label in re.findall(r'(?:fault|alarm)="\w+"', alerts))


def test_the_dashboard_asks_valid_questions_about_metrics_that_exist(used, tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    text = Console(used.console).ask("/metrics").text
    named = set(re.findall(r"chiplog_\w+", " ".join(queries)))
    assert named
    assert named <= set(re.findall(r"^(?:# TYPE )?(chiplog_\w+)", text, re.M))
    plain = [query.replace("$__rate_interval", "1m") for query in queries]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(plain)]
    (file := tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    run([PROMTOOL, "check", "rules", file])


def test_the_figures_are_those_of_the_work(used):
    before, size = Console(used.console).metrics(), (used.data_dir / "t-0" / f"{0:020}.log").stat()
    assert 500_000 < before['topic_bytes{topic="t"}'] <= size.st_size
    assert before["appended_bytes_total"] == before["log_bytes"]
    assert before['requests_total{api="Produce"}'] == 11
    assert before['request_duration_seconds_bucket{api="Produce",le="+Inf"}'] == 11
    assert before['request_errors_total{api="Produce",error="UnknownTopicOrPartition"}'] == 1
    assert before["sync_duration_seconds_count"] > 0
    assert (before["greatest_lag_records"], before["greatest_lag_incomplete"]) == (7, 0)
    assert 0 < before["disk_free_bytes"] < before["disk_bytes"]

    chiplog("consume", "t", "--to=end", "-b", used.address)
    by, after = 'sent_bytes_total{by="%s"}', Console(used.console).metrics()
    assert after[by % "sendfile"] - before[by % "sendfile"] == before['topic_bytes{topic="t"}']
    assert before['topic_produced_records_total{topic="t"}'] == 10
    assert before['topic_produced_bytes_total{topic="t"}'] == before['topic_bytes{topic="t"}']
    fetched = 'topic_fetched_bytes_total{topic="t"}'
    assert after[fetched] - before[fetched] == before['topic_bytes{topic="t"}']
    assert 0 < after[by % "copy"] - before[by % "copy"] < 50_000


@pytest.mark.parametrize("config", [groups.MEMBER_CONFIG, groups.CONSUMER_CONFIG])
def test_partitions_without_a_commit_make_the_lag_incomplete(tmp_path, config):
    with Chiplog(tmp_path, groups.QUICK_HEARTBEATS) as broker:
        console = Console(broker.console)
        topics.create(broker, 3, name="t")
        for partition in range(3):
            chiplog("produce", "t", f"-p{partition}", "-b", broker.address, stdin=b"x\n" * 10)
        groups.commit(broker, "partly", "t", 10)
        member = groups.python_member("confluent", {**config, "enable.auto.commit": "false"})
        with groups.Member(member(broker.address, "stuck", "t"), tmp_path / "read"):
            groups.wait_for_shares(broker, "stuck", [3])
            metrics = console.metrics()
            for group, lag, offsets in [
                ("partly", 0, [10, None, None]),
                ("stuck", None, [None] * 3),
            ]:
                shown, missing = console.api(f"/group?id={group}"), offsets.count(None)
                assert [each["offset"] for each in shown["positions"]["items"]] == offsets
                assert (shown["group"]["lag"], shown["group"]["uncommitted"]) == (lag, missing)
                (described,) = chiplog_json("group", "describe", group, "-b", broker.address)
                assert [each["offset"] for each in described["partitions"]] == offsets
                assert not described["lag_complete"]
                labels = f'{{group="{group}",topic="t"}}'
                assert metrics.get(f"group_lag_records{labels}") == lag
                assert metrics[f"group_lag_incomplete{labels}"] == 1
                assert metrics[f"group_uncommitted_partitions{labels}"] == missing
                assert metrics[f"group_uncommitted_records{labels}"] == 10 * missing
            assert metrics["greatest_lag_incomplete"] == 1


def test_each_node_shows_the_clusters_lag_and_what_is_wrong_with_it(tmp_path):
    with ChiplogCluster(tmp_path, {"offsets.topic.num.partitions": 3}) as cluster:
        consoles = {id_: Console(node.console) for id_, node in cluster.nodes.items()}
        topics.create(cluster, 3, name="t")
        for partition in range(3):
            chiplog("produce", "t", f"-p{partition}", "-b", cluster.address, stdin=b"x\n" * 10)
        for group in "abc":
            groups.commit(cluster, group, "t", 1, 2, 3)
        for console in consoles.values():
            lags = [(group["id"], group["lag"]) for group in console.api("/groups")["groups"]]
            assert lags == [("a", 24), ("b", 24), ("c", 24)]
        scraped = [name for console in consoles.values() for name in console.metrics()]
        assert scraped.count('group_lag_records{group="a",topic="t"}') == 1

        cluster.nodes[3].kill()
        in_sync = 'topic_in_sync_replicas{topic="t"}'
        wait_until(lambda: consoles[1].metrics()[in_sync] == 2, "node 3 is out of sync")
        overview = consoles[1].api("/overview")
        assert "node 3 is away" in overview["alarms"]
        assert "under_replicated" in {problem["fault"] for problem in overview["problems"]}
        assert consoles[1].ask("/readyz").status == 200
        cluster.nodes[2].kill()
        wait_until(lambda: consoles[1].ask("/readyz").status == 503, "node 1 is not ready")
        assert (consoles[1].ask("/healthz").status, consoles[1].metrics()["ready"]) == (200, 0)
