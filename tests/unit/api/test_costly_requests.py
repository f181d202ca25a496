"""A long listing, or a flood of signed URLs, takes a bounded amount of the server's memory and work."""

import asyncio
import base64
import gc
import hashlib
from unittest import mock

import pytest

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer
from hullbox.agent_client.files import filesystem
from hullbox.api.routes.sandboxes import files
from hullbox.e2b.envd import signed_urls
from hullbox.e2b.generated import filesystem_pb as pb
from hullbox.guest.files import filesystem as guest_filesystem
from tests.harness.local_agent import LocalAgent

NAMES = [f"é{number:04}" for number in range(1000)]


@pytest.fixture
def local_guest(installation, monkeypatch):
    """Every sandbox's files are this machine's."""
    monkeypatch.setattr(installation.engine.guests, "agent", lambda *_, **__: Agent(Dialer(LocalAgent().socket)))


@pytest.mark.usefixtures("local_guest")
@pytest.mark.parametrize("route", ["native", "json", "proto"])
@pytest.mark.parametrize("names", [NAMES, []], ids=["long", "empty"])
async def test_a_listing_is_encoded_as_it_arrives(admin, installation, clock, tmp_path, monkeypatch, route, names):
    def counting_entries(*arguments):
        held.append(sum(type(one) in (filesystem.Entry, files.Entry, pb.EntryInfo) for one in gc.get_objects()))
        return describe(*arguments)

    for name in names:
        (tmp_path / name).touch()
    held = []
    describe = filesystem.Connection.reply
    monkeypatch.setattr(filesystem.Connection, "reply", counting_entries)
    sandbox = await installation.create()
    list_dir = "POST /filesystem.Filesystem/ListDir"
    headers = {"X-Access-Token": sandbox.access_token, "Content-Type": f"application/{route}"}
    request = pb.ListDirRequest(path=str(tmp_path))

    with clock.standing_still():
        if route == "native":
            listing = await admin.expect(200, f"GET /v1/sandboxes/{sandbox.id}/entries", params={"path": str(tmp_path)})
            paths = [entry["path"] for entry in listing["entries"]]
        elif route == "json":
            reply = await admin.request(list_dir, headers, content=request.to_json())
            paths = [entry.path for entry in pb.ListDirResponse.from_json(reply.content).entries]
        else:
            reply = await admin.request(list_dir, headers, content=request.to_binary())
            paths = [entry.path for entry in pb.ListDirResponse.from_binary(reply.content).entries]
    assert paths == [str(tmp_path / name) for name in names]
    assert max(held) - held[0] < 300


@pytest.mark.usefixtures("local_guest")
async def test_a_directory_that_is_too_large_to_list_is_refused_and_can_be_removed(
    admin, installation, clock, tmp_path, monkeypatch
):
    monkeypatch.setattr(guest_filesystem, "MAX_LISTED_ENTRIES", 10)
    monkeypatch.setattr(guest_filesystem, "_NAMES_REMOVED_AT_ONCE", 3)
    for name in NAMES[:11]:
        (tmp_path / "large" / name).mkdir(parents=True)
    sandbox = f"/v1/sandboxes/{(await installation.create()).id}"
    path = {"path": str(tmp_path / "large")}
    with clock.standing_still():
        assert "over 10 entries" in (await admin.expect(400, f"GET {sandbox}/entries", params=path))["message"]
        await admin.expect(204, f"DELETE {sandbox}/files", params=path)
    assert list(tmp_path.iterdir()) == []


def signed_by(token):
    digest = hashlib.sha256(f"/missing:read::{token}".encode()).digest()
    return {"path": "/missing", "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}


async def test_forged_urls_that_name_no_sandbox_share_one_list_of_tokens_and_a_bounded_queue(anonymous, installation):
    await installation.create()
    sandboxes = installation.engine.sandboxes
    with mock.patch.object(sandboxes, "access_tokens", wraps=sandboxes.access_tokens) as access_tokens:
        flood = (anonymous.request("GET /files", params=signed_by("forged")) for _ in range(300))
        statuses = [reply.status_code for reply in await asyncio.gather(*flood)]
    assert (statuses.count(401), statuses.count(429)) == (256, 44)
    assert access_tokens.call_args_list in ([mock.call(10_000)], [mock.call(10_000)] * 2)


async def test_the_search_covers_running_sandboxes_first_and_finds_a_new_one(anonymous, installation, monkeypatch):
    async def is_found(sandbox):
        return (await anonymous.request("GET /files", params=signed_by(sandbox.access_token))).status_code != 401

    monkeypatch.setattr(signed_urls, "MAX_SEARCHED_SANDBOXES", 2)
    running, older_paused, newer_paused = [await installation.create() for _ in range(3)]
    for sandbox in (older_paused, newer_paused):
        await installation.suspend(sandbox)
    assert [await is_found(sandbox) for sandbox in (running, older_paused, newer_paused)] == [True, False, True]
    assert await is_found(await installation.create())
    await installation.kill(running)
    assert not await is_found(running)
