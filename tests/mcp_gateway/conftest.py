"""The gateway fetches repositories and packages, so its server lives in the sealed network."""

from pathlib import Path

import pytest

from hullbox.config.settings import load_settings
from tests.harness import conformance
from tests.harness.sealed.server import SealedServer
from tests.harness.sealed.world import World
from tests.harness.server import hullbox


@pytest.fixture(scope="package")
def _settings(new_data_dir):
    """Builds the template with an operator's catalogue, in a cache that has links to the shared one's other images."""
    ours, cache = load_settings(), new_data_dir()
    cache.mkdir()
    for entry in ours.cache_dir.glob("*-*"):
        if not entry.name.startswith("mcp-gateway"):
            (cache / entry.name).symlink_to(entry)
    catalog = Path(__file__).with_name("catalog.toml")
    settings = {"cache_dir": cache, "downloads_dir": ours.downloads, "mcp_catalog_path": catalog}
    setup = hullbox("setup", "--template", "mcp-gateway", **settings)
    assert setup.returncode == 0, setup.stderr
    print(setup.stderr)
    return settings


@pytest.fixture(scope="package")
def _sealed(_settings, new_data_dir, tmp_path_factory):
    conformance.prepare("python-pinned", "python-latest", "js")  # That needs the package registries.
    world = World(tmp_path_factory.mktemp("world"))
    server = SealedServer(new_data_dir(), world)
    try:
        with world.host.entered():
            server.start(preload_templates="mcp-gateway", pool_size=0, **_settings)
        yield server
    finally:
        server.stop()
        world.close()


@pytest.fixture
def server(_sealed):
    """The test itself runs on the server's host."""
    _sealed.world.reset()
    with _sealed.world.host.entered(), _sealed.as_default():
        yield _sealed
        _sealed.kill_sandboxes()
    assert "Traceback" not in _sealed.log


@pytest.fixture
def world(server):
    return server.world
