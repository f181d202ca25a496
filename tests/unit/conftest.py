"""Fixtures that run the engine in memory. `tests/harness/in_memory` explains them."""

import gc

import pytest

pytest.register_assert_rewrite("tests.harness.in_memory")

from tests.harness.asynchronous import entered, run_async_test  # noqa: E402
from tests.harness.in_memory.clock import virtual_time  # noqa: E402
from tests.harness.in_memory.installation import RETRY_SECONDS, installed, new_database  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "settings(**values): settings of the in-memory installation")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_async_test(pyfuncitem)


@pytest.fixture(scope="session")
def database_content():
    content = new_database()
    gc.freeze()  # Searching all the imported modules for garbage would take a sixth of these tests' time.
    return content


@pytest.fixture
def _virtual_time():
    with virtual_time() as clock_and_runner:
        yield clock_and_runner


@pytest.fixture
def clock(_virtual_time, runner):
    """A test that has this fixture runs on virtual time, which is why it brings `runner` with it."""
    return _virtual_time[0]


@pytest.fixture
def runner(_virtual_time):
    return _virtual_time[1]


@pytest.fixture
def stopped_installation(request, database_content, clock, runner, caplog):
    """An installation with the default settings or those of the test's `settings` mark, before its engine starts."""
    mark = request.node.get_closest_marker("settings")
    with entered(runner, installed(clock, database_content, **(mark.kwargs if mark else {}))) as installation:
        yield installation
    records = [*caplog.get_records("setup"), *caplog.get_records("call"), *caplog.records]
    assert [record.getMessage() for record in records if record.exc_info] == [], "A traceback was logged"


@pytest.fixture
def installation(stopped_installation, clock, runner):
    """A running installation. After the test, every fault ends, and the engine has to put everything in order."""

    async def check_recovery():
        stopped_installation.worker.heal()
        stopped_installation.gateway.heal()
        await clock.advance(RETRY_SECONDS)
        await stopped_installation.assert_consistent()

    runner.run(stopped_installation.start_engine())
    yield stopped_installation
    runner.run(check_recovery())


@pytest.fixture
def worker(stopped_installation):
    return stopped_installation.worker


@pytest.fixture
def gateway(stopped_installation):
    return stopped_installation.gateway
