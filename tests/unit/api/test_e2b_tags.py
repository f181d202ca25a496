"""E2B's routes for the history of a template's tags."""

import pytest

PATH = "/templates/app/tags"


@pytest.fixture
def builds(installation, runner):
    """The ids of the two builds of `app`, which have the tags `v1` and `v2`."""

    async def take_snapshots():
        sandbox = await installation.create()
        return [(await installation.snapshot(sandbox, f"app:{tag}")).build.id for tag in ("v1", "v2")]

    return runner.run(take_snapshots())


async def move(admin, target, *tags):
    await admin.expect(201, "POST /templates/tags", json={"target": f"app:{target}", "tags": tags})


async def test_a_tag_has_its_history_until_it_is_removed(admin, other_team, builds):
    # The clock stands still, and the assignments keep their order all the same.
    for target in ("v1", "v2", "v2"):
        await move(admin, target, "live")
    first = await admin.expect(200, f"GET {PATH}/LIVE/assignments?limit=2")
    rest = await admin.expect(200, f"GET {PATH}/live/assignments", params={"cursor": first["nextCursor"]})
    history = first["data"] + rest["data"]
    assert ([row["buildId"] for row in history], rest["nextCursor"]) == ([builds[1], builds[1], builds[0]], None)
    assert len({row["assignmentId"] for row in history}) == 3
    groups = await admin.expect(200, f"GET {PATH}/groups?assignmentLimit=2&search=LIV")
    assert groups == {"tags": [{"tag": "live", "assignments": history[:2], "hasMore": True}], "nextCursor": None}
    assert await admin.expect(200, "GET /templates/default/app/tags/count") == {"total": 3}
    assert await admin.expect(200, f"GET {PATH}/exists?tag=Live") == {"exists": True, "normalizedTag": "live"}

    await admin.expect(200, "PATCH /templates/app", json={"public": True})
    for route in ("count", "exists?tag=live", "groups", "live/assignments"):
        await other_team.expect(404, f"GET /templates/default/app/tags/{route}")

    await admin.expect(204, "DELETE /templates/tags", json={"name": "app", "tags": ["live"]})
    assert (await admin.expect(200, f"GET {PATH}/exists?tag=live"))["exists"] is False
    assert await admin.expect(200, f"GET {PATH}/live/assignments") == {"data": [], "nextCursor": None}


async def test_tags_are_paged_in_each_order_and_a_bad_query_names_its_parameter(admin, clock, builds):
    await clock.advance(1)
    await move(admin, "v1", "b", "a")
    by_time = ["v1", "v2", "a", "b"]
    orders = {"latest_asc": by_time, "name_asc": sorted(by_time)}
    orders |= {sort.replace("asc", "desc"): tags[::-1] for sort, tags in orders.items()}
    for sort, expected in orders.items():
        query = {"sort": sort, "tagsLimit": 2}
        first = await admin.expect(200, f"GET {PATH}/groups", params=query)
        rest = await admin.expect(200, f"GET {PATH}/groups", params=query | {"tagsCursor": first["nextCursor"]})
        assert ([group["tag"] for group in first["tags"] + rest["tags"]], rest["nextCursor"]) == (expected, None)

    for route, parameter in (
        ("exists", "tag"),
        ("exists?tag=a b", "tag"),
        ("a%00/assignments", "tag"),
        ("a/assignments?limit=0", "limit"),
        ("a/assignments?cursor=2030-01-01T00:00:00Z|x", "cursor"),
        ("groups?search=%25", "search"),
        ("groups?sort=size", "sort"),
        ("groups?tagsCursor=name_asc|2030-01-01T00:00:00Z|a", "tagsCursor"),
        ("groups?tagsCursor=latest_desc|0001-01-01T00:00:00%2B01:00|a", "tagsCursor"),
        ("groups?tagsCursor=latest_desc|2030-01-01T00:00:00Z|%00", "tagsCursor"),
    ):
        assert (await admin.expect(400, f"GET {PATH}/{route}"))["message"].startswith(f"{parameter}: ")
