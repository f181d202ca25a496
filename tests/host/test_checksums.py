import ctypes
import hashlib
import os
import random

import pytest

from hullbox.host import checksums, files, programs
from hullbox.host.linux import proc_field

LENGTH = 4 * files.MIB + 100
PUNCH_HOLE = 3


@pytest.fixture(scope="module", params=["btrfs", "btrfs compress-force=zstd", "ext4", "tmpfs"])
def folder(request, tmp_path_factory):
    kind, _, options = request.param.partition(" ")
    scratch = tmp_path_factory.mktemp("filesystem")
    (mounted := scratch / "mounted").mkdir()
    if kind == "tmpfs":
        programs.run("mount", "-t", "tmpfs", "none", mounted)
    else:
        with (image := scratch / "image").open("wb") as file:
            file.truncate(512 * files.MIB)
        programs.run(f"mkfs.{kind}", "-q", image)
        programs.run("mount", "-o", f"loop,nobarrier,{options}", image, mounted)
    yield mounted
    programs.run("umount", "--lazy", mounted)


def scribble(path, chance, times):
    with path.open("r+b", buffering=0) as file:
        for _ in range(times):
            start = chance.randrange(LENGTH)
            length = min(chance.choice([1, 4096, 5000, 300_000]), LENGTH - start)
            if chance.random() < 0.3:
                ctypes.CDLL(None).fallocate(file.fileno(), PUNCH_HOLE, ctypes.c_long(start), ctypes.c_long(length))
            else:
                os.pwrite(file.fileno(), (chance.choice([b"\0", chance.randbytes(61)]) * length)[:length], start)


def test_an_updated_checksum_equals_a_fresh_one(folder):
    chance = random.Random(1)
    with (older := folder / "0").open("wb") as file:
        file.truncate(LENGTH)
    checksum, seen = checksums.of(older), set()
    for generation in range(1, 30):
        files.clone(older, newer := folder / str(generation))
        scribble(newer, chance, chance.choice([0, 1, 3, 20, 20]))
        checksum = checksums.updated(newer, older, checksum)
        assert checksum == checksums.of(newer)
        seen.add((files.sha256(newer), checksum))
        older.unlink()
        older = newer
    assert len(seen) == len(dict(seen)) == len({checksum for _, checksum in seen}) > 10


def test_with_reflinks_only_changed_pages_are_read(folder):
    (older := folder / "older").write_bytes(random.Random(2).randbytes(32 * files.MIB))
    checksum = checksums.of(older)
    files.clone(older, newer := folder / "newer")
    # More extents than one request to the kernel returns.
    with newer.open("r+b", buffering=0) as file:
        for page in range(0, 6000, 10):
            os.pwrite(file.fileno(), b"changed", page * 4096)
    before = proc_field("thread-self/io", "rchar")
    updated = checksums.updated(newer, older, checksum)
    read = proc_field("thread-self/io", "rchar") - before
    assert updated == checksums.of(newer) != checksum
    assert (read < 2 * 601 * 4096) == files.has_reflinks(folder)


def test_a_disk_that_has_grown_is_not_read_again(folder):
    (older := folder / "small").write_bytes(random.Random(3).randbytes(8 * files.MIB))
    checksum = checksums.of(older)
    files.clone(older, newer := folder / "grown")
    os.truncate(newer, 64 * files.MIB)
    with newer.open("r+b", buffering=0) as file:
        for offset in (0, 8 * files.MIB - 3, 50 * files.MIB):
            os.pwrite(file.fileno(), b"changed", offset)
    before = proc_field("thread-self/io", "rchar")
    updated = checksums.updated(newer, older, checksum)
    read = proc_field("thread-self/io", "rchar") - before
    assert updated == checksums.of(newer)
    assert (read < files.MIB) == files.has_reflinks(folder)


def test_the_stored_form_is_fixed_and_depends_on_where_pages_lie(tmp_path):
    """Suspended sandboxes hold these, so the sum may never change."""
    (path := tmp_path / "file").write_bytes(bytes(4096) + b"a" * 4096)
    expected = hashlib.sha256((4096).to_bytes(8) + b"a" * 4096).hexdigest()[:32]
    assert checksums.of(path) == checksums.Checksum(8192, expected)
    path.write_bytes(b"a" * 4096 + bytes(4096))
    assert checksums.of(path).page_sum != expected
