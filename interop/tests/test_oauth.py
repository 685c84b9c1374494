"""Logins with OAuth's tokens, from an identity provider that the tests run."""

import hmac
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from harness import topics, wire
from harness.broker import BrokerError
from harness.certificates import Authority
from harness.chiplog import Chiplog, binary
from harness.clients.secured import OAUTH_PACKAGE, OK, PROBES, Way, cli, write_properties
from harness.console import Console
from harness.issuer import AUDIENCE, ISSUER, SECRET, Issuer, Key, claims, jwks, jwt
from harness.process import PATIENCE, CommandError, run, wait_until

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

MECHANISM = "OAUTHBEARER"
SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36
SASL_AUTHENTICATION_FAILED = 58

JWKS_URL = "sasl.oauthbearer.jwks.endpoint.url"
EXPECTED_ISSUER = "sasl.oauthbearer.expected.issuer"
EXPECTED_AUDIENCE = "sasl.oauthbearer.expected.audience"
HANDLER = "sasl.server.callback.handler.class"
UNKNOWN_KEY = "it is signed with a key that the broker does not know"


@pytest.fixture(scope="module")
def rsa(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("keys") / "rsa", "RS256")


@pytest.fixture(scope="module")
def ec(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("keys") / "ec")


@pytest.fixture(scope="module")
def issuer(rsa, ec):
    with Issuer(rsa, ec) as issuer:
        yield issuer


def settings_for(jwks_url, *names):
    """The first listener needs no login. Each of the others takes tokens."""
    protocols = {name: "SASL_SSL" if name == "TLS" else "SASL_PLAINTEXT" for name in names}
    return {
        "listeners": ",".join(f"{name}://127.0.0.1:0" for name in ("PLAINTEXT", *names)),
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "sasl.enabled.mechanisms": MECHANISM,
        "connection.failed.authentication.delay.ms": 0,
        JWKS_URL: jwks_url,
        EXPECTED_ISSUER: ISSUER,
        EXPECTED_AUDIENCE: f"others,{AUDIENCE}",
    }


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, issuer, authority):
    settings = {
        **settings_for(issuer.jwks_url, "MAIN", "TLS", "EMAIL", "STRICT"),
        f"listener.name.main.oauthbearer.{HANDLER}": (
            f"{OAUTH_PACKAGE}.OAuthBearerValidatorCallbackHandler"
        ),
        "listener.name.email.oauthbearer.sasl.oauthbearer.sub.claim.name": "email",
        "listener.name.strict.sasl.oauthbearer.clock.skew.seconds": 0,
        "ssl.keystore.location": authority.issue("/CN=broker"),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with Chiplog(tmp_path_factory.mktemp("guarded"), settings) as broker:
        yield broker
        broker.stop()
        # Every token begins so.
        assert "eyJ" not in broker.log.read_text()


def topic_of(broker, user):
    topic = topics.create(broker)
    rights = ("--producer", "--consumer", "--topic", topic, "--group", topic)
    cli(Way(broker.address), "acl", "allow", user, *rights)
    return topic


def log_in(connection, token):
    """Returns `OK` or the reason for the refusal, and how many seconds the session may last."""
    reply = connection.call(wire.frame(SASL_HANDSHAKE, 1, wire.string(MECHANISM)))
    assert reply.body.startswith(b"\0\0")
    message = f"n,,\x01auth=Bearer {token}\x01\x01".encode()
    request = wire.frame(SASL_AUTHENTICATE, 1, struct.pack(">i", len(message)) + message)
    body = connection.call(request).body
    error, length = struct.unpack_from(">hh", body)
    if not error:
        return OK, int.from_bytes(body[-8:]) / 1000
    assert error == SASL_AUTHENTICATION_FAILED
    return body[4 : 4 + length].decode().split("the token is refused, because ")[-1], 0


def is_open(connection):
    try:
        connection.api_versions()
    except ConnectionError:
        return False
    return True


def verdict(broker, token, listener="MAIN"):
    with wire.Connection(broker.listeners[listener]) as connection:
        outcome, _ = log_in(connection, token)
        assert is_open(connection) == (outcome == OK)
        return outcome


def verdicts(broker, token, listeners):
    """All at once, because each listener may wait a second before it fetches the keys again."""
    with ThreadPoolExecutor() as pool:
        return set(pool.map(lambda listener: verdict(broker, token, listener), listeners))


def with_flags(address, token_url, *arguments, secret="", stdin=b""):
    command = [binary(), *arguments, "--bootstrap", address, "--token-url", token_url]
    return run(["env", f"CHIPLOG_PASSWORD={secret}", *command], stdin).stdout


@pytest.mark.parametrize("client", PROBES)
def test_a_client_logs_in_with_its_credentials(guarded, issuer, authority, client):
    login = (None, MECHANISM, client, SECRET, issuer.token_url)
    ways = [
        Way(guarded.listeners["MAIN"], None, *login),
        Way(guarded.listeners["TLS"], authority.certificate, *login),
    ]
    assert PROBES[client](ways, topic_of(guarded, client)) == [OK, OK]


def test_the_command_line_takes_credentials_or_a_file_and_explains_a_refusal(
    guarded, issuer, ec, tmp_path
):
    topic, address, file = topic_of(guarded, "ada"), guarded.listeners["MAIN"], tmp_path / "token"
    produce = (address, issuer.token_url, "produce", topic, "--user=ada")
    with_flags(*produce, secret=SECRET, stdin=b"hello\n")
    with pytest.raises(CommandError, match="invalid_client: the secret is wrong") as refusal:
        with_flags(*produce, secret="a guess", stdin=b"refused\n")
    assert "cannot log in as ada" in refusal.value.stderr
    assert "a guess" not in refusal.value.stderr

    consume = (address, file.as_uri(), "consume", topic, "--to=end")
    file.write_text(ec.token(claims()) + "\n")
    assert with_flags(*consume) == b"hello\n"
    file.write_text(ec.token(claims(exp=1)))
    with pytest.raises(CommandError, match="the token is refused, because it has expired"):
        with_flags(*consume)


def test_rules_see_the_claim_that_names_the_user(guarded, ec, tmp_path):
    (file := tmp_path / "token").write_text(ec.token(claims("ada", email="bo@shop.invalid")))
    own = {"MAIN": topic_of(guarded, "ada"), "EMAIL": topic_of(guarded, "bo@shop.invalid")}
    for listener, other in (("MAIN", "EMAIL"), ("EMAIL", "MAIN")):
        produce = (guarded.listeners[listener], file.as_uri(), "produce")
        with_flags(*produce, own[listener], stdin=b"x")
        with pytest.raises(CommandError, match="no ACL allows this operation"):
            with_flags(*produce, own[other], stdin=b"x")
    assert verdict(guarded, ec.token(claims("ada")), "EMAIL") == "it names no user"


def test_a_token_needs_the_signature_of_a_published_key(guarded, rsa, ec, tmp_path):
    def keyed_with(secret):
        header = {"alg": "HS256", "kid": rsa.id}
        return jwt(header, claims(), lambda data: hmac.digest(secret, data, "sha256"))

    def altered(key):
        signed, _ = key.token(claims("bo")).rsplit(".", 1)
        return f"{signed}.{key.token(claims('ada')).rsplit('.', 1)[1]}"

    stranger = Key(tmp_path / "stranger")
    expected = [
        (rsa.token(claims()), OK),
        (ec.token(claims()), OK),
        ("opaque", "it is not a signed JWT"),
        (jwt({"alg": "none"}, claims(), lambda _: b""), "it is not a signed JWT"),
        (jwt({"alg": "none", "kid": rsa.id}, claims(), lambda _: b""), "it is not a signed JWT"),
        (keyed_with(rsa.public("PEM")), "it is not signed with a public-key algorithm"),
        (keyed_with(rsa.public("DER")), "it is not signed with a public-key algorithm"),
        (rsa.token(claims(), alg="RS512"), "its algorithm is not that of its key"),
        (ec.token(claims(), kid=rsa.id), "its algorithm is not that of its key"),
        (jwt({"alg": "RS256", "kid": rsa.id}, claims(), lambda _: b""), "its signature is wrong"),
        (altered(rsa), "its signature is wrong"),
        (altered(ec), "its signature is wrong"),
        (stranger.token(claims(), kid=ec.id), "its signature is wrong"),
        (stranger.token(claims()), UNKNOWN_KEY),
    ]
    assert [verdict(guarded, token) for token, _ in expected] == [why for _, why in expected]


def test_a_token_needs_the_right_claims(guarded, ec):
    now, lacking = int(time.time()), "it lacks its expiry, its issuer or its audience"
    expected = [
        (claims(aud=["elsewhere", AUDIENCE], nbf=now), OK),
        (claims(iss=f"{ISSUER}/other"), "it is from another issuer"),
        (claims(aud="elsewhere"), "it is for another audience"),
        (claims(aud=[]), "it is for another audience"),
        (claims(exp=now - 600), "it has expired"),
        (claims(nbf=now + 600), "it is not valid yet"),
        *((claims(**{name: None}), lacking) for name in ("iss", "aud", "exp")),
        *(
            (claims(user), "it names no user")
            for user in (None, "", "*", "ANONYMOUS", "admin\u00a0", "a\nb")
        ),
    ]
    assert [(each, verdict(guarded, ec.token(each))) for each, _ in expected] == expected


def test_clocks_may_differ_by_the_skew(guarded, ec):
    now = int(time.time())
    late, early = ec.token(claims(exp=now - 2)), ec.token(claims(nbf=now + 28))
    with wire.Connection(guarded.listeners["MAIN"]) as connection:
        outcome, seconds = log_in(connection, late)
    assert outcome == OK
    assert 0 < seconds <= 28
    assert verdict(guarded, early) == OK
    assert verdict(guarded, late, "STRICT") == "it has expired"
    assert verdict(guarded, early, "STRICT") == "it is not valid yet"


def test_a_session_ends_with_its_token_unless_the_same_user_logs_in_again(guarded, ec):
    address, expiry = guarded.listeners["MAIN"], int(time.time()) + 2
    brief = ec.token(claims(exp=expiry))
    with wire.Connection(address) as renewed, wire.Connection(address) as lapsed:
        assert log_in(renewed, brief)[0] == log_in(lapsed, brief)[0] == OK
        assert log_in(renewed, ec.token(claims())) == (OK, pytest.approx(3600, abs=PATIENCE))
        wait_until(lambda: not is_open(lapsed), "the session ends")
        assert time.time() > expiry - 0.1
        assert is_open(renewed)
        assert log_in(renewed, ec.token(claims("bo")))[0] == "it is for another user"
        assert not is_open(renewed)


@contextmanager
def following(way, topic, tmp_path):
    """Yields the file that `chiplog consume` prints to."""
    config, printed = write_properties(tmp_path / "client", way.for_java()), tmp_path / "printed"
    command = [binary(), "consume", topic, "-b", way.address, "--command-config", config]
    with printed.open("wb") as file, subprocess.Popen(command, stdout=file) as consumer:
        try:
            yield printed
            assert consumer.poll() is None
        finally:
            consumer.kill()


def test_clients_outlast_their_tokens(guarded, ec, tmp_path):
    topic, sent, errors = topic_of(guarded, "*"), [], []
    with Issuer(ec, life=3) as brief:
        way = Way(guarded.listeners["MAIN"], None, None, MECHANISM, "ada", SECRET, brief.token_url)
        settings = {**way.for_librdkafka(), "enable.idempotence": True, "log_level": 0}
        with (
            following(way._replace(user="bo"), topic, tmp_path) as printed,
            Producer(settings) as producer,
        ):

            def passes_a_record():
                sent.append(str(len(sent)))
                producer.produce(topic, sent[-1], on_delivery=lambda error, _: errors.append(error))
                assert producer.flush(PATIENCE) == 0
                wait_until(lambda: printed.read_text().split() == sent, "the record is printed")
                return True

            passes_a_record()
            expiry = time.time() + brief.life
            wait_until(lambda: passes_a_record() and time.time() > expiry, "both tokens expire")
            passes_a_record()
    assert errors == [None] * len(sent)
    assert min(map(brief.granted.count, ("ada", "bo"))) > 1


def test_keys_rotate_without_a_restart(tmp_path, rsa, ec):
    old, new, file = rsa.token(claims()), ec.token(claims()), tmp_path / "keys.json"
    file.write_text(jwks(rsa))
    listeners = ("HOURLY", "OFTEN", "FILE")
    with Issuer(rsa) as issuer:
        settings = {
            **settings_for(issuer.jwks_url, *listeners),
            "listener.name.often.sasl.oauthbearer.jwks.endpoint.refresh.ms": 100,
            f"listener.name.file.{JWKS_URL}": file.as_uri(),
        }

        def publish(*keys):
            issuer.keys = keys
            file.write_text(jwks(*keys))

        with Chiplog(tmp_path, settings) as broker:
            assert verdicts(broker, old, listeners) == {OK}
            # A token that names an unknown key makes the broker look, whatever its schedule.
            publish(rsa, ec)
            assert verdicts(broker, new, listeners) == verdicts(broker, old, listeners) == {OK}
            publish(ec)
            wait_until(
                lambda: verdicts(broker, old, ("OFTEN", "FILE")) == {UNKNOWN_KEY},
                "the old key is refused",
            )
            assert verdicts(broker, new, listeners) == {OK}


def test_known_keys_still_work_while_the_provider_is_down(tmp_path, rsa, ec):
    with Issuer(ec) as issuer, Chiplog(tmp_path, settings_for(issuer.jwks_url, "MAIN")) as broker:
        assert verdict(broker, ec.token(claims("ada"))) == OK
        alarm, console = 'alarm{alarm="oauth_keys_stale"}', Console(broker.console)
        assert console.metrics()[alarm] == 0
        issuer.stop()
        assert verdict(broker, rsa.token(claims())) == UNKNOWN_KEY
        assert console.metrics()[alarm] == 1
        broker.await_log(f"cannot get the keys of {JWKS_URL}", "uses the 1 that it has")
        assert verdict(broker, ec.token(claims("bo"))) == OK


def test_keys_come_over_https_only_from_a_provider_that_is_trusted(tmp_path, authority, ec):
    def trusting(certificate):
        options = f'ssl.truststore.type="PEM" ssl.truststore.location="{certificate}"'
        return f"{OAUTH_PACKAGE}.OAuthBearerLoginModule required {options};"

    other = Authority(tmp_path / "other")
    with Issuer(ec, certificate=authority.issue("/CN=issuer")) as issuer:
        settings = {
            **settings_for(issuer.jwks_url, "MAIN", "WARY"),
            "listener.name.main.oauthbearer.sasl.jaas.config": trusting(authority.certificate),
            "listener.name.wary.oauthbearer.sasl.jaas.config": trusting(other.certificate),
        }
        with Chiplog(tmp_path, settings) as broker:
            assert verdict(broker, ec.token(claims())) == OK
            assert verdict(broker, ec.token(claims()), "WARY") == UNKNOWN_KEY
            broker.await_log(f"cannot get the keys of {JWKS_URL}", "invalid peer certificate")


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        (JWKS_URL, None, f"needs {JWKS_URL}"),
        (EXPECTED_ISSUER, None, f"needs {EXPECTED_ISSUER}"),
        (EXPECTED_AUDIENCE, None, f"needs {EXPECTED_AUDIENCE}"),
        (JWKS_URL, "keys.json", f"{JWKS_URL} must be a URL"),
        (JWKS_URL, "file://{home}/absent", f'absent" ({JWKS_URL}): No such file'),
        (JWKS_URL, "file://{home}/settings", f"({JWKS_URL}): it is not a JWKS"),
        (JWKS_URL, "file://{home}/empty", f"({JWKS_URL}): it has no public key"),
        (EXPECTED_AUDIENCE, ",", f"needs {EXPECTED_AUDIENCE}"),
        ("sasl.oauthbearer.clock.skew.seconds", "999999", "skew.seconds must be at most"),
        (f"listener.name.main.oauthbearer.{HANDLER}", "com.shop.Handler", f"{HANDLER} must be"),
        ("listener.name.main.sasl.enabled.mechanisms", "PLAIN", "no listener takes OAUTHBEARER"),
    ],
    ids=[
        *("no keys", "no issuer", "no audience", "no URL", "no file", "no JWKS"),
        *("empty JWKS", "empty audience", "skew", "foreign class", "unused keys"),
    ],
)
def test_a_bad_setting_is_named_and_stops_the_start(tmp_path, issuer, name, value, complaint):
    settings, file = settings_for(issuer.jwks_url, "MAIN"), tmp_path / "settings"
    check = [binary(), "serve", "--check", "--data-dir", tmp_path / "data", "--config"]
    run([*check, write_properties(file, settings)])
    (tmp_path / "empty").write_text('{"keys": []}')
    settings.pop(name, None)
    if value:
        settings[name] = value.format(home=tmp_path)
    with pytest.raises(CommandError) as checked:
        run([*check, write_properties(file, settings)])
    with pytest.raises(BrokerError) as started, Chiplog(tmp_path, settings):
        pass
    assert complaint in str(checked.value)
    assert complaint in str(started.value)
