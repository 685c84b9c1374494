"""Keys and certificates, made with `openssl`."""

import time
from pathlib import Path

from harness.process import Command, run

_KEY: Command = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
_CONFIG = """[ca]
default_ca = own
[own]
database = {home}/index
new_certs_dir = {home}
rand_serial = yes
default_md = sha256
unique_subject = no
policy = any
x509_extensions = leaf
[any]
[leaf]
subjectAltName = IP:127.0.0.1
"""


class Authority:
    def __init__(self, home: Path, name: str = "authority") -> None:
        home.mkdir()
        self.home, self.certificate = home, home / "ca.pem"
        (home / "index").touch()
        (home / "config").write_text(_CONFIG.format(home=home))
        files: Command = ["-keyout", home / "ca.key", "-out", self.certificate]
        run(["openssl", "req", "-x509", *_KEY, "-subj", f"/CN={name}", *files])

    def issue(self, subject: str, is_expired: bool = False) -> Path:
        """One file, with a key and its certificate for 127.0.0.1."""
        file = self.home / f"{time.monotonic_ns()}.pem"
        request = run(["openssl", "req", *_KEY, "-subj", subject, "-keyout", file]).stdout
        dates = ["-startdate", "20200101000000Z", "-enddate", "20210101000000Z"]
        signer: Command = ["-cert", self.certificate, "-keyfile", self.home / "ca.key"]
        options: Command = ["-config", self.home / "config", "-batch", "-notext", "-preserveDN"]
        options = [*options, *(dates if is_expired else ["-days", "2"]), "-in", "/dev/stdin"]
        signed = run(["openssl", "ca", *signer, *options], request).stdout
        file.write_bytes(file.read_bytes() + signed)
        return file
