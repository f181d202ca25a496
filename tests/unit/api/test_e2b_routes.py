"""E2B's routes that no current SDK wraps, and those that this server refuses."""

from hullbox.engine.credentials import service as credentials
from hullbox.engine.templates.built_in import BUILT_IN


async def test_the_default_templates_are_the_built_in_ones(other_team, anonymous, worker):
    worker.built_disks = ["base"]
    rows = await other_team.expect(200, "GET /default-templates")
    assert [row["templateID"] for row in rows] == sorted(BUILT_IN)
    assert [row["names"] for row in rows if row["buildStatus"] == "ready"] == [["base"]]
    await anonymous.expect(401, "GET /default-templates")


async def test_an_older_client_requests_a_build_by_its_alias(admin):
    first = await admin.expect(202, "POST /v2/templates", json={"alias": "app", "memoryMB": 256})
    second = await admin.expect(202, "POST /v2/templates", json={"alias": "app", "memoryMB": 512})
    assert (second["templateID"], second["aliases"], second["memoryMB"]) == (first["templateID"], ["app"], 512)
    status = await admin.expect(200, f"GET /templates/app/builds/{second['buildID']}/status")
    assert (status["status"], second["buildID"] != first["buildID"]) == ("waiting", True)


async def test_a_route_that_is_not_served_is_named_with_what_to_use_instead(admin):
    for route, words in (
        ("GET /teams", "`hullbox keys`"),
        ("POST /api-keys", "`hullbox keys`"),
        ("DELETE /api-keys/1", "`hullbox keys`"),
        ("POST /access-tokens", "`hullbox keys`"),
        ("POST /templates", "first generation"),
        ("POST /templates/app", "first generation"),
        ("GET /unstable/sandboxes/a/record", ""),
        ("GET /nodes", ""),
    ):
        message = (await admin.expect(400, route))["message"]
        assert f"does not support {route}" in message
        assert words in message


async def test_one_secret_too_many_is_409_with_e2bs_code(admin, monkeypatch):
    monkeypatch.setattr(credentials, "MAX_PER_OWNER", 0)
    refusal = await admin.expect(409, "POST /secrets", json={"name": "a", "value": "1"})
    assert refusal["error_code"] == "secret_limit_reached"


async def test_a_list_counts_the_running_sandboxes_on_all_of_its_pages(admin, installation):
    for metadata in ({"a": "1"}, {"a": "1"}, {}):
        await installation.create(metadata=metadata)
    await installation.pause(await installation.create(metadata={"a": "1"}))
    for query, total in (("limit=1", "3"), ("metadata=a%3D1&template=base", "2"), ("state=paused", None)):
        assert (await admin.request(f"GET /v2/sandboxes?{query}")).headers.get("x-total-running") == total
