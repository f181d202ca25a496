"""What frameworks that run many builds at once rely on: build ids, identical builds, and waiting for room."""

import pytest

from hullbox.store.templates import MAX_UNFINISHED
from tests.harness.building import RawBuild
from tests.harness.leftovers import assert_settles
from tests.harness.sealed import web
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh

AT_LIMIT = "maximum number of concurrent"


def refusal_to_create(server, template, key=True):
    reply = server.request("POST", "/sandboxes", json={"templateID": template}, key=key)
    return reply.status_code, reply.json()["message"]


def tags(server):
    return {row["tag"]: row["buildID"] for row in server.request("GET", "/templates/made/tags").json()}


@pytest.mark.manual
def test_identical_builds_share_one_run_and_one_place_in_the_quota_and_stay_usable_by_id(server, world):
    def held_page(request):
        world.released.wait(600)
        return web.Reply(body=b"built")

    world.pages["/held"] = held_page
    server.start().api("PATCH /teams/default", quota={"running_sandboxes": 1})
    try:
        late = RawBuild(server, "late")
        first, second = (RawBuild(server).start("echo begun; curl -sf http://a.test/held >made") for _ in range(2))
        assert tags(server) == {"default": second.id}
        assert server.request("GET", "/templates/aliases/made").json()["templateID"] == first.template_id
        assert refusal_to_create(server, f"made:{first.id}") == (
            404,
            f"tag '{first.id}' does not exist for template 'made'. "
            f"Template 'made:{first.id}' was not found: that build has not finished yet",
        )
        assert AT_LIMIT in refusal_to_create(server, "base")[1]
        assert AT_LIMIT in late.start("true", expect=429).reply.text
        assert late.status()["status"] == "waiting"
        second.await_line("begun")
        world.released.set()
        assert (first.outcome(), second.outcome(), len(world.requests)) == (None, None, 1)
    finally:
        world.released.set()
        server.api("PATCH /teams/default", quota={"running_sandboxes": None})

    assert tags(server) == {"default": second.id}
    assert sh(server.create(templateID=f"made:{first.id}"), "cat made") == "built"
    server.request("PATCH", "/v2/templates/made", json={"public": True})
    status, message = refusal_to_create(server, f"default/made:{first.id}", key_of_another_team(server))
    assert (status, "no build with that id" in message) == (404, True)


@pytest.mark.manual
def test_an_earlier_build_is_used_by_its_id_until_it_is_pruned(server):
    server.start(pool_size=1)
    old = RawBuild(server).start("echo old >made")
    assert old.outcome() is None
    new = RawBuild(server).start("echo new >made")
    assert new.outcome() is None
    assert [sh(server.create(templateID=f"made:{one.id}"), "cat made") for one in (old, new)] == ["old", "new"]
    assert [pool["tag"] for pool in server.api("GET /pools")["pools"] if pool["tag"]] == ["default"]

    moved = server.request("POST", "/templates/tags", json={"target": f"made:{old.id}", "tags": ["default"]})
    assert (moved.json()["buildID"], tags(server)) == (old.id, {"default": old.id})
    saved = server.layout.storage / "snapshots"
    saved_before = len(list(saved.iterdir()))
    assert server.api("POST /storage/prune", kinds=["builds"])["items"] == []
    pruned = server.api("POST /storage/prune", kinds=["builds"], unused_seconds=0)["items"]
    assert [item["name"] for item in pruned] == [f"default/made:{new.id}"]
    assert len(list(saved.iterdir())) == saved_before - 1
    status, message = refusal_to_create(server, f"made:{new.id}")
    assert (status, "its disk has been deleted" in message) == (404, True)
    assert sh(server.create(templateID="made"), "cat made") == "old"
    server.kill_sandboxes()
    server.stop()
    assert_settles(server.start())


@pytest.mark.manual
def test_identical_builds_fail_together_with_the_same_cause(server):
    server.start()
    first, second = (RawBuild(server).start("echo broken; exit 3") for _ in range(2))
    assert first.outcome() == second.outcome() == ("1", first.outcome()[1])
    assert "exit status 3" in first.outcome()[1]
    assert second.lines()[1:] == first.lines()
    shown = server.api(f"GET /templates/{second.template_id}/builds/{second.id}")
    assert shown["failed_step"] == {"number": 1, "instruction": "RUN echo broken; exit 3"}
    assert (tags(server), server.request("GET", "/templates/aliases/made").status_code) == ({}, 404)


@pytest.mark.manual
def test_on_a_full_server_a_create_is_told_to_retry_and_a_build_waits(server):
    sandbox = server.start(max_sandboxes=1).create()
    status, message = refusal_to_create(server, "base")
    assert (status, AT_LIMIT in message, "HULLBOX_MAX_SANDBOXES" in message) == (429, True, True)
    waiting = RawBuild(server).start("true")
    wait_until(lambda: any("The build goes on in" in line for line in waiting.lines()), "the build waits")
    sandbox.kill()
    assert waiting.outcome() is None

    for _ in range(MAX_UNFINISHED):
        RawBuild(server)
    reply = server.request("POST", "/v3/templates", json={"name": "made"})
    assert (reply.status_code, AT_LIMIT in reply.text) == (429, True)
    assert "not finished" in server.api("POST /templates/made/builds", 400, template="base")["message"]
