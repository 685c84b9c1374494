"""Java, librdkafka, franz-go and the CLI, each making one round trip with TLS or SASL."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from harness.chiplog import binary
from harness.java import SHORT_LIVED_FLAGS, java
from harness.paths import GO_DRIVER
from harness.process import PATIENCE, CommandError, run, wait_until

OK = "ok"
OAUTH_PACKAGE = "org.apache.kafka.common.security.oauthbearer"


class Way(NamedTuple):
    """How to reach a broker."""

    address: str
    # With these, it uses TLS.
    trusted: Path | None = None
    key_and_certificate: Path | None = None
    # With these, it uses SASL.
    mechanism: str = ""
    user: str = ""
    password: str = ""
    # For OAUTHBEARER. The user and the password are then a client's id and its secret.
    token_url: str = ""

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.mechanism else "") + ("SSL" if self.trusted else "PLAINTEXT")

    def for_java(self) -> dict[str, str]:
        plain = self.mechanism == "PLAIN"
        module = "plain.PlainLoginModule" if plain else "scram.ScramLoginModule"
        options = f'required username="{self.user}" password="{self.password}";'
        settings = {
            "bootstrap.servers": self.address,
            "security.protocol": self.protocol,
            "ssl.truststore.type": self.trusted and "PEM",
            "ssl.truststore.location": self.trusted,
            "ssl.keystore.type": self.key_and_certificate and "PEM",
            "ssl.keystore.location": self.key_and_certificate,
            "sasl.mechanism": self.mechanism,
            "sasl.jaas.config": self.user
            and f"org.apache.kafka.common.security.{module} {options}",
        }
        if self.token_url:
            login = f"{OAUTH_PACKAGE}.OAuthBearerLogin"
            options = f'required clientId="{self.user}" clientSecret="{self.password}";'
            settings["sasl.jaas.config"] = f"{login}Module {options}"
            settings["sasl.login.callback.handler.class"] = f"{login}CallbackHandler"
            settings["sasl.oauthbearer.token.endpoint.url"] = self.token_url
        return {name: str(value) for name, value in settings.items() if value}

    def for_librdkafka(self) -> dict[str, str]:
        settings = {
            "bootstrap.servers": self.address,
            "security.protocol": self.protocol,
            "ssl.ca.location": self.trusted,
            "ssl.key.location": self.key_and_certificate,
            "ssl.certificate.location": self.key_and_certificate,
            "sasl.mechanism": self.mechanism,
            "sasl.username": self.user,
            "sasl.password": self.password,
        }
        if self.token_url:
            settings["sasl.oauthbearer.method"] = "oidc"
            settings["sasl.oauthbearer.token.endpoint.url"] = self.token_url
            settings["sasl.oauthbearer.client.id"] = settings.pop("sasl.username")
            settings["sasl.oauthbearer.client.secret"] = settings.pop("sasl.password")
        return {name: str(value) for name, value in settings.items() if value}


def write_properties(file: Path, settings: Mapping[str, object]) -> Path:
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return file


def cli(way: Way, *arguments: str, stdin: bytes = b"") -> bytes:
    """Runs a command of chiplog's, with Java's properties."""
    with tempfile.NamedTemporaryFile() as file:
        config = write_properties(Path(file.name), way.for_java())
        remote = ["--bootstrap", way.address, f"--command-config={config}"]
        return run([binary(), *arguments, *remote], stdin).stdout


def _java(ways: Sequence[Way], topic: str) -> list[str]:
    with tempfile.TemporaryDirectory() as home:
        files = [write_properties(Path(home, str(n)), w.for_java()) for n, w in enumerate(ways)]
        urls = ",".join(way.token_url for way in ways if way.token_url)
        flags = (*SHORT_LIVED_FLAGS, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={urls}")
        return run([*java("Secured", flags), topic, *files]).stdout.decode().splitlines()


def _librdkafka(way: Way, topic: str) -> str:
    errors: list[KafkaError] = []
    offsets: list[int | None] = []
    producer = Producer({**way.for_librdkafka(), "error_cb": errors.append, "log_level": 0})
    producer.produce(topic, b"hello", on_delivery=lambda _, sent: offsets.append(sent.offset()))
    wait_until(lambda: producer.poll(0.1) >= 0 and (errors or offsets), "librdkafka has an answer")
    if errors:
        producer.purge()
        return errors[0].str()
    consumer = Consumer(
        {**way.for_librdkafka(), "group.id": topic, "enable.auto.commit": False, "log_level": 0}
    )
    consumer.assign([TopicPartition(topic, 0, offsets[0] or 0)])
    read = consumer.poll(PATIENCE)
    consumer.close()
    return OK if read is not None and read.value() == b"hello" else "it was not read back"


def _franz_go(way: Way, topic: str) -> str:
    fields = "".join(f"{field or ''}\n" for field in way[1:])
    run([GO_DRIVER, "franz-go", "secured", way.address, topic], fields.encode())
    return OK


def _cli(way: Way, topic: str) -> str:
    cli(way, "produce", topic, stdin=b"hello\n")
    read = cli(way, "consume", topic, "--to=end")
    return OK if read.endswith(b"hello\n") else "it was not read back"


Probe = Callable[[Sequence[Way], str], list[str]]


def _each(probe: Callable[[Way, str], str]) -> Probe:
    def outcome(way: Way, topic: str) -> str:
        try:
            return probe(way, topic)
        except CommandError as error:
            return error.stderr

    return lambda ways, topic: [outcome(way, topic) for way in ways]


# For each way, `OK` or the client's error.
PROBES: dict[str, Probe] = {
    "java": _java,
    "librdkafka": _each(_librdkafka),
    "franz-go": _each(_franz_go),
    "cli": _each(_cli),
}
