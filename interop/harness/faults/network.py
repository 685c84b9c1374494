"""A network between a cluster's nodes that can be split, made of relays on loopback."""

import json
import socket
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from harness.cluster import ChiplogCluster


def _pair(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host, int(port)


class Network:
    """Listens on each node's peer address, and has the node listen elsewhere.

    Across a cut nothing moves and nothing is closed. What was sent arrives once it is healed.
    """

    def __init__(self, cluster: ChiplogCluster) -> None:
        self._cut: set[frozenset[int]] = set()
        self._changed = threading.Condition()
        self._listeners = []
        for id_, node in cluster.nodes.items():
            behind = cluster.spare_addresses[id_]
            node.settings = {**node.settings, "cluster.listen": behind}
            self._listeners.append(listener := socket.create_server(_pair(cluster.peers[id_])))
            threading.Thread(target=self._accept, args=(listener, id_, behind), daemon=True).start()

    def cut(self, node: int, others: Iterable[int]) -> None:
        with self._changed:
            self._cut |= {frozenset((node, other)) for other in others}

    def heal(self) -> None:
        with self._changed:
            self._cut.clear()
            self._changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, listener: socket.socket, callee: int, behind: str) -> None:
        with suppress(OSError):
            while True:
                arguments = (listener.accept()[0], callee, behind)
                threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(self, caller: socket.socket, callee: int, behind: str) -> None:
        with suppress(OSError, ValueError, struct.error), caller:
            # The first frame says who calls.
            size = caller.recv(4, socket.MSG_WAITALL)
            hello = caller.recv(struct.unpack(">I", size)[0], socket.MSG_WAITALL)
            link = frozenset((int(json.loads(hello)["voter"].split(":")[0]), callee))
            self._await_open(link)
            with socket.create_connection(_pair(behind)) as node:
                node.sendall(size + hello)
                back = threading.Thread(target=self._copy, args=(node, caller, link), daemon=True)
                back.start()
                self._copy(caller, node, link)
                back.join()

    def _copy(self, source: socket.socket, sink: socket.socket, link: frozenset[int]) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._await_open(link)
                sink.sendall(data)
        self._await_open(link)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _await_open(self, link: frozenset[int]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: link not in self._cut)
