"""A sandbox's name is unique in its team, and stands for its id in the native API."""

import asyncio

import pytest

from tests.harness import contract


def create(client, status=201, **body):
    return client.expect(status, "POST /v1/sandboxes", json=body)


async def test_a_name_stands_for_the_id_in_its_own_team_alone(admin, other_team):
    sandbox = await create(admin, name="web-1.a_b")
    assert sandbox["name"] == "web-1.a_b"
    assert await admin.expect(200, "GET /v1/sandboxes/web-1.a_b") == sandbox
    assert (await admin.expect(200, "POST /v1/sandboxes/web-1.a_b/pause"))["id"] == sandbox["id"]
    error = await other_team.expect(404, "GET /v1/sandboxes/web-1.a_b")
    assert error["message"] == "Sandbox 'web-1.a_b' was not found"
    assert (await create(other_team, name="web-1.a_b"))["id"] != sandbox["id"]


def test_every_route_of_a_sandbox_takes_a_name():
    for method, path, operation in contract.operations():
        if path.startswith("/v1/sandboxes/{id}"):
            (parameter,) = [each for each in operation["parameters"] if each["name"] == "id"]
            assert "id or name" in parameter["description"], (method, path)


async def test_queries_and_bodies_take_a_name(admin):
    sandbox = await create(admin, name="web")
    await admin.expect(200, "PUT /v1/sandboxes/web/network", json={"default": "deny"})
    (record,) = (await admin.expect(200, "GET /v1/audit?sandbox_id=web"))["records"]
    assert record["sandbox_id"] == sandbox["id"]
    await admin.expect(200, "GET /v1/audit/suggestion?sandbox_id=web")
    await admin.expect(404, "GET /v1/audit?sandbox_id=other")
    credential = {"name": "token", "value": "a long secret", "hosts": ["a.test"], "sandbox_id": "web"}
    assert (await admin.expect(201, "POST /v1/credentials", json=credential))["sandbox_id"] == sandbox["id"]


@pytest.mark.parametrize("name", ["", "Web", "-a", "a b", "a/b", "a\n", "é", "a" * 64, "i" + "a" * 20])
async def test_a_malformed_name_is_refused(admin, name):
    assert "sandbox's name" in (await create(admin, 400, name=name))["message"]
    sandbox = await create(admin)
    await admin.expect(400, f"PATCH /v1/sandboxes/{sandbox['id']}", json={"name": name})


async def test_a_taken_name_is_a_conflict_unless_the_sandbox_is_reused_as_it_is(admin):
    sandbox = await create(admin, name="web", if_exists="reuse")
    assert sandbox["id"] in (await create(admin, 409, name="web"))["message"]
    suspended = await admin.expect(200, "POST /v1/sandboxes/web/suspend")
    assert await create(admin, 200, name="web", if_exists="reuse", metadata={"new": "1"}) == suspended
    assert "needs a name" in (await create(admin, 400, if_exists="reuse"))["message"]


async def test_concurrent_creates_make_one_sandbox(admin):
    body = {"name": "web", "if_exists": "reuse"}
    replies = await asyncio.gather(*(admin.request("POST /v1/sandboxes", json=body) for _ in range(6)))
    assert sorted(reply.status_code for reply in replies) == [200] * 5 + [201]
    (sandbox,) = (await admin.expect(200, "GET /v1/sandboxes"))["sandboxes"]
    assert {reply.json()["id"] for reply in replies} == {sandbox["id"]}


async def test_a_repeated_request_is_no_conflict_with_itself(admin):
    request = {"json": {"name": "web"}, "headers": {"Idempotency-Key": "once"}}
    first = await admin.expect(201, "POST /v1/sandboxes", **request)
    assert await admin.expect(201, "POST /v1/sandboxes", **request) == first


async def test_a_sandbox_of_e2bs_api_is_named_renamed_and_unnamed(admin):
    await create(admin, name="taken")
    sandbox_id = (await admin.expect(201, "POST /sandboxes", json={"templateID": "base"}))["sandboxID"]
    for _ in range(2):
        named = await admin.expect(200, f"PATCH /v1/sandboxes/{sandbox_id}", json={"name": "one"})
    await admin.expect(409, "PATCH /v1/sandboxes/one", json={"name": "taken", "timeout_seconds": 5})
    assert await admin.expect(200, "PATCH /v1/sandboxes/one", json={}) == named
    await admin.expect(404, "GET /sandboxes/one")
    assert (await admin.expect(200, "PATCH /v1/sandboxes/one", json={"name": "two"}))["id"] == sandbox_id
    await admin.expect(404, "GET /v1/sandboxes/one")
    assert (await admin.expect(200, "PATCH /v1/sandboxes/two", json={"name": None}))["name"] is None
    await create(admin, name="two")


async def test_a_fork_has_no_name_and_a_rollback_keeps_the_present_one(admin):
    await create(admin, name="before")
    checkpoint = await admin.expect(201, "POST /v1/sandboxes/before/checkpoints")
    await admin.expect(200, "PATCH /v1/sandboxes/before", json={"name": "after"})
    await admin.expect(200, "POST /v1/sandboxes/after/rollback", json={"checkpoint": checkpoint["id"]})
    (fork,) = (await admin.expect(201, "POST /v1/sandboxes/after/fork"))["sandboxes"]
    assert fork["name"] is None


async def test_a_delete_frees_the_name_which_finds_the_latest_log_until_it_is_taken_again(admin, clock):
    async def log_of(reference):
        return await admin.expect(200, f"GET /v1/sandboxes/{reference}/logs")

    for _ in range(3):
        sandbox = await create(admin, name="job")
        assert await log_of("job") == await log_of(sandbox["id"])
        await clock.advance(1)
        await admin.expect(204, "DELETE /v1/sandboxes/job")
        assert await log_of("job") == await log_of(sandbox["id"])
        await admin.expect(404, "GET /v1/sandboxes/job")


async def test_a_create_that_fails_leaves_the_name_free(admin):
    await create(admin, 404, name="web", template="unknown")
    await create(admin, name="web")
