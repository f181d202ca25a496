"""No list, name, snapshot, volume or repeated request leads a limited key to what is outside its limits."""

import asyncio
import re

from hullbox.domain.network.egress import NetworkPolicy
from tests.harness.in_memory.installation import TEAM

SANDBOX_ID = r"\bi[a-z0-9]{20}\b"


async def ids_in(client, route):
    reply = await client.request(route)
    assert reply.status_code == 200, reply.text
    return set(re.findall(SANDBOX_ID, reply.text))


async def test_lists_and_streams_have_only_the_sandboxes_that_meet_both_limits(installation, admin, new_key, clock):
    foreign_base = await installation.create()
    app_id = (await installation.snapshot(foreign_base, "app")).template.id
    await installation.snapshot(foreign_base, "unlisted")
    foreign_app = await installation.create("app")
    client = await new_key()
    own_base = (await client.expect(201, "POST /v1/sandboxes"))["id"]
    own_app = (await client.expect(201, "POST /sandboxes", json={"templateID": "app", "timeout": 999}))["sandboxID"]
    everything = {foreign_base.id, foreign_app.id, own_base, own_app}
    for sandbox_id in everything:
        await installation.engine.sandboxes.set_network(TEAM, sandbox_id, lambda _: NetworkPolicy(internet=False))

    for limits, expected in (
        ({"own_sandboxes": True}, {own_base, own_app}),
        ({"templates": ["app"]}, {own_app}),
        ({"own_sandboxes": False}, {own_app, foreign_app.id}),
    ):
        await admin.expect(200, f"PATCH /v1/keys/{client.id}", json=limits)
        for path in ("/v1/sandboxes", "/sandboxes", "/v2/sandboxes", "/v1/audit", "/events/sandboxes?limit=100"):
            assert await ids_in(client, f"GET {path}") == expected, path
        assert (await client.request("GET /v2/sandboxes")).headers["x-total-running"] == str(len(expected))
        stream = asyncio.create_task(ids_in(client, "GET /v1/events?after=0"))
        await clock.settle()
        await admin.expect(200, f"PATCH /v1/keys/{client.id}", json={"role": "viewer"})
        assert await stream == expected
        # The in-memory guests have samples only for a viewer, who reads them through the worker.
        assert await ids_in(client, f"GET /sandboxes/metrics?sandbox_ids={','.join(everything)}") == expected
        await admin.expect(200, f"PATCH /v1/keys/{client.id}", json={"role": "member"})

    page = await client.expect(200, "GET /v1/templates")
    assert (page["built_in"], [template["id"] for template in page["templates"]]) == ([], [app_id])
    assert await client.expect(200, "GET /default-templates") == []
    await client.expect(200, "GET /templates/aliases/default/app:default")


async def test_a_create_starts_only_from_what_the_key_may_see(installation, admin, new_key):
    await installation.snapshot(await installation.create(), "app")
    await admin.expect(201, "POST /volumes", json={"name": "data"})
    own, of_app = await new_key(own_sandboxes=True), await new_key(own_sandboxes=True, templates=["app"])
    for client, body, cause in (
        (of_app, {"template": "base"}, "not among them"),
        (own, {"template": "app"}, "a snapshot of another one"),
        (own, {"volumes": {"/data": "data"}}, "may not mount volumes"),
    ):
        assert cause in (await client.expect(403, "POST /v1/sandboxes", json=body))["message"]
    await of_app.expect(403, "POST /sandboxes", json={"templateID": "base"})
    await of_app.expect(201, "POST /v1/sandboxes", json={"template": "app:default"})


async def test_a_name_gives_neither_another_keys_sandbox_nor_its_id(installation, new_key):
    foreign = await installation.create(name="taken")
    client = await new_key(own_sandboxes=True)
    own = await client.expect(201, "POST /v1/sandboxes", json={"name": "mine"})
    assert await client.expect(200, "POST /v1/sandboxes", json={"name": "mine", "if_exists": "reuse"}) == own
    for status, route, body in (
        (409, "POST /v1/sandboxes", {"name": "taken", "if_exists": "reuse"}),
        (409, "PATCH /v1/sandboxes/mine", {"name": "taken"}),
        (404, "GET /v1/sandboxes/taken", None),
        (404, "GET /v1/audit?sandbox_id=taken", None),
        (404, "GET /v1/audit/suggestion?sandbox_id=taken", None),
    ):
        assert foreign.id not in (await client.expect(status, route, json=body))["message"]
    await client.expect(204, "DELETE /v1/sandboxes/mine")
    await client.expect(200, "GET /v1/sandboxes/mine/timeline")


async def test_an_idempotency_key_repeats_only_the_limited_keys_own_reply(admin, new_key):
    client = await new_key(templates=["base"])
    repeatable = {"Idempotency-Key": "same"}
    create = {"route": "POST /sandboxes", "json": {"templateID": "base"}, "headers": repeatable}
    source = await admin.expect(201, **create)
    fork = {"route": f"POST /sandboxes/{source['sandboxID']}/fork", "json": {}, "headers": repeatable}
    for request in (create, fork):
        theirs, first, second = [await caller.expect(201, **request) for caller in (admin, client, client)]
        assert theirs != first == second
    await admin.expect(201, f"POST /v1/sandboxes/{source['sandboxID']}/snapshots", json={"name": "app"})
    await admin.expect(200, f"PATCH /v1/keys/{client.id}", json={"templates": ["app"]})
    await client.expect(403, **create)
    await client.expect(404, **fork)


async def test_every_sandbox_and_build_names_the_key_that_made_it(installation, new_key):
    creator, forker = await new_key(), await new_key()
    native = (await creator.expect(201, "POST /v1/sandboxes"))["id"]
    await creator.expect(201, "POST /sandboxes", json={"templateID": "base"})
    for prefix in ("/v1", ""):
        await forker.expect(201, f"POST {prefix}/sandboxes/{native}/fork", json={})
        await forker.expect(201, f"POST {prefix}/sandboxes/{native}/snapshots", json={})
    await creator.expect(202, "POST /v3/templates", json={"name": "app"})
    count = "SELECT key_id, count(*) FROM {} GROUP BY key_id"
    assert dict(installation.query(count.format("sandboxes"))) == {creator.id: 2, forker.id: 2}
    assert dict(installation.query(count.format("builds"))) == {creator.id: 1, forker.id: 2}
