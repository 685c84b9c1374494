"""Who may use the console, and from where."""

import base64
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import topics
from harness.broker import Settings
from harness.certificates import Authority
from harness.chiplog import Chiplog
from harness.clients.secured import Way, cli
from harness.console import Console
from harness.process import PATIENCE, run

pytestmark = [pytest.mark.chiplog, pytest.mark.single]

OPEN_TO_ALL = ("/metrics", "/healthz", "/readyz")
OF_A_PARTITION = ("", "/segments", "/batches", "/records", "/trace?offset=0", "/search", "/groups")
ROUTES = [
    "/changes",
    "/overview",
    "/topics",
    "/topics/hers",
    "/topics/hers/search",
    "/groups",
    "/group?id=g",
]
ROUTES += [f"/topics/hers/0{rest}" for rest in OF_A_PARTITION]
RULES = {"authorizer.class.name": "StandardAuthorizer", "super.users": "User:ANONYMOUS"}


def statuses(console):
    """Of every route that shows or does something."""
    posts = [console.ask("/api/v1/sandboxes", {}), console.ask("/api/v1/sandboxes/x", [])]
    return {answer.status for answer in [*posts, *(console.ask(f"/api/v1{p}") for p in ROUTES)]}


def basic(user, password):
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with Chiplog(tmp_path_factory.mktemp("local"), {"console.allowed.hosts": "Logs.test"}) as it:
        cli(Way(it.address), "produce", "hers", stdin=b"x")
        yield it


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = {"listeners": "PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0", **RULES}
    with Chiplog(tmp_path_factory.mktemp("guarded"), settings) as broker:
        admin = Way(broker.address)
        for topic in ("hers", "listed", "hidden"):
            cli(admin, "produce", topic, stdin=f"inside {topic}".encode())
            cli(admin, "consume", topic, f"--group=of-{topic}", "--to=end")
        cli(admin, "user", "set", "ada", stdin=b"right")
        cli(admin, "acl", "allow", "ada", "--consumer", "--topic=hers", "--group=of-hers")
        cli(admin, "acl", "allow", "ada", "--operation=describe", "--topic=listed")
        yield broker


def test_a_foreign_host_gets_only_what_has_no_names(local):
    foreign = Console(local.console, {"Host": "rebound.test:9080"})
    assert statuses(foreign) == {foreign.ask("/").status} == {403}
    assert "console.allowed.hosts" in foreign.ask("/").text
    assert {foreign.ask(path).status for path in OPEN_TO_ALL} == {200}
    assert "hers" not in foreign.ask("/metrics").text
    for host in ("localhost:1", "logs.test", "[::1]:80"):
        own = Console(local.console, {"Host": host})
        assert own.api("/topics")["items"][0]["name"] == "hers"
        assert 'topic_bytes{topic="hers"}' in own.metrics()


def test_a_foreign_origin_is_refused(local):
    for origin in ("http://other.test", "http://127.0.0.1:1", "null"):
        assert statuses(Console(local.console, {"Origin": origin})) == {403}
    assert statuses(Console(local.console, {"Sec-Fetch-Site": "same-site"})) == {403}
    assert Console(local.console, {"Origin": local.console}).api("/sandboxes", {})["id"]


def test_every_answer_has_the_policy_and_a_refusal_says_why(local):
    paths = {"/": 200, "/../Cargo.toml": 404, "/api/v1/topics/hers/1": 404}
    paths |= {f"/api/v1/topics/hers/{rest}": 400 for rest in ("x", "0/trace", "0/records?from=-1")}
    for path, status in paths.items():
        answer = Console(local.console).ask(path)
        assert answer.status == status, path
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert status == 200 or answer.json["error"]


def test_reads_are_bounded(local):
    topic = topics.create(local)
    cli(Way(local.address), "produce", topic, stdin=b"x" * 500_000 + b"\ny" * 200)
    page = Console(local.console).api(f"/topics/{topic}/0/records?from=0&count=1000000")
    assert (len(page["records"]), page["more"]) == (50, True)
    value = page["records"][0]["value"]
    assert (value["size"], len(base64.b64decode(value["base64"]))) == (500_000, 16 << 10)


def test_idle_connections_do_not_lock_others_out(local):
    host, port = local.console.removeprefix("http://").split(":")
    idle = [socket.create_connection((host, port)) for _ in range(100)]
    assert Console(local.console).ask("/healthz").status == 200
    assert idle[0].recv(1) == b""
    for connection in idle:
        connection.close()


def test_where_the_broker_needs_a_login_so_does_the_console(guarded):
    for headers in (None, basic("ada", "wrong"), {"Authorization": "Bearer guess"}):
        assert statuses(Console(guarded.console, headers)) == {401}
    nobody = Console(guarded.console)
    assert {nobody.ask(path).status for path in OPEN_TO_ALL} == {200}
    assert not re.search("hers|hidden", nobody.ask("/metrics").text)


def test_a_user_sees_what_the_rules_allow(guarded):
    ada = Console(guarded.console, basic("ada", "right"))
    assert [topic["name"] for topic in ada.api("/topics")["items"]] == ["hers", "listed"]
    assert [group["id"] for group in ada.api("/groups")["groups"]] == ["of-hers"]
    assert len(ada.api("/topics/hers/0/records")["records"]) == 1
    listed = [ada.ask(f"/api/v1/topics/listed/0{rest}").status for rest in OF_A_PARTITION]
    assert listed == [200, 403, 403, 403, 403, 403, 200]
    for rest in OF_A_PARTITION:
        hidden, absent = (
            ada.ask(f"/api/v1/topics/{name}/0{rest}") for name in ("hidden", "absent")
        )
        assert (hidden.status, hidden.text) == (
            absent.status,
            absent.text.replace("absent", "hidden"),
        )
    assert ada.ask("/api/v1/group?id=of-hidden").status == 403
    assert ada.ask("/api/v1/changes").status == 403
    assert "hidden" not in ada.ask("/api/v1/overview").text + ada.ask("/metrics").text
    assert ada.api("/overview")["data_dirs"] is None
    assert ada.metrics()['group_lag_records{group="of-hers",topic="hers"}'] == 0


def test_a_session_ends_with_a_logout_or_a_new_password(guarded):
    def log_in():
        token = Console(guarded.console).api("/session", {"user": "bo", "password": "old"})["token"]
        session = Console(guarded.console, {"Authorization": f"Bearer {token}"})
        assert session.api("/session")["user"] == "bo"
        return session

    cli(Way(guarded.address), "user", "set", "bo", stdin=b"old")
    first, second = log_in(), log_in()
    first.ask("/api/v1/session", method="DELETE")
    assert [each.ask("/api/v1/topics").status for each in (first, second)] == [401, 200]
    cli(Way(guarded.address), "user", "set", "bo", stdin=b"new")
    assert statuses(second) == {401}


def test_the_login_page_leads_to_the_page_that_was_asked_for(guarded, page):
    page.goto(f"{guarded.console}/#/topics/hers/0/records")
    page.get_by_label("User").fill("ada")
    for password, shown in (("wrong", "the password is wrong"), ("right", "inside hers")):
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(shown)
    page.get_by_role("button", name="Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")


def test_a_consumers_rights_show_segments_but_not_what_keeps_them(guarded, page):
    page.goto(guarded.console)
    page.get_by_label("User").fill("ada")
    page.get_by_label("Password").fill("right")
    page.keyboard.press("Enter")
    expect(page.locator(".empty")).to_contain_text("you lack describe-configs")
    page.goto(f"{guarded.console}/#/topics/hers/0")
    expect(page.locator("td.prose")).to_have_text(
        "Not shown without the describe-configs permission."
    )
    page.locator(".block").click()
    expect(page.locator(".opener")).to_have_text("0")
    page.goto(f"{guarded.console}/#/topics/listed/0")
    expect(page.locator("main .notice")).to_have_text("User:ada may not read topic listed.")
    expect(page.locator(".lane .value")).to_have_text(["0", "1", "1", "1", "1"])


def test_a_token_that_was_chosen_guards_the_names_in_metrics(tmp_path, monkeypatch):
    monkeypatch.setenv("CHIPLOG_CONSOLE_TOKEN", token := "sixteen-letters!")
    with Chiplog(tmp_path) as broker:
        cli(Way(broker.address), "produce", "payroll", stdin=b"x")
        stranger = Console(broker.console).ask("/metrics")
        assert (stranger.status, "payroll" in stranger.text) == (200, False)
        scraper = Console(broker.console, {"Authorization": f"Bearer {token}"})
        assert 'topic_bytes{topic="payroll"}' in scraper.metrics()


def test_off_loopback_it_needs_the_token_that_it_prints(tmp_path, page):
    with Chiplog(tmp_path, {"console": "0.0.0.0:0"}) as broker:
        assert statuses(Console(broker.console)) == {401}
        assert {Console(broker.console).ask(path).status for path in OPEN_TO_ALL} == {200}
        address, token = re.search(r"(\S+#token=(\S+))", broker.log.read_text()).groups()
        page.goto(address)
        expect(page.locator("h1")).to_have_text("Node 1")
        assert token not in page.url
        page.get_by_role("button", name="Log out").click()
        for tried, shown in (("a guess", "not the access token"), (token, "Node 1")):
            page.get_by_label("Access token").fill(tried)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(shown)


def test_it_has_the_brokers_certificate_and_knows_users_by_theirs(tmp_path):
    authority = Authority(tmp_path / "tls")
    settings = {
        "listeners": "PLAINTEXT://127.0.0.1:0,SSL://127.0.0.1:0",
        "ssl.keystore.location": authority.issue("/CN=broker"),
        "ssl.truststore.location": authority.certificate,
        "ssl.client.auth": "required",
        "console.tls": "true",
    }
    with Chiplog(tmp_path, settings) as broker:
        assert broker.console.startswith("https://")
        context = browser(authority)
        console = Console(broker.console, tls=context)
        assert (statuses(console), console.ask("/readyz").status) == ({401}, 200)
        context.load_cert_chain(authority.issue("/CN=bo"))
        assert console.api("/session")["user"] == "CN=bo"


def from_afar(broker: Chiplog, path: str, headers: Mapping[str, str]) -> tuple[int, str]:
    """Asks without TLS, from the machine's own address to loopback. That looks like another's."""
    own = next(word for word in run(["hostname", "-I"]).stdout.decode().split() if "." in word)
    host = broker.console.split("://")[1]
    with closing(HTTPConnection(host, timeout=PATIENCE, source_address=(own, 0))) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def browser(authority: Authority, subject: str = "") -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=authority.certificate)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if subject:
        context.load_cert_chain(authority.issue(subject))
    return context


def with_sasl_ssl(authority: Authority) -> Settings:
    return {
        "listeners": "PLAINTEXT://127.0.0.1:0,SASL_SSL://127.0.0.1:0",
        "ssl.keystore.location": authority.issue("/CN=broker"),
        "ssl.truststore.location": authority.certificate,
        "sasl.initial.user": "ada",
        "sasl.initial.password": "right",
    }


@pytest.mark.parametrize("is_public", [False, True])
def test_off_loopback_metrics_name_nothing_to_strangers(tmp_path: Path, is_public: bool) -> None:
    second = "0.0.0.0" if is_public else "127.0.0.1"
    settings = {
        "console": "0.0.0.0:0",
        "console.allowed.hosts": "logs.test",
        "listeners": f"PLAINTEXT://127.0.0.1:0,SECOND://{second}:0",
        "listener.security.protocol.map": "SECOND:PLAINTEXT",
    }
    with Chiplog(tmp_path, settings) as broker:
        cli(Way(broker.address), "produce", "payroll", stdin=b"x")
        cli(Way(broker.address), "consume", "payroll", "--group=payroll-readers", "--to=end")
        token = broker.log.read_text().split("#token=")[1].split()[0]
        for headers, has_names in (
            ({"Host": "rebound.test:9080"}, False),
            ({"Host": "rebound.test", "Authorization": "Bearer a-guess"}, False),
            ({"Host": "rebound.test", "Authorization": f"Bearer {token}"}, True),
            ({"Host": "logs.test"}, True),
            ({}, True),
        ):
            answer = Console(broker.console, headers).ask("/metrics")
            assert (answer.status, "payroll" in answer.text) == (200, has_names), headers
        status, text = from_afar(broker, "/metrics", {})
        assert (status, "payroll" in text) == (200, is_public)


@pytest.mark.parametrize("is_turned_off", [False, True])
def test_other_machines_need_tls_if_the_broker_has_it(tmp_path: Path, is_turned_off: bool) -> None:
    authority, ada = Authority(tmp_path / "tls"), basic("ada", "right")
    settings = {**with_sasl_ssl(authority), "console": "0.0.0.0:0"}
    with Chiplog(tmp_path, settings | ({"console.tls": "false"} if is_turned_off else {})) as b:
        for path in ("/", "/api/v1/topics", "/metrics"):
            assert from_afar(b, path, ada)[0] == (200 if is_turned_off else 403)
        assert {from_afar(b, path, {})[0] for path in OPEN_TO_ALL} == {200}
        assert b.console.startswith("http://" if is_turned_off else "https://")
        for tls in (None, None if is_turned_off else browser(authority)):
            assert Console(b.console, ada, tls).api("/session")["user"] == "ada"


def test_it_wants_a_certificate_and_a_password_where_the_listener_does(tmp_path: Path) -> None:
    authority, ada = Authority(tmp_path / "tls"), basic("ada", "right")
    both = {"listener.name.sasl_ssl.ssl.client.auth": "required", "console.tls": "true"}
    with Chiplog(tmp_path, {**with_sasl_ssl(authority), **both}) as broker:
        without, certified = browser(authority), browser(authority, "/CN=laptop")
        assert statuses(Console(broker.console, ada, without)) == {401}
        assert statuses(Console(broker.console, {}, certified)) == {401}
        for tls, status in ((without, 401), (certified, 200)):
            login = {"user": "ada", "password": "right"}
            assert Console(broker.console, {}, tls).ask("/api/v1/session", login).status == status
        assert Console(broker.console, ada, certified).api("/session")["user"] == "ada"
