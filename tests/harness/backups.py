"""Fills an installation, keeps it busy during a backup, and checks what a restore brings back."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from e2b import Sandbox, Volume

from tests.harness.server import hullbox, purge
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit

_MAX_SANDBOX_CYCLES = 20
_MAX_WRITES = 2000


def run(*arguments, status=0, **settings):
    done = hullbox(*arguments, **settings)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
    return done


@contextmanager
def restored_from(server, *arguments, **settings):
    """Restore into the new server's data directory, and yield it running, as the SDK's default."""
    run("restore", *arguments, data_dir=server.layout.root, **settings)
    try:
        with server.start(pool_size=0, **settings).as_default():
            yield server
        assert "Traceback" not in server.log
    finally:
        server.stop()
        purge(server.layout.root)


class Contents:
    """Has a running and a suspended sandbox, a checkpoint, a template, a volume, a credential and a second team."""

    def __init__(self, server):
        self._server = server
        self.key = server.key
        self.other_key = key_of_another_team(server)
        assert server.request("POST", "/secrets", json={"name": "kept", "value": "a secret"}).is_success
        self.volume = Volume.create("kept")
        self.volume.write_file("/note", "in a volume")
        self.running = server.create(volumeMounts=[{"name": "kept", "path": "/v"}])
        self.word = start_counter(self.running)
        self.running.files.write("note", "in a template")
        self.template = self.running.create_snapshot().snapshot_id
        server.native(self.running.sandbox_id, "checkpoints", expect=201, name="kept")
        self.running.files.write("note", "in a sandbox")
        assert visit(server, self.running.sandbox_id).text == f"{self.word} 1"
        self.suspended = server.create(templateID=self.template)
        self.suspended.pause()

    @contextmanager
    def under_load(self):
        """Create, suspend, wake and delete sandboxes, and count in two files of the volume, during the block."""
        stop = Event()

        def cycle_sandboxes():
            for _ in range(_MAX_SANDBOX_CYCLES):
                if not stop.is_set():
                    sandbox = Sandbox.create()
                    sandbox.pause()
                    sandbox.connect().kill()

        def count():
            for number in range(_MAX_WRITES):
                for path in ("/first", "/second"):
                    self.volume.write_file(path, f"{number:08}" * 1000, force=True)
                if stop.wait(0.02):
                    return

        with ThreadPoolExecutor() as pool:
            loads = [pool.submit(cycle_sandboxes), pool.submit(count)]
            try:
                wait_until(lambda: self.volume.exists("/second") and len(self._server.sandbox_ids()) > 2, "load begins")
                yield
            finally:
                stop.set()
            for load in loads:
                load.result()

    def delete(self, server):
        server.kill_sandboxes()
        server.api("DELETE /credentials/kept")

    def assert_restored(self, server):
        """Call this with the restored server as the SDK's default."""
        assert (server.key, server.request("GET", "/sandboxes", key=self.other_key).json()) == (self.key, [])
        assert server.snapshot_ids() == [self.template]
        assert server.api("GET /backups")["backups"][0]["status"] == "succeeded"
        volume = Volume.connect(self.volume.volume_id)
        first, second = (volume.read_file(path) for path in ("/first", "/second"))
        assert (first, second) == (first[:8] * 1000, second[:8] * 1000)
        assert int(first[:8]) - int(second[:8]) in (0, 1)

        running_id = self.running.sandbox_id
        assert visit(server, running_id).text == f"{self.word} 2"
        assert sh(Sandbox.connect(running_id), "cat note /v/note") == "in a sandboxin a volume"
        # A rule is refused if its secret does not open.
        rules = {"default": "deny", "headers": {"a.test": {"X-Key": "${credentials.kept}"}}}
        assert server.request("PUT", f"/v1/sandboxes/{running_id}/network", json=rules).status_code == 200
        server.native(running_id, "rollback", checkpoint="kept")
        assert visit(server, running_id).text == f"{self.word} 1"

        assert server.native(self.suspended.sandbox_id)["state"] == "suspended"
        for sandbox in (Sandbox.connect(self.suspended.sandbox_id), Sandbox.create(self.template)):
            assert (sandbox.files.read("note"), visit(server, sandbox.sandbox_id).text) == (
                "in a template",
                f"{self.word} 1",
            )
