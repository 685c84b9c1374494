"""Addresses for servers that must be told theirs."""

import socket
import time
from contextlib import ExitStack


def free_addresses(count: int) -> list[str]:
    """They lie below the range that outgoing connections use, so none is taken during a restart."""
    found: list[str] = []
    with ExitStack() as held:
        while len(found) < count:
            port = 20_000 + time.monotonic_ns() // 1000 % 12_000
            try:
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                continue
            found.append(f"127.0.0.1:{port}")
    return found
