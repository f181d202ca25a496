"""These tests send guests' traffic, so their server lives in the sealed network."""

import secrets

import pytest

from tests.harness.sealed import world as places
from tests.harness.sealed.guest import Guest
from tests.harness.server import Server


class SealedServer(Server):
    def __init__(self, data_dir, world):
        super().__init__(data_dir)
        self.world = world

    def launch(self, **settings):
        ours = {
            "egress_deny": places.BANNED,
            "egress_allow_private": "198.51.100.8/29",
            "egress_resolvers": places.DNS,
            "egress_extra_roots_path": self.world.roots,
            "listen": f"0.0.0.0:{self.port}",
        }
        with self.world.host.entered():
            super().launch(**ours | settings)

    def add_credential(self, name, *hosts, expect=201, key=True, **fields):
        """Returns the reply, with the random value that it was given."""
        body = {"name": name, "hosts": hosts, "value": f"c4n/ary+{secrets.token_hex(12)}"} | fields
        reply = self.request("POST", "/v1/credentials", json=body, key=key)
        assert reply.status_code == expect, reply.text
        return reply.json() | {"value": body["value"]}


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
