"""Builds send guests' traffic and pull images, so their server and its registry live in the sealed network."""

from contextlib import ExitStack

import pytest

from tests.harness import images
from tests.harness.leftovers import assert_settles
from tests.harness.sealed.server import SealedServer
from tests.harness.sealed.world import World

REGISTRY_PORT = 5000


class BuildServer(SealedServer):
    def launch(self, **settings):
        super().launch(**{"registry_allow": f"http://localhost:{REGISTRY_PORT}"} | settings)


@pytest.fixture(scope="package")
def _world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    try:
        with ExitStack() as undo:
            with world.host.entered():
                world.registry = undo.enter_context(images.registry(tmp_path_factory.mktemp("registry"), REGISTRY_PORT))
            yield world
    finally:
        world.close()


@pytest.fixture
def world(_world):
    """The test itself runs on the server's host."""
    _world.reset()
    with _world.host.entered():
        yield _world


@pytest.fixture
def registry(world):
    return world.registry


@pytest.fixture
def server(world, own_server):
    """Stopped. It borrows the data directory of `own_server`, which has its snapshot already."""
    server = BuildServer(own_server.layout.root, world)
    yield server
    try:
        if server.process and server.process.poll() is None:
            server.kill_sandboxes()
            assert_settles(server)
            assert "Traceback" not in server.log
    finally:
        server.stop()
