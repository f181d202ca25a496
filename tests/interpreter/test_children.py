"""The programs inside the JavaScript and bash kernels, run on the host as the kernels run them."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import hullbox.interpreter
from tests.harness.waiting import wait_until

DIRECTORY = Path(hullbox.interpreter.__file__).parent


@contextmanager
def child(command, folder, request):
    """Gives a function that runs a cell, and interrupts it at its first line of output if asked to."""
    (theirs_in, requests), (replies, theirs_out) = os.pipe(), os.pipe()
    ends = (theirs_in, theirs_out)
    options = {"pass_fds": ends, "start_new_session": True, "cwd": folder}
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen([*command, *map(str, ends)], stdout=output, **options) as process,
        open(replies) as answers,
    ):
        os.close(theirs_in)
        os.close(theirs_out)

        def run(code, interrupt=False):
            (folder / "request").write_text(request(code))
            before = output.tell()
            os.write(requests, bytes(folder / "request") + b"\n")
            if interrupt:
                wait_until(lambda: output.tell() > before, "the cell prints")
                os.killpg(process.pid, signal.SIGINT)
            return json.loads(answers.readline())

        try:
            yield run
        finally:
            os.close(requests)
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def js(tmp_path):
    def request(code):
        return json.dumps({"code": code, "sandboxEnv": {}, "env": {}})

    with child(["node", DIRECTORY / "javascript.js"], tmp_path, request) as run:
        yield run


@pytest.fixture
def bash(tmp_path):
    with child(["bash", "-c", (DIRECTORY / "shell.bash").read_text(), "bash"], tmp_path, str) as run:
        yield run


def shown(reply):
    return reply["result"]["text/plain"]


def test_javascript_keeps_its_variables_through_interrupts(js):
    js("var kept = 7")
    for endless in ("console.log(1); for (;;);", "await 1; console.log(1); await new Promise(() => {})") * 2:
        assert "interrupted" in js(endless, interrupt=True)["error"]["evalue"]
        assert shown(js("kept")) == "7"


def test_javascript_still_prints_after_an_interrupt_in_the_middle_of_printing(js):
    for _ in range(20):
        assert "interrupted" in js("for (;;) console.log(1)", interrupt=True)["error"]["evalue"]


def test_only_real_import_statements_are_rewritten(js):
    code = "import 'node:fs'\nconst text = `\nimport x from 'y'`\nimport os, { EOL as end } from 'node:os'\n"
    assert shown(js(code + "[text, os.platform(), end].join()")) == '''"\\nimport x from 'y',linux,\\n"'''


def test_an_error_fails_only_the_cell_that_it_comes_from(js):
    js("var late = setInterval(() => { if (globalThis.go) { clearInterval(late); go(); throw Error('old') } })")
    assert shown(js("await new Promise((resolve) => { globalThis.go = resolve }); 5")) == "5"
    assert js("await new Promise(() => setTimeout(() => { throw Error('own') }))")["error"]["evalue"] == "own"
    assert js("await 1; null.field")["error"]["ename"] == js("null.field")["error"]["ename"] == "TypeError"
    assert js("if (")["error"]["ename"] == "SyntaxError"


@pytest.mark.parametrize("endless", ["sh -c 'echo; exec sleep 999'", "echo; while :; do :; done"])
def test_nothing_of_a_bash_cell_runs_after_an_interrupt(bash, tmp_path, endless):
    for _ in range(2):
        cell = f"kept=7; f() {{ {endless}; touch inner; }}; for _ in 1 2; do f; touch outer; done; touch last"
        assert bash(cell, interrupt=True) == {"status": 130}
        assert bash('g() { return "$kept"; }; g') == {"status": 7}
    assert os.listdir(tmp_path) == ["request"]


def test_set_e_ends_the_cell_and_not_the_shell(bash, tmp_path):
    assert bash("kept=7; set -euo pipefail; false || true; f() { (exit 3; :); touch inner; }; f; touch last") == {
        "status": 3
    }
    assert bash("set -e; (false; touch inner); touch last") == {"status": 1}
    assert bash("set -e; [ a = b ] && touch never") == {"status": 1}
    assert bash("set -e") == {"status": 0}
    assert bash("false; (exit $kept)") == {"status": 7}
    assert os.listdir(tmp_path) == ["request"]
