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


def test_running_and_paused_vms_are_adopted_with_their_processes_and_deadlines(spare):
    running, paused, brief = spare.start().create(), spare.create(), spare.create(autoPause=True)
    words = {sandbox.sandbox_id: start_counter(sandbox) for sandbox in (running, paused)}
    command = running.commands.run("read line; echo $line", background=True, stdin=True, timeout=0)
    spare.native(paused.sandbox_id, "pause")
    before = {name: (spare.native(name), spare.vmm(name).pid) for name in words}
    brief.set_timeout(3)

    spare.stop(signal.SIGKILL)
    spare.start()

    assert {name: (spare.native(name), spare.vmm(name).pid) for name in words} == before
    assert visit(spare, paused.sandbox_id).status_code == 502
    spare.native(paused.sandbox_id, "wake")
    assert [visit(spare, name).text for name in words] == [f"{word} 1" for word in words.values()]
    command = running.commands.connect(command.pid)
    running.commands.send_stdin(command.pid, "adopted\n")
    assert command.wait().stdout == "adopted\n"
    wait_until(lambda: brief.get_info().state == "paused", "the deadline has come")


def test_after_a_host_reboot_the_suspended_wake_and_the_others_boot_from_their_disks(spare):
    suspended, running, paused = spare.start().create(), spare.create(), spare.create()
    word = start_counter(suspended)
    suspended.pause()
    running.pause()
    sh(running.connect(), "echo since the wake >note; sync")
    spare.native(paused.sandbox_id, "pause")

    spare.lose_host()
    spare.start()

    assert_settles(spare)
    assert [sandbox.get_info().state for sandbox in (suspended, running, paused)] == ["paused", "running", "paused"]
    for sandbox in (running, paused):
        assert "its host restarted" in (last := spare.messages(sandbox.sandbox_id)[-1])
        assert "Its memory was lost" in last
    assert visit(spare, suspended.connect().sandbox_id).text == f"{word} 1"
    assert running.files.read("note") == "since the wake\n"


def test_an_acknowledged_suspend_is_on_the_disk_at_that_moment(spare, new_data_dir):
    """A copy of the storage image holds only what btrfs has written out, as after a power cut."""
    sandbox = spare.start().create()
    word = start_counter(sandbox)
    sandbox.pause()
    survivor = Server(new_data_dir())
    survivor.layout.root.mkdir()
    kept = (spare.layout.storage_image, spare.layout.state, spare.layout.format_file, spare.layout.key_file)
    if not spare.layout.storage_image.exists():
        kept = (spare.layout.storage, *kept[1:])
    programs.run("cp", "--archive", "--sparse=always", *kept, survivor.layout.root)
    sandbox.kill()
    spare.stop()
    try:
        survivor.start().native(sandbox.sandbox_id, "wake")
        assert visit(survivor, sandbox.sandbox_id).text == f"{word} 1"
    finally:
        survivor.stop()
        purge(survivor.layout.root)


def test_drain_suspends_everything_and_each_wakes_as_its_owner_left_it(spare):
    running, paused = spare.start().create(), spare.create()
    word = start_counter(running)
    spare.native(paused.sandbox_id, "pause")
    done = hullbox("drain", "--data-dir", spare.layout.root)
    assert (done.returncode, done.stdout[:24]) == (0, "Suspended 2 sandbox(es)."), done.stderr
    assert [sandbox.get_info().state for sandbox in (running, paused)] == ["running", "paused"]
    assert not any((spare.layout.storage / "vms" / sandbox.sandbox_id).exists() for sandbox in (running, paused))
    assert_settles(spare)
    assert visit(spare, running.sandbox_id).text == f"{word} 1"

    spare.request("POST", "/v1/drain", json={"hold_seconds": 600})
    assert "being drained" in visit(spare, running.sandbox_id).text
    assert spare.request("POST", "/sandboxes", json={"templateID": "base"}).status_code == 503
    assert hullbox("drain", "--stop", "--data-dir", spare.layout.root).returncode == 0
    assert spare.process.wait(60) == 0
    assert "No server answered" in hullbox("drain", "--data-dir", spare.layout.root).stderr

    spare.lose_host()
    assert visit(spare.start(), running.sandbox_id).text == f"{word} 2"


def test_a_missing_database_or_storage_stops_the_start_and_harms_nothing(spare):
    sandbox = spare.start().create()
    sandbox.pause()
    spare.stop()
    layout = spare.layout
    for part in (layout.database, layout.storage_image if layout.storage_image.exists() else layout.storage):
        aside = part.rename(layout.root / "aside")
        refused = hullbox("serve", "--data-dir", layout.root, listen="localhost:0")
        aside.replace(part)
        assert (refused.returncode, str(part) in refused.stderr, "--accept-loss" in refused.stderr) == (1, True, True)
    spare.start()
    assert sh(sandbox.connect(), "echo unharmed") == "unharmed"


def succeeds(server, *arguments):
    done = hullbox(*arguments, "--data-dir", server.layout.root)
    assert done.returncode == 0, done.stderr


def test_a_backup_moves_a_whole_installation_and_time_stands_still_in_it(spare, new_data_dir):
    sandbox, other_key = spare.start().create(timeout=600), key_of_another_team(spare)
    word, snapshot_id = start_counter(sandbox), sandbox.create_snapshot().snapshot_id
    ends_at, moved = sandbox.get_info().end_at, Server(new_data_dir())
    archive = moved.layout.root.with_name("backup: 1")
    spare.request("POST", "/secrets", json={"name": "moved", "value": "a secret"})
    assert "drain --stop" in hullbox("backup", archive, "--data-dir", spare.layout.root).stderr
    succeeds(spare, "drain", "--stop")
    for path in spare.layout.state.iterdir():
        os.utime(path, (0, time.time() - 86400))
    succeeds(spare, "backup", archive)
    assert archive.stat().st_mode & 0o777 == 0o600
    succeeds(moved, "restore", archive)
    assert "exists already" in hullbox("backup", archive, "--data-dir", moved.layout.root).stderr
    assert "is not empty" in hullbox("restore", archive, "--data-dir", moved.layout.root).stderr
    try:
        # The original runs beside its copy.
        assert spare.start().key == moved.start().key
        assert visit(moved, sandbox.sandbox_id).text == f"{word} 1"
        assert (datetime.fromisoformat(moved.native(sandbox.sandbox_id)["timeout_at"]) - ends_at).days == 1
        # A rule is refused if its secret does not open.
        rules = {"default": "deny", "headers": {"a.test": {"X-Key": "${credentials.moved}"}}}
        assert moved.request("PUT", f"/v1/sandboxes/{sandbox.sandbox_id}/network", json=rules).status_code == 200
        assert moved.request("GET", "/sandboxes", key=other_key).json() == []
        assert (moved.layout.tls / "ca.pem").read_text() == (spare.layout.tls / "ca.pem").read_text()
        assert (moved.snapshot_ids(), spare.state(sandbox.sandbox_id)) == ([snapshot_id], "suspended")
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
