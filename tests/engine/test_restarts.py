"""Restarts of the server and of its host, draining, and moving an installation."""

import os
import signal
from contextlib import contextmanager

import pytest

from hullbox.host import files, programs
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


@pytest.mark.extended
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


@pytest.mark.extended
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
    assert list(spare.layout.storage.glob("vms/*")) == []
    assert visit(spare, running.sandbox_id).text == f"{word} 1"

    spare.request("POST", "/v1/drain", json={"hold_seconds": 600})
    assert "being drained" in visit(spare, running.sandbox_id).text
    assert spare.request("POST", "/sandboxes", json={"templateID": "base"}).status_code == 503
    assert hullbox("drain", "--stop", "--data-dir", spare.layout.root).returncode == 0
    assert spare.process.wait(60) == 0
    assert "No server answered" in hullbox("drain", "--data-dir", spare.layout.root).stderr

    spare.lose_host()
    assert visit(spare.start(), running.sandbox_id).text == f"{word} 2"


@contextmanager
def filesystem(kind, scratch):
    with (image := scratch / f"{kind}.img").open("wb") as file:
        file.truncate(20 * files.GIB)
    programs.run(f"mkfs.{kind}", "-q", image)
    (mounted := scratch / kind).mkdir()
    programs.run("mount", "-o", "loop,nobarrier", image, mounted)
    try:
        yield mounted
    finally:
        programs.run("umount", "--lazy", mounted)
        image.unlink()


@pytest.mark.extended
def test_a_backup_moves_a_whole_installation(new_data_dir):
    """From a disk with reflinks to one without, and from that image to a third folder while the second is in use."""
    (scratch := new_data_dir()).mkdir()
    with filesystem("btrfs", scratch) as btrfs, filesystem("ext4", scratch) as ext4:
        servers = first, second, third = Server(btrfs / "one"), Server(ext4 / "two"), Server(btrfs / "three")
        try:
            sandbox, other_key = first.start().create(), key_of_another_team(first)
            word, snapshot_id = start_counter(sandbox), sandbox.create_snapshot().snapshot_id
            assert "drain --stop" in hullbox("backup", scratch / "early", "--data-dir", first.layout.root).stderr

            for visits, (source, target) in enumerate([(first, second), (second, third)], 1):
                archive = scratch / f"backup: {visits}"
                for command in (["drain", "--stop"], ["backup", archive]):
                    done = hullbox(*command, "--data-dir", source.layout.root)
                    assert done.returncode == 0, done.stderr
                assert archive.stat().st_mode & 0o777 == 0o600
                done = hullbox("restore", archive, "--data-dir", target.layout.root)
                assert done.returncode == 0, done.stderr
                if source is second:
                    source.start()
                assert target.start().key == first.key
                assert target.layout.storage_image.exists()
                assert visit(target, sandbox.sandbox_id).text == f"{word} {visits}"

            assert third.request("GET", "/sandboxes", key=other_key).json() == []
            assert (third.layout.tls / "ca.pem").read_text() == (first.layout.tls / "ca.pem").read_text()
            assert visit(third, third.create(templateID=snapshot_id).sandbox_id).text == f"{word} 1"
            assert second.state(sandbox.sandbox_id) == "suspended"

            assert "is not empty" in hullbox("restore", archive, "--data-dir", first.layout.root).stderr
            assert "exists already" in hullbox("backup", archive, "--data-dir", first.layout.root).stderr
            os.truncate(archive, 10 * files.MIB)
            failed = hullbox("restore", archive, "--data-dir", ext4 / "cut")
            assert (failed.returncode, "Traceback" in failed.stderr, list(ext4.glob("cut/*"))) == (1, False, [])
        finally:
            for server in servers:
                server.stop()
                purge(server.layout.root)


def test_backup_and_restore_refuse_what_is_not_theirs(tmp_path):
    (junk := tmp_path / "junk").write_text("not an archive")
    assert "holds no installation" in hullbox("backup", tmp_path / "out", "--data-dir", tmp_path / "none").stderr
    assert "is not a whole Hullbox backup" in hullbox("restore", junk, "--data-dir", tmp_path / "new").stderr
    (tmp_path / "format").write_text("99\n")
    programs.run("tar", "-cf", tmp_path / "newer", "-C", tmp_path, "format", "junk")
    assert "from a newer Hullbox" in hullbox("restore", tmp_path / "newer", "--data-dir", tmp_path / "new").stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["format", "junk", "newer"]
