"""What the kernel sees: one write a batch, a sync before each reply, shared syncs, `sendfile`."""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

import pytest

from harness import segments, strace, topics, wire
from harness.clients import confluent
from harness.process import run

pytestmark = pytest.mark.single

ONE_AT_A_TIME = 20
PIPELINED = 500
# Above the size under which a fetched range may be copied instead.
LARGE = 64 * 1024
# Above the size up to which an append is copied to the journal.
HUGE = 800 * 1024
WIDE = 64


@dataclass(frozen=True)
class Append:
    """One batch, the calls that stored it, and the call that began its reply."""

    batch: bytes = field(repr=False)
    first_write: strace.Call
    last_write: strace.Call
    reply: strace.Call


@dataclass(frozen=True)
class Workload:
    """Requests of one batch for each partition, from one connection to a topic of their own."""

    topic: str
    partitions: int
    port: int
    replies: list[wire.ProduceReply]


class Trace:
    """A broker's calls over its whole life. Methods take the name of a workload."""

    def __init__(self, broker, calls, workloads):
        self.calls = calls
        self.syncs = [call for call in calls if call.name in strace.SYNCS]
        self.writes = [call for call in calls if call.name in strace.WRITES]
        journal = {str(broker.data_dir / f"chiplog.journal.{number}") for number in (0, 1)}
        self._journal_writes = [call for call in self.writes if call.target in journal]
        self._broker = broker
        self._workloads = workloads

    def segment(self, workload, partition=0):
        topic = self._workloads[workload].topic
        (segment,) = segments.files(self._broker.partition_dir(topic, partition))
        return segment

    def log_writes(self, workload, partition=0):
        """Those of batches, and not of the zeros ahead of them."""
        segment, zeros = str(self.segment(workload, partition)), bytes(segments.STRIDE)
        return [call for call in self.writes if call.target == segment and call.data != zeros]

    def appends(self, workload):
        partitions = range(self._workloads[workload].partitions)
        return [append for index in partitions for append in self._appends_to(workload, index)]

    def syncs_during(self, appends):
        """Of any file, from the first write to the last reply."""
        first = min(append.first_write.began for append in appends)
        last = max(append.reply.began for append in appends)
        return [sync for sync in self.syncs if first < sync.began < last]

    def is_synced_in_place(self, append):
        return self._is_synced(append.last_write, append.reply)

    def is_synced_in_journal(self, append):
        """The write must hold the batch, since the journal also gets notes and zeros."""
        return any(
            append.last_write.ended < copy.began < append.reply.began
            and append.batch in copy.data[: copy.result]
            and self._is_synced(copy, append.reply)
            for copy in self._journal_writes
        )

    def answered_unsynced(self, workload):
        return [
            append
            for append in self.appends(workload)
            if not (self.is_synced_in_place(append) or self.is_synced_in_journal(append))
        ]

    def _is_synced(self, write, reply):
        return any(
            sync.target == write.target and write.ended < sync.began and sync.ended < reply.began
            for sync in self.syncs
        )

    def _appends_to(self, workload, partition):
        """Finds each request's calls by counting bytes, since one call may carry many."""
        sent, segment = self._workloads[workload], self.segment(workload, partition)
        stored = segment.read_bytes()
        replies = [reply for reply in sent.replies if reply.partition == partition]
        to_log = self.log_writes(workload, partition)
        to_client = [call for call in self.writes if call.goes_to_port(sent.port)]
        return [
            Append(
                batch=stored[batch.position : batch.position + batch.size],
                first_write=strace.carrier(to_log, batch.position),
                last_write=strace.carrier(to_log, batch.position + batch.size - 1),
                reply=strace.carrier(to_client, reply.stream_position),
            )
            for batch, reply in zip(segments.segment_batches(segment), replies, strict=True)
        ]


def produce(broker, config, bursts, partitions=1):
    """Sends each burst of values as pipelined requests, and waits for its replies."""
    topic = topics.create(broker, partitions, config)
    with wire.Connection(broker.address) as connection:
        replies = [
            reply
            for burst in bursts
            for reply in connection.produce(topic, burst, range(partitions))
        ]
    expected = [(0, offset) for offset in range(sum(map(len, bursts))) for _ in range(partitions)]
    assert [(reply.error, reply.base_offset) for reply in replies] == expected
    return Workload(topic, partitions, connection.local_port, replies)


@pytest.fixture(scope="module")
def trace(broker_type, tmp_path_factory):
    home = tmp_path_factory.mktemp("traced")
    output = home / "strace.out"
    rng = random.Random(1)
    singly = [[rng.randbytes(100)] for _ in range(ONE_AT_A_TIME)]
    pipelined = [[rng.randbytes(100) for _ in range(PIPELINED)]]
    large = [rng.randbytes(LARGE) for _ in range(64)]
    huge = [[rng.randbytes(HUGE)] for _ in range(3)]

    with broker_type(home, wrapper=strace.wrapper(output)) as broker:
        workloads = {
            "singly": produce(broker, broker.SYNCED, singly),
            "pipelined": produce(broker, broker.SYNCED, pipelined),
            "large": produce(broker, broker.SYNCED, [large]),
            "huge": produce(broker, broker.SYNCED, huge),
            "wide": produce(broker, broker.SYNCED, singly, WIDE),
            "cached": produce(broker, broker.CACHED, singly),
        }
        fetched = confluent.read(broker.address, workloads["large"].topic)
        assert [stored.record.value for stored in fetched] == large
        pid = broker.process.pid
        broker.stop()
    return Trace(broker, strace.read(output, pid), workloads)


@pytest.mark.parametrize("workload", ["singly", "pipelined", "large", "huge", "cached"])
def test_a_batch_takes_at_most_one_write(trace, workload):
    appends, writes = trace.appends(workload), trace.log_writes(workload)
    assert [append for append in appends if append.first_write != append.last_write] == []
    assert 0 < len(writes) <= len(appends)
    assert sum(write.result for write in writes) == trace.segment(workload).stat().st_size


@pytest.mark.chiplog
@pytest.mark.parametrize(("workload", "strides"), [("pipelined", 0), ("large", 12)])
def test_a_segment_gets_zeros_once_for_each_stride_after_its_first_mebibyte(
    trace, workload, strides
):
    writes = [call for call in trace.writes if call.target == str(trace.segment(workload))]
    assert len(writes) - len(trace.log_writes(workload)) == strides


@pytest.mark.parametrize("workload", ["singly", "pipelined", "large", "huge", "wide"])
def test_a_sync_lies_between_each_write_and_its_reply(trace, workload):
    assert trace.answered_unsynced(workload) == []


def test_a_cached_write_is_answered_without_a_sync(trace):
    """Which also shows that the test above can fail."""
    assert len(trace.answered_unsynced("cached")) == ONE_AT_A_TIME


# Kafka reads one request at a time from a connection, so it cannot pass this.
@pytest.mark.chiplog
def test_pipelined_requests_share_syncs(trace):
    assert 0 < len(trace.syncs_during(trace.appends("pipelined"))) < PIPELINED


@pytest.mark.chiplog
def test_small_batches_go_through_the_journal_and_huge_ones_do_not(trace):
    assert all(map(trace.is_synced_in_journal, trace.appends("singly")))
    assert not any(map(trace.is_synced_in_journal, trace.appends("huge")))


@pytest.mark.chiplog
def test_a_request_to_many_partitions_takes_one_sync(trace):
    requests = defaultdict(list)
    for append in trace.appends("wide"):
        requests[append.reply].append(append)
    assert [len(appends) for appends in requests.values()] == [WIDE] * ONE_AT_A_TIME
    # The median, because a sync in the background may fall within a request.
    assert median(len(trace.syncs_during(appends)) for appends in requests.values()) == 1


def test_fetched_bytes_leave_by_sendfile(trace):
    segment = trace.segment("large")
    sent = [c for c in trace.calls if c.name == strace.SENDFILE and c.source == str(segment)]
    assert sum(call.result for call in sent) >= segment.stat().st_size

    sockets = {call.target for call in sent}
    assert sum(call.result for call in trace.writes if call.target in sockets) < LARGE


@pytest.mark.chiplog
def test_the_journal_is_written_past_the_page_cache(broker_type, tmp_path):
    with broker_type(tmp_path) as broker:
        produce(broker, broker.SYNCED, [[bytes(LARGE)] * 8])
        journal = broker.data_dir / "chiplog.journal.0"
        assert journal.stat().st_size > 8 * LARGE
        assert int(run(["fincore", "--noheadings", "--output=PAGES", journal]).stdout) == 0
