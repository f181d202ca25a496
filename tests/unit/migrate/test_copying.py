"""Copying volumes and sandboxes' files, with the servers' content held in memory or in a temporary directory."""

import hashlib
import io
import os
import subprocess
import tarfile
from types import SimpleNamespace
from unittest import mock

import pytest

from hullbox.client.api import ApiError
from hullbox.domain.errors import HostError
from hullbox.migrate import guest_files, sandboxes, volumes
from hullbox.migrate.progress import CopyResult, MigrationRun, ProgressFile


class LocalGuest:
    """Stands in for a sandbox, with this machine's files."""

    def run(self, script, *arguments):
        return subprocess.run(["bash", "-c", script, "bash", *arguments], capture_output=True, check=True).stdout

    def read(self, path):
        if not os.path.exists(path):
            raise ApiError(404, "not found")
        with open(path, "rb") as file:
            yield file.read()


class MemoryVolume:
    """Stands in for a volume that has only files, at its top."""

    def __init__(self, files):
        self.files = files

    def walk(self):
        for path, content in self.files.items():
            attributes = {"mtime": 0, "ctime": 0, "mode": 0o644, "uid": 0, "gid": 0}
            yield {"path": path, "name": path[1:], "type": "file", "size": len(content), **attributes}

    def read(self, path):
        yield self.files[path]

    def write_file(self, entry, content):
        self.files[entry["path"]] = b"".join(content)


@pytest.fixture
def original():
    return MemoryVolume({"/a": b"1", "/b": b"22", "/\ufffd": b""})


@pytest.fixture
def copy():
    return MemoryVolume({})


@pytest.fixture
def migrate_volume(original, copy, tmp_path, monkeypatch):
    monkeypatch.setattr(volumes, "Volume", lambda server, volume_id: {"old": original, "new": copy}[volume_id])
    target = SimpleNamespace(get=lambda path: [{"name": "data", "volumeID": "new"}])

    def migrate(*, dry_run=False):
        run = MigrationRun(ProgressFile(tmp_path / "progress", "source", "target"), dry_run, lambda line: None)
        result = CopyResult("volume", "data")
        volumes.copy_volume(None, target, {"name": "data", "volumeID": "old"}, run, result)
        return result

    return migrate


def test_a_second_run_copies_only_what_has_changed(migrate_volume, original, copy):
    assert migrate_volume(dry_run=True).copied_bytes == 3
    assert copy.files == {}
    assert migrate_volume().left_behind == ["/\ufffd has a name that is not UTF-8"]
    original.files["/a"] = b"333"
    assert migrate_volume().copied_files == 1
    assert copy.files == {"/a": b"333", "/b": b"22"}


def test_a_volume_that_holds_other_files_is_not_written_to(migrate_volume, copy):
    copy.files["/a"] = b"precious"
    with pytest.raises(HostError, match="files that this migration did not put there"):
        migrate_volume()
    assert copy.files == {"/a": b"precious"}


def test_a_copy_that_reads_back_differently_fails(migrate_volume, copy):
    copy.read = lambda path: [b"damaged"]
    with pytest.raises(HostError, match="The copy of /a differs"):
        migrate_volume()


def test_progress_survives_a_line_that_was_cut_short_and_belongs_to_one_migration(tmp_path):
    path = tmp_path / "progress"
    ProgressFile(path, "source", "target").set("a", 1)
    path.write_bytes(path.read_bytes() + b'["b", ')
    ProgressFile(path, "source", "target").set("c", 3)
    progress = ProgressFile(path, "source", "target")
    assert [progress.get(key) for key in "abc"] == [1, None, 3]
    with pytest.raises(HostError, match="is not the record of a migration from source to another"):
        ProgressFile(path, "source", "another")


def test_a_listing_is_transferred_without_the_files_that_have_gone(tmp_path):
    (tmp_path / "Every\nname").write_text("content")
    (tmp_path / "gone").touch()
    (tmp_path / "link").symlink_to("gone")
    entries = guest_files.list_entries(LocalGuest(), [str(tmp_path)])
    assert entries[str(tmp_path.parent)].type == guest_files.ANCESTOR
    assert entries[f"{tmp_path}/Every\nname"].sha256 == hashlib.sha256(b"content").hexdigest()

    (tmp_path / "gone").unlink()
    uploaded = io.BytesIO()
    target = SimpleNamespace(call=lambda method, path, query, content: uploaded.writelines(content))
    sent = guest_files.transfer(LocalGuest(), target, "copy", list(entries.values()))
    assert entries.keys() - {entry.path for entry in sent} == {f"{tmp_path}/gone"}
    uploaded.seek(0)
    with tarfile.open(fileobj=uploaded) as archive:
        assert archive.extractfile(f"{tmp_path}/Every\nname"[1:]).read() == b"content"
        assert archive.getmember(f"{tmp_path}/link"[1:]).linkname == "gone"


def test_a_copy_asks_for_the_size_of_a_resizable_original_and_says_so_if_that_is_refused():
    original = {"sandboxID": "old", "cpuCount": 4, "memoryMB": 2048, "maxCpuCount": 8}
    target, result = mock.Mock(), CopyResult("sandbox", "old")
    target.call.side_effect = [ApiError(400, "cpuCount: fixed"), {"sandboxID": "new"}]
    assert sandboxes._create_copy(target, original, "app", result) == "new"
    assert [call.args[2].get("cpuCount") for call in target.call.call_args_list] == [4, None]
    assert result.left_behind == ["The copy has its template's size, since the original's was refused: cpuCount: fixed"]
