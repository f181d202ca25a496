"""The cells that E2B's SDK runs are in the sandbox's timeline."""

import pytest

from tests.interpreter.cells import create

pytestmark = pytest.mark.timeout(2400)


def test_a_cell_is_recorded_with_its_output_and_its_error(interpreter_server):
    sandbox = create()
    code = "import os; print(os.environ['KEY']); 6 * 7"
    sandbox.run_code(code, envs={"KEY": "of-the-cell"})
    sandbox.run_code("1 / 0")
    sandbox.kill()
    entries = interpreter_server.api(f"GET /sandboxes/{sandbox.sandbox_id}/timeline", params={"kind": "cell"})[
        "entries"
    ]
    assert [entry["action"] for entry in entries] == ["started", "ended"] * 2
    printed, failed = (entry["fields"] for entry in entries[1::2])
    assert (printed["code"], printed["stdout"]["start"], printed["results"]["start"]) == (
        code,
        "[masked:KEY]\n",
        "42\n",
    )
    assert (printed["error"], failed["error"]) == (None, "ZeroDivisionError")
