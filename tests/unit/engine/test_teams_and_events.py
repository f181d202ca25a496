"""Quotas, keys, and the feed of a team's events."""

import asyncio
from contextlib import aclosing

import pytest

from hullbox.domain.access.rights import Role
from hullbox.domain.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    QuotaError,
    UnauthenticatedError,
    UnavailableError,
)
from hullbox.domain.team import Usage
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM, sandbox_request


async def set_quota(installation, **limits):
    await installation.engine.teams.amend_quota(await installation.engine.teams.get(TEAM), limits)


@pytest.mark.parametrize("from_pool", [True, False])
async def test_a_quota_holds_against_racing_creates(installation, clock, worker, from_pool):
    await set_quota(installation, running_sandboxes=1)
    creates = [installation.engine.sandboxes.create(TEAM, sandbox_request(from_pool=from_pool)) for _ in range(4)]
    results = await asyncio.gather(*creates, return_exceptions=True)
    assert [result.quota_name for result in results if isinstance(result, QuotaError)] == ["running_sandboxes"] * 3
    assert len(worker.sandbox_vms) == 1

    await clock.advance(1)
    warm_ids = worker.warm_ids
    with pytest.raises(QuotaError, match=r"running_sandboxes is 1\. It uses 1"):
        await installation.create()
    assert worker.warm_ids == warm_ids
    await installation.create(team_id=OTHER_TEAM)


async def test_a_paused_sandbox_counts_as_running_and_a_suspended_one_does_not(installation):
    usage = installation.engine.teams.usage
    sandbox = await installation.pause(await installation.create(lifetime_seconds=600))
    assert await usage(TEAM) == Usage(sandboxes=1, running_sandboxes=1, vcpus=2, memory_mib=512)

    # A lower quota takes nothing away, and a paused sandbox needs nothing more.
    await set_quota(installation, memory_mib=511)
    await installation.wake(sandbox)
    suspended = await installation.suspend(sandbox)
    assert await usage(TEAM) == Usage(sandboxes=1)
    with pytest.raises(QuotaError, match="memory_mib is 511"):
        await installation.wake(sandbox)
    assert await installation.get(sandbox) == suspended

    await set_quota(installation, memory_mib=None, sandboxes=1)
    with pytest.raises(QuotaError, match="of sandboxes is 1"):
        await installation.create()
    await installation.wake(sandbox)
    await installation.kill(sandbox)
    assert await usage(TEAM) == Usage()


async def test_racing_wakes_forks_and_snapshots_stay_within_the_quota(installation, worker):
    sleepers = [await installation.create(), await installation.create()]
    await installation.drain()
    await set_quota(installation, vcpus=3, templates=0)
    results = await asyncio.gather(*map(installation.use, sleepers), return_exceptions=True)
    (awake,) = [result for result in results if not isinstance(result, QuotaError)]
    assert list(worker.sandbox_vms) == [awake.id]

    await set_quota(installation, vcpus=4)
    assert sorted(isinstance(result, QuotaError) for result in await installation.fork(awake, 3)) == [False, True, True]
    with pytest.raises(QuotaError, match="templates is 0"):
        await installation.snapshot(awake)


async def test_a_key_works_until_it_expires_or_is_revoked(installation, clock):
    teams = installation.engine.teams
    team = await teams.get("other")
    with pytest.raises(InvalidError, match="in the past"):
        await teams.create_key(team, "late", clock.now)
    key, secret = await teams.create_key(team, "ci", clock.after(100))
    assert secret not in repr(installation.query("SELECT * FROM api_keys"))

    await clock.advance(99)
    assert await teams.identify(secret) == key
    await clock.advance(1)
    with pytest.raises(UnauthenticatedError, match="has expired"):
        await teams.identify(secret)
    await teams.change_key(key.id, expires_at=None)
    assert (await teams.identify(secret)).team_id == OTHER_TEAM
    await teams.revoke_key(key.id)
    with pytest.raises(UnauthenticatedError, match="has been revoked"):
        await teams.identify(secret)


async def test_only_an_admin_acts_as_another_team_and_the_last_admin_key_stays(installation, clock):
    teams = installation.engine.teams
    team = await teams.get("default")
    admin, _ = await teams.create_key(team, "admin", None, role=Role.ADMIN)
    member, _ = await teams.create_key(team, "member", None)
    assert (await teams.caller(admin, "other")).team_id == OTHER_TEAM
    with pytest.raises(ForbiddenError):
        await teams.caller(member, "other")
    with pytest.raises(ConflictError, match="last admin key"):
        await teams.revoke_key(admin.id)
    with pytest.raises(ConflictError, match="last admin key"):
        await teams.change_key(admin.id, expires_at=clock.after(100))


async def test_a_team_is_deleted_with_its_keys_once_it_has_no_sandbox(installation):
    teams = installation.engine.teams
    team = await teams.get("other")
    _, secret = await teams.create_key(team, "ci", None)
    await teams.identify(secret)
    sandbox = await installation.create(team_id=OTHER_TEAM)
    with pytest.raises(ConflictError, match="1 sandboxes"):
        await teams.delete(team)

    await installation.kill(sandbox)
    await teams.delete(team)
    with pytest.raises(UnauthenticatedError, match="not valid"):
        await teams.identify(secret)
    with pytest.raises(ConflictError, match="cannot be deleted"):
        await teams.delete(await teams.get("default"))


async def collect_events(installation, team_id, after, heard):
    async with aclosing(installation.engine.events.follow(team_id, after, idle_seconds=1000)) as events:
        async for event in events:
            heard.append(event)


async def test_a_team_hears_of_each_change_at_once_and_can_resume_after_a_restart(installation, clock):
    heard = []
    following = asyncio.create_task(collect_events(installation, TEAM, 0, heard))
    sandbox = await installation.create(idle_seconds=10)
    await installation.kill(await installation.create(team_id=OTHER_TEAM))
    assert [event.event.kind for event in heard] == ["created"]

    await clock.advance(12)
    await installation.use(sandbox)
    await installation.pause(sandbox)
    await installation.connect(sandbox, 5)
    await installation.snapshot(sandbox)
    await installation.set_timeout(sandbox, 0)
    await clock.settle()
    kinds = "created suspended woke paused woke snapshotted changed deleted"
    assert [(event.sandbox_id, event.event.kind) for event in heard] == [(sandbox.id, kind) for kind in kinds.split()]
    assert await installation.engine.events.last_number(TEAM) == heard[-1].number

    installation.engine.end_streams()
    with pytest.raises(UnavailableError, match="The server is stopping"):
        await following
    await installation.restart_engine()
    resumed = []
    following = asyncio.create_task(collect_events(installation, TEAM, heard[2].number, resumed))
    await clock.settle()
    following.cancel()
    assert resumed == heard[3:]


async def test_a_feed_with_nothing_to_tell_says_so_at_intervals(installation, clock):
    async with aclosing(installation.engine.events.follow(TEAM, 0, idle_seconds=15)) as events:
        for _ in range(2):
            due_at = clock.after(15)
            assert await anext(events) is None
            assert abs((clock.now - due_at).total_seconds()) < 0.001
