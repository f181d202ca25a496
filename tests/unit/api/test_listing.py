"""The lists of sandboxes and templates are searched, sorted and filtered, and a failed build names its step."""

import base64
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from hullbox.domain.sandboxes.sandbox import SandboxSort
from hullbox.domain.templates.template import BuildFailure, BuildStatus, LogLine
from hullbox.store.builds import BuildStore
from hullbox.store.templates import TemplateStore
from tests.unit.api.test_paging import native_pages


async def listed(client, **query):
    return [sandbox_id for page in await native_pages(client, query) for sandbox_id in page]


async def test_every_sort_pages_through_every_sandbox_in_both_orders(admin, installation, clock):
    named = await installation.create(name="z.1", memory_mib=1024)
    snapshot = (await admin.expect(201, f"POST /v1/sandboxes/{named.id}/snapshots", json={"name": "app"}))["template"]
    copy = await installation.create(snapshot, name="a")
    plain = await installation.create()
    await installation.pause(named)
    await installation.wake(named)
    await installation.suspend(copy)
    ascending = {
        "started": [copy, plain, named],
        "created": [named, copy, plain],
        "name": [copy, plain, named],
        "state": [named, plain, copy],
        "template": [copy, named, plain],
        "memory": [plain, named, copy],
    }
    assert ascending.keys() == set(SandboxSort)
    for sort, sandboxes in ascending.items():
        ids = [sandbox.id for sandbox in sandboxes]
        assert await listed(admin, sort=sort, order="asc", limit=1) == ids, sort
        assert await listed(admin, sort=sort, limit=2) == ids[::-1], sort


async def test_a_token_of_an_earlier_release_works_and_one_of_another_sort_is_refused(admin, installation):
    first, second = await installation.create(), await installation.create()
    old_token = base64.urlsafe_b64encode(f"{second.started_at.isoformat()} {second.id}".encode()).decode()
    assert await listed(admin, after=old_token) == [first.id]
    for sort in SandboxSort:
        token = (await admin.expect(200, f"GET /v1/sandboxes?limit=1&sort={sort}"))["next"]
        for other in set(SandboxSort) - {sort}:
            error = await admin.expect(400, "GET /v1/sandboxes", params={"sort": other.value, "after": token})
            assert error["message"] == "after: not a token that this server gave out"


async def test_a_search_follows_a_new_name_and_keeps_to_the_team_and_the_filters(admin, other_team, installation):
    sandbox = await installation.create(name="old", metadata={"Owner": "Zoë"})
    await installation.create()
    await admin.expect(200, f"PATCH /v1/sandboxes/{sandbox.id}", json={"name": "new-name"})
    assert await listed(admin, search=" owner=ZOË\tW-N ") == [sandbox.id]
    assert await listed(admin, search="zoë", state="paused") == await listed(other_team, search="zoë") == []
    assert await listed(admin, search="zoë old") == []
    assert len(await listed(admin, search=" ")) == 2


async def test_metadata_that_an_earlier_release_stored_is_found_after_a_start(installation):
    sandbox = await installation.create(metadata={"a": "Ü"})
    installation.query("UPDATE sandbox_labels SET search_text = NULL")
    await installation.restart_engine()
    assert [found.id for found in await installation.sandboxes(words=("ü",))] == [sandbox.id]


@pytest.mark.parametrize(
    "route",
    [
        "/v1/sandboxes?sort=size",
        "/v1/sandboxes?order=up",
        "/v1/sandboxes?search=" + "a" * 1001,
        "/v1/sandboxes?search=" + "a+" * 21,
        "/v1/templates?kind=image",
    ],
    ids=lambda route: route[:30],
)
async def test_a_bad_parameter_is_named(admin, route):
    name = route.partition("?")[2].partition("=")[0]
    assert (await admin.expect(400, f"GET {route}"))["message"].startswith(f"{name}: ")


async def test_templates_and_snapshots_are_listed_apart(admin, installation):
    async def names(query):
        return [template["name"] for template in (await admin.expect(200, f"GET /v1/templates?{query}"))["templates"]]

    await admin.expect(202, "POST /v3/templates", json={"name": "built"})
    await installation.snapshot(await installation.create(), "saved")
    assert await names("") == ["saved", "built"]
    assert (await names("kind=template&limit=1"), await names("kind=snapshot")) == (["built"], ["saved"])


@pytest.mark.parametrize(
    ("failure", "for_member", "for_viewer"),
    [
        (BuildFailure("No", "2", "RUN make TOKEN=1"), "RUN make TOKEN=1", "RUN"),
        (BuildFailure("No", "2", 'run["secret"]'), 'run["secret"]', "run"),
        (BuildFailure("From an earlier release", "2"), "RUN logged [a] b", "RUN"),
        (BuildFailure("No", "base"), None, None),
        (BuildFailure("No", "finalize"), None, None),
    ],
)
async def test_a_failed_build_names_its_step(admin, installation, failure, for_member, for_viewer):
    ids = await admin.expect(202, "POST /v3/templates", json={"name": "app"})
    lines = [("1", "[1/2] RUN true"), ("2", "[2/2] RUN logged [a] b"), ("2", "[1/9] output")]
    async with installation.database() as database:
        log = [LogLine(datetime.now(UTC), "info", step, message) for step, message in lines]
        await BuildStore(database).add_lines(ids["buildID"], 0, log)
        waiting = await TemplateStore(database).build(ids["templateID"], ids["buildID"])
        failed = replace(waiting, status=BuildStatus.FAILED, failure=failure)
        await TemplateStore(database).save_build_if_status(failed, BuildStatus.WAITING)

    viewer = admin.with_key((await admin.expect(201, "POST /v1/keys", json={"role": "viewer"}))["key"])
    for client, instruction in ((admin, for_member), (viewer, for_viewer)):
        builds = [
            await client.expect(200, f"GET /v1/templates/app/builds/{ids['buildID']}"),
            *(await client.expect(200, "GET /v1/templates/app"))["builds"],
            *(await client.expect(200, "GET /v1/templates"))["templates"][0]["builds"],
        ]
        expected = instruction and {"number": 2, "instruction": instruction}
        assert [build["failed_step"] for build in builds] == [expected] * 3
