"""The programs in docs/examples work against a real server, and refuse to run without one."""

import socket
import subprocess
import sys

import pytest

from tests.harness.example import ROOT, run_program
from tests.harness.waiting import PATIENCE_SECONDS

EXAMPLES = ROOT / "docs/examples"


def run(name, server, directory):
    return run_program([sys.executable, EXAMPLES / name], server.env, directory)


def test_the_coding_agent_sees_the_failure_and_fixes_it(server, tmp_path):
    before = set(server.sandbox_ids())

    output = run("coding_agent.py", server, tmp_path)

    assert output.startswith("$ python -m unittest\nExit code 1\n")
    assert "AssertionError: 4.5 != 3" in output
    assert output.endswith("The code is now:\ndef mean(numbers):\n    return sum(numbers) / len(numbers)\n")
    assert set(server.sandbox_ids()) == before


def test_a_broken_project_is_explained_rolled_back_and_remembered(server, tmp_path):
    output = run("undo.py", server, tmp_path)

    story, timeline = output.split("The sandbox is gone. This is what happened in it:\n")
    assert story.startswith("The tests pass.\nThe tests fail.\ndiff --git a/home/user/project/samples.json")
    assert "\n-[1, 2, 3, 4]\n" in story
    assert story.endswith("/ len(numbers)\n+    return sum(numbers) // len(numbers)\nThe tests pass.\n")
    assert [line.strip() for line in timeline.splitlines()] == [
        "Sandbox created",
        "$ python -B -m unittest (exit code 0)",
        "Checkpoint taken",
        "$ sed -i 's| / | // |' stats.py (exit code 0)",
        "$ rm samples.json (exit code 0)",
        "$ python -B -m unittest (exit code 1)",
        "Sandbox rolled back",
        "$ python -B -m unittest (exit code 0)",
        "Sandbox killed",
    ]


def test_the_evaluation_grades_each_solution_and_leaves_nothing_behind(server, tmp_path):
    before = set(server.sandbox_ids())
    snapshots_before = server.snapshot_ids()

    output = run("parallel_evaluation.py", server, tmp_path)

    assert output.splitlines() == [
        "iterative: passed",
        "recursive: passed",
        "off-by-one: wrong answer",
        "no-base-case: crashed",
        "2 of 4 passed",
    ]
    assert set(server.sandbox_ids()) == before
    assert server.snapshot_ids() == snapshots_before


@pytest.mark.timeout(2400)  # The fixture may have to wait for the code interpreter's build.
def test_the_analysis_prints_totals_and_saves_a_chart(interpreter_server, tmp_path):
    output = run("data_analysis.py", interpreter_server, tmp_path)

    assert output.splitlines() == [
        "North: 255",
        "South: 200",
        "West: 155",
        "Saved revenue.png: Revenue by region, a bar chart of North, South, West",
    ]
    assert (tmp_path / "revenue.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_refuses_to_run_without_a_server_url(example, tmp_path):
    # Should the check be missing, the SDK has no key, and its only address is a closed port that this test holds.
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        process = subprocess.run(
            [sys.executable, example],
            env={"E2B_DOMAIN": f"hullbox.localhost:{closed_port.getsockname()[1]}"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    assert process.returncode == 1
    assert process.stderr.startswith("E2B_API_URL is not set")
