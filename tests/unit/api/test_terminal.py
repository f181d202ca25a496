"""The terminal's WebSocket, on a real port, in front of a scripted guest."""

import asyncio
import base64
import random
from contextlib import asynccontextmanager

import pytest

from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.processes import TerminalSize
from hullbox.api.terminal import output
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.guests import terminals
from hullbox.guest.protocol import Code, RefusedError
from tests.harness.in_memory.guest import ScriptedGuest
from tests.harness.websocket_client import HandshakeRefusedError, websockets_of


class GuestWithTerminal(ScriptedGuest):
    """Keeps the input that it gets. A write takes `write_seconds`, and its second half raises any `failure`."""

    def __init__(self):
        super().__init__(lambda: None)
        self.input = b""
        self.sizes = []
        self.write_seconds = 0
        self.failure = None

    async def send_input(self, process, data, *, terminal):
        self.input += data[: len(data) // 2]
        await asyncio.sleep(self.write_seconds)
        if self.failure:
            raise self.failure
        self.input += data[len(data) // 2 :]

    async def resize(self, process, size):
        self.sizes.append(size)


class Scene:
    """One sandbox that runs one shell."""

    def __init__(self, admin, guest, route, connect):
        self.guest = guest
        self.shell = guest.last
        self.route = route
        self.sandbox_route = route.partition("/commands")[0]
        self.open = lambda query="", route=route: connect(f"{route}?{query}", admin.key)

    async def attach(self, query="after=0"):
        """Return the WebSocket and the data of its event `attached`."""
        websocket = await self.open(query)
        first = await websocket.receive()
        assert first["event"] == "attached", first
        return websocket, first["data"]


@pytest.fixture
def new_scene(installation, admin):
    @asynccontextmanager
    async def new_scene():
        sandbox = await admin.expect(201, "POST /v1/sandboxes")
        guest = GuestWithTerminal()
        installation.engine.guests.agent = lambda sandbox_id, wake=False: guest
        commands = f"/v1/sandboxes/{sandbox['id']}/commands"
        command = await admin.expect(201, f"POST {commands}", json={"command": "bash", "terminal": {}})
        async with websockets_of(admin.app) as connect:
            yield Scene(admin, guest, f"{commands}/{command['id']}/terminal", connect)

    return new_scene


async def next_event(websocket):
    """Return the next event's name, id and data, with any output decoded."""
    message = await websocket.receive()
    is_output = message["event"] in ("stdout", "replay")
    return message["event"], message["id"], base64.b64decode(message["data"]["data"]) if is_output else message["data"]


async def next_data(websocket, name):
    while (event := await next_event(websocket))[0] != name:
        pass
    return event[2]


async def test_kept_output_is_a_replay_and_later_output_is_not(new_scene):
    async with new_scene() as scene:
        for data in (b"dropped", b"\xff", b"kept"):
            scene.shell.print(data)
        scene.shell.first_kept = 1
        websocket, _ = await scene.attach("")
        scene.shell.print(b"new")
        scene.shell.exit(-1)
        assert [await next_event(websocket) for _ in range(5)] == [
            ("gap", None, {"missed_events": 1}),
            ("replay", None, b"\xffkept"),
            ("position", "3", None),
            ("stdout", "4", b"new"),
            ("exit", "exit", {"code": 129, "signal": 1, "timed_out": False}),
        ]
        assert (await websocket.receive()).code == 1000


async def test_output_resumes_after_an_id_and_reports_what_was_dropped(new_scene):
    async with new_scene() as scene:
        for data in (b"a", b"b", b"c"):
            scene.shell.print(data)
        scene.shell.first_kept = 2
        websocket, _ = await scene.attach("after=1")
        assert [await next_event(websocket) for _ in range(3)] == [
            ("position", "1", None),
            ("gap", "2", {"missed_events": 1}),
            ("stdout", "3", b"c"),
        ]


async def test_the_replay_of_a_command_that_never_pauses_has_an_end(new_scene, monkeypatch):
    monkeypatch.setattr(output, "_MAX_REPLAY_BYTES", 100)
    async with new_scene() as scene:
        for data in (b"a", b"b", b"c", b"d"):
            scene.shell.print(data)
        websocket, _ = await scene.attach("")
        assert [(await next_event(websocket))[2] for _ in range(4)] == [b"ab", None, b"c", b"d"]


async def test_output_waits_for_acks_while_input_goes_on(new_scene, monkeypatch):
    monkeypatch.setattr(output, "WINDOW_BYTES", 4)
    async with new_scene() as scene:
        for data in (b"1111", b"2222", b"3333"):
            scene.shell.print(data)
        websocket, _ = await scene.attach()
        assert await next_data(websocket, "stdout") == b"1111"
        websocket.send(b"\x03")
        assert await next_event(websocket) == ("written", None, {"bytes": 1})
        websocket.send({"type": "ack", "bytes": 4})
        assert await next_event(websocket) == ("stdout", "2", b"2222")
        name, _, error = await next_event(websocket)
        assert (name, "no `ack` for 60 s" in error["message"]) == ("interrupted", True)


async def test_input_and_sizes_reach_the_terminal_and_stay_out_of_the_timeline(new_scene, admin):
    async with new_scene() as scene:
        websocket, _ = await scene.attach()
        websocket.send({"type": "resize", "columns": 100, "rows": 30})
        websocket.send(b"hunter2\r")
        assert await next_data(websocket, "written") == {"bytes": 8}
        assert (scene.guest.input, scene.guest.sizes) == (b"hunter2\r", [TerminalSize(100, 30)])
        scene.shell.print(b"hunter2")
        scene.shell.exit(0)
        await next_data(websocket, "exit")
        timeline = await admin.request(f"GET {scene.sandbox_route}/timeline")
        assert ("exit_code" in timeline.text, "hunter2" in timeline.text) == (True, False)


@pytest.mark.parametrize("seed", range(5))
async def test_input_arrives_exactly_once_through_resets_and_stalls(new_scene, clock, seed):
    chance = random.Random(seed)
    typed = chance.randbytes(400)
    async with new_scene() as scene:
        websocket, attached = await scene.attach()
        arrived = 0
        while arrived < len(typed):
            scene.guest.write_seconds = chance.choice([0, 0.1, 2])
            sent = arrived
            for _ in range(chance.randrange(4)):
                piece = typed[sent : sent + chance.randint(1, 40)]
                websocket.send(piece)
                sent += len(piece)
                await clock.advance(chance.choice([0, 0.05, 1]))
            previous, is_stalled = websocket, chance.random() < 0.5
            if not is_stalled:
                previous.reset()
            websocket, attached = await scene.attach(f"after=0&replaces={attached['connection']}")
            if is_stalled:
                previous.send(b"late")
            arrived += attached["previous_written_bytes"]
            await clock.advance(3)
            assert scene.guest.input == typed[:arrived]


async def test_nothing_is_written_after_a_failed_write_whose_extent_is_unknown(new_scene, clock):
    async with new_scene() as scene:
        websocket, attached = await scene.attach()
        scene.guest.write_seconds, scene.guest.failure = 1, AgentError("The connection broke")
        websocket.send(b"/cache")
        await clock.settle()
        websocket.send(b"\r")
        assert await next_data(websocket, "interrupted") == {"code": "failed", "message": "The connection broke"}
        _, attached = await scene.attach(f"replaces={attached['connection']}")
        assert (attached["previous_written_bytes"], scene.guest.input) == (None, b"/ca")


async def test_a_write_that_the_program_never_takes_does_not_hold_up_the_next_connection(new_scene, clock):
    async with new_scene() as scene:
        websocket, attached = await scene.attach()
        scene.guest.write_seconds = 3600
        websocket.send(b"paste")
        await clock.settle()
        _, attached = await scene.attach(f"replaces={attached['connection']}")
        assert attached["previous_written_bytes"] is None


async def test_input_that_meets_the_commands_end_does_not_hide_its_exit(new_scene, clock):
    async with new_scene() as scene:
        websocket, _ = await scene.attach()
        scene.guest.failure = RefusedError(Code.NOT_FOUND, "not found")
        websocket.send(b"x")
        await clock.settle()
        scene.shell.exit(3)
        assert (await next_data(websocket, "exit"))["code"] == 3


async def test_input_before_an_orderly_close_is_written(new_scene, clock):
    async with new_scene() as scene:
        websocket, _ = await scene.attach()
        scene.guest.write_seconds = 0.5
        websocket.send(b"make")
        await clock.settle()
        websocket.send(b"\r")
        websocket.close()
        await clock.advance(2)
        assert scene.guest.input == b"make\r"


@pytest.mark.parametrize(
    ("messages", "code", "words"),
    [
        ([{"type": "resize", "columns": 0}], "invalid", "columns"),
        ([{"type": "other"}], "invalid", "'resize', 'ack'"),
        (["ls"], "invalid", "A text message"),
        ([bytes(40_000), bytes(40_000)], "too_large", "unconfirmed"),
    ],
)
async def test_a_bad_message_ends_the_connection_with_its_cause(new_scene, messages, code, words):
    async with new_scene() as scene:
        websocket, _ = await scene.attach()
        scene.guest.write_seconds = 1
        for message in messages:
            websocket.send(message)
        error = await next_data(websocket, "interrupted")
        assert (error["code"], words in error["message"]) == (code, True), error


async def test_each_reason_for_not_attaching_is_told(new_scene, admin):
    async with new_scene() as scene:
        assert "only a WebSocket" in (await admin.expect(400, f"GET {scene.route}"))["message"]
        with pytest.raises(HandshakeRefusedError, match="400"):
            await scene.open("replaces=x")
        unknown = await scene.open(route=f"{scene.sandbox_route}/commands/unknown/terminal")
        assert (await next_data(unknown, "interrupted"))["code"] == "not_found"


async def test_a_sandbox_that_was_suspended_for_idleness_is_not_woken(new_scene, admin, clock):
    async with new_scene() as scene:
        await admin.expect(200, f"PATCH {scene.sandbox_route}", json={"idle_suspend_seconds": 60})
        await clock.advance(120)
        assert (await next_data(await scene.open(), "interrupted"))["code"] == "conflict"
        sandbox = await admin.expect(200, f"GET {scene.sandbox_route}")
        assert (sandbox["state"], sandbox["cause"]) == ("suspended", "idle")


async def test_a_connection_is_ended_from_another_replica_or_when_that_may_have_been_missed(runner):
    here, there = Coordinator(), Coordinator()
    here.notify_others = there.notify
    ours, theirs = terminals.TerminalConnections(here), terminals.TerminalConnections(there)
    with theirs.open("s", "c") as stalled, theirs.open("s", "c") as other, ours.open("s", "c") as new:
        assert await ours.replace(stalled.id, new) is None
        assert (stalled.must_end.is_set(), other.must_end.is_set()) == (True, False)
        there.notify(Topic.MISSED)
        assert other.must_end.is_set()


async def test_only_the_latest_connections_to_the_same_terminal_are_known(runner, monkeypatch):
    monkeypatch.setattr(terminals, "MAX_REMEMBERED", 1)
    connections = terminals.TerminalConnections(Coordinator())
    with connections.open("s", "c") as kept, connections.open("s", "c") as forgotten:
        kept.written_bytes = 7
    with connections.open("s", "c") as new, connections.open("another", "c") as foreign:
        assert [await connections.replace(each.id, new) for each in (forgotten, kept, foreign)] == [None, 7, None]
        assert not foreign.must_end.is_set()
