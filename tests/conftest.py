"""Sets up the test run, and provides the servers that tests share. docs/testing.md explains the tiers."""

import os
import signal
import tempfile
import time
from pathlib import Path

import pytest
from e2b import Sandbox
from hypothesis import HealthCheck, settings

from hullbox.config.settings import load_settings
from hullbox.host import programs
from hullbox.images.catalog import Catalog
from tests.harness import scheduling
from tests.harness.built_in import cache_without
from tests.harness.postgres import PostgresServer
from tests.harness.server import URL_VARIABLES, Server, purge
from tests.harness.waiting import wait_until

UNIT_TESTS = Path(__file__).with_name("unit")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # An E2B client defaults to E2B's cloud. Outside a server's fixture, it finds a closed local port.
    os.environ.update(dict.fromkeys(URL_VARIABLES, "http://127.0.0.1:9"), E2B_DOMAIN="hullbox.localhost:9")
    for name in ("E2B_API_KEY", "E2B_ACCESS_TOKEN", "E2B_DEBUG"):
        os.environ.pop(name, None)
    # Only a server in the sealed network may let its guests' traffic out.
    os.environ["HULLBOX_EGRESS_DENY"] = "0.0.0.0/0"
    # Whether the cache holds the code interpreter must not decide how long every server takes to start.
    os.environ["HULLBOX_PRELOAD_TEMPLATES"] = "base"
    # The full one takes several times as long to build. Only manual tests use it.
    os.environ["HULLBOX_CODE_INTERPRETER"] = "small"
    # How many processes a test's server has must not depend on the machine's cores.
    for name in ("HULLBOX_FRONT_END_PROCESSES", "HULLBOX_GATEWAY_PROCESSES"):
        os.environ[name] = os.environ.get("TESTS_PROCESSES", "1")
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "localhost,.localhost,127.0.0.1,::1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "postgres" in item.fixturenames or any(value == "postgresql" for value in parameters):
            item.add_marker(pytest.mark.postgres)
    scheduling.schedule(items)


def pytest_collection_finish(session):
    needs_vms = any(not item.path.is_relative_to(UNIT_TESTS) for item in session.items)
    if needs_vms and (os.geteuid() != 0 or Catalog(load_settings()).missing()):
        raise pytest.UsageError("These tests need root and built images. Run them with `sudo tests/run`.")


@pytest.fixture(scope="session")
def new_data_dir():
    """Makes data directories, and reclaims what they hold at the end.

    They lie under a directory that only root can enter, and have awkward names, so every test covers both.
    """
    made = []
    # /tmp may be small, or in memory.
    with tempfile.TemporaryDirectory(prefix="hullbox-tests-", dir=os.environ.get("TESTS_DISK", "/var/tmp")) as parent:

        def make():
            made.append(Path(parent, f"dätä 50%,{len(made)}"))
            return made[-1]

        yield make
        for data_dir in made:
            purge(data_dir)


@pytest.fixture(scope="session")
def shared_server(new_data_dir):
    server = Server(new_data_dir())
    try:
        yield server.start()
        server.kill_sandboxes()
    finally:
        server.stop()


@pytest.fixture
def server(shared_server):
    """A running server with default settings. Sandboxes that the test makes are killed after it."""
    before = shared_server.sandbox_ids()
    with shared_server.as_default():
        yield shared_server
    shared_server.kill_sandboxes(keep=before)
    assert "Traceback" not in shared_server.log


@pytest.fixture
def without_pools(server):
    """Restarts `server` with no warm VMs, for a test that compares all that it holds before and after."""
    server.stop()
    server.start(pool_size=0, front_end_processes=1, gateway_processes=1)
    # The server's processes connect to each other when they first need to, and keep those connections. One sandbox
    # makes them all do so only if there is one process of each kind.
    sandbox = server.create()
    sandbox.commands.run("true")
    sandbox.kill()
    yield
    log = server.log
    server.stop()
    server.start()
    assert "Traceback" not in log


@pytest.fixture
def sandbox(server):
    return Sandbox.create(timeout=1200)


@pytest.fixture(scope="module")
def shared_sandbox(shared_server):
    """For tests that do not disturb each other."""
    with shared_server.as_default():
        sandbox = Sandbox.create(timeout=3600)
    yield sandbox
    sandbox.kill()


@pytest.fixture(scope="session")
def _own_server(new_data_dir):
    return Server(new_data_dir())


@pytest.fixture
def own_server(_own_server):
    """A stopped server that the test may start, kill and restart. Its snapshot is kept between tests."""
    _own_server.port = 0  # Another listener may have taken the port that it had in the last test.
    yield _own_server
    if _own_server.process is None or _own_server.process.poll() is not None:
        _own_server.stop()
        if not _own_server.has_contents():
            return
        _own_server.start()
    try:
        for team in _own_server.api("GET /teams")["teams"]:
            _own_server.kill_sandboxes(team=team["name"])
    finally:
        _own_server.stop()


@pytest.fixture(scope="session")
def interpreter_cache(new_data_dir):
    """A cache with links to the shared one's images, apart from the code interpreter."""
    return cache_without("code-interpreter", new_data_dir())


@pytest.fixture(scope="session")
def building_interpreter(new_data_dir, interpreter_cache):
    """A server whose cache lacks the code interpreter, and its reply to the create that has started the build."""
    server = Server(new_data_dir())
    try:
        server.start(cache_dir=interpreter_cache, downloads_dir=load_settings().downloads)
        yield server, server.request("POST", "/sandboxes", json={"templateID": "code-interpreter-v1"})
    finally:
        server.stop()


@pytest.fixture(scope="session")
def _built_interpreter(building_interpreter):
    def created():
        time.sleep(1)
        return server.request("POST", "/sandboxes", json={"templateID": "code-interpreter-v1"}).status_code != 503

    server, _ = building_interpreter
    wait_until(created, "the code interpreter is built", 1800)
    server.kill_sandboxes()
    return server


@pytest.fixture
def interpreter_server(_built_interpreter):
    with _built_interpreter.as_default():
        yield _built_interpreter
    _built_interpreter.kill_sandboxes()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and hasattr(item, "logs"):
        for name, log in item.logs().items():
            lines = (line for line in log.splitlines() if '"status": 20' not in line)
            report.sections.append((f"log of {name}", "\n".join(lines)[-5000:]))
        return report
    for value in getattr(item, "funcargs", {}).values() if report.failed else ():
        if isinstance(value, Server) and value.log_file.exists():
            report.sections.append(("server log", value.log_file.read_text()[-4000:]))
            break
    return report


def pytest_runtest_logreport(report):
    """Print the cause of a failure at once when the run is long, so that it is not lost if the run is cut short."""
    if report.failed and os.environ.get("TESTS_REPORT_AT_ONCE") and "PYTEST_XDIST_WORKER" not in os.environ:
        print("", report.longreprtext, *(text[-5000:] for _, text in report.sections), sep="\n", flush=True)


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture
def small_disk(tmp_path):
    """A filesystem of 8 MiB."""
    directory = tmp_path / "small"
    directory.mkdir()
    programs.run("mount", "-t", "tmpfs", "-o", "size=8m", "small", directory)
    yield directory
    programs.run("umount", "--lazy", directory)
