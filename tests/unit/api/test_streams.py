"""Streamed replies keep their headers and their events. A scripted agent stands in for the guest's."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from hullbox.agent_client.processes import Ended, Output
from hullbox.guest.protocol import Channel, Code, RefusedError


@pytest.fixture
def agent(installation, monkeypatch):
    """Every sandbox has this agent, to which a test adds the parts that it needs."""
    scripted = SimpleNamespace()

    async def get_agent(team_id, sandbox_id):
        return scripted

    monkeypatch.setattr(installation.engine.sandboxes, "agent", get_agent)
    monkeypatch.setattr(installation.engine.guests, "agent", lambda sandbox_id, wake: scripted)
    return scripted


async def test_a_download_has_a_length_and_can_never_become_a_page(admin, agent):
    files = f"GET /v1/sandboxes/{(await admin.expect(201, 'POST /v1/sandboxes'))['id']}/files"

    async def chunks(offset, length):
        yield b"<scr"
        yield b"ipt>"

    @asynccontextmanager
    async def download(path, user):
        if path != "a.html":
            raise RefusedError(Code.NOT_FOUND, "No such file")
        yield SimpleNamespace(file=SimpleNamespace(size=8, size_is_exact=True), chunks=chunks)

    agent.transfers = SimpleNamespace(download=download)
    reply = await admin.request(f"{files}?path=a.html")
    assert (reply.content, reply.headers["content-length"]) == (b"<script>", "8")
    assert (reply.headers["content-security-policy"], reply.headers["content-disposition"]) == ("sandbox", "attachment")
    error = await admin.expect(404, f"{files}?path=missing")
    assert error == {"code": "not_found", "message": "No such file"}


async def test_a_commands_events_report_lost_output_and_the_signal_that_ended_it(admin, agent):
    async def read(command_id, first_chunk, exact):
        assert (command_id, first_chunk, exact) == ("c", 1, True)
        yield Output(channel=Channel.STDERR, data=b"\xff", number=3)
        yield Ended(code=-9, timed_out=True, chunks=4)

    agent.processes = SimpleNamespace(read=read)
    route = "GET /v1/sandboxes/x/commands/c/events?encoding=base64&after=0"
    reply = await admin.request(route, headers={"Last-Event-ID": "1"})
    assert "content-length" not in reply.headers
    assert reply.text.split("\n\n") == [
        'id: 3\nevent: gap\ndata: {"missed_events":2}',
        'id: 4\nevent: stderr\ndata: {"data":"/w=="}',
        'id: exit\nevent: exit\ndata: {"code":137,"signal":9,"timed_out":true}',
        "",
    ]
