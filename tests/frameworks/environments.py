"""Installs each framework from its lock file, in a virtual environment of its own."""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

from hullbox.host import files

_CACHE = Path("/var/cache/hullbox-tests/frameworks")
_LOCKS = Path(__file__).with_name("clients")
# Harbor needs a newer Python than Debian 12 has.
_PYTHON_VERSION = "3.12"
_INSTALL_TIMEOUT_SECONDS = 900


def prepare(name):
    """Return the `bin` folder of the framework's environment. The first call installs it, which needs the network."""
    lock = _LOCKS / name / "requirements.lock"
    python = _cached(f"python-{_PYTHON_VERSION}", _install_python) / "bin/python"

    def install(folder):
        _run(python, "-m", "venv", "--without-pip", folder)
        # The tests import only a small part of these packages, so compiling all of them would waste time.
        options = ("--quiet", "--disable-pip-version-check", "--no-deps", "--require-hashes", "--no-compile")
        _run(python, "-m", "pip", "--python", folder / "bin/python", "install", *options, "--requirement", lock)

    return _cached(f"{name}-{hashlib.sha256(lock.read_bytes()).hexdigest()[:12]}", install) / "bin"


def _install_python(folder):
    assert shutil.which("micromamba"), f"The framework tests need micromamba, to install Python {_PYTHON_VERSION}."
    packages = (f"python={_PYTHON_VERSION}", "pip")
    _run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", *packages)


def _cached(name, install):
    folder = _CACHE / name
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / f"{name}.lock").open("w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            files.remove_tree(folder)
            install(folder)
            (folder / "installed").touch()
    return folder


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=_INSTALL_TIMEOUT_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
