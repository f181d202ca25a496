"""A sandbox's timeline has the gateway's decisions."""

from tests.harness.waiting import wait_until


def test_decisions_and_the_use_of_a_credential_are_in_the_timeline(server, new_guest):
    guest = new_guest()
    guest.allow("a.test")
    server.add_credential("key", "a.test", sandbox_id=guest.id)
    guest.https("a.test", "/v1/chat?token=hidden")
    guest.resolve("b.test")
    wait_until(lambda: guest.audit(kind="outcome"), "the request has ended")
    server.request("DELETE", f"/v1/sandboxes/{guest.id}")
    entries = server.api(f"GET /sandboxes/{guest.id}/timeline", params={"kind": "egress,credential"})["entries"]
    (outcome,) = (entry for entry in entries if entry["action"] == "complete")
    entries.remove(outcome)
    assert (outcome["fields"]["attempt_id"], outcome["fields"]["status"]) == (entries[1]["fields"]["attempt_id"], 200)
    assert [(entry["kind"], entry["action"], entry["fields"]["host"]) for entry in entries] == [
        ("egress", "allow", "a.test"),
        ("credential", "inject", "a.test"),
        ("egress", "deny", "b.test"),
    ]
    assert (entries[1]["fields"]["credential"], "/v1/chat" in str([*entries, outcome])) == ("key", False)
