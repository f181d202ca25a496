"""A volume stays right on a host that remembers which files were missing, as an NFS client does.

The cache is simulated: a path that was missing once stays missing, until it is opened with O_CREAT.
"""

import errno
import os
import stat
from contextlib import closing, contextmanager
from unittest import mock

import pytest

from hullbox.volumes import index
from hullbox.volumes.tree import SpaceLimits, Tree, os_error

NAME = b"file"


class CachingHost:
    def __init__(self, directory):
        self.tree = Tree(directory, SpaceLimits(1 << 20, 0))
        self.missing = set()
        self.is_full = False

    @contextmanager
    def entered(self):
        calls = {name: self._cached(name, getattr(os, name)) for name in ("open", "stat", "lstat", "unlink")}
        with mock.patch.multiple(os, **calls):
            yield self.tree

    def _cached(self, name, call):
        def cached(path, *arguments, **options):
            if name == "open" and arguments[0] & os.O_CREAT:
                if self.is_full and not os.access(path, os.F_OK):
                    raise os_error(errno.ENOSPC)
                self.missing.discard(path)
            if path in self.missing:
                raise os_error(errno.ENOENT)
            try:
                return call(path, *arguments, **options)
            except FileNotFoundError:
                self.missing.add(path)
                raise

        return cached


@pytest.fixture
def directory(tmp_path):
    index.create(str(tmp_path / "volume"), is_shared=True)
    return tmp_path / "volume"


@pytest.fixture
def host(directory):
    host = CachingHost(str(directory))
    with closing(host.tree):
        yield host


@pytest.fixture
def other(directory):
    """Yield the same volume, as another host has it open."""
    with closing(Tree(str(directory), SpaceLimits(1 << 20, 0))) as tree:
        yield tree


@pytest.fixture
def empty(host):
    """Return the number of an empty file, whose bytes `host` has looked for and not found."""
    with host.entered() as tree:
        with tree.transaction():
            number = tree.link(index.ROOT, NAME, tree.make(stat.S_IFREG, 0, 0)).id
        tree.sync(number)
    assert any(path.endswith(f"{index.DATA}/{number}") for path in host.missing)
    return number


@pytest.fixture
def written(empty, other):
    with other.transaction():
        other.write(empty, 0, b"written")
    return empty


def test_what_another_host_wrote_is_read(host, written):
    with host.entered() as tree:
        assert tree.read(written, 0, 100) == b"written"


def test_what_another_host_wrote_is_cut_off_for_good(host, other, written):
    with host.entered() as tree, tree.transaction():
        tree.resize(written, 2)
        tree.resize(written, 7)
    assert other.read(written, 0, 100) == b"wr\0\0\0\0\0"


def test_what_another_host_wrote_is_deleted_with_the_file(host, written, directory):
    with host.entered() as tree, tree.transaction():
        tree.unlink(index.ROOT, NAME, is_directory=False)
    assert list((directory / index.DATA).iterdir()) == []


def test_a_file_that_was_never_written_is_read_and_deleted_on_a_full_disk(host, empty):
    host.is_full = True
    with host.entered() as tree:
        with tree.transaction():
            tree.resize(empty, 3)
        assert tree.read(empty, 0, 100) == bytes(3)
        with tree.transaction():
            tree.unlink(index.ROOT, NAME, is_directory=False)
        with pytest.raises(OSError, match="Stale file handle"):
            tree.node(empty)
