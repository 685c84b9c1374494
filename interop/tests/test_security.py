"""Real clients with TLS, logins and access rules."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import topics
from harness.broker import BrokerError, Settings
from harness.certificates import Authority
from harness.chiplog import Chiplog, binary
from harness.clients.secured import OK, PROBES, Way, cli, write_properties
from harness.cluster import ChiplogCluster
from harness.java import kafka_tool
from harness.paths import REPOSITORY
from harness.ports import free_addresses
from harness.process import CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
PASSWORD = "two words,=x"
ANY = "127.0.0.1:0"


@pytest.fixture(scope="module")
def impostor(tmp_path_factory):
    """It has the same name, so that clients do show its certificates."""
    return Authority(tmp_path_factory.mktemp("tls") / "other")


def keys(authority, **issue):
    own = authority.issue("/CN=broker", **issue)
    return {"ssl.keystore.location": own, "ssl.truststore.location": authority.certificate}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, authority):
    """Only on its first listener may anybody do everything."""
    settings = {
        "listeners": ",".join(
            f"{name}://{ANY}" for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL", "OLD")
        ),
        "listener.security.protocol.map": "OLD:SSL",
        "listener.name.old.ssl.keystore.location": authority.issue("/CN=old", is_expired=True),
        "listener.name.ssl.ssl.client.auth": "required",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        **keys(authority),
    }
    with Chiplog(tmp_path_factory.mktemp("guarded"), settings) as broker:
        cli(Way(broker.address), "user", "set", "ada", stdin=PASSWORD.encode())
        yield broker
        broker.stop()
        assert PASSWORD not in broker.log.read_text()


def topic_of(broker, *users):
    topic = topics.create(broker)
    for user in users:
        rights = ("--producer", "--consumer", "--topic", topic, "--group", topic)
        cli(Way(broker.address), "acl", "allow", user, *rights)
    return topic


@pytest.mark.parametrize("client", PROBES)
def test_each_mechanism_and_a_certificate_let_a_client_in(guarded, authority, client):
    at, trusted = guarded.listeners, authority.certificate
    ways = [Way(at["SSL"], trusted, authority.issue("/O=Shop, Inc./CN=bo"))]
    for mechanism in MECHANISMS:
        ways.append(Way(at["SASL_PLAINTEXT"], None, None, mechanism, "ada", PASSWORD))
        ways.append(Way(at["SASL_SSL"], trusted, None, mechanism, "ada", PASSWORD))
    topic = topic_of(guarded, "ada", r"CN=bo,O=Shop\, Inc.")
    assert PROBES[client](ways, topic) == [OK] * len(ways)


@pytest.mark.parametrize("client", PROBES)
def test_wrong_passwords_and_bad_certificates_keep_it_out(guarded, authority, impostor, client):
    at, trusted = guarded.listeners, authority.certificate
    logins = [Way(at["SASL_SSL"], trusted, None, each, "ada", "wrong") for each in MECHANISMS]
    certificates = [
        Way(at["SSL"], trusted),
        Way(at["SSL"], trusted, impostor.issue("/CN=bo")),
        Way(at["SSL"], trusted, authority.issue("/CN=bo", is_expired=True)),
        Way(at["SSL"], impostor.certificate, authority.issue("/CN=bo")),
        Way(at["OLD"], trusted),
    ]
    topic = topic_of(guarded, "*")
    errors = PROBES[client](logins + certificates, topic)
    assert all("the password is wrong" in error for error in errors[:3]), errors
    # A client that is refused after its own part of the handshake may see only the hang-up.
    about_tls = "ssl|tls|certificate|disconnected|reset by peer|broken pipe"
    assert [bool(re.search(about_tls, error, re.I)) for error in errors[3:]] == [True] * 5, errors
    assert cli(Way(guarded.address), "consume", topic, "--to=end") == b""


def test_kafkas_tools_and_kcat_work_with_users_and_rules(guarded, authority, tmp_path):
    topic, admin = topics.create(guarded), ["--bootstrap-server", guarded.address]
    credential = "--add-config=SCRAM-SHA-256=[iterations=8192,password=pw]"
    run([*kafka_tool("ConfigCommand"), *admin, "--alter", "--user=cy", credential])
    way = Way(guarded.listeners["SASL_SSL"], authority.certificate, None, MECHANISMS[1], "cy", "pw")
    with pytest.raises(CommandError, match="no ACL allows this operation"):
        cli(way, "produce", topic, stdin=b"x")

    acls, rule = [*kafka_tool("AclCommand"), *admin], ["--topic", topic[:-1]]
    rule += ["--resource-pattern-type=prefixed", "--allow-principal=User:cy", "--operation=All"]
    run([*acls, "--add", *rule])
    listed = run([*acls, "--list", "--topic", topic, "--resource-pattern-type=match"]).stdout
    assert b"principal=User:cy, host=*, operation=ALL, permissionType=ALLOW" in listed
    lines = b"".join(b"%0999d\n" % number for number in range(20_000))
    kcat = ["kcat", "-F", write_properties(tmp_path / "kcat", way.for_librdkafka()), "-t", topic]
    run([*kcat, "-P"], lines)
    assert run([*kcat, "-C", "-e"]).stdout == cli(way, "consume", topic, "--to=end") == lines
    run([*acls, "--remove", "--force", *rule])
    assert cli(way, "topic", "list").find(topic.encode()) < 0


def shown_by(address):
    host, port = address.split(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(socket.create_connection((host, port))) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))


def test_new_files_are_used_without_a_restart_and_broken_ones_are_not(tmp_path, authority):
    own, second = authority.issue("/CN=first"), authority.issue("/CN=second").read_text()
    settings = {"listeners": f"PLAINTEXT://{ANY},SSL://{ANY}", "ssl.keystore.location": own}
    with Chiplog(tmp_path, settings) as broker:
        address = broker.listeners["SSL"]
        first = shown_by(address)
        own.write_text(second[: second.index("-----BEGIN CERT")] + first)
        wait_until(
            lambda: shown_by(address) == first and "does not match" in broker.log.read_text(),
            "the broker has seen a key that does not fit",
        )
        own.write_text(second)
        wait_until(lambda: shown_by(address) in second, "the new certificate is shown")


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_a_java_keystore_is_refused_with_a_command_that_converts_it(tmp_path, kind):
    store = tmp_path / "it's a store"
    options = ["-storetype", kind, "-storepass", "secret", "-keypass", "secret", "-keyalg", "RSA"]
    run(["keytool", "-genkeypair", "-keystore", store, "-dname", "CN=broker", *options])
    settings = {"listeners": f"PLAINTEXT://{ANY},SSL://{ANY}", "ssl.keystore.password": "secret"}
    with pytest.raises(BrokerError, match=f"is a {kind} keystore") as refusal:
        Chiplog(tmp_path / "a", {**settings, "ssl.keystore.location": store}).start()
    command = str(refusal.value).split("convert it with: ")[1]
    command = command.replace(" &&", " -srcstorepass secret -deststorepass secret &&")
    converted = tmp_path / "converted.pem"
    run(["sh", "-c", f"cd {tmp_path} && {command} -passin pass:secret"])
    with Chiplog(tmp_path / "b", {**settings, "ssl.keystore.location": converted}) as b:
        assert shown_by(b.listeners["SSL"]) in (converted).read_text()


def test_nodes_change_over_to_tls_one_by_one_and_then_speak_nothing_else(
    tmp_path, authority, impostor
):
    settings = {"cluster.secret": "shared", "listeners": f"PLAINTEXT://{ANY},SSL://{ANY}"}
    with ChiplogCluster(tmp_path, {**settings, **keys(authority)}) as cluster:
        lines = b"".join(b"%0999d\n" % number for number in range(5000))
        for node in cluster.nodes.values():
            node.stop()
            node.settings = {**node.settings, "security.inter.broker.protocol": "SSL"}
            cluster.start()
            way = Way(node.listeners["SSL"], authority.certificate)
            cli(way, "produce", "t", stdin=lines)
            cluster.start()
        cluster.nodes[1].kill()
        assert cli(way, "consume", "t", "--to=end") == 3 * lines

        assert shown_by(cluster.peers[2]) in node.settings["ssl.keystore.location"].read_text()
        host, port = cluster.peers[2].split(":")
        with socket.create_connection((host, port)) as plain:
            plain.sendall(b"\0\0\0\2{}")
            assert plain.makefile("rb").read() == b"\0\0\0\3TLS"
        first = cluster.nodes[1]
        first.settings = {**first.settings, "ssl.keystore.location": impostor.issue("/CN=broker")}
        first.launch()
        logs = [other.log for other in cluster.nodes.values()]
        wait_until(
            lambda: any("invalid peer certificate" in log.read_text() for log in logs),
            "it is refused",
        )


@contextmanager
def tapped(cluster: ChiplogCluster, host: str) -> Iterator[list[bytearray]]:
    """Has each node listen on `host`, behind a relay. Yields what crosses in each direction."""
    seen: list[bytearray] = []

    def copy(source: socket.socket, sink: socket.socket) -> None:
        seen.append(crossed := bytearray())
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                crossed += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def relay(front: socket.socket, port: int) -> None:
        with suppress(OSError), front:
            while True:
                caller, node = front.accept()[0], socket.socket()
                node.connect_ex(("127.0.0.1", port))
                for ends in ((caller, node), (node, caller)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    fronts = []
    for id_, node in cluster.nodes.items():
        front, back = (int(a[id_].split(":")[1]) for a in (cluster.peers, cluster.spare_addresses))
        node.settings = {**node.settings, "cluster.listen": f"{host}:{back}"}
        fronts.append(socket.create_server(("127.0.0.1", front)))
        threading.Thread(target=relay, args=(fronts[-1], back), daemon=True).start()
    try:
        yield seen
    finally:
        for listener in fronts:
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("host", "settings", "is_readable"),
    [
        ("0.0.0.0", {}, False),
        ("0.0.0.0", {"inter.broker.listener.name": "PLAINTEXT"}, False),
        ("0.0.0.0", {"listeners": f"PLAINTEXT://{ANY},SASL_SSL://{ANY}"}, False),
        ("127.0.0.1", {"security.inter.broker.protocol": "SSL"}, False),
        ("0.0.0.0", {"security.inter.broker.protocol": "PLAINTEXT"}, True),
    ],
    ids=["default", "stock file", "beside SASL_SSL", "asked for", "turned off"],
)
def test_what_crosses_between_nodes_is_encrypted_unless_that_is_turned_off(
    tmp_path: Path, authority: Authority, host: str, settings: Settings, is_readable: bool
) -> None:
    # The nodes do not trust this certificate. It is for clients alone.
    key = {"ssl.keystore.location": authority.issue("/CN=b")} if "listeners" in settings else {}
    cluster = ChiplogCluster(tmp_path, {"cluster.secret": "shared", **settings, **key})
    record, user = b"a record for the nodes alone", "a-user-of-theirs"
    with tapped(cluster, host) as seen, cluster:
        cli(Way(cluster.address), "user", "set", user, stdin=PASSWORD.encode())
        cli(Way(cluster.address), "produce", "t", stdin=record)
        cluster.start()
        assert all(record in next(d.glob("t-0/*.log")).read_bytes() for d in cluster.data_dirs)
        for part in (record, user.encode()):
            assert any(part in crossed for crossed in seen) == is_readable
        assert ("turns off TLS between nodes" in cluster.log.read_text()) == is_readable


def test_bitnamis_certificates_are_found_and_clients_need_one_as_in_its_image(
    tmp_path: Path, authority: Authority
) -> None:
    (certs := tmp_path / "bitnami/kafka/config/certs").mkdir(parents=True)
    key, start, certificate = authority.issue("/CN=broker").read_text().partition("-----BEGIN CERT")
    (certs / "kafka.keystore.key").write_text(key)
    (certs / "kafka.keystore.pem").write_text(start + certificate)
    shutil.copy(authority.certificate, certs / "kafka.truststore.pem")
    variables = {
        "CHIPLOG_IMAGE_ROOT": str(tmp_path),
        "KAFKA_CFG_LISTENERS": f"SSL://{ANY},OPEN://{ANY}",
        "KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP": "SSL:SSL,OPEN:SSL",
        "KAFKA_TLS_OPEN_CLIENT_AUTH": "none",
        "KAFKA_TLS_TYPE": "PEM",
    }
    command = [binary(), "serve", "--temporary"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as broker:
        try:
            assert broker.stdout is not None
            listeners = json.loads(broker.stdout.readline())["listeners"]
            own = authority.issue("/CN=bo")
            cli(Way(listeners["SSL"], authority.certificate, own), "topic", "list")
            cli(Way(listeners["OPEN"], authority.certificate), "topic", "list")
            with pytest.raises(CommandError):
                cli(Way(listeners["SSL"], authority.certificate), "topic", "list")
        finally:
            broker.terminate()


def test_the_manual_leads_from_nothing_to_tls_a_user_and_a_rule(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/security.md").read_text(), re.S)
    address = free_addresses(1)[0].replace("127.0.0.1", "localhost")
    prepare, serve, use = (re.sub(r"(localhost|0\.0\.0\.0):9093", address, b) for b in blocks[:3])
    shutil.copy(binary(), tmp_path / "chiplog")
    shell = ["env", "-C", tmp_path, "sh", "-ec"]
    path = f"PATH={tmp_path}:$PATH\n"
    run([*shell, prepare])
    command = [*shell, path + serve.replace("chiplog serve", f"exec {tmp_path}/chiplog serve")]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as broker:
        try:
            assert any(b"is listening on SASL_SSL" in line for line in broker.stderr)
            assert run([*shell, path + use]).stdout.endswith(b"two lamps\n")
        finally:
            broker.terminate()
