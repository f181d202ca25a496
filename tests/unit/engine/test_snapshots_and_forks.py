"""What snapshots and forks pass on, and when their data is deleted."""

import asyncio

import pytest

from hullbox.domain.errors import (
    InvalidError,
    NoCapacityError,
    NoRoomForVmError,
    NotFoundError,
    SandboxPausedError,
    UnusableSnapshotError,
)
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy, OnTimeout
from hullbox.domain.sandboxes.sandbox import Ingress
from hullbox.domain.storage import Kind
from hullbox.domain.templates.template import Page
from tests.harness.in_memory.installation import OTHER_TEAM, RETRY_SECONDS, TEAM, sandbox_request
from tests.harness.in_memory.worker import ITEM_BYTES


async def test_a_sandbox_from_a_snapshot_needs_neither_it_nor_its_source(installation, worker):
    source = await installation.create(env={"FROM": "source", "BOTH": "source"}, metadata={"own": "yes"})
    source_vm = worker.vms[source.id]
    source_vm.memory = "at the snapshot"
    snapshot = await installation.snapshot(source)
    assert (await installation.get(source), worker.vms[source.id]) == (source, source_vm)
    assert (await installation.messages(source))[-1] == "Snapshot taken"
    await installation.kill(source)

    copy = await installation.create(snapshot.template.id, env={"BOTH": "copy"})
    assert copy.metadata == {}
    assert dict(worker.vms[copy.id].identity.env) == {"FROM": "source", "BOTH": "copy", "SANDBOX_ID": copy.id}
    await installation.suspend(copy)

    await installation.engine.builds.delete_template(snapshot.template)
    assert worker.snapshots == {}
    with pytest.raises(NotFoundError):
        await installation.create(snapshot.template.id)
    assert (await installation.sandboxes(template=snapshot.template.id))[0].id == copy.id
    await installation.wake(copy)
    assert worker.vms[copy.id].memory == "at the snapshot"


async def test_a_name_moves_to_the_newest_snapshot_and_the_one_that_it_leaves_is_deleted(installation, clock, worker):
    source = await installation.create()
    snapshots = []
    for name in ("Work", "work:v1", "default/work"):
        worker.vms[source.id].disk = name
        snapshots.append(await installation.snapshot(source, name))
        await clock.advance(1)
    _, tagged, newest = snapshots
    assert worker.snapshots.keys() == {tagged.build.id, newest.build.id}
    listed = await installation.engine.snapshots.find(TEAM, Page(10), source.id, None)
    assert [(found.template.name, found.tag) for found in listed] == [("work", "default"), ("work", "v1")]
    for name, disk in (("work", "default/work"), ("work:v1", "work:v1")):
        assert worker.vms[(await installation.create(name)).id].disk == disk

    await installation.engine.templates.remove_tags(TEAM, "work", ["v1"])
    await clock.settle()
    assert worker.snapshots.keys() == {newest.build.id}


async def test_a_bad_name_is_refused_before_anything_is_saved(installation, worker):
    sandbox = await installation.create()
    for name in ("a b", "../x", "a/b/c", "x:", "n" * 129, "base", "other/x", "é", "a\0"):
        with pytest.raises(InvalidError, match="name"):
            await installation.snapshot(sandbox, name)
    assert worker.requests("Snapshot") == []


async def test_another_team_can_use_a_snapshot_only_once_it_is_public(installation):
    snapshot = await installation.snapshot(await installation.create(), "work")
    for name in ("work", "default/work", snapshot.template.id):
        with pytest.raises(NotFoundError):
            await installation.create(name, OTHER_TEAM)
    await installation.engine.templates.publish(snapshot.template, True)
    assert (await installation.create("default/work", OTHER_TEAM)).team_id == OTHER_TEAM


async def test_a_sandbox_boots_from_a_snapshots_disk_if_either_is_without_memory(installation, worker):
    source = await installation.create()
    worker.vms[source.id].disk = "on disk"
    await installation.snapshot(source, "whole")
    await installation.snapshot(source, "disk-only", memory=False)
    for copy in (await installation.create("whole", memory=False), await installation.create("disk-only")):
        assert (worker.vms[copy.id].was_booted, worker.vms[copy.id].disk) == (True, "on disk")


async def test_a_damaged_snapshot_is_refused_and_kept_and_its_disk_can_be_booted(installation, clock, worker):
    source = await installation.create()
    snapshot = await installation.snapshot(source, "work")
    worker.snapshots[snapshot.build.id].damaged = "memory"
    with pytest.raises(UnusableSnapshotError, match=r"memory file does not match.*It is kept.*`memory: false`"):
        await installation.create("work")
    await clock.settle()
    assert await installation.sandboxes() == [source]
    assert (await installation.create("work", memory=False)).state == "running"


async def test_a_snapshot_that_fails_or_is_not_recorded_leaves_nothing(installation, clock, worker):
    source = await installation.create()
    worker.fail("Snapshot", NoCapacityError("Not enough disk space"), after_effect=True)
    worker.fail("DeleteSnapshot", NoCapacityError("The server's disk is full"))
    with pytest.raises(NoCapacityError, match="Not enough"):
        await installation.snapshot(source, "work")
    await clock.advance(RETRY_SECONDS)
    assert worker.snapshots == {}
    assert await installation.engine.templates.of_team(TEAM, Page(10)) == []
    assert await installation.messages(source) == ["Sandbox created"]


async def test_a_snapshot_is_not_collected_while_it_is_being_recorded_or_started_from(installation, clock, worker):
    slow = await installation.create()
    quick = await installation.create()
    fault = worker.hang("Snapshot", after_effect=True)
    snapshotting = asyncio.create_task(installation.snapshot(slow, "work"))
    await fault.reached.wait()
    await installation.fork(quick)  # A fork ends with a collection.
    await clock.settle()
    fault.release()
    snapshot = await snapshotting
    assert worker.snapshots.keys() == {snapshot.build.id}

    fault = worker.hang("Start")
    creating = asyncio.create_task(installation.engine.sandboxes.create(TEAM, sandbox_request("work")))
    await fault.reached.wait()
    await installation.engine.builds.delete_template(snapshot.template)
    assert worker.snapshots.keys() == {snapshot.build.id}
    fault.release()
    assert (await creating).state == "running"
    await clock.settle()
    assert worker.snapshots == {}


async def test_forks_start_from_one_moment_and_inherit_all_but_their_identity(installation, clock, worker):
    source = await installation.create(
        lifetime_seconds=600,
        on_timeout=OnTimeout.SUSPEND,
        idle_seconds=1000,
        metadata={"job": "a"},
        env={"A": "1"},
        network=NetworkPolicy(internet=False, allow=("example.test",)),
        ingress=Ingress(token="the source's", loopback=False),
    )
    worker.vms[source.id].memory = "at the fork"

    forks = await installation.fork(source, 3, lifetime_seconds=50)

    assert len(worker.requests("Snapshot")) == 1
    for fork in forks:
        assert (fork.template_id, fork.metadata, fork.env) == ("base", source.metadata, source.env)
        assert (fork.network, fork.ingress.loopback) == (source.network, False)
        assert fork.policy == LifecyclePolicy(50, OnTimeout.SUSPEND, idle_seconds=1000)
        assert fork.timeout_at == clock.after(50)
        assert (worker.vms[fork.id].memory, worker.vms[fork.id].identity.host_name) == ("at the fork", fork.id)
        assert installation.gateway.attachments[fork.id].parent_id == source.id
        assert (await installation.log(fork))[0].fields["forked_from"] == source.id
    assert len({sandbox.access_token for sandbox in (source, *forks)}) == 4
    assert len({sandbox.ingress.token for sandbox in (source, *forks)}) == 4
    await clock.settle()
    assert worker.snapshots == {}


@pytest.mark.settings(max_sandboxes=4)
async def test_each_fork_succeeds_or_fails_alone_and_warm_vms_give_way(installation, clock, worker):
    source = await installation.create()
    await clock.advance(1)
    assert len(worker.warm_ids) == 2
    results = await installation.fork(source, 5)
    assert sorted(isinstance(result, NoRoomForVmError) for result in results) == [False] * 3 + [True] * 2
    await clock.settle()
    assert len(await installation.sandboxes()) == 4
    assert await installation.pools() == {"base": (0, 2)}


async def test_a_fork_wakes_a_drained_source_and_refuses_an_owner_paused_one(installation, worker):
    source = await installation.create()
    for count, lifetime_seconds in ((0, None), (101, None), (1, 0)):
        with pytest.raises(InvalidError, match="must be from 1 to"):
            await installation.fork(source, count, lifetime_seconds)
    await installation.pause(source)
    with pytest.raises(SandboxPausedError, match="is paused"):
        await installation.fork(source)
    assert worker.requests("Snapshot") == []

    await installation.wake(source)
    await installation.drain()
    (fork,) = await installation.fork(source)
    assert (fork.state, fork.timeout_at, await installation.state(source)) == ("running", None, "running")


async def test_pruning_deletes_only_the_snapshots_that_have_gone_unused(installation, clock, worker):
    async def prune(*, dry_run):
        items = await installation.engine.disk_usage.prune([Kind.SNAPSHOTS], 1000, dry_run=dry_run)
        return [(item.name, item.size_bytes) for item in items]

    source = await installation.create()
    await installation.snapshot(source, "unused")
    used = await installation.snapshot(source, "used")
    await clock.jump(2000)
    await installation.create("used")

    assert await prune(dry_run=True) == [("default/unused:default", ITEM_BYTES)]
    assert len(worker.snapshots) == 2
    assert await prune(dry_run=False) == [("default/unused:default", ITEM_BYTES)]
    assert worker.snapshots.keys() == {used.build.id}
    items = await installation.engine.disk_usage.items()
    assert [item.name for item in items if item.kind == Kind.SNAPSHOTS] == ["default/used:default"]
    with pytest.raises(InvalidError, match="volumes is not pruned"):
        await installation.engine.disk_usage.prune([Kind.VOLUMES], 0, dry_run=False)


@pytest.mark.parametrize(
    ("stop", "options", "memory"),
    [("pause", {}, "its own"), ("suspend", {}, "its own"), ("suspend", {"memory": False}, "")],
)
async def test_a_snapshot_of_a_stopped_sandbox_has_what_is_left_of_it(installation, worker, stop, options, memory):
    sandbox = await installation.create()
    worker.vms[sandbox.id].memory, worker.vms[sandbox.id].disk = "its own", "its files"
    stopped = await getattr(installation, stop)(sandbox, **options)
    taken = await installation.snapshot(sandbox, allow_paused=True)
    assert await installation.get(sandbox) == stopped
    assert (taken.build.memory_id is not None) == bool(memory)

    await installation.kill(sandbox)
    copy = await installation.create(taken.template.id)
    assert (worker.vms[copy.id].memory, worker.vms[copy.id].disk) == (memory, "its files")
