"""Metrics, logs, probes, stopping, the service, pruning and removal."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from e2b import Sandbox
from prometheus_client.parser import text_string_to_metric_families

from hullbox.config.settings import load_settings
from hullbox.images.catalog import Catalog
from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.contract import following
from tests.harness.example import ROOT
from tests.harness.leftovers import assert_settles
from tests.harness.server import HULLBOX, hullbox, is_alive
from tests.harness.uploads import staged_files
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh, visit

SECRET = "hunter2hunter2"


def test_metrics_logs_probes_and_a_graceful_stop(own_server):
    with own_server.start(log_format="json", log_level="debug", metrics_listen="127.0.0.1:0").as_default():
        monitor = httpx.Client(base_url=re.search(r"http://[\d.:]+(?=/metrics)", own_server.log)[0], trust_env=False)
        made = own_server.request(
            "POST", "/v1/sandboxes", json={"env": {"A": SECRET}}, headers={"X-Request-Id": "mine-1"}
        )
        sandbox = Sandbox.connect(name := made.json()["id"])
        own_server.api(f"DELETE /credentials/{own_server.api('POST /credentials', name='a', value=SECRET)['id']}")
        sh(sandbox, f"echo {SECRET}", envs={"B": SECRET})
        visit(own_server, name)
        own_server.request("GET", f"/v1/sandboxes/{own_server.key}?key={SECRET}")
        families = text_string_to_metric_families(monitor.get("/metrics").text)
        values = {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}
        assert values["hullbox_sandboxes", "default", "running"] == values["hullbox_ready",] == 1
        assert values["hullbox_requests_total", "/v1/sandboxes", "201", "POST"] == 1
        assert (monitor.get("/v1/me").status_code, own_server.request("GET", "/metrics").status_code) == (404, 401)

        def statuses():
            return [own_server.request("GET", path, key=None).status_code for path in ("/livez", "/readyz")]

        own_server.api("POST /drain", hold_seconds=2)
        assert (statuses(), monitor.get("/readyz").json()["message"]) == ([200, 503], "The server is being drained")
        wait_until(lambda: statuses() == [200, 200], "the hold is over")

        def slow_body():
            yield b"a" * 300_000
            assert may_end.wait(PATIENCE_SECONDS), "The test did not let the upload end"
            yield b"end"

        may_end, path = threading.Event(), f"/v1/sandboxes/{name}/files?path=slow"
        with ThreadPoolExecutor(1) as aside, following(own_server, "/v1/events") as events:
            upload = aside.submit(own_server.request, "PUT", path, content=slow_body())
            wait_until(lambda: staged_files(sandbox), "the upload is under way")
            own_server.process.terminate()
            wait_until(lambda: "stopping" in monitor.get("/readyz").text, "it is stopping")
            may_end.set()
            assert upload.result().json()["size_bytes"] == 300_003
            assert list(events)[-1][1:] == ("interrupted", {"code": "unavailable", "message": "The server is stopping"})
        assert own_server.process.wait(PATIENCE_SECONDS) == 0

    lines = [json.loads(line) for line in own_server.log.splitlines()]
    own = [line for line in lines if line.get("request_id") == made.headers["x-request-id"] == "mine-1"]
    messages = [line["message"].replace("the pool of ", "") for line in own]
    assert messages == [f"Created sandbox {name} from base", "POST /v1/sandboxes 201"]
    assert (own[1]["team"], {"supervisor", "front"} <= {line["process"] for line in lines}) == ("default", True)
    assert [secret for secret in (SECRET, own_server.key, sandbox._envd_access_token) if secret in own_server.log] == []


def test_a_restart_under_systemd_keeps_vms_alive(own_server, tmp_path):
    """A real manager, in a mount namespace and a cgroup of its own."""
    sandbox = own_server.start().create()
    vmm, unit = own_server.vmm(sandbox.sandbox_id), (ROOT / "deploy/hullbox.service").read_text()
    own_server.stop()
    (units := tmp_path / "units").mkdir()
    (tmp_path / "settings.toml").write_text(
        f'data_dir = "{own_server.layout.root}"\nlisten = "localhost:{own_server.port}"'
    )
    own = f"[Service]\nEnvironment=HULLBOX_CONFIG={tmp_path}/settings.toml\nStandardOutput=append:{tmp_path}/log"
    (units / "hullbox.service").write_text(f"{unit.replace('/usr/local/bin/hullbox', str(HULLBOX))}\n{own}\n")
    for target in ("default", "basic"):
        (units / f"{target}.target").write_text("[Unit]\n")
    env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path), "SYSTEMD_UNIT_PATH": str(units)}
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    groups = [Path(row[1], tmp_path.name) for row in mounts if row[2] == "cgroup2" or "name=systemd" in row[3]]
    script = "".join(f"mkdir {group}; echo $$ >{group}/cgroup.procs; " for group in groups) + (
        "mount -t tmpfs none /run/systemd; mkdir /run/systemd/system; exec /lib/systemd/systemd --user"
    )
    Path("/run/systemd").mkdir(exist_ok=True)

    def systemctl(*arguments):
        return subprocess.run(["systemctl", "--user", *arguments], env=env, capture_output=True, text=True)

    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], env=env) as manager:
        try:
            wait_until(lambda: systemctl("start", "hullbox").returncode == 0 or manager.poll(), "it is ready", 60)
            assert own_server.is_healthy()
            name = own_server.api("POST /sandboxes")["id"]
            younger = own_server.vmm(name)
            assert systemctl("restart", "hullbox").returncode == 0
            assert own_server.is_healthy()
            os.kill(int(systemctl("show", "hullbox", "--value", "-p", "MainPID").stdout), signal.SIGKILL)
            wait_until(lambda: systemctl("show", "hullbox", "--value", "-p", "NRestarts").stdout == "1\n", "a restart")
            wait_until(own_server.is_healthy, "it serves again")
            assert (is_alive(vmm), is_alive(younger), own_server.cli("exec", name, "echo on").stdout) == (
                True,
                True,
                "on\n",
            )
            own_server.kill_sandboxes()
        finally:
            systemctl("stop", "hullbox")
            manager.kill()
            manager.wait()
            for group in groups:
                for folder, _, _ in os.walk(group, topdown=False):
                    os.rmdir(folder)


def test_df_counts_and_prune_deletes_only_what_it_is_told_to(own_server, tmp_path):
    (cache := tmp_path / "cache").mkdir()
    for entry in (catalog := Catalog(load_settings())).entries() - set(catalog.outdated()):
        (cache / entry.name).symlink_to(entry)
    (old := cache / f"kernel-{'0' * 16}").mkdir()
    (old / "vmlinux").write_bytes(os.urandom(1 << 20))
    (tmp_path / "app").mkdir()
    (tmp_path / "app/Dockerfile").write_text("FROM e2bdev/base\nCOPY Dockerfile /kept\n")
    subprocess.run(["tar", "-cf", tmp_path / "image.tar", "-C", "/", "etc/hostname"], check=True)
    hullbox("images", "import", tmp_path / "image.tar", "--as", "old:1", data_dir=own_server.layout.root)
    with own_server.start(cache_dir=cache, pool_size=0).as_default():
        own_server.cli("templates", "build", "app", tmp_path / "app")
        own_server.cli("templates", "build", "app", tmp_path / "app")
        sandbox = own_server.create(templateID="app")
        sh(sandbox, "head -c 20M /dev/urandom >big")
        own_server.cli("snapshot", "--no-memory", sandbox.sandbox_id, "big")
        sandbox.kill()

        def usage():
            return {
                one["kind"]: (one["count"], one["size_bytes"] >> 20)
                for one in json.loads(own_server.cli("df", "--json").stdout)
            }

        before = usage()
        assert (before["kernels"], before["images"][0], 20 <= before["snapshots"][1] < 60) == ((1, 1), 1, True)
        assert all(before[kind][0] for kind in ("builds", "layers", "uploads", "logs", "templates"))
        assert "Deleted 0 item(s)" in own_server.cli("prune").stdout
        assert old.name in own_server.cli("prune", "--unused-for", "0", "--dry-run").stdout
        assert "Aborted" in own_server.cli("prune", "snapshots", "--unused-for", "0", input="n\n", status=1).stderr
        assert {kind: count for kind, (count, _) in usage().items()} == {kind: n for kind, (n, _) in before.items()}

        own_server.cli("prune", "--unused-for", "0")
        assert ([kind for kind, (count, _) in usage().items() if count], old.exists()) == (
            ["templates", "snapshots", "images"],
            False,
        )
        own_server.cli("prune", "snapshots", "images", "--unused-for", "0", "--yes")
        assert [kind for kind, (count, _) in usage().items() if count] == ["templates"]
        assert [one["name"] for one in own_server.api("GET /templates")["templates"]] == ["app"]
        assert own_server.cli("run", "-t", "app", "head -n 1 /kept").stdout == "FROM e2bdev/base\n"
        assert_settles(own_server)


def test_uninstall_leaves_only_what_was_not_ours(own_server, tmp_path):
    """The host's own /etc, /opt and /usr/local/bin are covered by copies."""
    vmm = own_server.start().vmm(own_server.create().sandbox_id)
    (own_server.layout.root / "notes.txt").write_text("the operator's")
    (cache := tmp_path / "cache" / f"base-{'0' * 16}").mkdir(parents=True)
    assert (
        "end every sandbox" in hullbox("uninstall", "--data-only", "--dry-run", data_dir=own_server.layout.root).stdout
    )
    assert hullbox("uninstall", "--data-only", input="n\n", data_dir=own_server.layout.root).returncode == 1
    assert (own_server.is_healthy(), is_alive(vmm)) == (True, True)
    assert hullbox("uninstall", "--data-only", "--yes", data_dir=own_server.layout.root).returncode == 0
    assert (own_server.process.wait(PATIENCE_SECONDS), os.listdir(own_server.layout.root)) == (0, ["notes.txt"])
    wait_until(lambda: not is_alive(vmm), "the VM is gone")
    assert (Cgroups(own_server.layout.name).names(), own_server.layout.runtime.exists()) == (set(), False)

    uninstall = shlex.join([str(HULLBOX), "uninstall", "--yes", "--data-dir", str(tmp_path / "none")])
    script = f"""
        cp -a /etc {tmp_path}/etc; mount --bind {tmp_path}/etc /etc
        for folder in /opt /usr/local/bin /run; do mount -t tmpfs none $folder; done
        mkdir -p /opt/hullbox/venv /etc/systemd/system /run/hullbox-0123456789ab /run/hullbox-a_builds
        ln -s /opt/hullbox/venv/bin/hullbox /usr/local/bin/; cp {ROOT}/deploy/hullbox.service /etc/systemd/system
        {uninstall} 2>&1 | grep -o 'Another Hullbox server'; rmdir /run/hullbox-0123456789ab
        {uninstall} >&2
        find /opt /usr/local/bin /etc/systemd/system -name '*hullbox*'; grep hullbox /etc/passwd /etc/group || true
    """
    env = os.environ | {"HULLBOX_CACHE_DIR": str(cache.parent), "HULLBOX_USER": "hullbox"}
    # In a process namespace too, since an account that another test's server runs as cannot be removed.
    command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, cache.parent.exists()) == (0, "Another Hullbox server\n", False), done.stderr
