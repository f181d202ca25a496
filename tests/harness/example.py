"""The example in the README, run as a program of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hullbox.config.settings import load_settings
from hullbox.images.catalog import Catalog
from tests.harness.waiting import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]


def run_example(variables):
    """Returns the kernel release that it prints."""
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def guest_release():
    (modules,) = (Catalog(load_settings()).kernel.path / "modules").iterdir()
    return modules.name
