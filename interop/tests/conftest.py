import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page

from harness import browser, corpus, groups, release
from harness import site as sites
from harness.broker import Broker
from harness.bucket import Bucket
from harness.certificates import Authority
from harness.chiplog import Chiplog, binary
from harness.cluster import Cluster
from harness.java import QUICK_START_FLAGS
from harness.kafka import Kafka
from harness.process import unwind_on_sigterm
from harness.serve import BROKERS

pytest.register_assert_rewrite("harness.rounds")

# Enough for the slowest client, kafka-python, on a busy machine.
SECONDS_PER_MIB = 30
SHARED_KAFKA = pytest.StashKey[Kafka]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--broker",
        choices=BROKERS,
        default="chiplog",
        help="the broker under test; cluster is three nodes, and kafka shows that tests are fair",
    )
    parser.addoption("--text-mib", type=int, default=2, help="size of the round-trip text")


def pytest_configure(config: pytest.Config) -> None:
    unwind_on_sigterm()
    # No test times Kafka, and it starts on half the CPU.
    Kafka.JVM_FLAGS = QUICK_START_FLAGS
    broker, chosen = config.getoption("--broker"), config.option.markexpr
    marks = [f"({chosen})"] if chosen else []
    marks += ["not chiplog"] if "kafka" in broker else []
    marks += ["not single"] if "cluster" in broker else []
    config.option.markexpr = " and ".join(marks)


def pytest_configure_node(node) -> None:
    """With `--numprocesses`, all workers share one Kafka, which belongs to the main process."""
    config = node.config
    if SHARED_KAFKA not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))
        config.stash[SHARED_KAFKA] = stack.enter_context(Kafka(home, Kafka.PROMPT_CLEANING))
    kafka = config.stash[SHARED_KAFKA]
    node.workerinput["kafka"] = (str(kafka.home), kafka.address)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    seconds = float(config.getini("timeout")) + SECONDS_PER_MIB * config.getoption("--text-mib")
    for item in items:
        if "text_file" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(seconds))


def pytest_collection_finish(session: pytest.Session) -> None:
    # Built here, so that no test's time limit has to cover the build.
    if session.config.getoption("--broker") != "kafka" and not session.config.option.collectonly:
        binary()
        if any("released" in item.fixturenames for item in session.items):
            release.binary()


@pytest.fixture(scope="session")
def released() -> Path:
    """The program of the last release."""
    return release.binary()


@pytest.fixture(scope="session")
def broker_type(pytestconfig: pytest.Config) -> type[Broker]:
    """For tests that stop or trace the broker under test, and so need one of their own."""
    return BROKERS[pytestconfig.getoption("--broker")]


@pytest.fixture(scope="session")
def broker(request: pytest.FixtureRequest, broker_type: type[Broker]) -> Broker:
    """The broker under test. Tests share it, each with its own topics."""
    if issubclass(broker_type, Cluster):
        return request.getfixturevalue("three_nodes")
    return request.getfixturevalue(broker_type.__name__.lower())


@pytest.fixture(scope="session")
def three_nodes(
    broker_type: type[Broker], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Broker]:
    with broker_type(tmp_path_factory.mktemp("cluster"), broker_type.PROMPT_CLEANING) as cluster:
        yield cluster
        cluster.stop()


@pytest.fixture(scope="session")
def chiplog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Chiplog]:
    with Chiplog(tmp_path_factory.mktemp("chiplog"), Chiplog.PROMPT_CLEANING) as chiplog:
        yield chiplog
        chiplog.stop()


@pytest.fixture(scope="session")
def kafka(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    if hasattr(pytestconfig, "workerinput"):
        home, address = pytestconfig.workerinput["kafka"]
        shared = Kafka(Path(home))
        shared.address = address
        yield shared
        return
    with Kafka(tmp_path_factory.mktemp("kafka"), Kafka.PROMPT_CLEANING) as kafka:
        yield kafka


@pytest.fixture(scope="session")
def brisk_broker(
    broker_type: type[Broker], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Broker]:
    """For the consumer protocol, in which the broker sets the pace of heartbeats and sessions."""
    settings = {**groups.QUICK_HEARTBEATS, **groups.SHORT_SESSIONS}
    with broker_type(tmp_path_factory.mktemp("brisk"), settings) as broker:
        yield broker
        broker.stop()


@pytest.fixture(scope="module")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("tls") / "ours")


@pytest.fixture
def bucket(tmp_path: Path) -> Iterator[Bucket]:
    with Bucket(tmp_path / "bucket") as started:
        yield started


@pytest.fixture
def start(tmp_path: Path) -> Callable[[str, Broker, str], groups.Member]:
    """Starts a member of the group that is named after its topic."""
    numbers = itertools.count()
    commands = {**groups.MEMBERS, **groups.CONSUMER_MEMBERS, "cli": groups.cli_member}

    def start(client: str, broker: Broker, topic: str) -> groups.Member:
        command = commands[client](broker.address, topic, topic)
        return groups.Member(command, tmp_path / f"member-{next(numbers)}")

    return start


@pytest.fixture(scope="session")
def text_file(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Path:
    file = tmp_path_factory.mktemp("corpus") / "text"
    file.write_bytes(corpus.text(pytestconfig.getoption("--text-mib") << 20))
    return file


@pytest.fixture(scope="module")
def chromium() -> Iterator[Browser]:
    with browser.chromium() as running:
        yield running


@pytest.fixture
def page(chromium: Browser) -> Iterator[Page]:
    """The test fails if a script in it does."""
    with browser.tab(chromium, viewport={"width": 1280, "height": 900}) as opened:
        yield opened


@pytest.fixture(
    scope="module", params=[sites.KINDS[0], pytest.param(sites.KINDS[1], marks=pytest.mark.slow)]
)
def site(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[sites.Site]:
    with sites.running(request.param, tmp_path_factory.mktemp("site")) as running:
        yield running
