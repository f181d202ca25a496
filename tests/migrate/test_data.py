"""Data from another server, for which a second Hullbox stands in."""

import json
import os
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from functools import partial
from operator import itemgetter

from e2b import Sandbox, Volume

from hullbox.client.api import ApiClient
from hullbox.migrate.progress import MigrationRun, ProgressFile
from hullbox.migrate.resuming import keep_running
from tests.harness.waiting import wait_until
from tests.harness.work import sh

FILL = r"""
    mkdir -p work/empty work/sub; cd work; head -c 400000 /dev/urandom >sub/big; echo a >$'odd\nname é'; chmod 750 sub
    (echo flip me; head -c 40000 /dev/urandom) >fragile  # Not worth compressing, so it travels as it is.
    ln -s sub/big link; mkfifo pipe; echo b >$'\xff'; echo c | sudo tee root-owned; ln -s big /data/link
"""
DESCRIBE = r"cd work; find . ! -name pipe ! -name $'\xff' -printf '%p %y %m %u %l\n' | sort; cat sub/big odd* | md5sum"


@contextmanager
def relay(port):
    """Yields its URL, and a list of what it does to the source's replies."""
    faults = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("localhost", port)) as source:
                threading.Thread(target=copy, args=(self.request, source, []), daemon=True).start()
                copy(source, self.request, faults)

    def copy(origin, goal, faults):
        with suppress(OSError):
            while data := origin.recv(1 << 20):
                for fault in faults:
                    data = fault(data)
                goal.sendall(data)
        with suppress(OSError):
            goal.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_address[1]}", faults
        listener.shutdown()


def test_volumes_and_directories_move_through_faults_and_the_source_keeps_all(server, own_server, tmp_path):
    def cut(data):
        if b"cut here" in data:
            raise ConnectionResetError
        return data

    def migrate(*options, status=0, path="/home/user/work"):
        arguments = ("--from", url, "--path", path, "--state", tmp_path / "state", "--json", *options)
        done = server.cli("migrate", "data", *arguments, source_key=own_server.key, status=status)
        assert "memory" in done.stderr
        return json.loads(done.stdout)

    with own_server.start().as_default():
        (volume := Volume.create("data")).write_file(
            "/deep/big", big := os.urandom(300_000), mode=0o640, uid=7, force=True
        )
        volume.write_file("/last", "cut here")
        mounts, network = [{"name": "data", "path": "/data"}], {"denyOut": ["0.0.0.0/0"], "allowOut": ["a.test"]}
        original = own_server.create(metadata={"user": "é"}, volumeMounts=mounts, network=network, autoPause=True)
        expected = sh(original, f"({FILL}) >/dev/null; {DESCRIBE}")
        original.pause()

    with relay(own_server.port) as (url, faults):
        planned, paused = migrate("--dry-run", status=1)
        assert (planned["copied_bytes"], "--wake-paused" in paused["error"]) == (300_008, True)
        assert (server.request("GET", "/volumes").json(), (tmp_path / "state").exists()) == ([], False)

        faults += [cut, lambda data: data.replace(b"flip me", b"flipped")]
        copying = partial(migrate, "--wake-paused")
        broken, damaged = copying(status=1)
        assert ("broke" in broken["error"], "1 copies differ" in damaged["error"]) == (True, True)
        faults.clear()
        moved_volume, moved = copying()
        assert "has no /home/usr" in copying(path="/home/usr", status=1)[1]["error"]
    assert [(one["files"], one["copied_files"]) for one in (moved_volume, moved)] == [(2, 1), (4, 1)]
    assert (len(moved_volume["left_behind"]), len(moved["left_behind"]), moved["target"]) == (1, 2, damaged["target"])

    assert itemgetter("state", "timeout_at", "on_timeout")(server.native(moved["target"])) == (
        "suspended",
        None,
        "suspend",
    )
    copy = Sandbox.connect(moved["target"])
    assert copy.get_info().metadata == {"user": "é", "migrated_from": original.sandbox_id}
    assert server.api(f"GET /sandboxes/{copy.sandbox_id}/network")["deny"] == ["0.0.0.0/0"]
    assert (sh(copy, DESCRIBE), sh(copy, "stat -c '%u %a' /data/deep/big; cat /data/last")) == (
        expected,
        "7 640\ncut here",
    )
    assert copy.files.read("/data/deep/big", format="bytes") == big

    assert own_server.state(original.sandbox_id) == "suspended"
    with own_server.as_default():
        assert (sh(original.connect(), DESCRIBE), volume.read_file("/last")) == (expected, "cut here")


def test_later_runs_catch_up_and_spare_what_was_done_here(server, own_server, tmp_path):
    def migrate(path, state="state", status=0):
        arguments = ("--from", own_server.url, "--path", path, "--state", tmp_path / state, "--json")
        return json.loads(server.cli("migrate", "data", *arguments, source_key=own_server.key, status=status).stdout)

    with own_server.start().as_default():
        Volume.create("data").write_file("/a", "a")
        original = own_server.create()
        sh(original, "mkdir -p q/r/m; echo 1 | tee q/r/{ours,theirs,mode}; sudo mount -t tmpfs none q/r/m")
    _, moved = migrate("/home/user/q/r")
    assert moved["left_behind"] == ["/home/user/q/r/m is another filesystem. Give it a --path of its own"]
    sh(copy := Sandbox.connect(moved["target"]), "echo 2 >q/r/ours; touch q/writable")
    sh(original, "echo 3 >q/r/theirs; chmod 700 q/r/mode")
    assert [one["error"] is None for one in migrate("/home/user/q/r", "lost", status=1)] == [False, False]
    migrate("/home/user/q/r/theirs")
    assert "1 entries that have changed here" in migrate("/home/user/q/r")[1]["left_behind"][-1]
    assert sh(copy, "cd q/r; echo $(cat ours theirs; stat -c %a mode)") == "2 3 700"

    # The source lets it live for 8 s at a time, and the copy takes longer.
    original.pause()
    own_server.stop()
    source, run = (
        ApiClient(own_server.start(max_lifetime_seconds=8).url, own_server.key),
        MigrationRun(ProgressFile(tmp_path / "j", "", ""), False, print),
    )
    with keep_running(source, source.get(f"/sandboxes/{original.sandbox_id}"), run):
        assert wait_until(lambda: {own_server.state(original.sandbox_id)} - {"running"}, "it is stopped") == {
            "suspended"
        }
