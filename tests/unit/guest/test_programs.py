"""The guest's programs load on a Python that has only the standard library. A failure here stops every VM."""

import subprocess
import sys
from pathlib import Path

import pytest

from hullbox import guest
from hullbox.guest.builds import steps

SOURCE_ROOT = Path(guest.__file__).parents[2]


def modules_loaded_by(module):
    program = f"import sys; sys.path.append({str(SOURCE_ROOT)!r}); from {module} import main; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-ISB", "-c", program], text=True).split())


@pytest.mark.parametrize("module", ["hullbox.guest.init", "hullbox.guest.builds.steps", "hullbox.guest.containers"])
def test_a_program_needs_nothing_of_hullbox_but_the_guests_package(module):
    packages = {name.split(".")[1] for name in modules_loaded_by(module) if name.startswith("hullbox.")}
    assert packages == {"guest"}


def test_the_agent_imports_no_heavy_module():
    heavy_modules = {"asyncio", "dataclasses", "hashlib", "logging", "shutil", "subprocess"}
    assert modules_loaded_by("hullbox.guest.init") & heavy_modules == set()


@pytest.mark.parametrize("name", ["run", "copy", "download", "workdir", "receive", "export", "finish", "unprepare"])
def test_each_dockerfile_step_has_a_function(name):
    assert callable(steps.find_step(f"docker-{name}"))
