"""Grades several solutions to one problem at the same time, each in a sandbox of its own.

The environment is prepared once and saved as a snapshot. Every solution starts from that snapshot, so none of them can
affect another.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from e2b import CommandExitException, Sandbox, TimeoutException

MAX_SANDBOXES_AT_ONCE = 4
TIME_LIMIT_SECONDS = 120

RUNNER = """\
from solution import fibonacci

print([fibonacci(n) for n in range(8)])
"""

# The expected answer stays in this program, where no solution can read it.
EXPECTED_OUTPUT = "[0, 1, 1, 2, 3, 5, 8, 13]"

# In a real evaluation, a model writes these.
SOLUTIONS = {
    "iterative": """
def fibonacci(n):
    current, following = 0, 1
    for _ in range(n):
        current, following = following, current + following
    return current
""",
    "recursive": """
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
""",
    "off-by-one": """
def fibonacci(n):
    return 1 if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
""",
    "no-base-case": """
def fibonacci(n):
    return fibonacci(n - 1) + fibonacci(n - 2)
""",
}


def prepare_snapshot() -> str:
    """Set up what every solution needs, and return the id of a snapshot of it."""
    with Sandbox.create() as sandbox:
        # Slow steps belong here, such as cloning a repository or installing packages.
        sandbox.files.write("run.py", RUNNER)
        return sandbox.create_snapshot().snapshot_id


def grade(snapshot_id: str, solution: str) -> str:
    """Run one solution in a new sandbox, and return its verdict."""
    with Sandbox.create(snapshot_id, allow_internet_access=False) as sandbox:
        sandbox.files.write("solution.py", solution)
        try:
            result = sandbox.commands.run("python run.py", timeout=TIME_LIMIT_SECONDS)
        except CommandExitException:
            return "crashed"
        except TimeoutException:
            return "timed out"
    return "passed" if result.stdout.strip() == EXPECTED_OUTPUT else "wrong answer"


def main() -> None:
    if not os.environ.get("E2B_API_URL"):
        sys.exit('E2B_API_URL is not set, so the SDK would call E2B\'s cloud. Run: eval "$(hullbox env)"')

    snapshot_id = prepare_snapshot()
    try:
        with ThreadPoolExecutor(MAX_SANDBOXES_AT_ONCE) as executor:
            futures = {name: executor.submit(grade, snapshot_id, code) for name, code in SOLUTIONS.items()}
    finally:
        Sandbox.delete_snapshot(snapshot_id)

    verdicts = {name: future.result() for name, future in futures.items()}
    for name, verdict in verdicts.items():
        print(f"{name}: {verdict}")
    passed = list(verdicts.values()).count("passed")
    print(f"{passed} of {len(verdicts)} passed")


if __name__ == "__main__":
    main()
