"""Backups of a server that is serving, restored where nothing of the original is left."""

import json
import signal
import subprocess

import pytest

from hullbox.backup.restic import Repository
from hullbox.domain.errors import HostError
from hullbox.host import extents, files
from hullbox.worker.storage.filesystem import Storage, allocated_bytes
from tests.harness.backups import Contents, restored_from, run
from tests.harness.server import HULLBOX, Server
from tests.harness.waiting import wait_until
from tests.harness.work import start_counter, visit


def stored_snapshots(server):
    return {path.name for path in Storage(server.layout).snapshots.iterdir()}


def test_a_backup_taken_under_load_is_restored_on_an_empty_machine(own_server, new_data_dir):
    with own_server.start().as_default():
        contents = Contents(own_server)
    running_id = contents.running.sandbox_id
    archive = new_data_dir().with_name("live.tar")
    before = (own_server.vmm(running_id).pid, own_server.messages(running_id), own_server.snapshot_ids())

    with own_server.as_default(), contents.under_load():
        print(run("backup", archive, data_dir=own_server.layout.root).stderr)

    assert (own_server.vmm(running_id).pid, own_server.messages(running_id), own_server.snapshot_ids()) == before
    assert visit(own_server, running_id).text == f"{contents.word} 2"
    (record,) = [one for one in own_server.api("GET /backups")["backups"] if one["destination"] == str(archive)]
    assert (record["status"], record["size_bytes"]) == ("succeeded", archive.stat().st_size)
    assert archive.stat().st_mode & 0o777 == 0o600
    # Four or five disks, each with its memory, take less than two of them would by themselves.
    saved = Storage(own_server.layout).suspended / contents.suspended.sandbox_id
    sizes = {path.name: allocated_bytes(path.stat()) for path in saved.iterdir()}
    print(f"The backup has {archive.stat().st_size} bytes, and one sandbox {sizes}")
    assert archive.stat().st_size < 2 * sum(sizes.values())
    contents.delete(own_server)
    own_server.stop()

    with restored_from(Server(new_data_dir()), archive) as restored:
        archive.unlink()
        with (Storage(restored.layout).suspended / running_id / "disk").open("rb") as disk:
            assert extents.shared_bytes(disk.fileno()) > 0.9 * sizes["disk"]
        contents.assert_restored(restored)


def test_a_repository_never_keeps_half_an_archive(tmp_path, monkeypatch):
    monkeypatch.setenv("RESTIC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RESTIC_PASSWORD", "a long password")
    repository = Repository(str(tmp_path / "repository"), installation="test")
    repository.prepare()

    def write_half():
        with repository.writing("half") as stream:
            stream.write(bytes(10 * files.MIB))
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        write_half()
    with repository.writing("whole") as stream:
        stream.write(b"an archive")
    (stored,) = repository.backups()
    with repository.reading(stored) as stream:
        assert (stored.id, stream.read()) == ("whole", b"an archive")
    monkeypatch.setenv("RESTIC_PASSWORD", "another")
    with pytest.raises(HostError, match="wrong password"):
        Repository(str(tmp_path / "repository")).prepare()


@pytest.mark.timeout(900)
def test_a_killed_backup_leaves_nothing_and_a_damaged_one_is_found(own_server, new_data_dir, small_disk):
    paused = own_server.start().create()
    word = start_counter(paused)
    own_server.native(paused.sandbox_id, "pause")
    own = {"data_dir": own_server.layout.root}
    archive = new_data_dir().with_name("killed.tar")

    assert "Not enough disk space" in run("backup", small_disk / "full.tar", status=1, **own).stderr

    with subprocess.Popen([HULLBOX, "backup", archive, "--data-dir", own_server.layout.root]) as command:
        try:
            wait_until(lambda: archive.with_name("killed.tar.partial").exists(), "the backup is being written")
            command.send_signal(signal.SIGSTOP)
            assert "Another backup" in run("backup", archive, status=1, **own).stderr
        finally:
            command.kill()
    assert (len(stored_snapshots(own_server)), own_server.layout.backup_scratch.exists()) == (1, True)
    own_server.stop(signal.SIGKILL)
    assert "Start the server first" in run("backup", archive, status=1, **own).stderr
    assert not own_server.start().layout.backup_scratch.exists()

    run("backup", archive, **own)
    statuses = [record["status"] for record in json.loads(run("backups", "list", "--json", **own).stdout)]
    assert (statuses[:3], own_server.state(paused.sandbox_id)) == (["succeeded", "failed", "failed"], "paused")
    wait_until(lambda: not stored_snapshots(own_server), "the backups' snapshots are deleted")
    assert "1 sandbox(es)" in run("backups", "verify", archive).stdout
    with restored_from(Server(new_data_dir()), archive) as restored:
        assert visit(restored, paused.sandbox_id).status_code == 502
        restored.native(paused.sandbox_id, "wake")
        assert visit(restored, paused.sandbox_id).text == f"{word} 1"

    # A stopped server's storage is read as it is, so the damage in it reaches the backup.
    run("drain", "--stop", **own)
    storage = Storage(own_server.layout)
    storage.attach(None)
    with (storage.suspended / paused.sandbox_id / "memory").open("r+b") as memory:
        memory.seek(100 * files.MIB)
        memory.write(b"damage")
    storage.detach()
    (password := archive.with_name("password")).write_text("a long password")
    repository = ("--repository", archive.with_name("repository"), "--password-file", password)
    run("backup", *repository, **own)
    complaint = f"Sandbox {paused.sandbox_id} is damaged: its memory file does not match its checksum"
    assert complaint in run("backups", "verify", *repository, status=1).stderr
