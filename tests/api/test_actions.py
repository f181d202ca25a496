"""What real clients change on a real server is in the action log, and `hullbox actions` shows and exports it."""

import csv
import json
import signal

from tests.harness.waiting import wait_until


def test_the_command_shows_what_the_sdk_did(server):
    sandbox = server.create(envVars={"TOKEN": "marker-of-a-secret"})
    sandbox.set_timeout(500)
    # A request that asks to change protocol reaches the application by another way.
    upgrade = {"Connection": "upgrade", "Upgrade": "other", "X-Forwarded-For": "198.51.100.1"}
    assert server.request("DELETE", f"/sandboxes/{sandbox.sandbox_id}", headers=upgrade).status_code == 204
    assert sandbox.kill() is False

    of_sandbox = ("actions", "--target", sandbox.sandbox_id, "--since", "1h")
    records = json.loads(server.cli(*of_sandbox, "--json").stdout)
    changes = [record for record in records if record["action"] != "sandbox.connect"]
    assert [(record["action"], record["result"]) for record in changes] == [
        ("sandbox.create", "succeeded"),
        ("sandbox.update", "succeeded"),
        ("sandbox.delete", "succeeded"),
        ("sandbox.delete", "refused"),
    ]
    assert {record["source_address"] for record in records} <= {"127.0.0.1", "::1"}
    assert "marker-of-a-secret" not in repr(records)

    rows = csv.DictReader(server.cli(*of_sandbox, "--export", "csv").stdout.removeprefix("\ufeff").splitlines())
    assert [row["id"] for row in rows] == [record["id"] for record in records]
    _, line = server.cli(*of_sandbox, "--team", "default", "--action", "sandbox.update").stdout.splitlines()
    assert line.endswith("timeout_seconds=500")


def test_an_answered_change_has_its_record_after_a_kill_and_a_trusted_proxy_names_the_source(own_server):
    own_server.start(trusted_proxies="127.0.0.1, ::1", pool_size=0)
    key = own_server.api("POST /keys", headers={"X-Forwarded-For": "198.51.100.1"}, name="ci")
    front_end = own_server.child("front")
    front_end.send_signal(signal.SIGKILL)
    wait_until(lambda: own_server.child("front") not in (None, front_end) and own_server.is_healthy(), "it is back")
    (record,) = own_server.api("GET /actions", params={"target": key["id"]})["actions"]
    assert (record["action"], record["source_address"]) == ("key.create", "198.51.100.1")
    assert own_server.cli("actions", "--team", "deleted-long-ago", "--json").stdout == "[]\n"
