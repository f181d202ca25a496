"""Two engines serve one machine and one database, either as siblings or coordinated as a cluster's replicas are."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from unittest import mock

import pytest

from hullbox.agent_client.processes import Command
from hullbox.domain.access.rights import Role
from hullbox.domain.errors import (
    ConflictError,
    QuotaError,
    SandboxNotFoundError,
    SandboxStoppedError,
    UnauthenticatedError,
    UnavailableError,
)
from hullbox.domain.sandboxes.name import NameTakenError
from hullbox.engine.coordinator import Topic
from hullbox.engine.timeline.pages import PageQuery
from tests.harness.in_memory.guest import ScriptedGuest
from tests.harness.in_memory.installation import RETRY_SECONDS, TEAM, sandbox_request
from tests.harness.in_memory.several_engines import as_replicas, as_siblings


@pytest.fixture(params=[as_replicas, as_siblings])
def pair(request, stopped_installation, clock, runner):
    """Two views of one installation, each with an engine of its own."""
    with request.param(stopped_installation, runner) as views:
        yield views


async def test_each_goes_on_with_a_sandbox_where_the_other_left_it(pair, clock, worker):
    first, second = pair
    sandbox = await first.create(lifetime_seconds=60, wake_on_traffic=True)
    worker.vms[sandbox.id].memory = "its own"
    await second.suspend(sandbox)
    await asyncio.gather(first.use(sandbox), second.use(sandbox))
    assert await first.messages(sandbox) == await second.messages(sandbox)
    assert len(await first.messages(sandbox)) == 3

    (fork,) = await second.fork(sandbox, lifetime_seconds=600)
    assert worker.vms[fork.id].memory == "its own"
    await first.set_timeout(fork, 10)
    await second.set_timeout(sandbox, 600)
    await clock.advance(400)
    assert list(worker.sandbox_vms) == [sandbox.id]


async def test_they_keep_one_pool_and_give_out_each_warm_vm_once(pair, worker):
    warm_ids = set(worker.warm_ids)
    assert len(warm_ids) == pair[0].settings.pool_size == 2
    made = await asyncio.gather(*(view.engine.sandboxes.create(TEAM, sandbox_request()) for view in pair * 2))
    ids = {sandbox.id for sandbox in made}
    assert len(ids) == 4
    assert warm_ids < ids


async def test_a_snapshot_that_one_deletes_lasts_until_the_other_has_restored_it(pair, clock, worker):
    first, second = pair
    taken = await first.snapshot(await first.create())
    (snapshot_id,) = worker.snapshots
    async with second.engine._dependencies.snapshot_storage.in_use(snapshot_id):
        await first.engine.builds.delete_template(taken.template)
        await clock.advance(RETRY_SECONDS)
        assert list(worker.snapshots) == [snapshot_id]
    await clock.advance(RETRY_SECONDS)
    assert not worker.snapshots


@pytest.mark.parametrize("from_pool", [True, False])
async def test_a_quota_holds_across_both(pair, worker, from_pool):
    teams = pair[0].engine.teams
    await teams.amend_quota(await teams.get(TEAM), {"running_sandboxes": 1})
    creates = [view.engine.sandboxes.create(TEAM, sandbox_request(from_pool=from_pool)) for view in pair * 2]
    results = await asyncio.gather(*creates, return_exceptions=True)
    assert sum(isinstance(result, QuotaError) for result in results) == 3
    assert len(worker.sandbox_vms) == 1


async def test_a_key_that_one_changes_or_revokes_is_so_at_the_other(pair):
    first, second = (view.engine.teams for view in pair)
    key, secret = await first.create_key(await first.get("other"), "ci", None)
    assert await second.identify(secret) == key
    changed = await first.change_key(key.id, {"own_sandboxes": True}, role=Role.VIEWER)
    assert (await second.identify(secret), changed.is_viewer, changed.scope.key_id) == (changed, True, key.id)
    await first.revoke_key(key.id)
    with pytest.raises(UnauthenticatedError, match="has been revoked"):
        await second.identify(secret)


async def test_a_follower_of_one_hears_of_what_the_other_does(pair, clock):
    first, second = pair
    async with aclosing(second.engine.events.follow(TEAM, 0, idle_seconds=60)) as events:
        next_event = asyncio.ensure_future(anext(events))
        await clock.settle()
        sandbox = await first.create()
        assert next_event.result().sandbox_id == sandbox.id


async def test_of_two_admins_who_revoke_each_other_one_is_refused(pair):
    first, second = (view.engine.teams for view in pair)
    team = await first.get(TEAM)
    earlier = await first.keys(None)
    keys = [(await first.create_key(team, name, None, role=Role.ADMIN))[0] for name in ("a", "b")]
    for key in earlier:
        await first.revoke_key(key.id)
    results = await asyncio.gather(first.revoke_key(keys[0].id), second.revoke_key(keys[1].id), return_exceptions=True)
    assert sorted(isinstance(result, ConflictError) for result in results) == [False, True]
    assert len([key for key in await first.keys(None) if not key.revoked_at]) == 1


@pytest.mark.parametrize(
    ("change", "error"),
    [("kill", SandboxNotFoundError), ("pause", SandboxStoppedError), ("lose_vm", UnavailableError), ("get", None)],
)
async def test_requests_to_a_sandbox_that_has_stopped_end_although_that_notification_was_lost(
    pair, clock, worker, change, error
):
    first, second = pair
    sandbox = await first.create()
    dialer = second.engine.guests.agent(sandbox.id).dialer
    coordinator = second.engine._dependencies.coordinator
    with mock.patch.dict(coordinator._listeners, {Topic.DISCONNECT: []}), mock.patch.object(dialer, "fail") as fail:
        if change == "lose_vm":
            worker.kill_vm(sandbox.id)
        else:
            await getattr(first, change)(sandbox)
        await clock.settle()
        assert not fail.called
        coordinator.notify(Topic.MISSED)
        await clock.settle()
    assert [type(call.args[0]()) for call in fail.call_args_list] == ([error] if error else [])


async def test_either_gives_one_timeline_in_order_with_what_both_have_just_recorded(pair, clock):
    sandbox = await pair[0].create()
    for number in range(4):
        with pair[number % 2].engine.recorder.file(sandbox, f"step {number}", "/a", None):
            await clock.advance(0.01)
    await pair[1].kill(sandbox)
    first, second = await asyncio.gather(
        *(view.engine.timeline.page(TEAM, sandbox.id, PageQuery(100)) for view in pair)
    )
    assert first == second
    assert [one.entry.action for one in first.entries] == ["created", *(f"step {n}" for n in range(4)), "deleted"]


async def test_input_through_one_keeps_the_other_from_recording_the_output(pair):
    first, second = pair
    sandbox = await first.create()
    guest = ScriptedGuest(lambda: None)
    first.engine.guests.agent = lambda sandbox_id: guest
    pid = await first.engine.recorder.launch(sandbox, guest, Command(["cat"], stdin=True), "digest")
    await second.engine.recorder.before_input(sandbox.id, pid)
    guest.last.print(b"typed")
    guest.last.exit(0)
    ended = (await second.engine.timeline.page(TEAM, sandbox.id, PageQuery(100))).entries[-1].entry
    assert (ended.action, ended.fields["output_withheld"], "stdout" in ended.fields) == ("ended", "stdin", False)


async def test_output_that_one_had_turned_off_for_a_while_is_withheld_by_the_other(pair):
    first, second = pair
    sandbox = await first.create()
    cell = first.engine.recorder.cell(sandbox, {})
    for level in ("no_output", "full"):
        await second.engine.timeline.amend_team(await second.engine.teams.get(TEAM), {"level": level})
    cell.close("ended")
    ended = (await second.engine.timeline.page(TEAM, sandbox.id, PageQuery(100))).entries[-1].entry
    assert (ended.action, ended.fields.get("output_withheld")) == ("ended", "turned_off")


async def test_only_one_of_them_gives_out_a_name(pair):
    unnamed = await pair[1].create()
    attempts = [view.engine.sandboxes.create(TEAM, replace(sandbox_request(), name="web")) for view in pair * 2]
    attempts.append(pair[1].engine.sandboxes.set_name(TEAM, unnamed.id, "web"))
    results = await asyncio.gather(*attempts, return_exceptions=True)
    (winner,) = [result for result in results if not isinstance(result, NameTakenError)]
    assert {result.holder.id for result in results if result is not winner} == {winner.id}
    assert [await view.engine.sandboxes.resolve(TEAM, "web") for view in pair] == [winner.id] * 2
