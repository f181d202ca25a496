"""An archive gives back what was put into it, and any damage to it is noticed."""

import io
import os
import tarfile
from datetime import UTC, datetime
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.backup.archive.reader import ArchiveReader
from hullbox.backup.archive.sharing import Piece, split
from hullbox.backup.space import SpaceGuard
from hullbox.domain.errors import HostError
from hullbox.host import extents, files
from tests.harness.archives import archived, unpack

PAGE = 4096
RANGES = (
    st.lists(st.integers(0, 30), unique=True)
    .map(sorted)
    .map(lambda cuts: list(zip(cuts[::2], cuts[1::2], strict=False)))
)


def write_sparse(path, length, pages):
    with path.open("wb") as file:
        file.truncate(length)
        for number, letter in pages.items():
            os.pwrite(file.fileno(), letter * PAGE, number * PAGE)
    return path


@settings(derandomize=True, max_examples=60, deadline=None)
@given(RANGES, RANGES)
def test_splitting_covers_the_data_once_and_takes_from_the_base_only_what_does_not_differ(data, differing):
    pieces = split([Piece(start, end - start) for start, end in data], differing)
    found = [(offset + step, is_in_base) for offset, length, is_in_base in pieces for step in range(length)]
    different = {position for start, end in differing for position in range(start, end)}
    assert found == [(position, position not in different) for start, end in data for position in range(start, end)]


def test_holes_links_modes_and_later_changes_are_restored(tmp_path):
    disk = write_sparse(tmp_path / "disk", files.GIB, {3: b"a", 9000: b"b"})
    disk.chmod(0o444)
    (tmp_path / "link").hardlink_to(disk)
    with archived() as (archive, content):
        archive.add_unchanging_file("a/disk", disk)
        archive.add_unchanging_file("b/disk", tmp_path / "link")
        archive.add_file("cut", disk, 3 * PAGE + 2)
        archive.add_bytes("gone/file", b"1")
        archive.add_bytes("replaced", b"1")
        archive.remove("gone")
        archive.add_bytes("replaced", b"2")
    out = unpack(content.getvalue(), tmp_path / "out")
    status = (out / "a/disk").stat()
    assert len(content.getvalue()) < 10 * PAGE
    assert (status.st_size, status.st_blocks < 100, status.st_mode & 0o777, status.st_nlink) == (
        files.GIB,
        True,
        0o444,
        2,
    )
    with (out / "b/disk").open("rb") as restored:
        assert os.pread(restored.fileno(), 2, 9000 * PAGE - 1) == b"\0b"
    assert ((out / "cut").read_bytes(), (out / "replaced").read_bytes()) == (bytes(3 * PAGE) + b"aa", b"2")
    assert not (out / "gone").exists()


def test_a_file_is_stored_without_the_blocks_that_its_base_has(tmp_path):
    """Reflinks need root, so the filesystem's answers are given here. tests/engine/test_backups.py has real ones."""
    base = write_sparse(tmp_path / "base", 64 * PAGE, dict.fromkeys(range(64), b"a"))
    child = write_sparse(tmp_path / "child", 70 * PAGE, dict.fromkeys(range(1, 64), b"a") | {5: b"b", 66: b"c"})
    with (
        mock.patch.object(extents, "shared_places", return_value=[("place", PAGE)]),
        mock.patch.object(extents, "differences", return_value=[(0, PAGE), (5 * PAGE, 6 * PAGE)]),
        archived() as (archive, content),
    ):
        archive.add_unchanging_file("base", base)
        archive.add_unchanging_file("child", child)
    assert len(content.getvalue()) < 70 * PAGE
    assert (unpack(content.getvalue(), tmp_path / "out") / "child").read_bytes() == child.read_bytes()


def test_a_changed_byte_or_a_missing_end_is_noticed(tmp_path):
    with archived() as (archive, content):
        archive.add_file("disk", write_sparse(tmp_path / "disk", 3 * PAGE, {1: b"a"}))
    whole = content.getvalue()
    data_start = whole.index(b"aaaa")
    for position in (whole.index(b"b0123"), whole.index(b"12288"), whole.index(b"disk\0"), data_start - 10, data_start):
        with pytest.raises(HostError, match="is damaged"):
            unpack(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :], tmp_path / "out")
    for length in range(0, whole.rindex(b"sha256\0") + 513, 512):
        with pytest.raises(HostError, match="cut short"):
            unpack(whole[:length], tmp_path / "out")


@pytest.mark.parametrize("name", ["../outside", "a/../../outside"])
def test_a_name_cannot_lead_out_of_the_directory(tmp_path, name):
    with archived() as (archive, content):
        archive.add_bytes(name, b"1")
    with pytest.raises(HostError, match="not a whole Hullbox backup"):
        unpack(content.getvalue(), tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_the_version_is_the_first_member_and_a_newer_one_is_refused():
    with archived() as (_, content):
        pass
    with tarfile.open(fileobj=io.BytesIO(content.getvalue())) as tar:
        assert (tar.getnames()[0], tar.extractfile("format").read()) == ("format", b"2\n")
    assert ArchiveReader(io.BytesIO(content.getvalue()), "it").description.taken_at < datetime.now(UTC)
    with pytest.raises(HostError, match="has the format '3', from a newer Hullbox"):
        ArchiveReader(io.BytesIO(content.getvalue().replace(b"\x002\n", b"\x003\n")), "it")


def test_writing_stops_before_the_disk_is_full(tmp_path):
    guard = SpaceGuard([tmp_path], files.GIB, "Free some.")
    with mock.patch.object(files, "free_bytes", return_value=900 * files.MIB):
        guard.on_written(files.MIB)
        with pytest.raises(HostError, match=r"900 MiB is free, and 1024 MiB must stay free\. Free some\."):
            guard.on_written(31 * files.MIB)
