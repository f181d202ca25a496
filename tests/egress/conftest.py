"""These tests send guests' traffic, so their server lives in the sealed network."""

import pytest

from tests.harness.sealed import world as places
from tests.harness.sealed.guest import Guest
from tests.harness.sealed.server import SealedServer


@pytest.fixture(scope="package")
def _sealed(new_data_dir, tmp_path_factory):
    world = places.World(tmp_path_factory.mktemp("world"))
    server = SealedServer(new_data_dir(), world)
    try:
        with world.host.entered():
            shared = Guest.create(server.start(), world)
        yield server, shared
        with world.host.entered():
            server.kill_sandboxes()
    finally:
        server.stop()
        world.close()


@pytest.fixture
def server(_sealed):
    """The test itself runs on the server's host."""
    server, shared = _sealed
    server.world.reset()
    with server.world.host.entered(), server.as_default():
        yield server
        server.world.released.set()
        server.kill_sandboxes(keep=[shared.id])
        for credential in server.request("GET", "/v1/credentials").json()["credentials"]:
            server.request("DELETE", f"/v1/credentials/{credential['id']}")
        for service in server.api("GET /services")["services"]:
            server.api(f"DELETE /services/{service['name']}")
    assert "Traceback" not in server.log


@pytest.fixture
def world(server):
    return server.world


@pytest.fixture
def guest(server, _sealed):
    """A sandbox that the tests share. It starts each with nothing allowed."""
    _sealed[1].allow()
    return _sealed[1]


@pytest.fixture
def new_guest(server):
    return lambda **fields: Guest.create(server, server.world, **fields)
