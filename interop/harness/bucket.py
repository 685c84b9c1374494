"""A real S3 server on loopback, behind a proxy that adds delay and faults."""

import fcntl
import http.client
import json
import os
import random
import re
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from harness.paths import MINIO
from harness.ports import free_addresses
from harness.process import PATIENCE, Command, run, wait_until

ACCESS_KEY, SECRET_KEY = "chiplog-test-access", "chiplog-test-secret"
BUCKET, PREFIX = "logs", "prod"
URL = f"s3://{BUCKET}/{PREFIX}"

# What the proxy can do to a request. It changes only the bytes of spans.
FAULTS = ("503", "500", "403", "hang", "lost-reply", "late", "short", "wrong-reply", "wrong-upload")
# One more, which answers for the server that an upload has worked.
PRETEND = "pretend"
_ERROR_CODES = {"503": "SlowDown", "500": "InternalError", "403": "AccessDenied"}
_PIPE_BYTES = 1 << 20
_HOP_HEADERS = {"connection", "content-length", "transfer-encoding", "date", "server"}


@dataclass(frozen=True)
class Request:
    method: str
    target: str

    @property
    def is_for_a_span(self) -> bool:
        return f"/{PREFIX}/topics/" in self.target


class Bucket:
    """As a context manager it starts the server and the proxy, and ends them."""

    def __init__(self, home: Path, wrapper: Command = ()) -> None:
        self.home, self._wrapper = home, wrapper
        self.direct_address, self.address = free_addresses(2)
        # Seconds that are added to each request.
        self.delay = 0.0
        # Chooses one of `FAULTS` for a request, or none.
        self.choose_fault: Callable[[Request], str | None] = lambda _: None
        # How long a request hangs or is late, unless the bucket is healed before that.
        self.hold_seconds = float(PATIENCE)
        self.requests, self.faults = Counter[str](), Counter[str]()
        # For each upload of a span, whether it had a SHA-256.
        self.signed_uploads: list[bool] = []
        self.healed = threading.Event()

    def __enter__(self) -> Self:
        (self.home / "objects" / BUCKET).mkdir(parents=True)
        own = {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "HOME": str(self.home),
        }
        command: Command = [MINIO, "server", "--quiet", "--address", self.direct_address]
        with (self.home / "minio.log").open("wb") as log:
            self._server = subprocess.Popen(
                [*self._wrapper, *command, self.home / "objects"],
                env={**os.environ, **own},
                stdout=log,
                stderr=log,
            )
        host, port = self.address.split(":")
        self._proxy = _Proxy((host, int(port)), self)
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()
        try:
            wait_until(self._is_ready, "the S3 server has its bucket")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.healed.set()
        self._proxy.shutdown()
        self._proxy.server_close()
        self._server.kill()
        self._server.wait()

    def wrapper(self, direct: bool = False, secret: str = SECRET_KEY) -> Command:
        """Goes before a command that is to use the bucket: through the proxy, unless `direct`."""
        return [
            "env",
            f"AWS_ENDPOINT_URL=http://{self.direct_address if direct else self.address}",
            f"AWS_ACCESS_KEY_ID={ACCESS_KEY}",
            f"AWS_SECRET_ACCESS_KEY={secret}",
            "AWS_REGION=us-east-1",
        ]

    def wrapper_limited_to(self, policy: str) -> Command:
        """The same with temporary keys, which may do only what `policy` allows."""
        fields = ["Action=AssumeRole", "Version=2011-06-15", f"Policy={policy}"]
        form = [word for field in fields for word in ("--data-urlencode", field)]
        answer = self._curl("sts", "", *form)
        names = {
            "AccessKeyId": "AWS_ACCESS_KEY_ID",
            "SecretAccessKey": "AWS_SECRET_ACCESS_KEY",
            "SessionToken": "AWS_SESSION_TOKEN",
        }
        keys = re.findall(rf"<({'|'.join(names)})>([^<]+)", answer)
        return [*self.wrapper(), *(f"{names[tag]}={value}" for tag, value in keys)]

    def use_only_idle_time(self) -> None:
        """Has the server, and all threads of this process but the caller, give way to any other."""
        own = [thread.native_id for thread in threading.enumerate() if thread.native_id]
        own.remove(threading.get_native_id())
        servers = [int(task.name) for task in Path(f"/proc/{self._server.pid}/task").iterdir()]
        for thread in own + servers:
            with suppress(ProcessLookupError):
                os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))

    def fail(self, fault: str, which: Callable[[Request], bool] = lambda _: True) -> None:
        """Until the bucket is healed."""
        self.healed.clear()
        self.choose_fault = lambda request: fault if which(request) else None

    def fail_at_random(self, rng: random.Random, share: float, hold_seconds: float) -> None:
        self.healed.clear()
        self.hold_seconds = hold_seconds
        self.choose_fault = lambda _: rng.choice(FAULTS) if rng.random() < share else None

    def heal(self) -> None:
        self.choose_fault = lambda _: None
        self.healed.set()

    def objects(self, pattern: str = "*") -> list[str]:
        """The names under the prefix whose last part fits, from the server's own files."""
        root = self.home / "objects" / BUCKET / PREFIX
        # The server may delete a directory meanwhile, which `os.walk` passes over.
        found = (Path(place) for place, _, files in os.walk(root) if "xl.meta" in files)
        return sorted(str(path.relative_to(root)) for path in found if path.match(pattern))

    def open_to_readers(self) -> None:
        """Lets anybody download an object, so that a plain HTTP client can."""
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        policy = {
            "Version": "2012-10-17",
            "Statement": [rule | {"Resource": "arn:aws:s3:::logs/*"}],
        }
        unsigned = ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        upload = ["--request", "PUT", "--data", json.dumps(policy)]
        self._curl("s3", f"{BUCKET}?policy=", *unsigned, *upload)

    def _is_ready(self) -> bool:
        if self._server.poll() is not None:
            raise ConnectionError(f"minio has ended: {(self.home / 'minio.log').read_text()}")
        connection = http.client.HTTPConnection(self.direct_address, timeout=PATIENCE)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == http.client.OK
        except ConnectionError:
            return False
        finally:
            connection.close()

    def _curl(self, service: str, target: str, *arguments: str) -> str:
        signing = ["--aws-sigv4", f"aws:amz:us-east-1:{service}"]
        curl = ["curl", "--fail", "--silent", "--noproxy", "*", *signing]
        keys, url = f"{ACCESS_KEY}:{SECRET_KEY}", f"http://{self.direct_address}/{target}"
        return run([*curl, "--user", keys, *arguments, url]).stdout.decode()


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, address: tuple[str, int], bucket: Bucket) -> None:
        super().__init__(address, _Relay)
        self.bucket = bucket


class _Relay(BaseHTTPRequestHandler):
    """One connection. It keeps the `Host` header, which the client has signed."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Proxy

    def handle(self) -> None:
        self._behind = http.client.HTTPConnection(self.server.bucket.direct_address)
        # Either end may go away at any time.
        with suppress(OSError, http.client.HTTPException):
            super().handle()
        self._behind.close()

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        bucket, request = self.server.bucket, Request(self.command, self.path)
        length, fault = int(self.headers.get("Content-Length", 0)), bucket.choose_fault(request)
        if fault == PRETEND:
            return self._pretend(length)
        body = self.rfile.read(length)
        bucket.requests[self.command] += 1
        bucket.faults.update([fault] if fault else [])
        if self.command == "PUT" and request.is_for_a_span:
            bucket.signed_uploads.append(self.headers["x-amz-content-sha256"] != "UNSIGNED-PAYLOAD")
        time.sleep(bucket.delay)
        if fault in _ERROR_CODES:
            document = f"<Error><Code>{_ERROR_CODES[fault]}</Code><Key>{ACCESS_KEY}</Key></Error>"
            return self._reply(int(fault), [], document.encode())
        self.close_connection = fault in {"hang", "lost-reply", "late", "short"}
        if fault == "late":
            self.connection.shutdown(2)
        if fault in {"hang", "late"}:
            bucket.healed.wait(bucket.hold_seconds)
        if fault == "hang":
            return None
        if fault == "wrong-upload" and request.is_for_a_span:
            body = _flipped(body)
        self._behind.request(self.command, self.path, body, dict(self.headers))
        response = self._behind.getresponse()
        if fault is None and (response.length or 0) > _PIPE_BYTES // 2:
            return self._pass_on(response)
        answer = response.read()
        if fault == "wrong-reply" and request.is_for_a_span:
            answer = _flipped(answer)
        if fault not in {"lost-reply", "late"}:
            self._reply(response.status, response.getheaders(), answer, is_short=fault == "short")
        return None

    def do_PUT(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        self.do_GET()

    def do_DELETE(self) -> None:
        self.do_GET()

    def _reply(
        self, status: int, headers: list[tuple[str, str]], body: bytes, is_short: bool = False
    ) -> None:
        self._send_head(status, headers, len(body))
        self.wfile.write(body[: len(body) // 2] if is_short else body)

    def _pretend(self, length: int) -> None:
        scratch = memoryview(bytearray(_PIPE_BYTES))
        while length and (count := self.rfile.readinto(scratch[:length])):
            length -= count
        self._reply(200, [("ETag", '"0"')], b"")

    def _pass_on(self, response: http.client.HTTPResponse) -> None:
        """Without copying its body, so that a benchmark does not measure this proxy."""
        self._send_head(response.status, response.getheaders(), response.length or 0)
        self.wfile.write(response.read1())
        left, (outlet, inlet) = response.length or 0, os.pipe()
        try:
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while left and (waiting := os.splice(self._behind.sock.fileno(), inlet, left)):
                left -= waiting
                while waiting:
                    waiting -= os.splice(outlet, self.connection.fileno(), waiting)
        finally:
            os.close(outlet)
            os.close(inlet)
        self.close_connection = left > 0
        response.close()

    def _send_head(self, status: int, headers: list[tuple[str, str]], length: int) -> None:
        self.send_response(status)
        for name, value in headers:
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()


def _flipped(data: bytes) -> bytes:
    """With another first bit. In a segment that is part of an offset, which no CRC covers."""
    return bytes(byte ^ 1 for byte in data[:1]) + data[1:]
