"""Walks every route with every kind of key. What is expected is stated here, apart from the server's table."""

import re

import pytest

from hullbox.e2b.app import E2bApp
from hullbox.web.rights.kinds import PUBLIC, TOKEN, KeyRight
from hullbox.web.rights.table import RIGHTS
from tests.harness.in_memory.installation import TEAM
from tests.harness.routes import all_routes

FOR_ADMINS = re.compile(
    r"\w+ /v1/(teams|keys|actions|backups|workers|drain|storage|identity|credentials/rotate-key)"
    r"|(?!GET)\w+ /v1/(services|pools)"
)
# These would wake a sandbox, show what is in it, or give out a secret.
READS_FOR_MEMBERS = re.compile(r"GET .*/(commands|entries|files|archive|changes|ports|tunnel|ssh|deliveries)\b")
SHARED_BY_THE_TEAM = re.compile(
    r"\w+ (/v1)?/(credentials|secrets|volumes|uploads|pools|teams|usage|activity|events/webhooks)"
    r"|.*/snapshots$|(?!GET)\w+ .*/templates|GET /templates/{id}/files"
)
KEY_ROUTES = [route for route in all_routes() if isinstance(RIGHTS.get(route), KeyRight)]


def with_ids(route, sandbox_id="x", template="x"):
    route = route.replace("/sandboxes/{id}", f"/sandboxes/{sandbox_id}").replace("{port}", "80")
    route = re.sub(r"(/templates(?:/aliases)?)/{\w+}", rf"\1/{template}", route)
    return re.sub(r"{\w+}", "x", route.replace("/teams/{team}/metrics", f"/teams/{TEAM}/metrics"))


async def send(client, route, **ids):
    """Send a request that a key with the right gets a quick answer to, and that changes nothing."""
    method, path = with_ids(route, **ids).split()
    # The native API refuses the unknown parameter, and E2B's routes the body, but only after the key's rights.
    return await client.http.request(method, f"{path}?unknown=1", headers={"X-API-Key": client.key}, content=b"[")


async def refused_routes(client, **ids):
    return {route for route in KEY_ROUTES if (await send(client, route, **ids)).status_code == 403}


def matching(*patterns):
    return {route for route in KEY_ROUTES if any(pattern.match(route) for pattern in patterns)}


def test_every_route_has_an_entry_in_the_table_and_every_entry_a_route():
    assert sorted(RIGHTS) == all_routes()
    assert [route for route, right in RIGHTS.items() if right == PUBLIC] == ["GET /v1/openapi.json", "GET /health"]


async def test_each_role_is_refused_exactly_what_is_above_it(admin, new_key):
    assert await refused_routes(admin) == set()
    assert await refused_routes(await new_key(role="member")) == matching(FOR_ADMINS)
    changes = re.compile("(?!GET)")
    assert await refused_routes(await new_key(role="viewer")) == matching(FOR_ADMINS, READS_FOR_MEMBERS, changes)


@pytest.mark.parametrize("limit", [{"own_sandboxes": True}, {"templates": ["base"]}], ids=["own", "templates"])
async def test_a_limited_key_reaches_its_sandboxes_and_nothing_else_of_the_team(installation, new_key, limit):
    await installation.snapshot(await installation.create(), "app")
    foreign = await installation.create("app")
    client = await new_key(**limit)
    own = await client.expect(201, "POST /v1/sandboxes")
    forbidden = matching(FOR_ADMINS, SHARED_BY_THE_TEAM)
    # The delete comes last, so that the other routes still find the sandbox.
    for route in sorted(KEY_ROUTES, key=lambda route: route == "DELETE /sandboxes/{id}"):
        reply = await send(client, route, sandbox_id=foreign.id, template="app")
        if route in forbidden:
            assert reply.status_code == 403, route
        elif "/sandboxes/{id}" in route:
            assert (reply.status_code, reply.json()["message"]) == (404, f"Sandbox {foreign.id!r} was not found"), route
            assert (await send(client, route, sandbox_id=own["id"])).status_code not in (403, 404), route
        elif "templates" in limit and "/templates/" in route:
            assert (reply.status_code, "limited to" in reply.text) == (404, True), route
        else:
            assert (reply.status_code != 403, foreign.id in reply.text) == (True, False), route
    assert await installation.get(foreign) == foreign


async def test_another_teams_key_finds_nothing_by_any_route(installation, other_team):
    sandbox = await installation.create()
    template_id = (await installation.snapshot(sandbox, "app")).template.id
    for route in KEY_ROUTES:
        if route in ("GET /v1/events", "POST /v1/sandboxes"):
            continue  # The first never ends, and the second would make a sandbox of its own.
        request = with_ids(route, sandbox.id, template_id)
        needs_path = route.endswith(("/files", "/archive"))
        reply = await other_team.request(request, params={"path": "a"} if needs_path else None)
        if FOR_ADMINS.match(route) or "/teams/" in route:
            assert reply.status_code == 403, route
        elif "{" in route:
            # `test_authentication` sends the bodies that these lack.
            may_lack_input = not route.startswith(("GET", "DELETE")) or route.endswith(("/exists", "{sha256}"))
            assert reply.status_code in ((400, 404) if may_lack_input else (404,)), route
        else:
            assert not re.search(f"{sandbox.id}|{template_id}", reply.text), route
    assert await installation.get(sandbox) == sandbox


async def test_not_even_an_admins_key_opens_a_route_that_takes_a_token(installation, admin):
    sandbox = await installation.create()
    volume = await admin.expect(201, "POST /volumes", json={"name": "data"})
    headers = {"E2b-Sandbox-Id": sandbox.id, "X-Access-Token": admin.key, "Authorization": f"Bearer {admin.key}"}
    for route in [route for route, right in RIGHTS.items() if right == TOKEN]:
        request = with_ids(route.replace("content/{id}", f"content/{volume['volumeID']}")).replace(
            "/x/files/x", "/x/files/" + "a" * 64
        )
        await admin.expect(403 if "/templates/" in route else 401, request, headers=headers, params={"path": "/a"})


async def test_a_route_without_an_entry_is_refused_to_everyone(installation, admin, monkeypatch):
    sandbox = await installation.create()
    routes = ("GET /v1/me", "GET /v2/sandboxes", "GET /volumecontent/{id}/dir", "GET /envs")
    for route in routes:
        monkeypatch.delitem(RIGHTS, route)
    others = {"v1": admin.app._app._others["v1"]}
    monkeypatch.setattr(admin.app, "_app", E2bApp(installation.engine, "hullbox.test", None, others))
    for route in routes:
        error = await admin.expect(403, with_ids(route), headers={"X-Access-Token": sandbox.access_token})
        assert "no entry" in error["message"]
