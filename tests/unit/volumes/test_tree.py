"""A volume's tree against a real folder, and its FUSE side against nonsense."""

import errno
import os
import sqlite3
import stat
import struct
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.guest.fuse import REPLY, REQUEST, Op
from hullbox.volumes import index
from hullbox.volumes.content import Content, Ownership
from hullbox.volumes.fuse import Filesystem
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
    def place(path):
        above, _, name = path.rpartition("/")
        return Content(tree).describe(above).node.id, name.encode()

    with tree.changing():
        if verb in ("mkdir", "make"):
            tree.link(*place(path), tree.make(stat.S_IFDIR if verb == "mkdir" else stat.S_IFREG, 0, 0))
        elif verb in ("unlink", "rmdir"):
            tree.unlink(*place(path), is_folder=verb == "rmdir")
        elif verb == "rename":
            tree.rename(*place(path), *place(other), replace=True)
        elif (node := tree.child(*place(path))).is_folder:
            raise IsADirectoryError
        elif verb == "link":
            tree.link(*place(other), node)
        else:
            tree.write(node.id, number, other.encode()) if verb == "write" else tree.resize(node.id, number)


def on_folder(top, verb, path, other, number):
    if verb == "write":
        with (top / path).open("r+b") as file:
            os.pwrite(file.fileno(), other.encode(), number)
    else:
        extra = {"rename": [top / other], "link": [top / other], "resize": [number]}.get(verb, [])
        getattr(os, {"make": "mknod", "resize": "truncate"}.get(verb, verb))(top / path, *extra)


def succeeds(act, *arguments):
    try:
        act(*arguments)
    except OSError:
        return False
    return True


@given(st.lists(STEPS, min_size=10, max_size=40))
def test_it_behaves_as_a_folder_does_and_gives_all_its_space_back(steps):
    with new_tree() as (tree, scratch):
        (top := scratch / "model").mkdir()
        content, free = Content(tree), tree.space()
        for step in steps:
            assert succeeds(on_tree, tree, *step) == succeeds(on_folder, top, *step), step
        ours = {
            e.path: e.node.is_folder or (tree.read(e.node.id, 0, 10_000), e.node.links)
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
            assert REPLY.unpack_from(reply := filesystem.answer(request(*one)))[0] == len(reply)
        assert (os.listdir(scratch), all(map(str.isdecimal, os.listdir(scratch / "volume/data")))) == (["volume"], True)
        assert sum(path.stat().st_size for path in scratch.glob("volume/data/*")) <= 1 << 20


def test_a_request_that_is_sent_again_is_done_once():
    with new_tree() as (tree, _):
        filesystem, making = Filesystem(tree, "holder", "mount"), bytes(8) + b"folder\0"
        first = filesystem.answer(request(Op.MKDIR, making))
        assert filesystem.answer(request(Op.MKDIR, making, is_resent=True)) == first
        assert REPLY.unpack(filesystem.answer(request(Op.MKDIR, making, unique=4, is_resent=True)))[1] == -errno.EEXIST


def test_a_file_is_replaced_through_links_and_who_has_it_open_keeps_the_old_one():
    def write(data, ownership):
        content.append(number := content.begin_file("writer", "/link", force=True), data)
        return content.finish_file(number, "/link", ownership, force=True).node

    with new_tree() as (tree, _):
        content = Content(tree)
        with tree.changing():
            tree.link(index.ROOT, b"link", tree.make(stat.S_IFLNK | 0o777, 0, 0, b"/../file"))
        old = write(b"the old one", Ownership(5, 6, 0o640))
        with tree.changing():
            tree.hold("reader", old.id, 1)
        new = write(b"new", Ownership(uid=7))
        content.release("writer")
        assert (tree.read(old.id, 0, 99), b"".join(content.read("/file")[1])) == (b"the old one", b"new")
        assert (new.uid, new.gid, new.mode) == (7, 6, stat.S_IFREG | 0o640)


def test_a_volume_from_a_newer_release_is_refused():
    with new_tree() as (_, scratch):
        with closing(sqlite3.connect(scratch / "volume" / index.INDEX)) as database:
            database.execute("PRAGMA user_version = 2")
        with pytest.raises(index.UnknownFormatError, match="newer Hullbox"):
            Tree(str(scratch / "volume"), SpaceLimits(0, 0))
