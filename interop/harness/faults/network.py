"""A network between a cluster's nodes that can be split and stalled, made of relays on loopback."""

import json
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from harness.cluster import ChiplogCluster
from harness.process import wait_until


def _pair(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host, int(port)


@dataclass(eq=False)
class Link:
    """One connection between two nodes."""

    caller: int
    callee: int
    # Whether the caller is a follower that fetches on it.
    replicates: bool
    # How often the callee has sent something, or closed it.
    answers: int = 0


class Network:
    """Listens on each node's peer address, and has the node listen elsewhere.

    Across a cut, and on a stalled link, nothing moves and nothing is closed. What was sent arrives
    afterwards, even if its sender has given up or died.
    """

    def __init__(self, cluster: ChiplogCluster) -> None:
        # Seconds for which whatever a leader sends to a follower is held, at least.
        self.replication_lag = 0.0
        self._links: list[Link] = []
        # Callers with their callees.
        self._cut: set[tuple[int, int]] = set()
        self._stalled: set[Link] = set()
        self._trap: bytes | None = None
        self._trapped: list[Link] = []
        self._changed = threading.Condition()
        self._listeners = []
        for id_, node in cluster.nodes.items():
            behind = cluster.spare_addresses[id_]
            node.settings = {**node.settings, "cluster.listen": behind}
            self._listeners.append(listener := socket.create_server(_pair(cluster.peers[id_])))
            threading.Thread(target=self._accept, args=(listener, id_, behind), daemon=True).start()

    def cut(self, node: int, others: Iterable[int]) -> None:
        for other in others:
            self.cut_calls(node, [other])
            self.cut_calls(other, [node])

    def cut_calls(self, caller: int, callees: Iterable[int]) -> None:
        """The callees can still call it, and get its answers."""
        with self._changed:
            self._cut |= {(caller, callee) for callee in callees}

    def heal(self) -> None:
        """Ends every cut."""
        with self._changed:
            self._cut.clear()
            self._changed.notify_all()

    def stall(self, is_chosen: Callable[[Link], bool]) -> list[Link]:
        """Stalls some of the links that are open now. New ones work."""
        with self._changed:
            chosen = [link for link in self._links if link not in self._stalled and is_chosen(link)]
            self._stalled.update(chosen)
        return chosen

    def stall_next(self, words: bytes, cause: Callable[[], object]) -> Link:
        """Calls `cause`, and stalls the first link whose caller sends `words`, with them in it."""
        with self._changed:
            self._trap = words
        cause()
        wait_until(lambda: self._trapped, f"a node sends {words!r} to another")
        return self._trapped.pop()

    def deliver(self, links: Iterable[Link]) -> None:
        """Ends their stall."""
        with self._changed:
            self._stalled.difference_update(links)
            self._changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()
        self.deliver(list(self._stalled))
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
            # The first frame says who calls, and what for.
            size = caller.recv(4, socket.MSG_WAITALL)
            frame = caller.recv(struct.unpack(">I", size)[0], socket.MSG_WAITALL)
            hello = json.loads(frame)
            link = Link(int(hello["voter"].split(":")[0]), callee, "Follow" in hello["purpose"])
            self._await_open(link)
            with socket.create_connection(_pair(behind)) as node:
                node.sendall(size + frame)
                arguments = (node, caller, link, self._pass_answer)
                back = threading.Thread(target=self._copy, args=arguments, daemon=True)
                with self._changed:
                    self._links.append(link)
                back.start()
                self._copy(caller, node, link, self._pass_call)
                back.join()
                with self._changed:
                    self._links.remove(link)

    def _copy(
        self,
        source: socket.socket,
        sink: socket.socket,
        link: Link,
        inspect: Callable[[Link, bytes], None],
    ) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                inspect(link, data)
                self._await_open(link)
                sink.sendall(data)
        inspect(link, b"")
        self._await_open(link)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _pass_call(self, link: Link, data: bytes) -> None:
        with self._changed:
            if self._trap is not None and self._trap in data:
                self._trap = None
                self._stalled.add(link)
                self._trapped.append(link)

    def _pass_answer(self, link: Link, _data: bytes) -> None:
        link.answers += 1
        if link.replicates and self.replication_lag:
            time.sleep(self.replication_lag)

    def _await_open(self, link: Link) -> None:
        def is_open() -> bool:
            return link not in self._stalled and (link.caller, link.callee) not in self._cut

        with self._changed:
            self._changed.wait_for(is_open)
