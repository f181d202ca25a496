"""Commands get into the timeline with their end and their output, whether or not anyone reads them."""

import asyncio
from contextlib import aclosing
from unittest import mock

import pytest

from hullbox.agent_client.processes import ById, Command, TerminalSize
from hullbox.engine.credentials.service import CredentialRequest
from hullbox.engine.teams import Caller
from hullbox.engine.timeline import unattended
from hullbox.engine.timeline.pages import PageQuery
from hullbox.guest.protocol import Channel, RefusedError
from tests.harness.in_memory.guest import ScriptedGuest
from tests.harness.in_memory.installation import TEAM


def whole(text):
    return {"start": text, "omitted_bytes": 0, "end": ""}


class Scene:
    """One sandbox with a scripted guest."""

    def __init__(self, installation, sandbox):
        self.engine = installation.engine
        self.sandbox = sandbox
        self.guest = ScriptedGuest(lambda: installation.worker.use(sandbox.id))
        self.engine.guests.agent = lambda sandbox_id, wake=False: self.guest

    async def launch(self, script="work", **fields):
        command = Command(["/bin/bash", "-l", "-c", script], **fields)
        await self.engine.recorder.launch(self.sandbox, self.guest, command, "digest")
        return self.guest.last

    async def read(self, command_id, position=0):
        events = self.engine.recorder.observe(self.sandbox.id, ById(command_id), self.guest.read(command_id, position))
        return [event async for event in events]

    async def entries(self):
        page = await self.engine.timeline.page(TEAM, self.sandbox.id, PageQuery(1000, kinds={"command"}))
        return [numbered.entry for numbered in page.entries]

    async def last(self):
        entry = (await self.entries())[-1]
        return {"action": entry.action, **entry.fields}


@pytest.fixture
def scene(installation, runner):
    return Scene(installation, runner.run(installation.create(env={"TOKEN": "of-the-sandbox"}, idle_seconds=3600)))


async def test_a_command_that_its_client_follows_costs_the_guest_no_other_request(scene, clock):
    command = Command(["ls", "a b"], cwd="/tmp", user="root", id="c")

    async def follow():
        return [event async for event in scene.engine.recorder.spawn(scene.sandbox, scene.guest, command, 5)]

    client = asyncio.create_task(follow())
    await clock.advance(30)
    scene.guest.last.print(b"out")
    scene.guest.last.print(b"err\xff", Channel.STDERR)
    scene.guest.last.exit(-9)
    await client
    started, ended = await scene.entries()
    assert started.fields == {
        "command_id": "c",
        "command": "ls 'a b'",
        "user": "root",
        "cwd": "/tmp",
        "terminal": False,
    }
    assert ended.fields == started.fields | {
        "pid": 100,
        "exit_code": 137,
        "signal": 9,
        "timed_out": False,
        "duration_ms": 30_000,
        "stdout": whole("out"),
        "stderr": whole("err\ufffd"),
    }
    assert scene.guest.last.reads == 1


async def test_a_command_that_nobody_reads_is_stored_with_its_true_duration(scene, installation, clock):
    process = await scene.launch()
    await clock.advance(42)
    process.print(b"done")
    process.exit(3)
    await clock.advance(12)
    assert installation.query("SELECT action FROM timeline_entries WHERE kind = 'command'") == [
        ("started",),
        ("ended",),
    ]
    last = await scene.last()
    assert (last["exit_code"], last["duration_ms"], last["stdout"]) == (3, 42_000, whole("done"))


async def test_output_is_left_for_the_first_reader_and_its_start_is_saved_before_the_guest_drops_it(scene, clock):
    process = await scene.launch()
    for _ in range(5):
        process.print(b"first " * 2000)
    await clock.advance(8.9)
    assert process.reads == 0
    await clock.advance(1)
    process.print(b" last" * 2000)
    process.first_kept = 5
    await clock.advance(100)
    assert process.reads == 1
    process.exit(0)
    stdout = (await scene.last())["stdout"]
    assert (stdout["start"][:6], stdout["omitted_bytes"], stdout["end"][-5:]) == ("first ", None, " last")


async def test_output_that_a_client_has_left_or_skipped_is_fetched(scene):
    command = Command(["work"], id="c")
    async with aclosing(scene.engine.recorder.spawn(scene.sandbox, scene.guest, command, 5)) as events:
        await anext(events)
    for text in (b"1", b"2", b"3"):
        scene.guest.last.print(text)
    scene.guest.last.exit(0)
    await scene.read("c", position=2)
    await scene.read("c")
    assert [entry.fields.get("stdout") for entry in await scene.entries()] == [None, whole("123")]


async def test_a_command_that_never_ends_lets_its_sandbox_idle_and_is_picked_up_later(scene, installation, clock):
    process = await scene.launch()
    await clock.advance(unattended.POLL_FOR_SECONDS + 3600 + 301)
    assert await installation.state(scene.sandbox) == "suspended"
    assert (await scene.last())["action"] == "started"
    await installation.use(scene.sandbox)
    process.exit(1)
    await scene.launch("next")
    assert process.reads > 0
    assert [entry.fields.get("exit_code") for entry in await scene.entries()] == [None, 1, None]


async def test_following_the_timeline_does_not_keep_a_sandbox_awake(scene, installation, clock):
    scene.sandbox = await installation.set_policy(scene.sandbox, idle_seconds=20)
    await scene.launch()

    async def follow():
        async for _ in scene.engine.timeline.follow(TEAM, scene.sandbox.id, 0, 5):
            pass

    follower = asyncio.create_task(follow())
    await clock.advance(35)
    assert await installation.state(scene.sandbox) == "suspended"
    await installation.kill(scene.sandbox)
    await follower


@pytest.mark.parametrize("how", ["delete", "rollback"])
async def test_what_has_just_ended_is_saved_before_the_vm_goes_and_the_rest_is_marked_lost(scene, installation, how):
    checkpoint = await installation.checkpoint(scene.sandbox)
    (await scene.launch("brief")).exit(0)
    await scene.launch("endless")
    if how == "delete":
        await installation.kill(scene.sandbox)
    else:
        await installation.roll_back(scene.sandbox, checkpoint)
        scene.guest.by_id.clear()
    ends = [(one.fields["command"], one.action, one.fields.get("reason")) for one in await scene.entries()]
    assert [end for end in ends if end[1] != "started"] == [
        ("brief", "ended", None),
        ("endless", "lost", "sandbox_deleted" if how == "delete" else "not_found"),
    ]


async def test_a_server_that_stops_marks_the_commands_that_it_leaves(scene, installation):
    await scene.launch()
    await installation.restart_engine()
    scene.engine = installation.engine
    assert [(entry.action, entry.fields.get("reason")) for entry in await scene.entries()] == [
        ("started", None),
        ("lost", "server_stopped"),
    ]


async def test_the_oldest_command_is_given_up_when_there_are_too_many(scene):
    with mock.patch.object(unattended, "MAX_OPEN_COMMANDS", 1):
        await scene.launch("old")
        await scene.launch("new")
    (lost,) = [entry.fields for entry in await scene.entries() if entry.action == "lost"]
    assert (lost["command"], lost["reason"]) == ("old", "too_many_commands")


async def test_a_refused_command_and_a_repeated_request_are_each_recorded_once(scene):
    with pytest.raises(RefusedError):
        await scene.launch(cwd="/missing")
    assert (await scene.last())["error"] == "cwd '/missing' does not exist"
    await scene.launch(id="c")
    (await scene.launch(id="c")).exit(0)
    await scene.read("c")
    await scene.launch(id="c")
    assert [entry.action for entry in await scene.entries()] == ["started", "failed", "started", "ended"]


async def test_variables_and_credentials_are_masked_even_after_they_are_gone(scene, installation):
    caller = Caller(TEAM, is_admin=False)
    credential = await scene.engine.credentials.create(caller, CredentialRequest("key", "of-the-team"))
    process = await scene.launch("curl -u of-the-team", env={"OWN": "of-the-command"})
    await scene.engine.credentials.revoke(caller, credential.id)
    for byte in f"of-the-team of-the-sandbox of-the-command {scene.sandbox.access_token}".encode():
        process.print(bytes([byte]))
    process.exit(0)
    await installation.kill(scene.sandbox)
    last = await scene.last()
    assert last["command"] == "curl -u [masked:key]"
    assert last["stdout"] == whole("[masked:key] [masked:TOKEN] [masked:OWN] [masked:access-token]")
    assert installation.query("SELECT * FROM timeline_entries WHERE fields LIKE '%of-the-%'") == []


async def test_the_configuration_of_mcp_servers_is_left_out(scene):
    await scene.launch("""mcp-gateway --config '{"apiKey": "hidden"}'""")
    assert (await scene.last())["command"] == "mcp-gateway --config [masked:mcp-config]"


@pytest.mark.parametrize("reason", ["terminal", "stdin", "turned_off", None])
async def test_output_that_may_repeat_input_or_is_turned_off_is_withheld(scene, installation, reason):
    process = await scene.launch(id="c", stdin=True, terminal=TerminalSize(80, 24) if reason == "terminal" else None)
    if reason == "stdin":
        await scene.engine.recorder.before_input(scene.sandbox.id, process.pid)
    process.print(b"typed")
    if reason == "turned_off":
        await scene.engine.timeline.amend_team(await scene.engine.teams.get(TEAM), {"level": "no_output"})
    process.exit(0)
    await scene.read("c")
    last = await scene.last()
    assert (last["exit_code"], last.get("output_withheld"), "typed" in str(last)) == (0, reason, not reason)


async def test_a_command_waits_for_no_commit(scene, installation):
    with installation.crashing_before_step(1000) as steps:
        (await scene.launch(id="c")).exit(0)
        await scene.read("c")
        assert steps == []
        for number in range(100):
            (await scene.launch(id=str(number))).exit(0)
            await scene.read(str(number))
        await installation.clock.advance(1)
    assert steps.count("commit") == 1
