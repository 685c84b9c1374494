"""The shim reaches chiplog. Otherwise the tests of slow disks and wrong clocks would be empty."""

import re
import time

import pytest

from harness import batches, calls, topics, wire
from harness.chiplog import Chiplog
from harness.clients import confluent
from harness.clients.base import Record
from harness.faults.shim import DAY, Shim
from harness.process import PATIENCE, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]


def test_every_sync_goes_through_the_shim(tmp_path):
    traced = "--trace=fsync,fdatasync,msync,sync,syncfs,sync_file_range"
    trace = tmp_path / "trace"
    broker = Chiplog(tmp_path, wrapper=["strace", "--daemonize", "-f", traced, "-o", trace])
    shim = Shim(broker)
    with broker:
        topic = topics.create(broker, config={broker.SEGMENT_BYTES: 1 << 21})
        with wire.Connection(broker.address) as connection:
            connection.produce(topic, [bytes(1 << 19)] * 10)
        end = re.compile(rf"^{broker.process.pid} +\+\+\+ ", re.MULTILINE)
        broker.stop()
    wait_until(lambda: end.search(trace.read_text()), "strace has finished")
    # strace also prints the calls that it has no name for.
    syncs = re.findall(r"^\d+ +\w*sync\w*\(", trace.read_text(), re.MULTILINE)
    assert len(syncs) == shim.syncs > 0


def test_a_write_waits_for_a_delayed_sync(tmp_path):
    shim = Shim(broker := Chiplog(tmp_path))
    with broker, wire.Connection(broker.address) as connection:
        topic = topics.create(broker)
        assert connection.produce(topic, [b"quick"])[0].error == 0
        shim.delay_syncs(PATIENCE)
        syncs = shim.syncs
        connection.send(wire.produce_request(topic, {0: batches.encode([Record(None, b"slow")])}))
        wait_until(lambda: shim.syncs > syncs, "a sync has begun")
        with wire.Connection(broker.address) as other:
            assert calls.end_offsets(other, topic, 1) == [1]
        shim.delay_syncs(0)
        assert wire.produced(connection.receive())[0].error == 0


def test_the_clock_of_a_running_broker_moves_both_ways(tmp_path):
    shim = Shim(broker := Chiplog(tmp_path))
    with broker, wire.Connection(broker.address) as connection:
        config = {"message.timestamp.type": "LogAppendTime", "retention.ms": -1}
        topic = topics.create(broker, config=config)
        errors = [-90, 0, 60]
        for days in errors:
            shim.shift_clock(days * DAY)
            assert connection.produce(topic, [b"stamped"])[0].error == 0
        stamps = [stored.timestamp / 1000 for stored in confluent.read(broker.address, topic)]
    assert [round((stamp - time.time()) / DAY) for stamp in stamps] == errors
