"""Runs the tests that are marked `lab` again, on Firecracker."""

import subprocess
import sys

import pytest

from tests.harness.example import ROOT


@pytest.mark.timeout(3600)
def test_the_lab_tests_pass_on_firecracker():
    command = ["setpriv", "--pdeathsig", "TERM", sys.executable, "-m", "tests.lab", "-m", "lab and not manual"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
