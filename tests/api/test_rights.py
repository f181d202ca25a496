"""Roles, limits and private ports, with real guests, E2B's SDK and the command line."""

import pytest
from e2b import Sandbox, SandboxException

from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh

SECRET = "marker-of-a-secret"


def test_the_sdk_works_with_a_limited_key_and_private_ports_and_a_viewer_watches(server):
    key = key_of_another_team(server, "private", own_sandboxes=True, templates=["base"])
    viewer = key_of_another_team(server, "private", role="viewer")
    server.api("PATCH /teams/private", private_ports=True)
    # With any network option, this SDK also asks for public ports.
    sandbox = Sandbox.create(api_key=key, envs={"TOKEN": SECRET}, network={"deny_out": ["0.0.0.0/0"]})
    sandbox.files.write("note", "kept")
    assert sh(sandbox, f"cat note; echo $TOKEN {SECRET}") == f"kept{SECRET} {SECRET}"
    port = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    assert server.request("GET", "/", key=None, headers=port).status_code == 403

    assert Sandbox.get_info(sandbox.sandbox_id, api_key=viewer).sandbox_id == sandbox.sandbox_id
    with pytest.raises(SandboxException, match="403"):
        Sandbox.connect(sandbox.sandbox_id, api_key=viewer)
    path = f"/sandboxes/{sandbox.sandbox_id}"
    assert server.api(f"GET {path}/metrics", key=viewer)["samples"]
    seen = str([server.api(f"GET {path}{part}", key=viewer) for part in ("", "/logs", "/timeline")])
    assert ("Process ended" in seen, "cat note" in seen) == (True, False)
    assert [text for text in (SECRET, sandbox.traffic_access_token, sandbox._envd_access_token) if text in seen] == []
    sandbox.kill()
    server.api("DELETE /teams/private")


def test_a_sandbox_becomes_idle_while_a_viewer_keeps_reading_it(server):
    viewer = server.api("POST /keys", role="viewer")["key"]
    path = f"/sandboxes/{server.api('POST /sandboxes', idle_suspend_seconds=15)['id']}"
    server.api(f"POST {path}/commands", command="sleep 999")
    newest_samples = set()

    def read_and_see_it_suspended():
        samples = server.api(f"GET {path}/metrics", key=viewer)["samples"]
        newest_samples.update(sample["at"] for sample in samples[-1:])
        for part in ("logs", "timeline"):
            server.api(f"GET {path}/{part}", key=viewer)
        return server.api(f"GET {path}", key=viewer)["cause"] == "idle"

    wait_until(read_and_see_it_suspended, "the sandbox is suspended for being idle")
    assert len(newest_samples) > 1


def test_a_key_becomes_a_viewer_from_the_command_line(server, sandbox):
    key = server.cli("keys", "create", "watcher", "--own-sandboxes", "--template", "base").stdout.strip()
    key_id = server.api("GET /me", key=key)["key"]["id"]
    assert "own sandboxes, base" in server.cli("keys", "list").stdout
    assert "viewer" in server.cli("keys", "set", key_id, "--role=viewer", "--all-sandboxes", "--all-templates").stdout
    assert "member's key" in server.cli("rm", sandbox.sandbox_id, key=key, status=1).stderr
