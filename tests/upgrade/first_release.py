"""Installs Hullbox's first release from its commit, so that tests can upgrade from it."""

import fcntl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from hullbox.host import files
from tests.harness.cluster.cluster import Release
from tests.harness.example import ROOT

COMMIT = "9e7b3382570756e9f299049de8913cfb92772dba"
_FOLDER = Path("/var/cache/hullbox-tests") / f"release-{COMMIT[:7]}"
_STEP_TIMEOUT_SECONDS = 1200
# These are the release's own install functions and lock file.
_INSTALL = """
. source/deploy/bootstrap.sh
ensure_venv "$PWD/venv" source/requirements.lock
pip_install "$PWD/venv" --no-build-isolation ./source
"""


@contextmanager
def without_later_settings():
    """The first release refuses a setting that it does not know."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CODE_INTERPRETER", "FRONT_END_PROCESSES", "GATEWAY_PROCESSES"):
            patch.delenv(f"HULLBOX_{name}")
        yield


def install(*templates):
    """Return the release's `hullbox` program. It is installed, and its images are built, unless that has been done."""
    program, marker = _FOLDER / "venv/bin/hullbox", _FOLDER / "installed"
    _FOLDER.parent.mkdir(parents=True, exist_ok=True)
    with _FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            files.remove_tree(_FOLDER)
            _extract_source()
            _run("bash", "-euc", _INSTALL)
            marker.touch()
    _run(program, "setup", "--yes", *(f"--template={name}" for name in templates))
    return program


def install_for_cluster():
    with without_later_settings():
        program = install()
    script = "from hullbox.config.settings import Settings; print(*Settings.model_fields)"
    names = subprocess.check_output([program.with_name("python"), "-Ic", script], text=True).split()
    return Release(_FOLDER / "source/deploy/helm/hullbox", program, frozenset(names))


def _extract_source():
    (_FOLDER / "source").mkdir(parents=True)
    # The tests run as root, and the checkout may belong to another user.
    git = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    found = subprocess.run([*git, "cat-file", "-e", COMMIT], capture_output=True, text=True)
    assert found.returncode == 0, f"This clone lacks commit {COMMIT}. Run `git fetch --unshallow`. {found.stderr}"
    _run(*git, "archive", f"--output={_FOLDER}/source.tar", COMMIT)
    _run("tar", "--extract", "--file=source.tar", "--directory=source")


def _run(*command):
    done = subprocess.run(command, cwd=_FOLDER, capture_output=True, text=True, timeout=_STEP_TIMEOUT_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
