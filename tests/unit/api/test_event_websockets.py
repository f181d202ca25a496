"""Streams of events as WebSockets, which are opened as a browser opens them."""

import pytest

from tests.harness.websocket_client import HandshakeRefusedError, websockets_of


async def test_events_arrive_as_json_and_resume_after_an_id(admin):
    async with websockets_of(admin.app) as connect:
        stream = await connect("/v1/events", admin.key)
        assert await stream.receive() == {"id": "0", "event": "position", "data": None}
        sandbox = await admin.expect(201, "POST /v1/sandboxes")
        created = await stream.receive()
        assert (created["event"], created["data"]["sandbox_id"]) == ("created", sandbox["id"])
        stream.reset()

        await admin.expect(204, f"DELETE /v1/sandboxes/{sandbox['id']}")
        stream = await connect(f"/v1/events?after={created['id']}", admin.key)
        assert (await stream.receive(skip=["position"]))["event"] == "deleted"


async def test_a_quiet_stream_sends_pings_that_a_script_can_see(admin, clock):
    async with websockets_of(admin.app) as connect:
        stream = await connect("/v1/events", admin.key)
        await stream.receive()
        await clock.advance(5)
        assert await stream.receive(skip=[]) == {"id": None, "event": "ping", "data": None}


async def test_a_revoked_key_gets_no_further_event(admin):
    key = await admin.expect(201, "POST /v1/keys", json={"name": "brief"})
    async with websockets_of(admin.app) as connect:
        stream = await connect("/v1/events", key["key"])
        await stream.receive()
        await admin.expect(200, f"DELETE /v1/keys/{key['id']}")
        await admin.expect(201, "POST /v1/sandboxes")
        last = await stream.receive()
        assert (last["event"], last["data"]["code"]) == ("interrupted", "unauthenticated")
        assert (await stream.receive()).code == 1000


@pytest.mark.parametrize("name", ["0", "a_b-c", "z" * 32])
async def test_an_admin_names_a_team_as_a_subprotocol(admin, name):
    await admin.expect(201, "POST /v1/teams", json={"name": name})
    await admin.expect(201, "POST /v1/sandboxes")
    theirs = await admin.expect(201, "POST /v1/sandboxes", headers={"Hullbox-Team": name})
    async with websockets_of(admin.app) as connect:
        stream = await connect("/v1/events?after=0", admin.key, team=name)
        assert (await stream.receive(skip=["position"]))["data"]["sandbox_id"] == theirs["id"]


async def test_the_action_log_has_the_team_of_a_subprotocol(admin, other_team):
    await admin.expect(201, "POST /v1/sandboxes", headers={"Sec-WebSocket-Protocol": "a, hullbox.team.other"})
    (record,) = (await admin.expect(200, "GET /v1/actions?action=sandbox.create"))["actions"]
    assert record["team"] == "other"


async def test_a_handshake_is_refused_as_any_request_is(admin, other_team):
    async with websockets_of(admin.app) as connect:
        for status, path, key, team in [
            (401, "/v1/events", "wrong", None),
            (403, "/v1/events", other_team.key, "default"),
            (404, "/v1/events", admin.key, "missing"),
            (400, "/v1/events?after=x", admin.key, None),
            (404, "/v1/sandboxes/missing/commands/1/events", admin.key, None),
        ]:
            with pytest.raises(HandshakeRefusedError, match=str(status)):
                await connect(path, key, team)
