import asyncio

import pytest

from hullbox.tasks import controllers


@pytest.fixture
def runner(monkeypatch):
    """Yield an event loop on real time. On it, a controller that has failed starts again without much delay."""
    monkeypatch.setattr(controllers, "RETRY_SECONDS", 0.01)
    with asyncio.Runner() as runner:
        yield runner
