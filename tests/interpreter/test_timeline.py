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


def test_a_rollback_to_the_checkpoint_before_a_cell_restores_the_variables(interpreter_server):
    sandbox = create()
    sandbox.run_code("rows = [1, 2, 3]")
    interpreter_server.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", auto_checkpoints={"before_commands": True})
    sandbox.run_code("rows.clear()")
    checkpoint_id = interpreter_server.native(sandbox.sandbox_id)["last_checkpoint_id"]
    interpreter_server.native(sandbox.sandbox_id, "rollback", checkpoint=checkpoint_id)
    assert sandbox.run_code("rows").text == "[1, 2, 3]"
    sandbox.kill()
