"""The timeline's routes: order, pages, following, settings, retention and gaps."""

import asyncio
import json
import random
from unittest import mock

import pytest

from hullbox.domain.errors import NotFoundError, UnavailableError
from hullbox.domain.timeline.entries import TimelineLevel
from hullbox.e2b import cells
from hullbox.engine.timeline import buffer
from hullbox.engine.timeline.pages import PageQuery
from hullbox.engine.workers.monitor import WorkerMonitor
from hullbox.store.timeline.writers import TimelineWriterStore
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM

DAY = 86400


def route(sandbox, rest=""):
    return f"GET /v1/sandboxes/{sandbox.id}/timeline{rest}"


async def entries(client, sandbox, query="?limit=1000"):
    return (await client.expect(200, route(sandbox, query)))["entries"]


async def story(client, sandbox):
    return [f"{entry['kind']} {entry['action']}" for entry in await entries(client, sandbox)]


def write(installation, sandbox, path="/a"):
    with installation.engine.recorder.file(sandbox, "write", path, None):
        pass


def sse(reply):
    messages = [
        dict(line.split(": ", 1) for line in text.split("\n") if ": " in line) for text in reply.text.split("\n\n")
    ]
    return [(message["id"], message["event"]) for message in messages if message]


async def test_it_tells_everything_in_order_after_the_sandbox_and_its_record_are_gone(
    admin, other_team, installation, clock, gateway
):
    sandbox = await installation.create()

    async def in_a_moment(step):
        await clock.advance(0.01)
        return await step

    write(installation, sandbox)
    checkpoint = await in_a_moment(installation.checkpoint(sandbox, "before"))
    await clock.advance(0.01)
    gateway.record(sandbox, "dns", "deny", "a.test")
    gateway.record(sandbox, "request", "inject", "b.test")
    await clock.advance(0.01)
    with installation.engine.recorder.session(sandbox, "forward", port=5432) as session:
        session["sent_bytes"] = 7
    await in_a_moment(installation.roll_back(sandbox, checkpoint))
    await in_a_moment(admin.expect(200, f"PUT /v1/sandboxes/{sandbox.id}/network", json={"default": "deny"}))
    await in_a_moment(installation.kill(sandbox))
    await clock.jump(8 * DAY)
    assert installation.query("SELECT id FROM sandboxes") == []

    assert await story(admin, sandbox) == [
        "lifecycle created",
        "file write",
        "checkpoint checkpointed",
        "egress deny",
        "credential inject",
        "session started",
        "session ended",
        "checkpoint rolled_back",
        "policy update",
        "lifecycle changed",
        "lifecycle deleted",
    ]
    told = await entries(admin, sandbox)
    assert [entry["id"] for entry in told] == list(range(1, 12))
    assert told[3]["fields"] == {"traffic": "dns", "host": "a.test", "count": 1}
    assert (told[6]["fields"]["port"], told[6]["fields"]["sent_bytes"]) == (5432, 7)
    await other_team.expect(404, route(sandbox))
    await other_team.expect(404, route(sandbox, "/events"))
    await clock.jump(23 * DAY)
    await admin.expect(404, route(sandbox))
    assert installation.query("SELECT 1 FROM timelines UNION SELECT 1 FROM timeline_entries") == []


async def test_pages_neither_skip_nor_repeat_while_entries_are_added(admin, installation):
    sandbox = await installation.create()
    for number in range(7):
        write(installation, sandbox, f"/{number}")
    first = await admin.expect(200, route(sandbox, "?limit=4&kind=file,cell"))
    write(installation, sandbox, "/7")
    second = await admin.expect(200, route(sandbox, f"?limit=4&kind=file&after={first['next']}"))
    assert [entry["fields"]["path"] for entry in first["entries"] + second["entries"]] == [f"/{n}" for n in range(8)]
    assert second["next"] is None
    assert await entries(admin, sandbox, "?after=1000") == []


@pytest.mark.parametrize("query", ["?limit=0", "?limit=1001", "?after=-1", "?after=x", "?kind=fil", "/events?kind=x"])
async def test_a_bad_query_is_refused_by_its_name(admin, installation, query):
    error = await admin.expect(400, route(await installation.create(), query))
    assert query.partition("?")[2].partition("=")[0] in error["message"]


async def test_a_follower_gets_each_entry_as_it_comes_until_the_delete(admin, installation, clock):
    sandbox = await installation.create()
    seen = []

    async def follow():
        async for numbered in installation.engine.timeline.follow(TEAM, sandbox.id, 0, 5):
            seen.extend([numbered.entry.action] if numbered else [])

    follower = asyncio.create_task(follow())
    streaming = asyncio.create_task(admin.request(route(sandbox, "/events"), headers={"Last-Event-ID": "1"}))
    await clock.advance(1)
    write(installation, sandbox)
    await clock.advance(1.5)
    assert seen == ["created", "write"]
    await installation.kill(sandbox)
    await follower
    assert sse(await streaming) == [("2", "entry"), ("3", "entry"), ("end", "end")]
    assert (await admin.request(route(sandbox, "/events"), headers={"Last-Event-ID": "end"})).status_code == 204


async def test_a_failed_file_operation_has_its_error_with_secrets_masked(admin, installation):
    sandbox = await installation.create(env={"KEY": "hunter2"})
    with pytest.raises(NotFoundError), installation.engine.recorder.file(sandbox, "read", "/hunter2\0", "root"):
        raise NotFoundError("No /hunter2")
    assert (await entries(admin, sandbox))[-1]["fields"] == {
        "path": "/[masked:KEY]\0",
        "user": "root",
        "error": "No /[masked:KEY]",
        "duration_ms": 0,
    }


async def test_a_sandbox_turns_its_timeline_off_and_on_and_its_forks_follow(admin, installation, clock, gateway):
    sandbox = await installation.create()
    change = f"PATCH /v1/sandboxes/{sandbox.id}"
    write(installation, sandbox)
    assert (await admin.expect(200, change, json={"timeline": {"level": "off"}}))["timeline"] == {"level": "off"}
    write(installation, await installation.get(sandbox))
    gateway.record(sandbox, "dns", "deny", "a.test")
    (fork,) = await installation.fork(sandbox)
    await clock.advance(0.1)
    await admin.expect(200, change, json={"timeline": {"level": None}})
    assert await story(admin, sandbox) == ["lifecycle created", "file write", "gap turned_off", "lifecycle changed"]
    assert await story(admin, fork) == ["gap turned_off"]


@pytest.mark.parametrize("level", ["off", "no_output"])
@pytest.mark.parametrize("of_team", [False, True])
async def test_output_from_while_it_was_turned_off_stays_out_when_it_is_turned_on_again(
    admin, installation, level, of_team
):
    sandbox = await installation.create()
    change = "PATCH /v1/teams/default" if of_team else f"PATCH /v1/sandboxes/{sandbox.id}"
    cell = installation.engine.recorder.cell(sandbox, {}, code="work()")
    await admin.expect(200, change, json={"timeline": {"level": level}})
    cell.output["stdout"].append(b"private")
    await admin.expect(200, change, json={"timeline": {"level": "full"}})
    cell.close("ended")
    ended = (await entries(admin, sandbox, "?kind=cell"))[-1]
    assert (ended["action"], ended["fields"].get("output_withheld")) == ("ended", "turned_off")
    assert "private" not in str(ended)


async def test_egress_that_the_gateway_still_holds_is_recorded_at_the_level_of_its_time(admin, installation, gateway):
    sandbox = await installation.create()
    change = f"PATCH /v1/sandboxes/{sandbox.id}"
    with mock.patch.object(WorkerMonitor, "_on_notification"):
        gateway.record(sandbox, "dns", "deny", "before.test")
        await admin.expect(200, change, json={"timeline": {"level": "off"}})
        gateway.record(sandbox, "dns", "deny", "meanwhile.test")
        await admin.expect(200, change, json={"timeline": {"level": None}})
    told = await entries(admin, sandbox)
    assert [entry["fields"]["host"] for entry in told if entry["kind"] == "egress"] == ["before.test"]


async def test_a_sandbox_cannot_turn_on_what_its_team_has_turned_off(admin, other_team, installation):
    sandbox = await installation.create(team_id=OTHER_TEAM, timeline=TimelineLevel.FULL)
    team = await admin.expect(200, "PATCH /v1/teams/other", json={"timeline": {"level": "off"}})
    assert team["timeline"] == {"level": "off", "retention_days": None, "max_mib": None}
    write(installation, sandbox)
    await installation.pause(sandbox)
    for target in (f"PATCH /v1/sandboxes/{sandbox.id}", "POST /v1/sandboxes"):
        error = await other_team.expect(403, target, json={"timeline": {"level": "no_output"}})
        assert error["message"] == "The team's timeline is off, so no sandbox's can be no_output"
    await other_team.expect(403, "PATCH /v1/teams/other", json={"timeline": {"level": "full"}})
    await admin.expect(200, "PATCH /v1/teams/other", json={"timeline": {"level": "full"}})
    assert await story(other_team, sandbox) == ["lifecycle created", "gap turned_off"]


async def test_entries_past_the_teams_retention_become_a_gap_whether_or_not_they_were_read(admin, installation, clock):
    await admin.expect(200, "PATCH /v1/teams/default", json={"timeline": {"retention_days": 1}})
    sandbox = await installation.create(idle_seconds=0)
    await entries(admin, sandbox)
    write(installation, sandbox)
    await clock.advance(2)
    await clock.jump(DAY + 3600)
    write(installation, sandbox)
    gap, last = await entries(admin, sandbox)
    assert (gap["id"], gap["action"], gap["fields"], last["id"]) == (2, "trimmed", {"entries": 2}, 3)
    assert (await entries(admin, sandbox, "?after=1&kind=cell"))[0]["fields"] == {"entries": 1}


@pytest.mark.settings(timeline_max_mib=1)
async def test_a_team_past_its_size_limit_loses_its_own_oldest_entries(admin, other_team, installation, clock):
    others = await installation.create(team_id=OTHER_TEAM)
    sandbox = await installation.create()
    for number in range(400):
        write(installation, sandbox, f"/{number}/" + "x" * 8000)
        await clock.advance(0.05)
    gap, *kept = await entries(admin, sandbox)
    assert (gap["action"], gap["fields"]["entries"] + len(kept)) == ("trimmed", 401)
    assert kept[-1]["fields"]["path"].startswith("/399/")
    await clock.settle()
    assert 0.8 * 2**20 < installation.query("SELECT sum(size_bytes) FROM timeline_entries")[0][0] < 1.06 * 2**20
    assert await story(other_team, others) == ["lifecycle created"]


async def test_entries_wait_for_a_failing_database_and_what_does_not_fit_is_counted(admin, installation, clock):
    sandbox = await installation.create()
    with (
        mock.patch.object(TimelineWriterStore, "add", side_effect=UnavailableError("The disk is full")),
        mock.patch.object(buffer, "MAX_BUFFERED_BYTES", 10_000),
    ):
        for _ in range(5):
            write(installation, sandbox)
            await clock.advance(2)
    assert await story(admin, sandbox) == ["lifecycle created", "file write", "file write", "gap overflow"]
    assert (await entries(admin, sandbox))[-1]["fields"] == {"entries": 3}


async def test_a_crash_leaves_a_gap_for_the_sandboxes_in_use_and_an_orderly_stop_leaves_none(installation, clock):
    async def actions(sandbox):
        page = await installation.engine.timeline.page(TEAM, sandbox.id, PageQuery(100))
        return [numbered.entry.action for numbered in page.entries]

    running, asleep, deleted = [await installation.create() for _ in range(3)]
    await installation.suspend(asleep)
    await clock.advance(1)
    write(installation, running)
    await installation.restart_engine()
    await clock.advance(1)
    write(installation, running)
    write(installation, deleted)
    await installation.kill(deleted)
    await installation.crash_engine()
    await installation.start_engine()
    assert await actions(running) == ["created", "write", "crash"]
    assert await actions(deleted) == ["created", "deleted", "crash"]
    assert await actions(asleep) == ["created", "suspended"]


async def test_a_deleted_team_leaves_no_timeline(admin, other_team, installation):
    sandbox = await installation.create(team_id=OTHER_TEAM)
    await installation.kill(sandbox)
    await entries(other_team, sandbox)
    await admin.expect(204, "DELETE /v1/teams/other")
    assert installation.query("SELECT 1 FROM timelines UNION SELECT 1 FROM timeline_entries") == []


async def cell_entry(admin, installation, request, reply_chunks, status=200):
    sandbox = await installation.create()
    exchange = cells.CellExchange(installation.engine.recorder, sandbox)
    exchange.add_request(request[:5], is_last=False)
    exchange.add_request(request[5:], is_last=True)
    exchange.status = status
    for chunk in reply_chunks:
        exchange.add_reply(chunk)
    exchange.close()
    started, last = await entries(admin, sandbox, "?kind=cell")
    assert (started["action"], started["fields"]["cell_id"]) == ("started", last["fields"]["cell_id"])
    return {"action": last["action"], **last["fields"]}


def json_lines(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


async def test_a_cell_is_recorded_however_its_reply_is_split(admin, installation):
    request = json.dumps({"code": "f('hunter2')", "env_vars": {"KEY": "hunter2"}}).encode()
    reply = json_lines(
        {"type": "stdout", "text": "é hun"},
        {"type": "keepalive"},
        {"type": "stdout", "text": "ter2"},
        {"type": "result", "text": "4", "png": "AAAA"},
        {"type": "error", "name": "KeyError", "value": "k", "traceback": "at line 1"},
        {"type": "end_of_execution"},
    )
    for seed in range(5):
        cuts = sorted(random.Random(seed).sample(range(len(reply)), 20))
        chunks = [reply[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
        cell = await cell_entry(admin, installation, request, chunks)
        assert (cell["action"], cell["code"], cell["error"]) == ("ended", "f('[masked:KEY]')", "KeyError")
        output = [cell[name]["start"] for name in ("stdout", "results", "traceback")]
        assert output == ["é [masked:KEY]", "4\n", "at line 1"]


async def test_a_cells_variable_whose_name_is_not_valid_text_leaves_the_timeline_readable(admin, installation):
    request = json.dumps({"code": "hunter2", "env_vars": {"K\ud800": "hunter2"}}).encode()
    assert (await cell_entry(admin, installation, request, []))["code"] == "[masked:K?]"


@pytest.mark.parametrize(
    ("request_body", "reply", "status", "expected"),
    [
        (b'{"code": "1"}', b'{"type": "stdout", "text": 1}\n', 200, {"action": "lost", "reason": "disconnected"}),
        (b'{"code": "1"}', b"[" * 900 + b"\n", 200, {"action": "lost", "reason": "malformed_reply"}),
        (b'{"code": "1"}', b"No such context", 404, {"action": "failed", "status": 404}),
        (b'{"code": "1"}', b"x" * 2000 + b'\n{"type": "end_of_execution"}\n', 200, {"action": "ended"}),
        (b'{"code": "%b"}' % (b"x" * 2000), b"", 200, {"code": None, "output_withheld": "unknown_variables"}),
        (b"not JSON", b"", 400, {"code": None, "action": "failed"}),
    ],
    ids=["cut off", "garbage", "refused", "long line", "long request", "bad request"],
)
async def test_a_cell_with_a_bad_request_or_reply_is_still_recorded(
    admin, installation, request_body, reply, status, expected
):
    with mock.patch.multiple(cells, MAX_LINE_BYTES=1000, MAX_REQUEST_BYTES=1000):
        cell = await cell_entry(admin, installation, request_body, [reply], status)
    assert {name: cell[name] for name in expected} == expected


async def test_the_newest_entries_come_first_on_request_including_those_just_recorded(admin, installation):
    sandbox = await installation.create()
    for path in ("/a", "/b", "/c"):
        write(installation, sandbox, path)
    newest = await admin.expect(200, route(sandbox, "?order=desc&limit=3"))
    assert [entry["fields"]["path"] for entry in newest["entries"]] == ["/c", "/b", "/a"]
    write(installation, sandbox, "/later")
    oldest = await admin.expect(200, route(sandbox, f"?order=desc&before={newest['next']}"))
    assert ([entry["action"] for entry in oldest["entries"]], oldest["next"]) == (["created"], None)
