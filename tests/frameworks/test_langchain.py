"""LangChain's Deep Agents use a sandbox through `langchain-e2b`."""

import json

import pytest

pytestmark = pytest.mark.timeout(2400)
FRAMEWORK = "langchain-e2b"


def test_a_command_and_transfers(server, framework):
    assert json.loads(framework.run("python", "backend.py", "short")) == {
        "command": ["two\n", 3],
        "note": "one\ntwo\n",
        "errors": ["file_not_found", "is_directory"],
    }
    assert server.sandbox_ids() == []


@pytest.mark.manual
def test_the_file_tools_and_a_timeout(server, framework):
    assert json.loads(framework.run("python", "backend.py", "file-tools")) == {
        "second write is refused": True,
        "edits": 1,
        "read": "héllo\nthere",
        "ls": ["/home/user/work/note.txt"],
        "glob": ["note.txt"],
        "grep": [2],
        "timeout": 124,
    }
