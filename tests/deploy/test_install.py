"""The package works when installed as users install it, away from the checkout."""

import subprocess
import sys

import pytest

from tests.harness.example import ROOT, guest_release, run_example
from tests.harness.server import Server
from tests.harness.tree import copy_of_checkout


def wheel(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+file://{copy_of_checkout(folder / 'clone')}"


@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.manual
def test_an_install_in_a_new_venv_runs_the_example(source, tmp_path, new_data_dir, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # pytest's folders are closed to all but root, as an interpreter under /root is.
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", source(tmp_path)], check=True)
    server = Server(new_data_dir(), program=tmp_path / "venv/bin/hullbox")
    try:
        assert run_example(server.start().env) == guest_release()
        assert server.child("front").cmdline()[0].startswith(str(tmp_path))
    finally:
        server.stop()
