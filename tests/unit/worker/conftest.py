import asyncio

import pytest

from hullbox.tasks import controllers
from tests.unit.worker.fake_host import FakeHost


@pytest.fixture
def runner(monkeypatch):
    """Yield an event loop on real time. On it, a controller that has failed starts again without much delay."""
    monkeypatch.setattr(controllers, "RETRY_SECONDS", 0.01)
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def host(runner, tmp_path, monkeypatch):
    """Yield a host on which no worker runs yet."""
    host = FakeHost(tmp_path, monkeypatch)
    yield host
    runner.run(host.shut_down())
