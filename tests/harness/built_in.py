"""Builds a built-in template for one server, and keeps it out of the shared cache.

Every server starts the built-in templates that its cache holds, which would slow all the other tests.
"""

from contextlib import contextmanager

from hullbox.config.settings import load_settings
from tests.harness.sealed.server import SealedServer
from tests.harness.sealed.world import World
from tests.harness.server import hullbox


def cache_without(template, cache):
    """Make the directory a cache that has links to the shared one's images, apart from those of the template."""
    cache.mkdir()
    for entry in load_settings().cache_dir.glob("*-*"):
        if not entry.name.startswith(template):
            (cache / entry.name).symlink_to(entry)
    return cache


@contextmanager
def sealed_server_with(template, new_data_dir, scratch, **settings):
    """Run `hullbox setup` for the template, and yield a server in the sealed network that has started it."""
    settings |= {"cache_dir": cache_without(template, new_data_dir()), "downloads_dir": load_settings().downloads}
    setup = hullbox("setup", "--template", template, timeout=1800, **settings)
    assert setup.returncode == 0, setup.stderr
    world = World(scratch)
    server = SealedServer(new_data_dir(), world)
    try:
        with world.host.entered():
            server.start(preload_templates=template, pool_size=0, **settings)
        yield server
    finally:
        server.stop()
        world.close()


@contextmanager
def on_its_host(server):
    """Run a test on the sealed server's host, and delete what the test has made."""
    server.world.reset()
    with server.world.host.entered(), server.as_default():
        yield server
        server.kill_sandboxes()
    assert "Traceback" not in server.log
