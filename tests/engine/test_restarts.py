"""Restarts of the server and of its host, draining, and moving an installation."""

import os
import signal
import time
from datetime import datetime

from hullbox.host import files, programs
from hullbox.worker.storage.filesystem import Storage
from tests.harness.leftovers import assert_settles
from tests.harness.server import Server, hullbox, purge
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit


def test_running_and_paused_vms_are_adopted_with_their_processes_and_deadlines(own_server):
    running, paused, brief = own_server.start().create(), own_server.create(), own_server.create(autoPause=True)
    words = {sandbox.sandbox_id: start_counter(sandbox) for sandbox in (running, paused)}
    command = running.commands.run("read line; echo $line", background=True, stdin=True, timeout=0)
    own_server.native(paused.sandbox_id, "pause")
    before = {name: (own_server.record(name), own_server.vmm(name).pid) for name in words}
    brief.set_timeout(3)

    own_server.stop(signal.SIGKILL)
    own_server.start()

    assert {name: (own_server.record(name), own_server.vmm(name).pid) for name in words} == before
    assert visit(own_server, paused.sandbox_id).status_code == 502
    own_server.native(paused.sandbox_id, "wake")
    assert [visit(own_server, name).text for name in words] == [f"{word} 1" for word in words.values()]
    command = running.commands.connect(command.pid)
    running.commands.send_stdin(command.pid, "adopted\n")
    assert command.wait().stdout == "adopted\n"
    wait_until(lambda: brief.get_info().state == "paused", "the deadline has come")


def test_after_a_host_reboot_the_suspended_wake_and_the_others_boot_from_their_disks(own_server):
    suspended, running, paused = own_server.start().create(), own_server.create(), own_server.create()
    word = start_counter(suspended)
    suspended.pause()
    running.pause()
    sh(running.connect(), "echo since the wake >note; sync")
    own_server.native(paused.sandbox_id, "pause")

    own_server.lose_host()
    own_server.start()

    assert_settles(own_server)
    assert [sandbox.get_info().state for sandbox in (suspended, running, paused)] == ["paused", "running", "paused"]
    for sandbox in (running, paused):
        assert "its host restarted" in (last := own_server.messages(sandbox.sandbox_id)[-1])
        assert "Its memory was lost" in last
    assert visit(own_server, suspended.connect().sandbox_id).text == f"{word} 1"
    assert running.files.read("note") == "since the wake\n"


def test_an_acknowledged_suspend_is_on_the_disk_at_that_moment(own_server, new_data_dir):
    """A copy of the storage image holds only what btrfs has written out, as after a power cut."""
    sandbox = own_server.start().create()
    word = start_counter(sandbox)
    sandbox.pause()
    survivor = Server(new_data_dir())
    survivor.layout.root.mkdir()
    kept = (
        own_server.layout.storage_image,
        own_server.layout.state,
        own_server.layout.format_file,
        own_server.layout.key_file,
    )
    if not own_server.layout.storage_image.exists():
        kept = (own_server.layout.storage, *kept[1:])
    programs.run("cp", "--archive", "--sparse=always", *kept, survivor.layout.root)
    sandbox.kill()
    own_server.stop()
    try:
        survivor.start().native(sandbox.sandbox_id, "wake")
        assert visit(survivor, sandbox.sandbox_id).text == f"{word} 1"
    finally:
        survivor.stop()
        purge(survivor.layout.root)


def test_drain_suspends_everything_and_each_wakes_as_its_owner_left_it(own_server):
    running, paused = own_server.start().create(), own_server.create()
    word = start_counter(running)
    own_server.native(paused.sandbox_id, "pause")
    done = hullbox("drain", "--data-dir", own_server.layout.root)
    assert (done.returncode, done.stdout[:24]) == (0, "Suspended 2 sandbox(es)."), done.stderr
    assert [sandbox.get_info().state for sandbox in (running, paused)] == ["running", "paused"]
    assert not any((own_server.layout.storage / "vms" / sandbox.sandbox_id).exists() for sandbox in (running, paused))
    assert_settles(own_server)
    assert visit(own_server, running.sandbox_id).text == f"{word} 1"

    own_server.request("POST", "/v1/drain", json={"hold_seconds": 600})
    assert "being drained" in visit(own_server, running.sandbox_id).text
    assert own_server.request("POST", "/sandboxes", json={"templateID": "base"}).status_code == 503
    assert hullbox("drain", "--stop", "--data-dir", own_server.layout.root).returncode == 0
    assert own_server.process.wait(60) == 0
    assert "No server answered" in hullbox("drain", "--data-dir", own_server.layout.root).stderr

    own_server.lose_host()
    assert visit(own_server.start(), running.sandbox_id).text == f"{word} 2"


def test_a_missing_database_or_storage_stops_the_start_and_harms_nothing(own_server):
    sandbox = own_server.start().create()
    sandbox.pause()
    own_server.stop()
    layout = own_server.layout
    for part in (layout.database, layout.storage_image if layout.storage_image.exists() else layout.storage):
        aside = part.rename(layout.root / "aside")
        refused = hullbox("serve", "--data-dir", layout.root, listen="localhost:0")
        aside.replace(part)
        assert (refused.returncode, str(part) in refused.stderr, "--accept-loss" in refused.stderr) == (1, True, True)
    own_server.start()
    assert sh(sandbox.connect(), "echo unharmed") == "unharmed"


def succeeds(server, *arguments):
    done = hullbox(*arguments, "--data-dir", server.layout.root)
    assert done.returncode == 0, done.stderr


def test_a_backup_moves_a_whole_installation_and_time_stands_still_in_it(own_server, new_data_dir):
    sandbox, other_key = own_server.start().create(timeout=600), key_of_another_team(own_server)
    word, snapshot_id = start_counter(sandbox), sandbox.create_snapshot().snapshot_id
    ends_at, moved = sandbox.get_info().end_at, Server(new_data_dir())
    archive = moved.layout.root.with_name("backup: 1")
    own_server.native(sandbox.sandbox_id, "checkpoints", expect=201, name="kept")
    timeline = own_server.api(f"GET /sandboxes/{sandbox.sandbox_id}/timeline")["entries"]
    own_server.request("POST", "/secrets", json={"name": "moved", "value": "a secret"})
    succeeds(own_server, "drain", "--stop")
    for path in own_server.layout.state.iterdir():
        os.utime(path, (0, time.time() - 86400))
    succeeds(own_server, "backup", archive)
    assert archive.stat().st_mode & 0o777 == 0o600
    succeeds(own_server, "backups", "verify", archive)
    succeeds(moved, "restore", archive)
    assert "exists already" in hullbox("backup", archive, "--data-dir", moved.layout.root).stderr
    assert "is not empty" in hullbox("restore", archive, "--data-dir", moved.layout.root).stderr
    try:
        # The original runs beside its copy.
        assert own_server.start().key == moved.start().key
        assert visit(moved, sandbox.sandbox_id).text == f"{word} 1"
        moved.native(sandbox.sandbox_id, "rollback", checkpoint="kept")
        assert visit(moved, sandbox.sandbox_id).text == f"{word} 1"
        assert moved.api(f"GET /sandboxes/{sandbox.sandbox_id}/timeline")["entries"][: len(timeline)] == timeline
        assert (datetime.fromisoformat(moved.native(sandbox.sandbox_id)["timeout_at"]) - ends_at).days == 1
        # A rule is refused if its secret does not open.
        rules = {"default": "deny", "headers": {"a.test": {"X-Key": "${credentials.moved}"}}}
        assert moved.request("PUT", f"/v1/sandboxes/{sandbox.sandbox_id}/network", json=rules).status_code == 200
        assert moved.request("GET", "/sandboxes", key=other_key).json() == []
        assert (moved.layout.tls / "ca.pem").read_text() == (own_server.layout.tls / "ca.pem").read_text()
        assert (moved.snapshot_ids(), own_server.state(sandbox.sandbox_id)) == ([snapshot_id], "suspended")
    finally:
        moved.stop()
        purge(moved.layout.root)
    os.truncate(archive, 10 * files.MIB)
    failed = hullbox("restore", archive, "--data-dir", moved.layout.root)
    assert (failed.returncode, "Traceback" in failed.stderr, list(moved.layout.root.glob("*"))) == (1, False, [])


def test_a_backup_of_storage_that_is_a_plain_folder_is_restored_into_storage_with_reflinks(new_data_dir):
    source, target = Server(new_data_dir()), Server(new_data_dir())
    for path in (
        source.layout.storage / "suspended/i1",
        source.layout.storage / "templates/cache",
        source.layout.state,
    ):
        path.mkdir(parents=True)
    for path, content in (
        (source.layout.format_file, "1\n"),
        (source.layout.key_file, "key"),
        (source.layout.database, ""),
    ):
        path.write_text(content)
    with (source.layout.storage / "suspended/i1/disk").open("wb") as disk:
        disk.seek(files.GIB)
        disk.write(b"data")
    succeeds(source, "backup", archive := source.layout.root.with_name("plain.tar"))
    succeeds(target, "restore", archive)
    (storage := Storage(target.layout)).attach(None)
    restored = (storage.suspended / "i1/disk").stat()
    assert (restored.st_size, restored.st_blocks < 1000, storage.has_reflinks) == (files.GIB + 4, True, True)
    assert (list(storage.templates.iterdir()), archive.stat().st_size < files.MIB) == ([], True)


def test_backup_and_restore_refuse_what_is_not_theirs(tmp_path):
    (junk := tmp_path / "junk").write_text("not an archive")
    assert "holds no installation" in hullbox("backup", tmp_path / "out", "--data-dir", tmp_path / "none").stderr
    assert "is not a whole Hullbox backup" in hullbox("restore", junk, "--data-dir", tmp_path / "new").stderr
    (tmp_path / "format").write_text("99\n")
    programs.run("tar", "-cf", tmp_path / "newer", "-C", tmp_path, "format", "junk")
    assert "from a newer Hullbox" in hullbox("restore", tmp_path / "newer", "--data-dir", tmp_path / "new").stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["format", "junk", "newer"]
