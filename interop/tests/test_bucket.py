"""History in a real S3 server, which fails in every way, under real clients."""

import random
import shutil
import subprocess

import pytest
from confluent_kafka import TopicPartition
from playwright.sync_api import expect

from harness import batches, browser, calls, replicas, segments, topics, transfer, wire
from harness.broker import BrokerError
from harness.browser import link, rows
from harness.bucket import ACCESS_KEY, FAULTS, PRETEND, SECRET_KEY, URL, Bucket
from harness.chiplog import Chiplog, binary
from harness.clients import confluent
from harness.clients.base import Record
from harness.clients.driver import JAVA
from harness.cluster import ChiplogCluster
from harness.console import Console
from harness.kafka import Kafka
from harness.paths import REPOSITORY
from harness.process import PATIENCE, CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

SETTINGS = {
    **Chiplog.PROMPT_CLEANING,
    "remote.storage.url": URL,
    "remote.log.manager.task.interval.ms": 100,
}
SWEEPING = {"remote.log.manager.sweep.interval.ms": 1000, "remote.restore.window.ms": 0}
SMALL = {"segment.bytes": 64 << 10, "file.delete.delay.ms": 0}
EVICTED = {**SMALL, "local.retention.bytes": 0}
ALARM = 'alarm{alarm="bucket_failing"}'


@pytest.fixture
def tiered(bucket, tmp_path):
    with Chiplog(tmp_path / "broker", SETTINGS, bucket.wrapper()) as broker:
        yield broker


def write(broker, topic, count=300, seed=0):
    rng = random.Random(seed)
    with confluent.Sender(broker.address, {"batch.num.messages": 20}) as sender:
        for number in range(count):
            sender.send(topic, Record(b"k%d" % number, rng.randbytes(500).hex().encode()))
    return sender.acknowledged


def local_start(broker, topic):
    return min(segments.base_offsets(broker.partition_dir(topic)))


def await_eviction(broker, topic, end):
    wait_until(lambda: local_start(broker, topic) >= end, f"{topic} starts at {end} on the disk")


def metric(broker, name):
    return Console(broker.console).metrics()[name]


def chiplog_says(bucket, *arguments):
    return run([*bucket.wrapper(), binary(), *arguments]).stdout.decode()


def refusal(broker):
    with pytest.raises(BrokerError) as refused:
        broker.start()
    return str(refused.value)


def test_an_existing_topic_uploads_its_history_and_every_client_replays_it(bucket, tmp_path):
    with Chiplog(tmp_path / "broker", Chiplog.PROMPT_CLEANING, bucket.wrapper()) as broker:
        topic = topics.create(broker, config=EVICTED)
        sent = write(broker, topic)
        broker.stop()
        assert local_start(broker, topic) == 0

        broker.settings = SETTINGS
        broker.start()
        await_eviction(broker, topic, len(sent))
        assert confluent.read(broker.address, topic) == sent
        assert JAVA.consume(broker.address, topic) == [each.record for each in sent]
        why = chiplog_says(bucket, "topic", "describe", topic, "--why", "-b", broker.address)
        assert "only in the bucket; newest record is" in why
        assert metric(broker, "bucket_only_records") == len(sent)

        broker.stop()
        for settings in ({}, {"remote.storage.url": f"{URL}-other"}):
            broker.settings = settings
            assert f"keeps history in {URL}" in refusal(broker)


def test_the_start_refuses_a_bucket_that_it_cannot_use_and_shows_no_key(bucket, tiered, tmp_path):
    other = Chiplog(tmp_path / "other", SETTINGS, bucket.wrapper())
    assert f"it belongs to the cluster {tiered.cluster_id}" in refusal(other)

    other.settings = {"remote.storage.url": f"{URL}-new"}
    for method, action in {"GET": "list", "PUT": "write", "POST": "delete"}.items():
        bucket.fail("403", lambda request, method=method: request.method == method)
        assert f"cannot {action} {URL}-new" in refusal(other)
    bucket.heal()
    other.wrapper = bucket.wrapper(secret="not-the-secret")
    assert "SignatureDoesNotMatch" in refusal(other)
    other.settings = {"remote.storage.url": f"s3://{ACCESS_KEY}:{SECRET_KEY}@logs/prod"}
    assert "must have no user" in refusal(other)

    configs = run(
        ["curl", "--silent", "--noproxy", "*", f"{tiered.console}/metrics"]
    ).stdout.decode()
    for text in (other.log.read_text(), tiered.log.read_text(), configs):
        assert not any(key in text for key in (ACCESS_KEY, SECRET_KEY, "not-the-secret"))


def test_the_manuals_policy_is_enough_and_reaches_no_other_prefix(bucket, tmp_path):
    policy = (REPOSITORY / "docs/bucket.md").read_text().split("```json")[1].split("```")[0]
    limited = bucket.wrapper_limited_to(policy)
    with Chiplog(tmp_path / "broker", SETTINGS | SWEEPING, limited) as broker:
        topic = topics.create(broker, config=EVICTED)
        await_eviction(broker, topic, len(sent := write(broker, topic)))
        assert confluent.read(broker.address, topic) == sent
        topics.delete(broker, topic)
        wait_until(lambda: not bucket.objects("*.log"), "the history is deleted")
    other = Chiplog(tmp_path / "other", {"remote.storage.url": f"{URL}-other"}, limited)
    assert "AccessDenied" in refusal(other)


@pytest.mark.parametrize("checks_crcs", [True, False])
def test_uploads_rely_on_a_crc_only_if_the_server_checks_it(bucket, tmp_path, checks_crcs):
    bucket.fail(PRETEND, lambda request: not checks_crcs and request.target.endswith(".damaged"))
    with Chiplog(tmp_path / "broker", SETTINGS, bucket.wrapper()) as broker:
        topic = topics.create(broker, config=EVICTED)
        await_eviction(broker, topic, len(write(broker, topic)))
        wait_until(lambda: not any("probes" in name for name in bucket.objects()), "no probe stays")
    assert set(bucket.signed_uploads) == {not checks_crcs}


def test_writes_go_on_and_nothing_is_lost_through_each_fault(bucket, tiered):
    topic, sent = topics.create(tiered, config=EVICTED), []
    for fault in FAULTS:
        # Those that only change bytes are for the reads or the writes of spans.
        method = {"wrong-reply": "GET", "short": "GET"}.get(fault, "PUT")
        bucket.fail(fault, lambda request, m=method: request.method == m and request.is_for_a_span)
        kept = local_start(tiered, topic)
        sent += write(tiered, topic, 100, len(sent))
        if method == "GET":
            await_eviction(tiered, topic, len(sent))
        with confluent.Reader(tiered.address, topic) as reader:
            read = []
            while not bucket.faults[fault]:
                read += reader.poll()
            assert method == "GET" or local_start(tiered, topic) == kept
            bucket.heal()
            while len(read) < len(sent):
                read += reader.poll()
        assert read == sent
        await_eviction(tiered, topic, len(sent))

    # A segment without its sidecar is an orphan.
    refused = bucket.faults["403"]
    bucket.fail("403", lambda request: request.method == "PUT" and "sidecar" in request.target)
    sent += write(tiered, topic, 100)
    wait_until(lambda: bucket.faults["403"] > refused, "an upload has failed halfway")
    bucket.heal()
    await_eviction(tiered, topic, len(sent))
    tiered.stop()
    spans = len(bucket.objects("*.log"))
    tiered.settings = SETTINGS | SWEEPING
    tiered.start()
    checked = chiplog_says(bucket, "verify", "--bucket", tiered.data_dir).splitlines()[-1]
    named = int(checked.split(" in ")[1].split()[0])
    assert named < spans
    wait_until(lambda: len(bucket.objects("*.log")) == named, "the orphans are swept")
    assert confluent.read(tiered.address, topic) == sent


def test_a_broker_starts_while_its_bucket_hangs_and_serves_what_it_has(bucket, tiered):
    old, new = topics.create(tiered, config=EVICTED), topics.create(tiered, config=EVICTED)
    sent = write(tiered, old)
    await_eviction(tiered, old, len(sent))
    tiered.stop()
    bucket.fail("hang")
    tiered.start()

    tail = write(tiered, new)
    with confluent.Reader(tiered.address, old, config={"fetch.wait.max.ms": 100}) as reader:
        # One fetch asks for a partition that is in the bucket, and for one that is on the disk.
        reader._consumer.incremental_assign([TopicPartition(new, 0, 0)])
        read = []
        while len(read) < len(tail):
            read += reader.poll()
        assert read == tail
        assert metric(tiered, "bucket_upload_lag_records") == len(tail)

        bucket.heal()
        bucket.fail("503")
        wait_until(lambda: metric(tiered, ALARM) == 1, "the alarm is raised")
        assert local_start(tiered, new) == 0
        bucket.heal()
        while len(read) < len(tail) + len(sent):
            read += reader.poll()
    assert read == tail + sent
    await_eviction(tiered, new, len(tail))
    wait_until(lambda: metric(tiered, ALARM) == 0, "the alarm ends")


def test_a_rolled_back_directory_and_a_backup_leave_the_bucket_alone(bucket, tiered, tmp_path):
    topic = topics.create(tiered, config=EVICTED)
    first = write(tiered, topic)
    await_eviction(tiered, topic, len(first))
    said = chiplog_says(bucket, "backup", tiered.data_dir, tmp_path / "backup")
    assert f"Older records are only in {URL}" in said
    tiered.stop()
    tiered.copy_disk(tmp_path / "old")
    tiered.start()
    await_eviction(tiered, topic, len(first) + len(write(tiered, topic)))
    tiered.stop()
    objects = bucket.objects()

    tiered.restore_disk(tmp_path / "old")
    tiered.settings = SETTINGS | SWEEPING
    tiered.start()
    tiered.await_log("nothing is uploaded", "rolled back")
    later = write(tiered, topic, seed=1)
    listings = bucket.requests["GET"]
    wait_until(lambda: bucket.requests["GET"] > listings + 10, "it has asked again and again")
    assert confluent.read(tiered.address, topic) == first + later
    assert (metric(tiered, ALARM), local_start(tiered, topic)) == (1, len(first))

    # The manual's way to a prefix of its own.
    off = {"remote.storage.enable": "false", "remote.log.delete.on.disable": "true"}
    topics.configure(tiered, topic, off)
    tiered.stop()
    tiered.settings = SETTINGS | {"remote.storage.url": f"{URL}-copy"}
    tiered.start()
    topics.configure(tiered, topic, {"remote.storage.enable": "true"})
    await_eviction(tiered, topic, len(first + later))
    assert confluent.read(tiered.address, topic) == later
    tiered.stop()

    tiered.settings = SETTINGS
    tiered.restore_disk(tmp_path / "backup")
    assert "restored backup" in refusal(tiered)
    assert bucket.objects() == objects


def in_directory(directory):
    directory.mkdir()
    return SETTINGS | {"remote.storage.url": directory.as_uri()}


def test_nothing_counts_that_is_uploaded_while_a_directory_is_not_mounted(tmp_path):
    mount, real = tmp_path / "mount", tmp_path / "real"
    with Chiplog(tmp_path / "broker", in_directory(mount)) as broker:
        topic = topics.create(broker, config=EVICTED)
        await_eviction(broker, topic, len(sent := write(broker, topic)))
        mount.rename(real)
        mount.mkdir()
        sent += write(broker, topic, seed=1)
        broker.await_log("its objects are not there")
        broker.stop()
        broker.start()
        wait_until(lambda: metric(broker, ALARM) == 1, "the alarm is raised")
        mount.rename(tmp_path / "hidden")
        real.rename(mount)
        await_eviction(broker, topic, len(sent))
        assert confluent.read(broker.address, topic) == sent


def test_a_broker_whose_bucket_is_lost_serves_its_disk_and_can_move_on(bucket, tmp_path):
    with Chiplog(tmp_path / "broker", in_directory(tmp_path / "lost")) as broker:
        topic = topics.create(broker, config=EVICTED)
        await_eviction(broker, topic, len(first := write(broker, topic)))
        broker.stop()
        shutil.rmtree(tmp_path / "lost")
        (tmp_path / "lost").mkdir()
        broker.start()
        later = write(broker, topic, seed=1)
        described = chiplog_says(bucket, "topic", "describe", topic, "-b", broker.address)
        assert f"Only in the bucket: {len(first)} records" in described

        alter = [binary(), "topic", "alter", topic, "-b", broker.address, "-c"]
        assert b"up to" not in run([*alter, "retention.bytes=1000", "--dry-run"]).stderr
        off = ["remote.storage.enable=false", "-c", "remote.log.delete.on.disable=true"]
        assert b"the only copy of 300 records" in run([*alter, *off]).stderr
        broker.stop()
        broker.settings = in_directory(tmp_path / "new")
        broker.start()
        topics.configure(broker, topic, {"remote.storage.enable": "true"})
        await_eviction(broker, topic, len(first + later))
        assert confluent.read(broker.address, topic) == later


def test_a_node_whose_endpoint_leads_elsewhere_uploads_nothing(bucket, tmp_path):
    with (
        Bucket(tmp_path / "other") as other,
        ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper()) as cluster,
    ):
        nodes = cluster.nodes
        led, topic = (replicas.create(cluster, ids, EVICTED) for ids in ([1], [2, 3]))
        await_eviction(nodes[1], led, len(sent := write(cluster, led)))
        nodes[1].stop()
        nodes[1].wrapper = other.wrapper()
        cluster.start()
        sent += write(cluster, led, seed=1)
        for round_ in (1, 2):
            write(cluster, topic)
            await_eviction(nodes[2], topic, 300 * round_)
        assert (other.objects(), metric(nodes[1], ALARM)) == ([], 1)
        nodes[1].stop()
        nodes[1].wrapper = bucket.wrapper()
        cluster.start()
        await_eviction(nodes[1], led, len(sent))
        assert confluent.read(cluster.bootstrap, led) == sent


def test_a_new_replica_copies_only_the_tail_and_can_lead(bucket, tmp_path):
    with ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper()) as cluster:
        topic = topics.create(cluster, config=SMALL)
        sent = write(cluster, topic)
        leader = topics.leader(cluster, topic)
        new, third = (node for node in cluster.nodes if node != leader)
        lag = lambda: metric(cluster.nodes[leader], "bucket_upload_lag_records")  # noqa: E731
        wait_until(lambda: lag() < 70, "the closed segments are uploaded")
        cluster.nodes[new].kill()
        cluster.wipe(new)
        cluster.start()
        assert local_start(cluster.nodes[new], topic) > 200
        assert local_start(cluster.nodes[leader], topic) == 0

        for node in (leader, third):
            cluster.nodes[node].stop()
            cluster.wipe(node)
            cluster.start()
        assert confluent.read(cluster.bootstrap, topic) == sent
        with wire.Connection(cluster.addresses[topics.leader(cluster, topic)]) as connection:
            assert connection.produce(topic, [b"more"])[0].base_offset == len(sent)


def test_a_leader_that_has_lost_its_disk_goes_on_after_its_history(bucket, tmp_path):
    with ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper()) as cluster:
        topic, node = replicas.create(cluster, [2], EVICTED), cluster.nodes[2]
        sent = write(cluster, topic)
        with wire.Connection(node.address) as connection:
            last = batches.encode([Record(None, b"last")])
            last = batches.stamp(last, calls.new_producer(connection), 0)
            request = wire.produce_request(topic, {0: last})
            connection.call(request)
        await_eviction(node, topic, len(sent) + 1)
        node.kill()
        cluster.wipe(2)
        cluster.start()
        node.await_log("had an empty log", f"goes on at offset {len(sent) + 1}")
        with wire.Connection(node.address) as connection:
            assert wire.produced(connection.call(request))[0].base_offset == len(sent)
        assert confluent.read(cluster.bootstrap, topic)[:-1] == sent


def test_verify_checks_the_bucket_and_repair_takes_a_segment_from_it(bucket, tiered):
    topic = topics.create(tiered, config=SMALL)
    sent = write(tiered, topic)
    wait_until(lambda: metric(tiered, "bucket_upload_lag_records") < 70, "it is uploaded")
    tiered.stop()
    files = segments.files(tiered.partition_dir(topic))
    intact = b"".join(file.read_bytes() for file in files)
    zeroed, missing = files[0], files[2]
    zeroed.write_bytes(intact[:500] + bytes(5000) + zeroed.read_bytes()[5500:])
    missing.unlink()

    bucket.fail("403")
    with pytest.raises(CommandError, match="--without-bucket"):
        chiplog_says(bucket, "repair", tiered.data_dir)
    bucket.heal()
    said = chiplog_says(bucket, "repair", tiered.data_dir)
    assert said.count("are restored") == 2
    files = segments.files(tiered.partition_dir(topic))
    assert b"".join(file.read_bytes() for file in files) == intact
    assert "of the bucket: no damage" in chiplog_says(bucket, "verify", "--bucket", tiered.data_dir)
    tiered.start()
    assert confluent.read(tiered.address, topic) == sent
    tiered.stop()

    shutil.rmtree(bucket.home / "objects" / "logs" / "prod" / bucket.objects("*.log")[0])
    command = [*bucket.wrapper(), binary(), "verify", "--bucket", tiered.data_dir]
    found = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (found.returncode, found.stdout.count(".log is missing")) == (1, 1)


@pytest.mark.parametrize("loss", ["directory", "segments", "beginning"])
def test_lost_files_cost_nothing_that_the_bucket_has(bucket, tiered, loss):
    topic = topics.create(tiered, config=EVICTED)
    await_eviction(tiered, topic, len(sent := write(tiered, topic, 100)))
    topics.configure(tiered, topic, {"local.retention.bytes": -2})
    sent += write(tiered, topic)
    wait_until(lambda: metric(tiered, "bucket_upload_lag_records") < 70, "it is uploaded")
    uploaded = len(sent) - int(metric(tiered, "bucket_upload_lag_records"))
    start = {"directory": 0, "segments": 125, "beginning": 150}[loss]
    topics.trim(tiered, topic, start)
    tiered.stop()
    first, *others = segments.files(tiered.partition_dir(topic))
    if loss == "directory":
        shutil.rmtree(first.parent)
    for file in [first, *others] if loss == "segments" else []:
        file.unlink()
    if loss == "beginning":
        first.write_bytes(bytes(first.stat().st_size))

    # A start on the damaged log must not shorten the history.
    tiered.start()
    other = topics.create(tiered, config=EVICTED)
    await_eviction(tiered, other, len(write(tiered, other, 10)))
    tiered.kill()
    chiplog_says(bucket, "repair", tiered.data_dir)
    tiered.start()
    assert confluent.read(tiered.address, topic)[: uploaded - start] == sent[start:uploaded]


def test_replicas_are_replaced_and_lead_while_the_bucket_is_down(bucket, tmp_path):
    with ChiplogCluster(tmp_path / "cluster", SETTINGS, bucket.wrapper()) as cluster:
        waiting = SMALL | {"remote.log.copy.disable": "true"}
        topic, nodes = replicas.create(cluster, [1, 2, 3], waiting), cluster.nodes
        sent = write(cluster, topic)
        # One span then takes all records, also those of the active segment.
        topics.configure(cluster, topic, {"remote.log.copy.disable": "false"})
        wait_until(lambda: metric(nodes[1], "bucket_upload_lag_records") == 0, "all is uploaded")
        nodes[1].stop()
        cluster.wipe(1)
        cluster.start()
        bucket.fail("403")
        nodes[3].stop()
        cluster.wipe(3)
        cluster.start()
        # Its log is empty, and its followers' are not.
        cluster.command("rebalance")
        replicas.await_leader(nodes[1], topic, 1)
        sent += write(cluster, topic, 1)
        cluster.start()
        assert [local_start(node, topic) for node in nodes.values()] == [len(sent) - 1, 0, 0]
        bucket.heal()
        assert confluent.read(cluster.bootstrap, topic) == sent


def test_an_export_brings_the_history_to_kafka(bucket, tiered, tmp_path, monkeypatch):
    topic = topics.create(tiered, config=EVICTED)
    sent = write(tiered, topic)
    await_eviction(tiered, topic, len(sent))
    topics.configure(tiered, topic, {"local.retention.bytes": -2})
    topics.trim(tiered, topic, 25)
    sent += write(tiered, topic, 10)
    tiered.stop()
    for variable in bucket.wrapper()[1:]:
        monkeypatch.setenv(*variable.split("=", 1))
    with Kafka(tmp_path / "kafka") as kafka:
        kafka.stop()
        transfer.export(tiered, kafka)
        kafka.start()
        topics.wait_until_served(kafka, topic)
        assert confluent.read(kafka.address, topic) == sent[25:]


def test_the_console_shows_traces_and_searches_both_tiers(tiered):
    topic = topics.create(tiered, config=EVICTED)
    await_eviction(tiered, topic, len(write(tiered, topic)))
    topics.configure(tiered, topic, {"local.retention.bytes": -2})
    write(tiered, topic, 10)
    console, path = Console(tiered.console), f"/topics/{topic}/0"

    def offsets(step, key, place):
        found = []
        while place is not None:
            page = console.api(f"{path}/{step}={place}")
            found += [record["offset"] for record in page["records"]]
            place = page[key] if key != "next" or page.get("more", True) else None
        return found

    assert offsets("records?from", "next", 0) == list(range(310))
    assert sorted(offsets("records?before", "earlier", 310)) == list(range(310))
    assert offsets("search?key=k7&before", "next", 310) == [307, 7]

    with browser.chromium() as chromium, browser.tab(chromium) as page:
        page.goto(f"{tiered.console}/#{path}")
        expect(rows(page, "Spans").first).to_contain_text("nly in the bucket")
        link(page, "Only in the bucket: offsets 0\u2013299").click()
        expect(page.get_by_text("k0", exact=True)).to_be_visible()
        page.goto(f"{tiered.console}/#{path}/trace?offset=150")
        expect(page.get_by_text("Download one block")).to_be_visible()
