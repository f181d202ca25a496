"""A rollback brings back no permission and no credential."""

from tests.harness.work import sh


def test_a_rollback_keeps_the_current_policy_and_credentials(server, world, new_guest):
    guest = new_guest()
    guest.allow("a.test", "b.test")
    credential = server.add_credential("api", "a.test")
    sh(guest.sandbox, "curl -fsS https://a.test/ https://b.test/")
    server.native(guest.id, "checkpoints", expect=201, name="permitted")
    guest.allow("a.test")
    server.api(f"DELETE /credentials/{credential['id']}")

    server.native(guest.id, "rollback", checkpoint="permitted")
    assert sh(guest.sandbox, "curl -fsS https://a.test/; curl -fs https://b.test/ || echo , denied") == "ok, denied"
    assert [bool(request["authorization"]) for request in world.requests] == [True, False, False]
