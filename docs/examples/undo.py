"""An agent breaks a project. The diff shows how, a rollback undoes it, and the timeline records it all.

The sandbox is made and used through E2B's SDK. Checkpoints, the diff and the timeline are in Hullbox's native API,
which takes the same URL and key.
"""

import os
import sys
from contextlib import closing

import httpx
from e2b import CommandExitException, Sandbox

PROJECT = "/home/user/project"
TEST_COMMAND = "python -B -m unittest"

CODE = """\
def mean(numbers):
    return sum(numbers) / len(numbers)
"""

TESTS = """\
import json
import unittest

from stats import mean


class MeanTest(unittest.TestCase):
    def test_mean(self):
        with open("samples.json") as samples:
            self.assertEqual(mean(json.load(samples)), 2.5)
"""

# These stand for what a model proposes when it is asked to tidy up.
AGENT_COMMANDS = ["sed -i 's| / | // |' stats.py", "rm samples.json"]


def report_tests(sandbox: Sandbox) -> None:
    try:
        sandbox.commands.run(TEST_COMMAND, cwd=PROJECT)
    except CommandExitException:
        print("The tests fail.")
    else:
        print("The tests pass.")


def print_timeline(api: httpx.Client) -> None:
    """Print the first page, which is all of so short a timeline."""
    for entry in api.get("timeline").raise_for_status().json()["entries"]:
        fields = entry["fields"]
        if entry["kind"] == "command" and entry["action"] == "ended":
            print(f"  $ {fields['command']} (exit code {fields['exit_code']})")
        elif entry["kind"] in ("lifecycle", "checkpoint"):
            print(f"  {fields['message']}")


def main() -> None:
    if not os.environ.get("E2B_API_URL"):
        sys.exit('E2B_API_URL is not set, so the SDK would call E2B\'s cloud. Run: eval "$(hullbox env)"')

    with Sandbox.create(timeout=600, allow_internet_access=False) as sandbox:
        api = httpx.Client(
            base_url=f"{os.environ['E2B_API_URL']}/v1/sandboxes/{sandbox.sandbox_id}",
            headers={"X-API-Key": os.environ["E2B_API_KEY"]},
            timeout=120,
        )
        for name, text in {"stats.py": CODE, "test_stats.py": TESTS, "samples.json": "[1, 2, 3, 4]\n"}.items():
            sandbox.files.write(f"{PROJECT}/{name}", text)
        report_tests(sandbox)
        api.post("checkpoints", json={"name": "working"}).raise_for_status()

        for command in AGENT_COMMANDS:
            sandbox.commands.run(command, cwd=PROJECT)
        report_tests(sandbox)
        diff = api.get("changes", params={"since": "working", "path": PROJECT, "format": "diff"}).raise_for_status()
        print(diff.text, end="")

        api.post("rollback", json={"checkpoint": "working"}).raise_for_status()
        report_tests(sandbox)

    print("The sandbox is gone. This is what happened in it:")
    with closing(api):
        print_timeline(api)


if __name__ == "__main__":
    main()
