"""The native upload changes a file in one step. `tests/unit/api/test_uploads.py` has the other cases."""

import os
import signal

from e2b import Volume

from tests.harness.uploads import check_atomic_uploads, staged_files, unfinished_upload
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def with_volume(server):
    Volume.create("uploads")
    return server.create(volumeMounts=[{"name": "uploads", "path": "/data"}])


def test_an_upload_is_whole_or_absent_on_every_filesystem(server):
    check_atomic_uploads(server, with_volume(server), "/data")


def test_cp_of_one_file_keeps_its_mode_and_time_and_needs_the_users_permission(server, sandbox, tmp_path):
    file = tmp_path / "hosts"
    file.write_text("new")
    file.chmod(0o751)
    os.utime(file, (10**9, 10**9))
    sandbox.files.write("hosts", "old")
    server.cli("cp", file, f"{sandbox.sandbox_id}:")
    assert sh(sandbox, "stat -c '%U %a %Y' hosts; cat hosts") == "user 751 1000000000\nnew"
    assert "Permission denied" in server.cli("cp", file, f"{sandbox.sandbox_id}:/etc", status=1).stderr
    assert "localhost" in sandbox.files.read("/etc/hosts")


def test_a_server_that_is_killed_leaves_the_old_file_and_no_other(own_server):
    with own_server.start(pool_size=0).as_default():
        sandbox = with_volume(own_server)
        sh(sandbox, "mkdir -p /srv/t/disk; echo old | tee /srv/t/disk/a /data/a", user="root")
        with unfinished_upload(own_server, sandbox, "/srv/t/disk/a"), unfinished_upload(own_server, sandbox, "/data/a"):
            wait_until(lambda: staged_files(sandbox) and len(sandbox.files.list("/data")) == 2, "both have begun")
            own_server.stop(signal.SIGKILL)
        own_server.start(pool_size=0)
        wait_until(lambda: not staged_files(sandbox) and len(sandbox.files.list("/data")) == 1, "both are undone")
        assert sh(sandbox, "ls -A /srv/t/disk; cat /srv/t/disk/a /data/a") == "a\nold\nold"
