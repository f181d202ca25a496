"""Runs the code in the manual as a reader would: each block or example as a program of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hullbox.config.settings import load_settings
from hullbox.images.catalog import Catalog
from tests.harness.waiting import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
_CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-e", "-o", "pipefail", "-c"]}


def run_program(command, variables, directory=None, timeout=PATIENCE_SECONDS):
    """Run a program that must succeed, with these variables added to its environment, and return its output."""
    process = subprocess.run(
        command,
        env=os.environ | variables,
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_example(variables):
    """Run the README's Python example, and return the kernel release that it prints."""
    blocks = _CODE_BLOCK.findall((ROOT / "README.md").read_text())
    code = next(code for language, code in blocks if language == "python")
    return run_program([sys.executable, "-c", code], variables).strip()


def guest_release():
    """Return the release of the kernel that guests boot."""
    (modules,) = (Catalog(load_settings()).kernel.path / "modules").iterdir()
    return modules.name


def code_blocks(markdown):
    """List the language and the text of each block."""
    return _CODE_BLOCK.findall(markdown)


def tutorial_step(number):
    return numbered_step("tutorial", number)


def numbered_step(page, number):
    """Return the Markdown under one numbered heading of a page of the manual."""
    sections = (ROOT / f"docs/{page}.md").read_text().split("\n## ")
    (section,) = [section for section in sections if section.startswith(f"{number}. ")]
    return section


def follow_tutorial(markdown, server):
    """Run the `python` and `sh` blocks in order against the server, and return the output of each.

    A `text` block shows the reader what the block before it prints, so that output must contain it.
    """
    variables = server.env | {
        "HULLBOX_DATA_DIR": str(server.layout.root),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    outputs = []
    for language, content in _CODE_BLOCK.findall(markdown):
        if language == "text":
            assert content.strip() in outputs[-1], outputs[-1]
        else:
            outputs.append(run_program([*_INTERPRETERS[language], content], variables))
    return outputs
