"""The native upload changes a file in one step or not at all, with today's agent and with the first release's."""

import asyncio
import errno
import gzip
import os
import stat

import pytest

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer
from hullbox.guest import protocol
from hullbox.guest.files.writing import FileWriter
from tests.harness.local_agent import LocalAgent
from tests.harness.waiting import wait_until

LARGE = os.urandom(2 * protocol.MAX_DATA_BYTES + 1)
IF_ABSENT = {"If-None-Match": "*"}


@pytest.fixture(params=[protocol.VERSION, 3], ids=["current", "first release"])
def put(request, admin, installation, runner, clock, monkeypatch, tmp_path):
    """Give a function that uploads to a name in `tmp_path`, where the file `a` holds "old"."""
    (tmp_path / "a").write_text("old")
    sandbox = runner.run(installation.create())
    agent = LocalAgent(request.param)
    monkeypatch.setattr(installation.engine.guests, "agent", lambda *_, **__: Agent(Dialer(agent.socket)))

    def put(status, name, content=b"new", headers=None, **query):
        query = {"path": f"{tmp_path}/{name}", **query}
        return admin.expect(
            status, f"PUT /v1/sandboxes/{sandbox.id}/files", params=query, content=content, headers=headers
        )

    with clock.standing_still():
        yield put
    wait_until(agent.is_idle, "the agent has let go of everything")


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


async def test_a_reader_sees_the_old_content_or_the_new(put, tmp_path):
    async def body():
        yield LARGE
        assert contents(tmp_path) == {"a": b"old"}
        yield b"end"

    with (tmp_path / "a").open() as reader:
        assert (await put(200, "a", body()))["size_bytes"] == len(LARGE) + 3
        assert reader.read() == "old"
    assert contents(tmp_path) == {"a": LARGE + b"end"}


@pytest.mark.parametrize("name", ["a", "new"])
@pytest.mark.parametrize("body", [gzip.compress(LARGE)[:-1], gzip.compress(LARGE) + b"junk"], ids=["short", "bad"])
async def test_a_damaged_body_changes_nothing(put, tmp_path, name, body):
    assert "gzip" in (await put(400, name, body, {"Content-Encoding": "gzip"}))["message"]
    assert contents(tmp_path) == {"a": b"old"}


async def test_a_full_disk_changes_nothing(put, tmp_path, monkeypatch):
    def fail(writer, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(FileWriter, "write", fail)
    assert (await put(507, "a", LARGE))["message"] == f"path '{tmp_path}/a': No space left on device"
    assert contents(tmp_path) == {"a": b"old"}


async def test_the_mode_and_the_attributes_are_kept_but_no_privilege_or_metadata(put, tmp_path):
    file = tmp_path / "a"
    os.setxattr(file, "user.colour", b"red")
    os.setxattr(file, "user.e2b.stale", b"1")
    file.chmod(0o6751)
    assert (await put(200, "a", b""))["mode"] == 0o751
    assert {name: os.getxattr(file, name) for name in os.listxattr(file)} == {"user.colour": b"red"}
    assert file.read_bytes() == b""


async def test_a_mode_and_a_time_can_be_given(put):
    entry = await put(200, "a", mode=0o600, modified_at="2001-09-09T03:46:40+02:00")
    assert (entry["mode"], entry["modified_at"][:19]) == (0o600, "2001-09-09T01:46:40")
    assert (await put(400, "a", mode=0o10000))["message"].startswith("mode:")
    assert (await put(400, "a", mode="0644"))["message"].startswith("mode: must be a decimal number")


async def test_missing_directories_are_made(put, tmp_path):
    name = "n" * 255
    assert (await put(200, f"x/../new/deep/{name}"))["path"] == f"{tmp_path}/new/deep/{name}"
    assert contents(tmp_path / "new/deep") == {name: b"new"}


@pytest.mark.parametrize("target", ["a", "dangling"])
async def test_links_are_followed(put, tmp_path, target):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "short").symlink_to("deep/er")
    (tmp_path / "deep/er/second").symlink_to(f"../../{target}")
    (tmp_path / "first").symlink_to("short/second")
    assert (await put(200, "first"))["link_target"] == f"{tmp_path}/{target}"
    assert (tmp_path / target).read_text() == "new"


async def test_another_hard_link_keeps_the_old_content(put, tmp_path):
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    await put(200, "a")
    assert contents(tmp_path) == {"a": b"new", "b": b"old"}


async def test_a_file_that_no_rename_can_reach_is_overwritten_once_the_body_is_whole(put, tmp_path):
    with (tmp_path / "a").open("rb", buffering=0) as file:
        (tmp_path / "a").unlink()
        (tmp_path / "link").symlink_to(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        await put(400, "link", gzip.compress(LARGE)[:-1], {"Content-Encoding": "gzip"})
        assert os.pread(file.fileno(), 9, 0) == b"old"
        await put(200, "link", b"n")
        assert (file.read(), os.listdir(tmp_path)) == (b"n", ["link"])


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("directory", 400, "Is a directory"),
        ("fifo", 400, "not a regular file"),
        ("loop", 400, "Too many levels"),
        ("a/b", 400, "is not a directory"),
        ("nowhere", 404, "does not exist"),
    ],
)
async def test_what_is_no_file_is_refused_and_stays(put, tmp_path, name, status, cause):
    (tmp_path / "directory").mkdir()
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "nowhere").symlink_to("missing/file")
    assert cause in (await put(status, name))["message"]
    assert (len(os.listdir(tmp_path)), stat.S_ISFIFO((tmp_path / "fifo").stat().st_mode)) == (5, True)


@pytest.mark.parametrize("name", ["a", "dangling", "."])
async def test_if_none_match_refuses_a_path_that_exists_before_the_body_is_read(put, tmp_path, name):
    async def body():
        pytest.fail("The body was read")
        yield b""

    (tmp_path / "dangling").symlink_to("missing")
    assert (await put(409, name, body(), IF_ABSENT))["code"] == "conflict"
    assert ((tmp_path / "a").read_text(), len(os.listdir(tmp_path))) == ("old", 2)


async def test_if_none_match_refuses_a_file_that_appears_during_the_upload(put, tmp_path):
    async def body():
        yield b"first"
        await put(200, "new", b"second", IF_ABSENT)

    await put(409, "new", body(), IF_ABSENT)
    assert contents(tmp_path) == {"a": b"old", "new": b"second"}


async def test_of_several_uploads_at_once_one_wins_whole(put, tmp_path):
    bodies = [bytes([number]) * len(LARGE) for number in range(3)]
    await asyncio.gather(*(put(200, "a", body) for body in bodies))
    assert (os.listdir(tmp_path), (tmp_path / "a").read_bytes() in bodies) == (["a"], True)
