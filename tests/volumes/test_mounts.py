import os
import signal
from contextlib import suppress

import psutil
import pytest
from e2b import CommandExitException, NotFoundException, Sandbox, Volume, VolumeException

from tests.harness.leftovers import assert_settles
from tests.harness.waiting import wait_until
from tests.harness.work import sh

# It holds a log open for appending and a removed file open for reading, and copies a line from one to the other.
HOLDER = """
mkfifo /tmp/go; seq 9 >/v/secret
(exec 3>>/v/log 4</v/secret 5<>/tmp/go; rm /v/secret; touch /tmp/holding
 while read -r who <&5; do read -r number <&4; echo $who $number >&3; echo >/tmp/done; done) >/tmp/errors 2>&1 &
mkfifo /tmp/done; until [ -e /tmp/holding ]; do sleep 0.1; done
"""


def mounting(server, **paths):
    return server.create(volumeMounts=[{"name": name, "path": path} for name, path in paths.items()])


def copy_line(sandbox, who):
    sh(sandbox, f"echo {who} >/tmp/go; cat /tmp/done")


def servers(server):
    found = []
    for child in server.child("worker").children():
        with suppress(psutil.NoSuchProcess):  # Refilling a pool runs programs that end at once.
            if "hullbox.volumes.server" in child.cmdline():
                found.append(child)
    return found


def stored(server, volume):
    return list((server.layout.volumes / volume.volume_id / "data").iterdir())


def test_open_files_survive_a_suspend_a_fork_and_a_kill_of_the_server(own_server):
    with own_server.start().as_default():
        volume = Volume.create("data")
        sh(source := mounting(own_server, data="/v"), HOLDER)
        copy_line(source, "first")
        own_server.native(source.sandbox_id, "suspend")
        assert servers(own_server) == []
        own_server.native(source.sandbox_id, "wake")
        copy_line(source, "woken")
        (forked,) = own_server.request("POST", f"/sandboxes/{source.sandbox_id}/fork", json={"timeout": 600}).json()
        source.kill()
        fork = Sandbox.connect(forked["sandbox"]["sandboxID"])
        copy_line(fork, "fork")
        own_server.stop(signal.SIGKILL)
        own_server.start()
        copy_line(fork, "restarted")
        assert volume.read_file("/log") == "first 1\nwoken 2\nfork 3\nrestarted 4\n"

        # A snapshot's sandbox has only the volumes that it asks for.
        plain = own_server.create(templateID=fork.create_snapshot().snapshot_id)
        assert sh(plain, "ls -A /v; grep -c fuse.hullbox /proc/mounts || true") == "0"
        assert len(stored(own_server, volume)) == 2
        fork.kill()
        wait_until(lambda: len(stored(own_server, volume)) == 1, "the removed file is freed")
        assert_settles(own_server)


def test_appends_are_neither_lost_nor_doubled_when_their_server_is_killed(server):
    volume = Volume.create("data")
    sandbox = mounting(server, data="/v")
    script = "i=0; until [ -e /tmp/stop ]; do echo $((++i)) >>/v/log; mkdir /v/d; rmdir /v/d; done; echo $i"
    handle = sandbox.commands.run(f"set -e; {script}", background=True, timeout=0)
    for _ in range(5):
        size = volume.exists("/log") and volume.get_info("/log").size
        wait_until(lambda size=size: volume.exists("/log") and volume.get_info("/log").size > size + 8, "it appends")
        servers(server)[0].kill()
    sh(sandbox, "touch /tmp/stop")
    count = int(handle.wait().stdout)
    assert volume.read_file("/log").split() == [str(n + 1) for n in range(count)]


@pytest.mark.lab
def test_programs_use_a_volume_as_a_filesystem(server):
    Volume.create("outer"), Volume.create("inner")
    sandbox = mounting(server, inner="/v/in ner", outer="/v")
    script = """set -e; cd '/v/in ner'; head -c 3000000 /dev/urandom >/tmp/big; cp -p /tmp/big .
    ln big hard; mv hard moved; ln -s big soft; cmp /tmp/big soft; truncate -s 5 big; truncate -s 9 big
    tail -c 4 moved | od -An -tx1
    cp /bin/true program; ./program; mkdir many; (cd many; touch $(seq 150)); ls many | wc -l; rm -r many
    touch -d @5 big; stat -c '%h %Y %U' big; sudo mkdir -m 700 closed; ls closed 2>&1 || true
    python3 -c "import mmap; f = open('big', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:2] = b'hi'; m.flush()"
    head -c 2 moved; echo; ls /v"""
    assert sh(sandbox, script).splitlines() == [
        *("00 00 00 00", "150", "2 5 user", "ls: cannot open directory 'closed': Permission denied", "hi", "in ner")
    ]
    with pytest.raises(AssertionError, match="Cannot mount a volume at '/etc/passwd'"):
        mounting(server, inner="/etc/passwd")


def test_nothing_leads_out_of_a_volume_and_its_server_sees_no_other(server):
    volume, other = Volume.create("data"), Volume.create("other")
    other.write_file("/secret", "other's")
    sandbox = mounting(server, data="/v")
    sh(
        sandbox,
        f"cd /v; echo own >file; ln -s /etc/passwd absolute; ln -s ../../../file up; ln -s ../{other.volume_id} aside",
    )
    assert [volume.read_file(path) for path in ("/up", "/../../file")] == ["own\n"] * 2
    for path in ("/absolute", "/aside/index.db", f"../{other.volume_id}/secret"):
        with pytest.raises(NotFoundException):
            volume.read_file(path)
    (process,) = servers(server)
    assert process.uids().effective == server.vmm(sandbox.sandbox_id).uids().real
    assert os.path.samefile(f"/proc/{process.pid}/root", server.layout.volumes / volume.volume_id)
    assert os.path.samefile(f"/proc/{process.pid}/ns/net", f"/proc/{server.vmm(sandbox.sandbox_id).pid}/ns/net")

    Volume.destroy(volume.volume_id)
    with pytest.raises(CommandExitException):
        sh(sandbox, "cat /v/file")
    server.native(sandbox.sandbox_id, "suspend")
    server.native(sandbox.sandbox_id, "wake")
    assert sh(sandbox, "ls -A /v") == ""


def test_a_quota_holds_for_both_ways_in_and_a_mount_does_not_keep_a_sandbox_awake(own_server):
    with own_server.start(volume_quota_mib=2, idle_suspend_seconds=3).as_default():
        volume = Volume.create("data")
        volume.write_file("/kept", "as it was")
        sandbox = mounting(own_server, data="/v")
        assert "No space left" in sh(sandbox, "head -c 3M /dev/zero 2>&1 >/v/big; truncate -s 1M /v/big")
        with pytest.raises(VolumeException, match="quota"):
            volume.write_file("/kept", bytes(1 << 20), force=True)
        assert volume.read_file("/kept") == "as it was"
        volume.remove("/big")
        volume.write_file("/kept", bytes(1 << 20), force=True)
        wait_until(lambda: own_server.state(sandbox.sandbox_id) == "suspended", "it is idle")
        assert sh(sandbox, "stat -c %s /v/kept") == str(1 << 20)
