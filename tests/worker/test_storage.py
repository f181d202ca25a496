"""Checks how the storage gets reflinks on each kind of filesystem, and what it does without them."""

import os
import sys

import pytest

from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.worker.storage.filesystem import Storage


@pytest.fixture
def storage_in():
    """Yield a function that attaches a storage in a data directory. All are detached afterwards."""
    attached = []

    def attach(directory):
        directory.mkdir(exist_ok=True)
        storage = Storage(Layout(directory))
        attached.append(storage)
        storage.attach(4)
        return storage

    yield attach
    for storage in reversed(attached):
        storage.detach()


@pytest.fixture
def without_reflinks(tmp_path):
    """Yield a directory on ext4, whatever the machine's own filesystem is."""
    image = tmp_path / "ext4"
    with image.open("wb") as file:
        file.truncate(256 * files.MIB)
    programs.run("mkfs.ext4", "-q", image)
    directory = tmp_path / "plain"
    directory.mkdir()
    programs.run("mount", "-o", "loop", image, directory)
    yield directory
    programs.run("umount", "--lazy", directory)


def test_a_filesystem_without_reflinks_gets_a_sparse_btrfs_image(without_reflinks, storage_in):
    storage = storage_in(without_reflinks)
    image = Layout(without_reflinks).storage_image
    assert files.has_reflinks(storage.root)
    assert image.stat().st_blocks * 512 < 64 * files.MIB < image.stat().st_size
    assert storage.free_bytes() < 256 * files.MIB

    (storage.root / "note").write_text("kept")
    storage.detach()
    assert not os.path.ismount(storage.root)
    assert programs.run("losetup", "--associated", image) == ""
    assert (storage_in(without_reflinks).root / "note").read_text() == "kept"


def test_a_filesystem_with_reflinks_is_used_as_it_is(without_reflinks, storage_in):
    directory = storage_in(without_reflinks).root / "inner"
    assert not os.path.ismount(storage_in(directory).root)
    assert not Layout(directory).storage_image.exists()


def test_without_btrfs_it_warns_and_makes_sparse_copies(without_reflinks, storage_in, tmp_path, monkeypatch, caplog):
    (tmp_path / "mkfs.btrfs").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    storage = storage_in(without_reflinks)
    assert "has no reflinks, so every sandbox copies its whole disk" in caplog.text
    assert list(without_reflinks.glob("storage.img*")) == []

    source = storage.root / "source"
    with source.open("wb") as file:
        file.write(b"start")
        file.seek(100 * files.MIB)
        file.write(b"middle")
        file.truncate(200 * files.MIB)
    copy = storage.root / "copy"
    files.clone(source, copy)
    assert files.sha256(copy) == files.sha256(source)
    assert copy.stat().st_blocks * 512 < files.MIB


# As in a container, /dev has no loop device and the kernel adds none to it.
IN_A_CONTAINER = """
mount -t tmpfs dev /dev
mknod -m 666 /dev/null c 1 3
mknod /dev/loop-control c 10 237
"$@"
"""
ATTACH = """
import sys, pathlib
from hullbox.config.layout import Layout
from hullbox.worker.storage.filesystem import Storage
storage = Storage(Layout(pathlib.Path(sys.argv[1])))
storage.attach(4)
print(storage.has_reflinks, *(path.name for path in storage.vms.iterdir()))
"""


def attach_in_a_container(directory):
    """Return whether the storage has reflinks there, and the names in its `vms`."""
    command = ("unshare", "--mount", "sh", "-euc", IN_A_CONTAINER, "sh", sys.executable, "-c", ATTACH, directory)
    return programs.run(*command).split()


def test_a_container_gets_a_loop_device_that_its_dev_lacks(without_reflinks):
    assert attach_in_a_container(without_reflinks) == ["True"]
    assert Layout(without_reflinks).storage_image.exists()


def test_a_container_mounts_an_image_that_is_still_attached_elsewhere(without_reflinks, storage_in):
    storage = storage_in(without_reflinks)
    (storage.vms / "kept").touch()
    other = without_reflinks / "other"
    other.mkdir()
    Layout(other).storage_image.hardlink_to(Layout(without_reflinks).storage_image)
    assert attach_in_a_container(other) == ["True", "kept"]


def test_a_container_tries_again_when_mount_is_given_a_newer_device(without_reflinks, tmp_path, monkeypatch):
    # The first mount of the image finds no file for its device, as if another container had taken the free one.
    # This machine's own /dev, which has a `zero`, is never touched.
    (tmp_path / "mount").write_text(f"""#!/bin/sh
        if [ "$2" = btrfs ] && [ ! -e /dev/zero ] && mkdir {tmp_path}/taken 2>/dev/null; then rm /dev/loop[0-9]*; fi
        exec {programs.require("mount")} "$@"
    """)
    (tmp_path / "mount").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert attach_in_a_container(without_reflinks) == ["True"]
    assert (tmp_path / "taken").exists()


def test_an_image_that_will_not_mount_is_an_error_and_is_kept(without_reflinks, storage_in):
    image = Layout(without_reflinks).storage_image
    image.write_bytes(b"damaged" * 100_000)
    with pytest.raises(HostError, match="mount failed"):
        storage_in(without_reflinks)
    assert image.stat().st_size == 700_000


def test_a_clone_follows_no_link(tmp_path):
    (tmp_path / "link").symlink_to(__file__)
    with pytest.raises(OSError, match="symbolic links"):
        files.clone(tmp_path / "link", tmp_path / "copy")
