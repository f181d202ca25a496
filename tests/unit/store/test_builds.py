"""Tests the records of builds on both databases: their retention, their quota, and identical builds."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from hullbox.domain.errors import InvalidError, QuotaError, TooManyBuildsError
from hullbox.domain.storage import Kind
from hullbox.domain.team import Usage
from hullbox.domain.templates.template import MAX_RETAINED_BUILDS, Build, BuildStatus
from hullbox.store import templates
from hullbox.store.inventory import InventoryStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from tests.harness.records import MACHINE, NOW, a_sandbox


async def start(store, build_id, recipe=None, tag="default"):
    """Start a build of the template `app`. Return it, and the ids of the builds that it replaces."""
    _, build = await store.add_build("t", "app", Build(build_id, "", BuildStatus.WAITING, MACHINE, (tag,), NOW))
    return await store.start_build("t", replace(build, recipe_digest=recipe or build_id))


async def finish(store, build):
    snapshots = {"disk_id": f"disk {build.id}", "memory_id": f"memory {build.id}"}
    ready_build = replace(build, status=BuildStatus.READY, finished_at=NOW, **snapshots)
    assert await store.save_build_if_status(ready_build, build.status)


async def run_build(store, build_id):
    build, _ = await start(store, build_id)
    await finish(store, build)
    return build


async def kept_builds(store):
    """Return the ids of the builds that still have their disks."""
    snapshot_ids = await store.referenced_snapshot_ids()
    return {snapshot_id.removeprefix("disk ") for snapshot_id in snapshot_ids if snapshot_id.startswith("disk ")}


def test_a_team_has_only_so_many_unfinished_builds(on_database, monkeypatch):
    monkeypatch.setattr(templates, "MAX_UNFINISHED", 2)

    async def scenario(database, *_):
        store = TemplateStore(database)
        first, _ = await start(store, "first", tag="a")
        await start(store, "second", tag="b")
        with pytest.raises(TooManyBuildsError, match="may have 2 builds"):
            await start(store, "third", tag="c")
        await finish(store, first)
        await start(store, "third", tag="c")

    on_database(scenario)


def test_a_build_without_a_tag_is_kept_until_it_has_gone_unused(on_database):
    async def scenario(database, *_):
        store = TemplateStore(database)
        builds = {name: await run_build(store, name) for name in ("unused", "used", "tagged again", "current")}
        await store.tag(builds["tagged again"], ["v1"])
        cutoff = datetime.now(UTC)
        await store.renew_retention("used")
        assert await kept_builds(store) == set(builds)
        await store.release_builds(unused_since=cutoff)
        assert await kept_builds(store) == {"used", "tagged again", "current"}
        await store.release_builds(unused_since=datetime.now(UTC))
        assert await kept_builds(store) == {"tagged again", "current"}
        await store.remove(builds["used"].template_id)
        assert await store.referenced_snapshot_ids() == set()

    on_database(scenario)


def test_a_template_keeps_only_the_untagged_builds_that_were_used_last(on_database):
    async def scenario(database, *_):
        store = TemplateStore(database)
        names = [str(number) for number in range(MAX_RETAINED_BUILDS + 3)]
        for name in names:
            await run_build(store, name)
            await store.renew_retention("0")
        assert set(names) - await kept_builds(store) == {"1", "2"}

    on_database(scenario)


def test_identical_builds_that_race_have_one_result_and_are_pruned_together(on_database):
    async def scenario(*databases):
        store = TemplateStore(databases[0])
        inventory = InventoryStore(databases[0])
        starts = [start(TemplateStore(database), str(number), "same") for number, database in enumerate(databases)]
        started = await asyncio.gather(*starts)
        assert [replaced for _, replaced in started] == [[]] * 4
        [original] = [build for build, _ in started if build.follows_id is None]
        followers = [build for build, _ in started if build.follows_id == original.id]
        assert [await store.copy_followed_result(follower) for follower in followers] == [False] * 3
        await finish(store, original)
        assert [await store.copy_followed_result(follower) for follower in followers] == [True] * 3
        assert await kept_builds(store) == {original.id}
        assert await store.unfinished() == []

        await run_build(store, "later")
        [holder] = [holder for holder in await inventory.holders() if holder.kind == Kind.BUILDS]
        await inventory.remove(Kind.BUILDS, [holder.id])
        assert await kept_builds(store) == {"later"}

    on_database(scenario)


def test_a_different_build_replaces_those_with_its_tag_and_none_follows_a_replaced_one(on_database):
    async def scenario(database, *_):
        store = TemplateStore(database)
        first, _ = await start(store, "first", "one")
        await start(store, "other tag", tag="v1")
        _, replaced = await start(store, "second", "two")
        assert replaced == ["first"]
        third, replaced = await start(store, "third", "one")
        assert third.follows_id is None
        assert sorted(replaced) == ["first", "second"]
        with pytest.raises(InvalidError, match="has been started already"):
            await store.start_build("t", first)

    on_database(scenario)


def test_a_running_build_has_its_share_of_the_quota_reserved(on_database):
    async def scenario(database, *_):
        store = TemplateStore(database)
        sandboxes = SandboxStore(database)
        teams = TeamStore(database)
        await teams.amend_quota("t", {"running_sandboxes": 1})
        build, _ = await start(store, "running", "same")
        await start(store, "follower", "same")
        for refused in (sandboxes.add(a_sandbox()), start(store, "refused", tag="v1")):
            with pytest.raises(QuotaError, match="quota of running_sandboxes is 1"):
                await refused
        assert (await store.build(build.template_id, "refused")).status == BuildStatus.WAITING

        build_sandbox = a_sandbox(build_id=build.id)
        await sandboxes.add(build_sandbox)
        assert await teams.usage("t") == Usage(running_sandboxes=1, vcpus=2, memory_mib=512, templates=1)
        await sandboxes.mark_deleted(build_sandbox.id, NOW)
        replacement, _ = await start(store, "replacement")
        assert await store.save_build_if_status(replace(build, status=BuildStatus.FAILED), BuildStatus.BUILDING)
        await finish(store, replacement)
        await sandboxes.add(a_sandbox())

    on_database(scenario)
