"""Runs a coding agent: a model proposes shell commands, and a sandbox runs them until the tests pass.

The model here is a scripted stand-in, so the example needs no key. To use a real one, replace `ask_model`.
"""

import os
import sys

from e2b import CommandExitException, Sandbox, TimeoutException

MAX_STEPS = 10
MAX_OUTPUT_CHARACTERS = 4000
COMMAND_TIMEOUT_SECONDS = 120
PROJECT = "/home/user/project"
TEST_COMMAND = "python -m unittest"

TASK = f"""\
The tests in this directory fail. Fix the code so that `{TEST_COMMAND}` passes.
Reply with one shell command at a time, and you will be shown its result. Reply with DONE when you have finished."""

BUGGY_CODE = """\
def mean(numbers):
    return sum(numbers) / (len(numbers) - 1)
"""

TESTS = """\
import unittest

from stats import mean


class MeanTest(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(mean([1, 2, 6]), 3)
"""

SCRIPTED_REPLIES = [
    TEST_COMMAND,
    "cat stats.py",
    "sed -i 's/(len(numbers) - 1)/len(numbers)/' stats.py",
    "DONE",
]


def ask_model(messages: list[dict[str, str]]) -> str:
    """Return the model's next reply. The messages have the `role` and `content` that most chat APIs take."""
    earlier_replies = [message for message in messages if message["role"] == "assistant"]
    return SCRIPTED_REPLIES[len(earlier_replies)]


def run_command(sandbox: Sandbox, command: str) -> str:
    """Run a command in the project, and describe its result for the model."""
    try:
        result = sandbox.commands.run(command, cwd=PROJECT, timeout=COMMAND_TIMEOUT_SECONDS)
    except CommandExitException as failure:
        # The SDK raises for any exit code but 0. The exception has the same fields as a result.
        result = failure
    except TimeoutException:
        return f"The command did not finish in {COMMAND_TIMEOUT_SECONDS} seconds."
    output = result.stdout + result.stderr
    return f"Exit code {result.exit_code}\n{output[-MAX_OUTPUT_CHARACTERS:]}"


def run_agent(sandbox: Sandbox) -> None:
    """Let the model work until it says that it has finished, or has used all of its steps."""
    messages = [{"role": "user", "content": TASK}]
    for _ in range(MAX_STEPS):
        reply = ask_model(messages).strip()
        if reply == "DONE":
            return
        observation = run_command(sandbox, reply)
        print(f"$ {reply}\n{observation}")
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": observation})


def main() -> None:
    if not os.environ.get("E2B_API_URL"):
        sys.exit('E2B_API_URL is not set, so the SDK would call E2B\'s cloud. Run: eval "$(hullbox env)"')

    # The model is called from this program, so the sandbox needs neither a network nor the model's key.
    with Sandbox.create(timeout=1800, allow_internet_access=False) as sandbox:
        sandbox.files.write(f"{PROJECT}/stats.py", BUGGY_CODE)
        sandbox.files.write(f"{PROJECT}/test_stats.py", TESTS)
        run_agent(sandbox)

        # The model may have edited the tests, so its work is checked against the original ones.
        sandbox.files.write(f"{PROJECT}/test_stats.py", TESTS)
        try:
            sandbox.commands.run(TEST_COMMAND, cwd=PROJECT, timeout=COMMAND_TIMEOUT_SECONDS)
        except CommandExitException as failure:
            sys.exit(f"The tests still fail:\n{failure.stderr}")
        print("The tests pass. The code is now:")
        print(sandbox.files.read(f"{PROJECT}/stats.py"), end="")


if __name__ == "__main__":
    main()
