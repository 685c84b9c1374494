"""An identity provider on loopback. Its keys and signatures are made with `openssl`."""

import base64
import json
import ssl
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Self
from urllib.parse import parse_qs

from harness.process import run

ISSUER = "https://issuer.invalid/shop"
AUDIENCE = "brokers"
# Of every client.
SECRET = "a-secret-of-theirs"

Fields = Mapping[str, object]

_P256_BYTES = 32


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def claims(user: str | None = "ada", **changes: object) -> Fields:
    """Those of a token that is valid for an hour. A claim that is changed to None is left out."""
    usual = {"iss": ISSUER, "aud": AUDIENCE, "sub": user, "exp": int(time.time()) + 3600}
    return {name: value for name, value in {**usual, **changes}.items() if value is not None}


def jwt(header: Fields, payload: Fields, sign: Callable[[bytes], bytes]) -> str:
    signed = ".".join(_encode(json.dumps(part).encode()) for part in (header, payload))
    return f"{signed}.{_encode(sign(signed.encode()))}"


class Key:
    """For RS256 or ES256. Its id is the name of its file."""

    def __init__(self, file: Path, algorithm: str = "ES256") -> None:
        self.file, self.id, self.algorithm = file, file.name, algorithm
        if algorithm == "RS256":
            run(["openssl", "genrsa", "-out", file, "2048"])
            printed = run(["openssl", "rsa", "-in", file, "-noout", "-modulus"]).stdout.decode()
            modulus = bytes.fromhex(printed.strip().removeprefix("Modulus="))
            public = {"kty": "RSA", "n": _encode(modulus), "e": "AQAB"}
        else:
            run(["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", file])
            point = self.public("DER")[-2 * _P256_BYTES :]
            x, y = _encode(point[:_P256_BYTES]), _encode(point[_P256_BYTES:])
            public = {"kty": "EC", "crv": "P-256", "x": x, "y": y}
        self.jwk = {**public, "kid": self.id, "alg": algorithm, "use": "sig"}

    def public(self, form: str = "PEM") -> bytes:
        return run(["openssl", "pkey", "-in", self.file, "-pubout", "-outform", form]).stdout

    def token(self, payload: Fields, **changes: str) -> str:
        """`changes` are to the header. An RSA key signs with RS384 or RS512 if that says so."""
        header = {"alg": self.algorithm, "kid": self.id, **changes}
        return jwt(header, payload, lambda data: self._sign(data, f"-sha{header['alg'][2:]}"))

    def _sign(self, data: bytes, digest: str) -> bytes:
        signature = run(["openssl", "dgst", digest, "-sign", self.file], data).stdout
        if self.algorithm == "RS256":
            return signature
        # From DER's sequence of two integers to a pair of fixed width.
        end = 4 + signature[3]
        pair = signature[4:end], signature[end + 2 :]
        return b"".join(int.from_bytes(each).to_bytes(_P256_BYTES) for each in pair)


def jwks(*keys: Key) -> str:
    return json.dumps({"keys": [key.jwk for key in keys]})


class Issuer:
    """Publishes `keys`, and signs with the first. A token's user is the id of the client."""

    def __init__(self, *keys: Key, certificate: Path | None = None, life: int = 3600) -> None:
        """With a file that has a key and its `certificate`, it speaks https."""
        self.keys = keys
        # How many seconds a token lasts.
        self.life = life
        # The user of each token so far.
        self.granted: list[str] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        base = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        self.jwks_url, self.token_url = f"{base}/keys", f"{base}/token"

    def __enter__(self) -> Self:
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _grant(self, authorization: str, form: str) -> tuple[HTTPStatus, Fields]:
        credentials = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        client, _, secret = credentials.partition(":")
        if secret != SECRET:
            refusal = {"error": "invalid_client", "error_description": "the secret is wrong"}
            return HTTPStatus.UNAUTHORIZED, refusal
        if parse_qs(form).get("grant_type") != ["client_credentials"]:
            return HTTPStatus.BAD_REQUEST, {"error": "unsupported_grant_type"}
        now = int(time.time())
        token = self.keys[0].token(claims(client, iat=now, exp=now + self.life))
        self.granted.append(client)
        grant = {"access_token": token, "token_type": "Bearer", "expires_in": self.life}
        return HTTPStatus.OK, grant

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self._answer(HTTPStatus.OK, jwks(*issuer.keys))

            def do_POST(self) -> None:
                form = self.rfile.read(int(self.headers["Content-Length"])).decode()
                status, fields = issuer._grant(self.headers.get("Authorization", ""), form)
                self._answer(status, json.dumps(fields))

            def _answer(self, status: HTTPStatus, body: str) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_: object) -> None:
                pass

        return Handler
