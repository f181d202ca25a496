"""A machine with several front ends behaves as one with a single front end does, where replicas would differ."""

import asyncio
import uuid
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from unittest import mock

import httpx
import pytest

from hullbox.agent_client import scripts
from hullbox.agent_client.processes import Command
from hullbox.api.monitoring.app import Monitoring
from hullbox.domain.errors import UnavailableError, VmError
from hullbox.domain.sandboxes.machine import Machine, Size
from hullbox.domain.templates.template import Build, BuildStatus
from hullbox.engine.builds.sandboxes import BuildSandboxes
from hullbox.engine.local import LocalEngine
from hullbox.engine.timeline.pages import PageQuery
from hullbox.engine.timeline.unattended import POLL_FOR_SECONDS
from hullbox.store.templates import TemplateStore
from hullbox.volumes.content import Content
from tests.harness.in_memory.guest import ScriptedGuest
from tests.harness.in_memory.installation import RETRY_SECONDS, TEAM, extra_env, sandbox_request
from tests.harness.in_memory.several_engines import as_siblings
from tests.harness.in_memory.worker import DISK_MIB, Snapshot
from tests.harness.monitoring import samples_in
from tests.harness.siblings import connected_siblings


@pytest.fixture
def three(stopped_installation, runner):
    with as_siblings(stopped_installation, runner, count=3) as views:
        yield views


def with_one_guest(views):
    guest = ScriptedGuest(lambda: None)
    for view in views:
        view.engine.guests.agent = lambda sandbox_id: guest
    return guest


async def actions_in_timeline(view, sandbox):
    return [one.entry.action for one in (await view.engine.timeline.page(TEAM, sandbox.id, PageQuery(100))).entries]


@pytest.mark.parametrize("step_seconds", [-86400, 86400])
async def test_setting_the_date_does_not_change_a_deadline_that_any_of_them_has_set(three, clock, step_seconds):
    sandbox = await three[1].create(lifetime_seconds=50)
    await three[2].set_timeout(sandbox, 200)
    clock.step_wall_clock(step_seconds)
    await clock.advance(199)
    assert await three[0].state(sandbox) == "running"
    await clock.advance(2)
    assert await three[0].state(sandbox) == "deleted"


async def test_a_sandbox_is_suspended_when_idle_whichever_has_made_it(three, clock):
    sandbox = await three[2].create(idle_seconds=60)
    await clock.advance(120)
    assert await three[1].state(sandbox) == "suspended"


async def test_none_connects_to_a_warm_vm_before_it_is_thawed_though_the_create_has_returned(three, clock, worker):
    async def wait_for_thaw(sandbox_id):
        await thawed.wait()

    thawed = asyncio.Event()
    with (
        mock.patch.object(three[1].engine._worker.client, "inspect", side_effect=wait_for_thaw),
        mock.patch.object(three[2].engine._dependencies.workers, "dial") as dial,
    ):
        sandbox = await three[1].engine.sandboxes.create(TEAM, sandbox_request())
        connecting = asyncio.ensure_future(three[2].engine.guests._socket(sandbox.id, False))
        await clock.advance(1)
        assert not dial.called
        thawed.set()
        await connecting
        assert dial.called


async def test_none_keeps_a_connection_while_another_saves_the_vm(three, clock, worker):
    sandbox = await three[0].create()
    kept = [view.engine.guests.kept_connections(sandbox.id) for view in three]
    enabled_during_calls = []
    with mock.patch.object(
        worker, "on_call", side_effect=lambda _: enabled_during_calls.extend(one.is_enabled for one in kept)
    ):
        await three[1].suspend(sandbox)
    await clock.settle()
    assert (set(enabled_during_calls), [one.is_enabled for one in kept]) == ({False}, [True] * 3)


async def test_a_terminal_goes_on_from_the_right_byte_at_another(three):
    async def stall():
        with three[1].engine.terminals.open("s", "c") as connection:
            connection.written_bytes = 7
            opened.set_result(connection.id)
            await connection.must_end.wait()

    opened = asyncio.Future()
    stalled = asyncio.create_task(stall())
    with three[2].engine.terminals.open("s", "c") as new:
        assert await three[2].engine.terminals.replace(await opened, new) == 7
    assert stalled.done()


async def test_max_builds_counts_the_builds_of_all(three, clock):
    async def build(view, team_id):
        async with view.engine.builds._slots.hold(team_id):
            running.append(team_id)
            await asyncio.sleep(10)

    running = []
    builds = asyncio.gather(*(build(view, str(number)) for number, view in enumerate(three * 2)))
    await clock.settle()
    assert len(running) == three[0].settings.max_builds == 4
    await builds


async def test_the_end_of_a_command_is_recorded_before_another_deletes_its_sandbox(three):
    sandbox = await three[0].create()
    guest = with_one_guest(three)
    await three[1].engine.recorder.launch(sandbox, guest, Command(["true"]), "digest")
    guest.last.exit(0)
    await three[2].kill(sandbox)
    assert set(await actions_in_timeline(three[0], sandbox)) == {"created", "started", "ended", "deleted"}


async def test_the_end_of_an_old_command_is_recorded_before_another_makes_the_guest_forget_it(three, clock):
    sandbox = await three[0].create()
    guest = with_one_guest(three)
    await three[1].engine.recorder.launch(sandbox, guest, Command(["sleep"]), "digest")
    await clock.advance(2 * POLL_FOR_SECONDS)
    guest.last.exit(0)
    await three[2].engine.recorder.launch(sandbox, guest, Command(["sleep"]), "other")
    assert three[1].engine.timeline._commands.all() == []


async def test_a_launch_that_is_repeated_at_another_is_recorded_once(three, clock):
    sandbox = await three[0].create()
    guest = with_one_guest(three)
    command = Command(["sleep"])
    for view in three:
        await view.engine.recorder.launch(sandbox, guest, command, "digest")
        await clock.settle()
    assert await actions_in_timeline(three[0], sandbox) == ["created", "started"]


async def test_a_timeline_does_not_wait_for_one_that_has_not_started(stopped_installation, clock):
    installation = stopped_installation
    async with AsyncExitStack() as undo:
        first, second = await undo.enter_async_context(connected_siblings(2))
        opening = LocalEngine.open(installation.settings, installation.endpoint, extra_env, None, first)
        installation.engine = await undo.enter_async_context(opening)
        undo.push_async_callback(second.close)
        await installation.engine.start()
        sandbox = await installation.create()
        asked_at = clock.now
        assert (await actions_in_timeline(installation, sandbox), clock.now) == (["created"], asked_at)


async def test_a_drain_through_one_stops_the_pool_and_the_creates_of_all(three, clock, worker):
    sandbox = await three[0].create()
    assert ((await three[1].drain(hold_seconds=1)).suspended, worker.vms) == ([sandbox.id], {})
    with pytest.raises(UnavailableError, match="being drained"):
        await three[2].create()
    await clock.advance(RETRY_SECONDS)


async def test_all_are_unready_while_the_gateway_is_down(three, clock, gateway):
    gateway.kill()
    await clock.advance(1)
    assert {view.engine.why_unready for view in three} == {"The server's gateway is down"}
    gateway.heal()
    await clock.advance(RETRY_SECONDS)
    assert {view.engine.why_unready for view in three} == {None}


async def test_one_scrape_has_the_counts_of_all_in_one_series_each(three, clock):
    monitorings = [Monitoring(view.engine, dict) for view in three]
    for view, monitoring in zip(three, monitorings, strict=True):
        monitoring.observe("GET", "/", 200, 0.1)
        view.engine.counters.count_build("ready", 2)
        await view.create()
        await clock.advance(RETRY_SECONDS)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(monitorings[0].app)) as client:
        samples = samples_in((await client.get("http://hullbox.test/metrics")).text)
    values = {(one.name, *one.labels.values()): one.value for one in samples}
    assert len(values) == len(samples)
    assert values["hullbox_requests_total", "GET", "/", "200"] == values["hullbox_pool_takes_total", "hit"] == 3
    assert values["hullbox_build_seconds_sum", "ready"] == 6
    assert values["hullbox_requests_created", "GET", "/", "200"] <= clock.now.timestamp()


async def test_a_sweep_frees_a_deleted_sandboxs_files_but_not_the_uploads_of_the_others(three, clock):
    volume = await three[0].engine.volumes.create(TEAM, "data")
    sandbox = await three[0].create(mounts=(("/mnt/data", "data"),))
    async with three[0].engine.volumes.open(volume.id) as upload:
        for holder in (sandbox.id, upload.holder):
            await upload.run("/", partial(Content.begin_file, holder=holder, path="/file", force=True))
        await three[1].kill(sandbox)
        await clock.advance(1)
        assert await upload.run("/", lambda content: content.tree.holders()) == {upload.holder}


async def test_an_outdated_template_is_started_again_only_once(three, clock, worker, monkeypatch):
    async def start_slowly(*_):
        await asyncio.sleep(10)

    monkeypatch.setattr(BuildSandboxes, "_write_build_file", mock.AsyncMock())
    monkeypatch.setattr(scripts, "warm_up", mock.AsyncMock())
    monkeypatch.setattr(scripts, "start_up", mock.AsyncMock(side_effect=start_slowly))
    snapshot_id = str(uuid.uuid4())
    worker.snapshots[snapshot_id] = Snapshot(memory="", disk="")
    build = Build(str(uuid.uuid4()), "", BuildStatus.READY, Machine("base", Size(1, 256)), ("default",), clock.now)
    build = replace(build, disk_mib=DISK_MIB, disk_id=snapshot_id, memory_id=snapshot_id, lineage="earlier")
    async with three[0].database() as database:
        await TemplateStore(database).add_build(TEAM, "made", build)
    for view in reversed(three):
        await view.create("made")
    await clock.advance(30)
    assert scripts.warm_up.call_count == 1
    assert (await three[1].engine.templates.resolve(TEAM, "made")).tagged.build.lineage == worker.lineage


async def test_all_share_a_failed_wake_until_any_of_them_has_woken_the_sandbox(three, clock, worker):
    sandbox = await three[0].create()
    await three[0].drain()
    await clock.advance(RETRY_SECONDS)
    worker.fail("Wake", VmError("The VM did not restore."))
    for view in reversed(three):
        with pytest.raises(VmError, match="did not restore"):
            await view.use(sandbox)
        await clock.settle()
    assert len(worker.requests("Wake")) == 1

    worker.heal()
    await three[1].wake(sandbox)
    await three[1].drain()
    await clock.advance(RETRY_SECONDS)
    assert (await three[2].use(sandbox)).is_running
