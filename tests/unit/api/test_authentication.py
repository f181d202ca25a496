"""Both APIs check the key first, and show a team only what is its own."""

import asyncio
import re
from unittest import mock

import pytest

from hullbox.e2b.rest.router import rest_router
from tests.harness import contract


def native_routes(*, admin_only=False):
    operations = contract.operations()
    return [f"{method} {path}" for method, path, operation in operations if operation["x-admin"] or not admin_only]


def e2b_routes():
    """List the routes that take an API key, which are all but those with a token or a signed link."""
    routes = [
        f"{method} {route.path_format}"
        for route in rest_router(mock.Mock(), "", None).routes
        for method in route.methods - {"HEAD"}
    ]
    keyless = ("GET /health", "PUT /templates/{id}/files/{hash}")
    return [route for route in routes if route not in keyless and "/volumecontent/" not in route]


def with_ids(route, value="x"):
    return re.sub(r"{\w+}", value, route.replace("{port}", "80"))


async def body_that_must_not_be_read():
    pytest.fail("The body was read")
    yield b""


async def test_no_route_reads_a_query_or_a_body_without_a_valid_key(anonymous, admin):
    revoked = await admin.expect(201, "POST /v1/keys", json={"admin": True})
    await admin.expect(200, f"DELETE /v1/keys/{revoked['id']}")
    for client, cause in ((anonymous, "No API key"), (anonymous.with_key(revoked["key"]), "revoked")):
        for route in [*native_routes(), *e2b_routes()]:
            error = await client.expect(401, with_ids(route) + "?limit=x&a=b", content=body_that_must_not_be_read())
            assert error["code"] == ("unauthenticated" if " /v1/" in route else 401)
            assert cause in error["message"]


async def test_an_admins_route_refuses_another_key_before_it_reads_the_request(other_team):
    routes = native_routes(admin_only=True)
    assert {"POST /v1/keys", "POST /v1/teams", "POST /v1/drain", "POST /v1/credentials/rotate-key"} <= set(routes)
    for route in routes:
        error = await other_team.expect(403, with_ids(route) + "?a=b", content=body_that_must_not_be_read())
        assert error["code"] == "forbidden"


async def test_only_the_native_api_takes_a_key_as_a_bearer_token(anonymous, admin):
    bearer = {"Authorization": f"Bearer {admin.key}"}
    assert (await anonymous.expect(200, "GET /v1/me", headers=bearer))["key"]["hint"] == admin.key[-4:]
    await anonymous.expect(401, "GET /v1/me", headers={"Authorization": f"Basic {admin.key}"})
    await anonymous.expect(401, "GET /sandboxes", headers=bearer)


async def test_only_an_admin_may_act_as_another_team(admin, other_team):
    me = await admin.expect(200, "GET /v1/me", headers={"Hullbox-Team": "other"})
    assert (me["key"]["team"], me["team"]["name"]) == ("default", "other")
    await other_team.expect(403, "GET /v1/sandboxes", headers={"Hullbox-Team": "default"})
    await other_team.expect(403, "GET /volumes", headers={"Hullbox-Team": "default"})
    volume = await admin.expect(201, "POST /volumes", json={"name": "theirs"}, headers={"Hullbox-Team": "other"})
    assert await other_team.expect(200, "GET /volumes") == [{"volumeID": volume["volumeID"], "name": "theirs"}]
    assert await admin.expect(200, "GET /volumes") == []


async def test_another_teams_sandbox_is_not_found_by_any_route(admin, other_team):
    sandbox = await admin.expect(201, "POST /v1/sandboxes")
    valid_bodies = {
        "commands": {"command": "true"},
        "network": {"default": "deny"},
        "{checkpoint}": {"name": "a"},
        "rollback": {"checkpoint": "a"},
        "timeout": {"timeout": 1},
        "connect": {"timeout": 1},
        "paused-retention": {"pausedRetentionSeconds": 3600},
    }
    for route in [*native_routes(), *e2b_routes()]:
        if "/sandboxes/{id}" in route:
            last_segment = route.rpartition("/")[2]
            query = {"path": "a"} if last_segment in ("files", "archive") else {}
            body = valid_bodies.get(last_segment)
            error = await other_team.expect(404, with_ids(route, sandbox["id"]), params=query, json=body)
            assert error["message"] == f"Sandbox {sandbox['id']!r} was not found", route
    assert (await other_team.expect(200, "GET /v1/sandboxes"))["sandboxes"] == []
    assert await other_team.expect(200, "GET /v2/sandboxes") == []
    assert await admin.expect(200, f"GET /v1/sandboxes/{sandbox['id']}") == sandbox


async def test_a_key_stops_working_when_it_expires(admin, clock):
    key = await admin.expect(201, "POST /v1/keys", json={"expires_at": clock.after(60).isoformat()})
    client = admin.with_key(key["key"])
    await clock.advance(59)
    await client.expect(200, "GET /v1/me")
    await clock.advance(1)
    assert "has expired" in (await client.expect(401, "GET /v1/me"))["message"]


async def test_an_event_stream_ends_when_its_key_is_revoked(admin, clock):
    key = await admin.expect(201, "POST /v1/keys")
    stream = asyncio.create_task(admin.with_key(key["key"]).request("GET /v1/events"))
    await clock.settle()
    await admin.expect(201, "POST /v1/sandboxes")
    await clock.advance(1)
    await admin.expect(200, f"DELETE /v1/keys/{key['id']}")

    reply = await stream
    assert reply.text.startswith("id: 0\n\n")
    assert re.findall(r"^event: (\w+)$", reply.text, re.MULTILINE) == ["created", "interrupted"]
    assert '"code":"unauthenticated"' in reply.text


async def test_envd_takes_only_the_sandboxes_own_token(admin, anonymous):
    body = {"templateID": "base", "envVars": {"A": "1"}}
    sandbox = await admin.expect(201, "POST /sandboxes", json=body)
    neighbour = await admin.expect(201, "POST /sandboxes", json=body)
    routing = {"E2b-Sandbox-Id": sandbox["sandboxID"]}
    own_token = routing | {"X-Access-Token": sandbox["envdAccessToken"]}

    assert (await anonymous.expect(200, "GET /envs", headers=own_token))["A"] == "1"
    await admin.expect(401, "GET /envs", headers=routing)
    await anonymous.expect(401, "GET /envs", headers=routing | {"X-Access-Token": neighbour["envdAccessToken"]})
    await admin.expect(204, f"DELETE /sandboxes/{sandbox['sandboxID']}")
    assert (await anonymous.expect(502, "GET /envs", headers=own_token))["message"] == "The sandbox was not found"
