"""The routes for checkpoints, rollback and `inherit_network`."""

from contextlib import nullcontext
from unittest import mock
from urllib.parse import quote

import pytest

from hullbox.agent_client import ports

RULES = {"default": "deny", "allow": ["a.test"], "deny": ["b.a.test"], "tls_passthrough": ["c.test"]}


async def create(client, **body):
    return f"/v1/sandboxes/{(await client.expect(201, 'POST /v1/sandboxes', json=body))['id']}"


async def test_a_checkpoint_is_named_listed_rolled_back_to_and_deleted(admin):
    path = await create(admin, metadata={"task": "demo"}, private_ports=True, timeout_seconds=600)
    first = await admin.expect(201, f"POST {path}/checkpoints")
    before = await admin.expect(200, f"GET {path}")
    second = await admin.expect(201, f"POST {path}/checkpoints", json={"name": "second"})
    assert (second["parent_id"], second["trigger"], second["memory"]) == (first["id"], "request", True)

    first = await admin.expect(200, f"PATCH {path}/checkpoints/{first['id']}", json={"name": "first"})
    assert await admin.expect(200, f"GET {path}/checkpoints/first") == first
    assert await admin.expect(200, f"POST {path}/rollback", json={"checkpoint": "first"}) == before
    assert await admin.expect(200, f"GET {path}/checkpoints") == {"checkpoints": [first, second]}
    assert (await admin.expect(200, "GET /v1/me"))["team"]["usage"]["checkpoints"] == 2

    await admin.expect(409, f"POST {path}/checkpoints", json={"name": "first"})
    await admin.expect(409, f"PATCH {path}/checkpoints/second", json={"name": "first"})
    await admin.expect(204, f"DELETE {path}/checkpoints/first")
    assert await admin.expect(200, f"GET {path}/checkpoints") == {"checkpoints": [second | {"parent_id": None}]}


async def test_an_unknown_or_another_sandboxs_checkpoint_is_not_found(admin, other_team):
    own, other = await create(admin), await create(admin)
    foreign = (await admin.expect(201, f"POST {other}/checkpoints", json={"name": "theirs"}))["id"]
    attempts = [(admin, own, reference) for reference in (foreign, "theirs", "none", "a\0b", "é" * 1000)]
    for client, path, reference in [*attempts, (other_team, other, foreign)]:
        await client.expect(404, f"POST {path}/rollback", json={"checkpoint": reference})
        await client.expect(404, f"POST {path}/fork", json={"checkpoint": reference})
        await client.expect(404, f"PATCH {path}/checkpoints/{quote(reference)}", json={"name": "mine"})
        for method in ("GET", "DELETE"):
            await client.expect(404, f"{method} {path}/checkpoints/{quote(reference)}")
    for method in ("GET", "POST"):
        await other_team.expect(404, f"{method} {other}/checkpoints")


@pytest.mark.parametrize("name", ["", "a b", "a/b", "..", "-a", "a\n", "a" * 65, "c1" + "a" * 14])
async def test_a_bad_name_is_refused(admin, name):
    error = await admin.expect(400, f"POST {await create(admin)}/checkpoints", json={"name": name})
    assert error["message"].startswith("A checkpoint's name")


async def test_a_checkpoint_past_the_quota_or_on_a_full_disk_is_429(admin, worker):
    path = await create(admin)
    worker.is_disk_full = True
    assert (await admin.expect(429, f"POST {path}/checkpoints"))["code"] == "no_capacity"
    worker.is_disk_full = False
    await admin.expect(200, "PATCH /v1/teams/default", json={"quota": {"checkpoints": 0}})
    assert (await admin.expect(429, f"POST {path}/checkpoints"))["code"] == "over_quota"

    await admin.expect(200, f"PATCH {path}", json={"auto_checkpoints": {"before_commands": True}})
    assert (await admin.expect(429, f"POST {path}/commands", json={"command": "rm -r *"}))["code"] == "over_quota"


@pytest.mark.parametrize("is_listening", [False, True])
async def test_a_visitor_causes_a_checkpoint_only_where_an_interpreter_listens(admin, anonymous, is_listening):
    path = await create(admin, auto_checkpoints={"before_commands": True})
    headers = {"E2b-Sandbox-Id": path.rpartition("/")[2], "E2b-Sandbox-Port": "49999"}
    connections = [nullcontext()] * is_listening + [ports.PortClosedError("Nothing listens")]
    with mock.patch.object(ports, "connect", side_effect=connections):
        assert (await anonymous.http.post("/execute", headers=headers)).status_code == 502
    assert len((await admin.expect(200, f"GET {path}/checkpoints"))["checkpoints"]) == is_listening


async def test_automatic_checkpoints_are_set_and_turned_off(admin):
    setting = {"before_commands": True, "interval_seconds": 60, "keep": 3}
    path = await create(admin, auto_checkpoints=setting)
    for bad in ({"keep": 0}, {"keep": 101}, {"interval_seconds": 0}, {"interval_seconds": 10**30}):
        await admin.expect(400, f"PATCH {path}", json={"auto_checkpoints": bad})
        await admin.expect(400, "POST /v1/sandboxes", json={"auto_checkpoints": bad})
    assert (await admin.expect(200, f"PATCH {path}", json={"timeout_seconds": 60}))["auto_checkpoints"] == setting
    turned_off = await admin.expect(200, f"PATCH {path}", json={"auto_checkpoints": None})
    assert turned_off["auto_checkpoints"] == {"before_commands": False, "interval_seconds": None, "keep": 10}


async def test_a_snapshots_sandbox_has_its_sources_rules_only_if_it_asks(admin, installation):
    source = await create(admin, network=RULES | {"headers": {"a.test": {"X-Key": "secret"}}})
    template = (await admin.expect(201, f"POST {source}/snapshots"))["template"]
    await admin.expect(204, f"DELETE {source}")

    heir, plain = await create(admin, template=template, inherit_network=True), await create(admin, template=template)
    assert await admin.expect(200, f"GET {heir}/network") == RULES | {"headers": {}, "version": 1}
    assert (await admin.expect(200, f"GET {plain}/network"))["default"] == "allow"

    async def refusal(**body):
        return (await admin.expect(400, "POST /v1/sandboxes", json={"inherit_network": True} | body))["message"]

    assert "not both" in await refusal(template=template, network=RULES)
    assert "made from a snapshot" in await refusal(template="base")
    installation.query("UPDATE builds SET source_network = NULL")
    assert "from before snapshots kept their network rules" in await refusal(template=template)
