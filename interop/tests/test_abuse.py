"""A normal client is served while others do their worst, in 512 MiB of memory."""

import contextlib
import re
import resource
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard
from crc32c import crc32c

from harness import batches, topics, wire
from harness.capped import Capped
from harness.clients import confluent
from harness.clients.base import Record
from harness.process import wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

MIB = 1 << 20
CAP_MIB = 512
METADATA, DESCRIBE_GROUPS = 3, 15
TOO_LARGE = 10


def is_refused(address, request):
    with wire.Connection(address) as connection:
        try:
            connection.call(request)
        except ConnectionError:
            return True
    return False


def oversized_frames(address, _):
    for size in (100 * MIB + 1, 2**31 - 1, -1):
        assert is_refused(address, struct.pack(">i", size) + bytes(MIB))
    # The largest that is read at all.
    assert is_refused(address, struct.pack(">ih", 100 * MIB, 999) + bytes(100 * MIB - 2))


def absurd_counts(address, _):
    assert is_refused(address, wire.frame(METADATA, 1, struct.pack(">i", 2**31 - 1)))
    assert is_refused(
        address, wire.frame(METADATA, 1, struct.pack(">i", 5 * MIB) + bytes(10 * MIB))
    )
    most = struct.pack(">i", 250_000) + b"".join(wire.string(f"{n:x}") for n in range(250_000))
    for request in (wire.frame(METADATA, 4, most + b"\0"), wire.frame(DESCRIBE_GROUPS, 0, most)):
        is_refused(address, request)


def bomb(mib):
    """One record of zeros, in a frame that asks for the largest window."""
    plain = batches.encode([Record(None, bytes(mib * MIB))])
    options = zstandard.ZstdCompressionParameters(window_log=27, write_content_size=False)
    packer = zstandard.ZstdCompressor(compression_params=options).compressobj()
    batch = bytearray(plain[:61] + packer.compress(plain[61:]) + packer.flush())
    struct.pack_into(">i", batch, 8, len(batch) - 12)
    struct.pack_into(">h", batch, 21, 4)
    struct.pack_into(">I", batch, 17, crc32c(batch[21:]))
    return bytes(batch)


def bombs(address, topic, batch):
    with wire.Connection(address) as connection:
        reply = connection.call(wire.produce_request(topic, dict.fromkeys(range(4), batch)))
    assert [each.error for each in wire.produced(reply)] == [TOO_LARGE] * 4


def new_producers(address, topic, first):
    batch, producer = batches.encode([Record(None, b"x")]), batches.Producer(0, 0, None)
    head = wire.string(None) + struct.pack(">hi", 1, 60_000)

    def request(start):
        stamped = (batches.stamp(batch, producer._replace(id=start + n), 0) for n in range(2000))
        entries = [struct.pack(">ii", n % 4, len(each)) + each for n, each in enumerate(stamped)]
        return wire.frame(wire.PRODUCE, 7, head + wire.one_topic(topic, entries))

    with wire.Connection(address) as connection:
        for reply in connection.pipeline(map(request, range(first, first + 1_000_000, 2000))):
            assert not any(each.error for each in wire.produced(reply))


def stall(address, stack):
    """A quarter each: silent, in a small frame, in a frame of 1 MiB, and in one of 100 MiB."""
    host, port = address.split(":")
    for number in range(1000):
        connection = stack.enter_context(socket.create_connection((host, port)))
        connection.setblocking(False)
        if size := (0, 120_000, MIB, 100 * MIB)[number % 4]:
            with contextlib.suppress(OSError):
                connection.send(struct.pack(">i", size) + bytes(min(size, MIB) - 1))


@pytest.mark.slow
def test_a_normal_client_is_served_through_it_all(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Capped(tmp_path, CAP_MIB, 2, {}) as broker, contextlib.ExitStack() as stack:
        own, target, sent = topics.create(broker), topics.create(broker, 4), []
        is_over, batch = threading.Event(), bomb(200)

        def behave():
            """On one connection, so that it fails if that is ever closed."""
            with wire.Connection(broker.address) as connection:
                while not is_over.wait(0.05):
                    value = b"%08d" % len(sent) * (40_000 if len(sent) % 10 == 0 else 10)
                    assert [each.error for each in connection.produce(own, [value])] == [0]
                    sent.append(value)

        pool = stack.enter_context(ThreadPoolExecutor(9))
        stack.callback(is_over.set)
        normal = pool.submit(behave)

        def meanwhile(*abuses):
            for done in [pool.submit(abuse, broker.address, target) for abuse in abuses]:
                done.result()
            before = len(sent)
            wait_until(lambda: normal.done() or len(sent) > before + 10, "the client goes on")
            assert not normal.done(), normal.result()

        meanwhile(*[oversized_frames] * 4)
        meanwhile(lambda address, _: stall(address, stack))
        meanwhile(*[absurd_counts] * 4, *[lambda *place: bombs(*place, batch)] * 4)
        meanwhile(*[lambda *place, n=n: new_producers(*place, n << 32) for n in range(2)])
        # One that comes only now, and needs a large frame at once.
        with confluent.Sender(broker.address) as sender:
            sender.send(target, Record(None, bytes(900_000)))
        is_over.set()
        normal.result()
        assert [each.record.value for each in confluent.read(broker.address, own)] == sent
        status = Path(f"/proc/{broker.process.pid}/status").read_text()
        peak_mib = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
        print(f"The broker's memory peaked at {peak_mib} MiB.")
        assert peak_mib < CAP_MIB
        broker.stop()
