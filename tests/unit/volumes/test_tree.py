"""A volume behaves as a real directory does, and its FUSE server withstands any request."""

import errno
import os
import socket
import sqlite3
import stat
import struct
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.guest.connection import Connection
from hullbox.guest.fuse import REPLY, REQUEST, Op
from hullbox.volumes import index
from hullbox.volumes.content import Content, Ownership
from hullbox.volumes.fuse import Filesystem
from hullbox.volumes.server import answer_requests
from hullbox.volumes.tree import SpaceLimits, Tree

PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=2).map("/".join)
STEPS = st.tuples(
    st.sampled_from(["mkdir", "make", "write", "resize", "rename", "link", "unlink", "rmdir"]),
    PATHS,
    PATHS,
    st.integers(0, 9000),
)


@contextmanager
def new_tree():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        index.create(f"{scratch}/volume")
        with closing(Tree(f"{scratch}/volume", SpaceLimits(1 << 20, 0))) as tree:
            yield tree, Path(scratch)


def on_tree(tree, verb, path, other, number):
    def parent_and_name(path):
        parent, _, name = path.rpartition("/")
        return Content(tree).describe(parent).node.id, name.encode()

    with tree.transaction():
        parent, name = parent_and_name(path)
        if verb in ("mkdir", "make"):
            tree.link(parent, name, tree.make(stat.S_IFDIR if verb == "mkdir" else stat.S_IFREG, 0, 0))
            return
        if verb in ("unlink", "rmdir"):
            tree.unlink(parent, name, is_directory=verb == "rmdir")
            return
        if verb == "rename":
            tree.rename(parent, name, *parent_and_name(other), replace=True)
            return
        node = tree.child(parent, name)
        if node.is_directory:
            raise IsADirectoryError
        if verb == "link":
            tree.link(*parent_and_name(other), node)
        elif verb == "write":
            tree.write(node.id, number, other.encode())
        else:
            tree.resize(node.id, number)


def on_directory(top, verb, path, other, number):
    if verb == "write":
        with (top / path).open("r+b") as file:
            os.pwrite(file.fileno(), other.encode(), number)
    elif verb == "make":
        os.mknod(top / path)
    elif verb == "resize":
        os.truncate(top / path, number)
    elif verb in ("rename", "link"):
        getattr(os, verb)(top / path, top / other)
    else:
        getattr(os, verb)(top / path)


def succeeds(act, *arguments):
    try:
        act(*arguments)
    except OSError:
        return False
    return True


@given(st.lists(STEPS, min_size=10, max_size=40))
def test_it_behaves_as_a_directory_does_and_gives_all_its_space_back(steps):
    with new_tree() as (tree, scratch):
        top = scratch / "model"
        top.mkdir()
        content = Content(tree)
        free = tree.space()
        for step in steps:
            assert succeeds(on_tree, tree, *step) == succeeds(on_directory, top, *step), step
        ours = {
            e.path: e.node.is_directory or (tree.read(e.node.id, 0, 10_000), e.node.links)
            for e in content.listing("/", 99)
        }
        assert ours == {
            f"/{p.relative_to(top)}": p.is_dir() or (p.read_bytes(), p.stat().st_nlink) for p in top.rglob("*")
        }
        for entry in content.listing("/", 1):
            content.remove(entry.path)
        assert (tree.space(), os.listdir(scratch / "volume/data")) == (free, [])


def request(op, body, node=index.ROOT, unique=2, is_resent=False):
    return REQUEST.pack(0, op, unique, node, 0, 0, 0, is_resent) + body


NUMBERS = st.sampled_from([0, 1, 2, 3, 0o100644, -1, 2**63 - 1, -(2**63)]).map(lambda number: struct.pack("q", number))
BODIES = st.lists(NUMBERS | st.sampled_from([b"a\0", b"../x\0"]) | st.binary(max_size=8), max_size=12).map(b"".join)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from([*Op, 999]), BODIES, st.integers(-1, 3)), max_size=12))
def test_any_request_gets_a_reply_and_stays_in_the_volume_and_its_quota(requests):
    with new_tree() as (tree, scratch):
        filesystem = Filesystem(tree, "holder", "mount")
        for one in [(Op.CREATE, bytes(16) + b"a\0", index.ROOT), *requests]:
            reply = filesystem.answer(request(*one))
            assert REPLY.unpack_from(reply)[0] == len(reply)
        assert os.listdir(scratch) == ["volume"]
        assert all(name.isdecimal() for name in os.listdir(scratch / "volume/data"))
        assert sum(path.stat().st_size for path in scratch.glob("volume/data/*")) <= 1 << 20


def test_a_request_that_is_sent_again_is_done_once():
    with new_tree() as (tree, _):
        filesystem = Filesystem(tree, "holder", "mount")
        making = bytes(8) + b"directory\0"
        first = filesystem.answer(request(Op.MKDIR, making))
        assert filesystem.answer(request(Op.MKDIR, making, is_resent=True)) == first
        assert REPLY.unpack(filesystem.answer(request(Op.MKDIR, making, unique=4, is_resent=True)))[1] == -errno.EEXIST


def test_a_file_is_replaced_through_links_and_whoever_has_it_open_keeps_the_old_one():
    def write(data, ownership):
        number = content.begin_file("writer", "/link", force=True)
        content.append(number, data)
        return content.finish_file(number, "/link", ownership, force=True).node

    with new_tree() as (tree, _):
        content = Content(tree)
        with tree.transaction():
            tree.link(index.ROOT, b"link", tree.make(stat.S_IFLNK | 0o777, 0, 0, b"/../file"))
        old = write(b"the old one", Ownership(5, 6, 0o640))
        with tree.transaction():
            tree.hold("reader", old.id, 1)
        new = write(b"new", Ownership(uid=7))
        content.release("writer")
        assert (tree.read(old.id, 0, 99), b"".join(content.read("/file")[1])) == (b"the old one", b"new")
        assert (new.uid, new.gid, new.mode) == (7, 6, stat.S_IFREG | 0o640)


@contextmanager
def connection_with_one_request():
    """Yield the server's end and the guest's, after the guest has sent one request and has finished sending."""
    server_socket, guest_socket = socket.socketpair()
    with server_socket, guest_socket:
        guest = Connection(guest_socket)
        guest.send_data(request(Op.GETATTR, b""))
        guest_socket.shutdown(socket.SHUT_WR)
        yield Connection(server_socket), guest


def test_the_server_answers_until_the_guest_hangs_up():
    with new_tree() as (tree, _), connection_with_one_request() as (server, guest):
        answer_requests(server, Filesystem(tree, "holder", "mount"))
        _, error_code, _ = REPLY.unpack_from(guest.receive_data())
        assert error_code == 0


def test_a_bug_ends_the_server_with_its_error():
    filesystem = Mock(answer=Mock(side_effect=ValueError("a bug")))
    with connection_with_one_request() as (server, _), pytest.raises(ValueError, match="a bug"):
        answer_requests(server, filesystem)


def test_a_volume_from_a_newer_release_is_refused():
    with new_tree() as (_, scratch):
        with closing(sqlite3.connect(scratch / "volume" / index.INDEX)) as database:
            database.execute("PRAGMA user_version = 2")
        with pytest.raises(index.UnknownFormatError, match="newer Hullbox"):
            Tree(str(scratch / "volume"), SpaceLimits(0, 0))
