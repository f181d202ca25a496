"""Joining files gives the same result with an agent that has the operation, and with an older one that lacks it."""

import asyncio
import errno
import os

import pytest

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer
from hullbox.agent_client.files.compose import compose
from hullbox.guest import protocol
from hullbox.guest.files.writing import FileWriter
from hullbox.guest.protocol import Code, RefusedError
from tests.harness.local_agent import LocalAgent


@pytest.fixture(params=[protocol.VERSION, 3], ids=["current", "first release"])
def join(request, tmp_path):
    """Give a function that joins files in `tmp_path`, which holds `a`, `b` and `old`."""
    for name in ("a", "b", "old"):
        (tmp_path / name).write_text(f"<{name}>")

    def join(sources, destination, user=None):
        agent = Agent(Dialer(LocalAgent(request.param).socket))
        paths = [f"{tmp_path}/{source}" for source in sources]
        return asyncio.run(compose(agent, paths, f"{tmp_path}/{destination}", user))

    return join


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_the_sources_are_joined_in_order_and_removed(join, tmp_path):
    large = os.urandom(protocol.MAX_DATA_BYTES + 1)
    (tmp_path / "large").write_bytes(large)
    (tmp_path / "empty").touch()
    assert join(["b", "empty", "large", "a", "b"], "x/../new/deep/all") == f"{tmp_path}/new/deep/all"
    assert contents(tmp_path / "new/deep") == {"all": b"<b>" + large + b"<a><b>"}
    assert contents(tmp_path) == {"old": b"<old>"}


def test_a_reader_of_the_old_destination_never_sees_a_part_of_the_new(join, tmp_path):
    with (tmp_path / "old").open() as reader:
        join(["a", "b"], "old")
        assert reader.read() == "<old>"
    assert contents(tmp_path) == {"old": b"<a><b>"}


def test_a_linked_source_is_read_and_only_the_link_is_removed(join, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/old").symlink_to(tmp_path / "a")
    join(["parts/old", "b"], "old")
    assert contents(tmp_path) == {"a": b"<a>", "old": b"<a><b>"}
    assert list((tmp_path / "parts").iterdir()) == []


@pytest.mark.parametrize(
    ("source", "destination", "code", "words"),
    [
        ("missing", "old", Code.NOT_FOUND, "missing' does not exist"),
        ("dangling", "old", Code.NOT_FOUND, "dangling' does not exist"),
        ("here", "old", Code.INVALID, "here' is not a regular file"),
        ("fifo", "old", Code.INVALID, "fifo' is not a regular file"),
        ("./old", "old", Code.INVALID, "old' is the destination"),
        ("here/old", "old", Code.INVALID, "old' is the destination"),
        ("b", "here", Code.INVALID, "the destination"),
        ("b", "old/below", Code.INVALID, "not a directory"),
        ("b", "n" * 256, Code.INVALID, "too long"),
        ("b\0", "old", Code.INVALID, "NUL"),
    ],
    ids=lambda value: repr(str(value)[:12]),
)
def test_a_refusal_changes_nothing(join, tmp_path, source, destination, code, words):
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "dangling").symlink_to("missing")
    os.mkfifo(tmp_path / "fifo")
    before = contents(tmp_path)
    with pytest.raises(RefusedError, match=words) as refusal:
        join(["a", source], destination)
    assert (refusal.value.code, contents(tmp_path)) == (code, before)


def test_a_full_disk_changes_nothing(join, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "sendfile", fail)
    monkeypatch.setattr(FileWriter, "write", fail)
    before = contents(tmp_path)
    with pytest.raises(RefusedError, match="No space left") as refusal:
        join(["a", "b"], "old")
    assert (refusal.value.code, contents(tmp_path)) == (Code.NO_SPACE, before)
