"""The OpenAI Agents SDK runs sandbox sessions through its E2B client."""

import json

import pytest

pytestmark = pytest.mark.timeout(2400)
FRAMEWORK = "openai-agents"


def run_case(framework, *arguments):
    return json.loads(framework.run("python", "session.py", *arguments))


def test_a_session_has_its_manifest_and_runs_a_command(server, framework):
    assert run_case(framework, "short") == {"command": ["/workspace\n", 3], "both": "given\nwritten\n"}
    assert server.sandbox_ids() == []


@pytest.mark.manual
def test_a_terminal_takes_input(server, framework):
    assert "=typed=" in run_case(framework, "terminal")


@pytest.mark.manual
def test_a_session_that_paused_on_exit_is_resumed(server, framework):
    assert run_case(framework, "pause") == "kept\n"


@pytest.mark.manual
@pytest.mark.parametrize("persistence", ["tar", "snapshot"])
def test_a_workspace_moves_to_another_session(server, framework, persistence):
    assert run_case(framework, "move", persistence) == "moved\n"
