"""Keys get roles and limits, and a change to those takes effect at once."""

import asyncio
import re

from hullbox.domain.keys import hash_api_key, new_api_key


async def test_the_field_admin_and_the_role_agree(admin):
    for fields, role in (({}, "member"), ({"admin": True}, "admin"), ({"role": "viewer", "admin": False}, "viewer")):
        key = await admin.expect(201, "POST /v1/keys", json=fields)
        assert (key["role"], key["admin"], key["templates"], key["own_sandboxes"]) == (
            role,
            role == "admin",
            None,
            False,
        )
    for fields, cause in (
        ({"admin": True, "role": "viewer"}, "contradicts"),
        ({"admin": False, "role": "admin"}, "contradicts"),
        ({"role": "owner"}, "role"),
        ({"admin": True, "own_sandboxes": True}, "cannot be limited"),
        ({"templates": []}, "templates"),
        ({"templates": ["missing"]}, "templates: Template 'missing' was not found"),
        ({"templates": ["base:v1"]}, "without a tag"),
    ):
        assert cause in (await admin.expect(400, "POST /v1/keys", json=fields))["message"]


async def test_the_last_admin_key_and_the_first_key_keep_their_role(installation, admin):
    own_id = (await admin.expect(200, "GET /v1/me"))["key"]["id"]
    assert "last admin key" in (await admin.expect(409, f"PATCH /v1/keys/{own_id}", json={"role": "member"}))["message"]
    await installation.engine.teams.accept_first_key(hash_api_key(new_api_key()), "hint")
    assert "Revoke it instead" in (await admin.expect(409, "PATCH /v1/keys/first", json={"role": "viewer"}))["message"]
    await admin.expect(200, f"PATCH /v1/keys/{own_id}", json={"role": "member"})
    await admin.expect(403, "GET /v1/keys")


async def test_a_change_keeps_what_it_does_not_name_and_hides_a_restricted_key_from_earlier_releases(
    installation, admin, new_key
):
    client = await new_key()
    for changes, expected in (
        ({"role": "viewer"}, ("viewer", None, False)),
        ({"templates": ["base", "BASE"], "role": "member"}, ("member", ["base"], False)),
        ({"own_sandboxes": True}, ("member", ["base"], True)),
        ({"name": "ci"}, ("member", ["base"], True)),
        ({"templates": None}, ("member", None, True)),
        ({"own_sandboxes": False}, ("member", None, False)),
    ):
        await admin.expect(200, f"PATCH /v1/keys/{client.id}", json=changes)
        key = (await client.expect(200, "GET /v1/me"))["key"]
        assert (key["role"], key["templates"], key["own_sandboxes"]) == expected
        # This is how a release without roles looks a key up.
        found = installation.query("SELECT id FROM api_keys WHERE key_hash = ?", hash_api_key(client.key))
        assert bool(found) == (expected == ("member", None, False))


async def test_a_stream_outlasts_a_promotion_and_ends_when_its_key_loses_a_right(admin, new_key, clock):
    for loss in ({"role": "viewer"}, {"role": "member", "own_sandboxes": True}):
        client = await new_key()
        stream = asyncio.create_task(client.request("GET /v1/events"))
        await clock.settle()
        for changes in ({"role": "admin"}, loss):
            await admin.expect(200, f"PATCH /v1/keys/{client.id}", json=changes)
            await admin.expect(201, "POST /v1/sandboxes")
            await clock.advance(1)
        reply = await stream
        assert re.findall(r"^event: (\w+)$", reply.text, re.MULTILINE) == ["created", "interrupted"]
        assert '"code":"forbidden"' in reply.text


async def test_a_teams_default_makes_ports_private_in_both_apis(admin, anonymous):
    before = await admin.expect(201, "POST /v1/sandboxes")
    await admin.expect(200, "PATCH /v1/teams/default", json={"private_ports": True})
    assert (await admin.expect(200, "PATCH /v1/teams/default", json={"quota": {"volumes": 1}}))["private_ports"]
    assert await admin.expect(200, f"GET /v1/sandboxes/{before['id']}") == before

    for body, is_private in (({}, True), ({"private_ports": False}, False)):
        sandbox = await admin.expect(201, "POST /v1/sandboxes", json=body)
        assert (sandbox["private_ports"], bool(sandbox["ports_token"])) == (is_private, is_private)
    for network, is_private in (
        ({"allowPublicTraffic": True}, False),
        # The Python SDK sends this when its user has given only `deny_out`.
        ({"allowPublicTraffic": True, "denyOut": ["0.0.0.0/0"]}, True),
        (None, True),
    ):
        sandbox = await admin.expect(201, "POST /sandboxes", json={"templateID": "base", "network": network})
        assert ("trafficAccessToken" in sandbox) == is_private
    await anonymous.expect(403, "GET /", headers={"E2b-Sandbox-Id": sandbox["sandboxID"], "E2b-Sandbox-Port": "49999"})

    assert not (await admin.expect(201, "POST /v1/sandboxes", headers={"Hullbox-Team": "other"}))["private_ports"]
    assert (await admin.expect(201, "POST /v1/teams", json={"name": "new", "private_ports": True}))["private_ports"]
