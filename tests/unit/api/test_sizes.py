"""Sizes through both APIs: choosing one at a create or a wake, the snapshots and pools of sizes, and growing a disk."""

import itertools
import uuid
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import pytest

from hullbox.agent_client import scripts
from hullbox.domain.cluster import Placement
from hullbox.domain.errors import BuildError, HullboxError, VmError
from hullbox.domain.sandboxes.lifecycle import Cause, Downtime, Memory, State
from hullbox.domain.sandboxes.machine import Machine, Size
from hullbox.domain.sandboxes.sizes import SizeRange, SizeRequest
from hullbox.domain.templates.template import Build, BuildStatus
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.sandboxes import transitions
from hullbox.store.templates import TemplateStore
from tests.harness.in_memory.installation import RETRY_SECONDS, TEAM
from tests.harness.in_memory.worker import DISK_MIB, Snapshot
from tests.harness.records import NOW, a_sandbox

pytestmark = pytest.mark.settings(pool_size=0)
OWN_SIZE = Size(1, 256)


@pytest.fixture
def start_up(monkeypatch):
    """Stand in for what a build asks of its guest. `warm_up` is then called once for each snapshot that is made."""
    monkeypatch.setattr(BuildSandboxes, "_write_build_file", mock.AsyncMock())
    monkeypatch.setattr(scripts, "warm_up", mock.AsyncMock())
    monkeypatch.setattr(scripts, "start_up", mock.AsyncMock())
    return scripts.start_up


async def add_template(installation, name="made", max_vcpus=4, max_memory_mib=1024):
    disk_id, memory_id = str(uuid.uuid4()), str(uuid.uuid4())
    build = Build(
        id=str(uuid.uuid4()),
        template_id="",
        status=BuildStatus.READY,
        machine=Machine("base", OWN_SIZE),
        wanted_tags=("default",),
        created_at=installation.clock.now,
        disk_mib=DISK_MIB,
        disk_id=disk_id,
        memory_id=memory_id,
        lineage=installation.worker.lineage,
        size_range=SizeRange.of_template(OWN_SIZE, max_vcpus, max_memory_mib),
    )
    async with installation.database() as database:
        await TemplateStore(database).add_build(TEAM, name, build)
    installation.worker.snapshots |= {disk_id: Snapshot(None, name), memory_id: Snapshot("", name)}


async def set_quota(installation, **limits):
    await installation.engine.teams.amend_quota(await installation.engine.teams.get(TEAM), limits)


def vm_size(worker, sandbox_id):
    machine = worker.vms[sandbox_id].machine
    return Size(machine.vcpus, machine.memory_mib)


def cached_sizes(installation):
    return installation.query("SELECT vcpus, memory_mib FROM size_snapshots ORDER BY vcpus, memory_mib")


async def test_each_refused_size_names_its_field_and_has_e2bs_code(admin, installation, worker):
    await add_template(installation)
    await add_template(installation, "fixed", None, None)
    await set_quota(installation, vcpus=3, memory_mib=768)
    for template, field, value, code in (
        ("fixed", "cpuCount", 2, "cpu_count_not_resizable"),
        ("fixed", "memoryMB", 384, "memory_not_resizable"),
        ("made", "cpuCount", 5, "cpu_count_out_of_range"),
        ("made", "cpuCount", 4, "cpu_count_team_limit"),
        ("made", "memoryMB", 128, "memory_out_of_range"),
        ("made", "memoryMB", 300, "memory_out_of_range"),
        ("base", "cpuCount", 0, "cpu_count_out_of_range"),
        ("base", "memoryMB", 1024, "memory_out_of_range"),
        ("base", "memoryMB", 2**70, "memory_out_of_range"),
    ):
        error = await admin.expect(400, "POST /v2/sandboxes", json={"templateID": template, field: value})
        assert (error["error_code"], error["message"].partition(":")[0]) == (f"sandbox_{code}", field)
    for field, value in (("maxCpuCount", 1), ("maxMemoryMB", 1100), ("maxMemoryMB", 896), ("minFreeDiskMb", -1)):
        error = await admin.expect(400, "POST /v3/templates", json={"name": "new", field: value})
        assert (error.get("error_code"), error["message"].partition(":")[0]) == (None, field)
    for disk_mib in (DISK_MIB - 1, 2**20 + 1):
        error = await admin.expect(400, "POST /v1/sandboxes", json={"disk_mib": disk_mib})
        assert error["message"].startswith("disk_mib: ")
    assert worker.requests("Start") == []


async def test_a_resume_resizes_only_if_it_boots_and_the_quota_counts_the_new_size(admin, installation, worker):
    await set_quota(installation, vcpus=6)
    created = await admin.expect(201, "POST /v2/sandboxes", json={"templateID": "base", "cpuCount": 3})
    sandbox_id = created["sandboxID"]
    connect = f"POST /v2/sandboxes/{sandbox_id}/connect"
    assert (await admin.expect(200, connect, json={"cpuCount": 99}))["cpuCount"] == 3
    worker.vms[sandbox_id].memory = "kept"
    await admin.expect(204, f"POST /sandboxes/{sandbox_id}/pause")

    for body, code in (
        ({"cpuCount": 4}, "cpu_count_not_resizable"),
        ({"memoryMB": 1024}, "memory_not_resizable"),
        ({"memoryMB": 256, "memory": False}, "memory_shrink_unsupported"),
    ):
        assert (await admin.expect(400, connect, json=body))["error_code"] == f"sandbox_{code}"
    await installation.create()
    await admin.expect(429, connect, json={"cpuCount": 5, "memory": False})
    worker.fail("Wake", VmError("The VM did not boot"))
    await admin.expect(500, connect, json={"cpuCount": 4, "memory": False})
    assert (await admin.expect(201, connect, json={"cpuCount": 3}))["cpuCount"] == 3
    assert worker.vms[sandbox_id].memory == "kept"

    await admin.expect(204, f"POST /sandboxes/{sandbox_id}/pause", json={"memory": False})
    resumed = await admin.expect(201, f"POST /sandboxes/{sandbox_id}/resume", json={"cpuCount": 4, "memoryMB": 640})
    assert Size(resumed["cpuCount"], resumed["memoryMB"]) == vm_size(worker, sandbox_id) == Size(4, 640)
    assert (await installation.engine.teams.usage(TEAM)).vcpus == 6

    await admin.expect(200, f"POST /v1/sandboxes/{sandbox_id}/pause")
    await admin.expect(429, f"POST /v1/sandboxes/{sandbox_id}/wake", json={"memory": False, "vcpus": 5})
    assert worker.state_of(sandbox_id) == "paused"
    await admin.expect(200, f"POST /v1/sandboxes/{sandbox_id}/wake", json={"memory": False, "memory_mib": 256})
    assert vm_size(worker, sandbox_id) == Size(4, 256)


async def test_forks_and_snapshots_keep_the_size_and_a_snapshot_boots_at_another(admin, installation, worker):
    sandbox = await installation.create(vcpus=3, disk_mib=2 * DISK_MIB)
    (fork,) = await installation.fork(sandbox)
    assert (fork.machine, fork.disk_mib, fork.size_range) == (sandbox.machine, 2 * DISK_MIB, sandbox.size_range)
    await installation.snapshot(sandbox, "saved")
    error = await admin.expect(400, "POST /v1/sandboxes", json={"template": "saved", "vcpus": 1})
    assert "`memory: false`" in error["message"]
    booted = await installation.create("saved", vcpus=1, memory=False)
    assert (vm_size(worker, booted.id), booted.disk_mib) == (Size(1, 512), 2 * DISK_MIB)


@pytest.mark.settings(pool_size=0, max_size_snapshots=2)
async def test_a_build_is_started_once_for_each_size_and_the_cache_is_bounded(installation, clock, worker, start_up):
    await add_template(installation)
    for vcpus in (2, 3, 2, 4):
        sandbox = await installation.create("made", vcpus=vcpus)
        assert (vm_size(worker, sandbox.id), worker.vms[sandbox.id].was_booted) == (Size(vcpus, 256), False)
        await clock.advance(60)
    assert (scripts.warm_up.await_count, cached_sizes(installation)) == (3, [(2, 256), (4, 256)])
    await installation.assert_consistent()

    for (snapshot_id,) in installation.query("SELECT saved_id FROM size_snapshots"):
        worker.snapshots[snapshot_id].damaged = "memory"
    assert vm_size(worker, (await installation.create("made", vcpus=2)).id) == Size(2, 256)
    start_up.side_effect = BuildError("out of memory")
    with pytest.raises(VmError, match="did not start with 3 CPUs and 256 MiB: out of memory"):
        await installation.create("made", vcpus=3)

    assert len(await installation.engine.disk_usage.prune(["sizes"], -1, dry_run=False)) == 2
    assert len(worker.snapshots) == 2


@pytest.mark.settings(pool_size=1, max_size_snapshots=1)
async def test_each_size_has_a_pool_of_its_own(admin, installation, clock, worker, start_up):
    async def pools():
        await clock.advance(5)
        listed = (await admin.expect(200, "GET /v1/pools"))["pools"]
        return {(pool["template_name"], pool["vcpus"]): pool["ready"] for pool in listed if pool["target"]}

    await add_template(installation)
    for _ in range(2):
        await installation.create(vcpus=4)
    for vcpus in (2, 3):
        await admin.expect(200, "PUT /v1/pools/made", json={"min_size": 1, "vcpus": vcpus})
    await admin.expect(400, "PUT /v1/pools/made", json={"min_size": 1, "vcpus": 5})
    assert await pools() == {("base", 2): 1, ("base", 4): 1, ("made", 2): 1, ("made", 3): 1}
    for template, vcpus in (("base", 4), ("base", 2), ("made", 3)):
        warm_ids = worker.warm_ids
        sandbox = await installation.create(template, vcpus=vcpus)
        assert (sandbox.id in warm_ids, vm_size(worker, sandbox.id).vcpus) == (True, vcpus)
    assert scripts.warm_up.await_count == 2

    await add_template(installation, max_vcpus=2)
    await installation.restart_engine()
    await clock.advance(5)
    assert sorted(vm_size(worker, warm_id).memory_mib for warm_id in worker.warm_ids) == [256, 512]


async def test_a_disk_grows_at_once_or_at_the_next_wake_and_a_failure_changes_nothing(admin, installation, worker):
    sandbox = await installation.create()

    async def grow(disk_mib, status=200):
        await admin.expect(status, f"PATCH /v1/sandboxes/{sandbox.id}", json={"disk_mib": disk_mib})
        shown = await admin.expect(200, f"GET /v1/sandboxes/{sandbox.id}")
        return shown["disk_mib"], shown["pending_disk_mib"]

    assert await grow(10_000) == await grow(10_000) == await grow(9_999, 400) == (10_000, None)
    worker.fail("GrowDisk", VmError("read-only"), times=2)
    assert await grow(11_000, 500) == (10_000, None)
    await admin.expect(500, "POST /v1/sandboxes", json={"disk_mib": 11_000})
    assert list(worker.vms) == [sandbox.id]

    await installation.suspend(sandbox)
    assert await grow(12_000) == (10_000, 12_000)
    assert (await installation.wake(sandbox)).disk_mib == worker.vms[sandbox.id].disk_mib == 12_000
    assert (await installation.messages(sandbox)).count("Disk grown") == 2


async def test_a_crash_at_any_step_of_a_resize_and_a_growth_leaves_the_record_true(installation, clock, worker):
    async def change(sandbox):
        with suppress(HullboxError):
            sandboxes = installation.engine.sandboxes
            await sandboxes.wake(TEAM, sandbox.id, memory=False, size=SizeRequest(4, 1024))
            await sandboxes.grow_disk(TEAM, sandbox.id, 2 * DISK_MIB)

    async def outcome(sandbox):
        await clock.advance(RETRY_SECONDS)
        sandbox, _ = await installation.connect(sandbox, 600)
        vm = worker.vms[sandbox.id]
        assert (sandbox.machine.size, sandbox.disk_mib) == (vm_size(worker, sandbox.id), vm.disk_mib)
        assert sandbox.pending_disk_mib is None
        await installation.kill(sandbox)
        return sandbox.machine.size.vcpus, sandbox.disk_mib // DISK_MIB

    outcomes = []
    for step in itertools.count(1):
        sandbox = await installation.suspend(await installation.create())
        with installation.crashing_before_step(step) as steps:
            await change(sandbox)
        await installation.crash_engine()
        await installation.start_engine()
        outcomes.append(await outcome(sandbox))
        if len(steps) < step:
            break
    assert list(dict.fromkeys(outcomes)) == [(2, 1), (4, 1), (4, 2)]

    for method, after_effect, expected in (
        ("Wake", False, (2, 1)),
        ("Wake", True, (4, 1)),
        ("GrowDisk", False, (4, 2)),
    ):
        sandbox = await installation.suspend(await installation.create())
        worker.crash_at(method, after_effect=after_effect)
        await change(sandbox)
        worker.start()
        assert await outcome(sandbox) == expected


def test_a_sandbox_that_returns_to_its_snapshot_takes_that_size_and_grows_its_disk_again():
    placement = Placement(worker=1, snapshot_id="s", snapshot_at=NOW)
    saved = a_sandbox(state=State.SUSPENDED, downtime=Downtime(Cause.REQUEST, NOW), placement=placement)
    resized = replace(transitions.resized_for_wake(saved, Size(4, 1024)), state=State.RUNNING, downtime=None)
    grown = replace(resized, disk_mib=9, placement=resized.placement_for_resize())
    returned, _ = transitions.returned_to_snapshot(grown, Memory.KEPT, NOW)
    assert (returned.machine, returned.disk_mib, returned.pending_disk_mib) == (saved.machine, saved.disk_mib, 9)
    assert returned.placement.snapshot_size is None


async def test_a_refused_change_does_not_grow_the_disk(admin):
    route = f"/v1/sandboxes/{(await admin.expect(201, 'POST /v1/sandboxes'))['id']}"
    await admin.expect(400, f"PATCH {route}", json={"disk_mib": 2 * DISK_MIB, "timeout_seconds": 0})
    assert (await admin.expect(200, f"GET {route}"))["disk_mib"] == DISK_MIB
