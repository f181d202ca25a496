"""`run_code` works in a team whose ports are private by default, and nobody else reaches the interpreter."""

import pytest

from tests.harness.teams import key_of_another_team
from tests.interpreter.cells import create

pytestmark = pytest.mark.timeout(2400)


def test_only_the_sdk_that_made_the_sandbox_runs_code_in_it(interpreter_server):
    key = key_of_another_team(interpreter_server, "private")
    interpreter_server.api("PATCH /teams/private", private_ports=True)
    sandbox = create(api_key=key)
    try:
        assert sandbox.run_code("6 * 7").text == "42"
        port = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "49999"}
        assert (
            interpreter_server.request("POST", "/execute", key=None, headers=port, json={"code": "1"}).status_code
            == 403
        )
    finally:
        sandbox.kill()
