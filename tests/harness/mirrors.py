"""Downloads real packages on the host, for the sealed network's test hosts to serve to guests."""

import sys
from pathlib import Path

from hullbox.config.settings import load_settings
from hullbox.host import programs
from hullbox.images import debian
from hullbox.images.cache import recipe_key
from tests.harness.sealed import web

CACHE = Path("/var/cache/hullbox-tests/packages")


def debian_packages(*packages):
    """Return a repository with these packages and all that they need."""
    folder = CACHE / f"debian-{recipe_key(debian.SUITE, *packages)}"
    if not folder.exists():
        debian.download(load_settings(), packages, folder, lambda line: None)
    return folder


def python_wheels(*requirements):
    """Return the wheels that the guest's Python needs for each of these requirements, by name."""
    wheels = {}
    for requirement in requirements:
        folder = CACHE / f"wheels-{recipe_key(requirement)}"
        if not folder.exists():
            target = ["--python-version=3.13", "--platform=manylinux2014_x86_64", "--platform=manylinux_2_28_x86_64"]
            partial = folder.with_suffix(".partial")
            download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", f"--dest={partial}", *target]
            programs.run(*download, requirement, timeout_seconds=600)
            partial.rename(folder)
        wheels |= {wheel.name: wheel for wheel in folder.iterdir()}
    return wheels


def serve_wheels(world, wheels):
    """Return the variables with which pip finds them."""

    def page(request):
        if name := request.target.rpartition("/")[2]:
            return web.Reply(body=wheels[name].read_bytes())
        links = "".join(f'<a href="{name}">{name}</a>' for name in wheels)
        return web.Reply(headers={"content-type": "text/html"}, body=links.encode())

    world.pages["/wheels/"] = page
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "https://files.test/wheels/"}
