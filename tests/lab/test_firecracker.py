"""Runs the tests that are marked `lab` again, on Firecracker."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.example import ROOT


@pytest.mark.timeout(3600)
def test_the_lab_tests_pass_on_firecracker():
    # Importing all the other test files would take the lab a minute.
    paths = [path for path in sorted(ROOT.glob("tests/*/test_*.py")) if "pytest.mark.lab" in path.read_text()]
    paths.remove(Path(__file__))
    command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-m", "tests.lab", "-m", "lab and not manual", *paths]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
