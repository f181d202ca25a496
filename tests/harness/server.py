"""Starts a real `hullbox serve`, and reaches it as a user would."""

import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import httpx
import psutil
from e2b import Sandbox

from hullbox.config.layout import Layout
from hullbox.host import files
from hullbox.worker.cleanup import release_host_resources
from hullbox.worker.vm.cgroups import Cgroups
from tests.harness import contract
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

HULLBOX = Path(sys.executable).with_name("hullbox")
_OURS = re.compile(r"127\.0\.0\.1|(.*\.)?localhost|.*\.test")
URL_VARIABLES = ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL")


def hullbox(*arguments, program=HULLBOX, input=None, timeout=2 * PATIENCE_SECONDS, **settings):  # noqa: A002
    return subprocess.run(
        [program, *map(str, arguments)],
        env=environment(settings),
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def environment(settings):
    return os.environ | {f"HULLBOX_{name.upper()}": str(value) for name, value in settings.items()}


def parse_exports(text):
    """The variables of `hullbox env`. Refuses any that could lead a client away from this machine."""
    lines = [shlex.split(line)[1] for line in text.splitlines() if line.startswith("export ")]
    variables = dict(line.split("=", 1) for line in lines)
    for name in URL_VARIABLES:
        assert _OURS.fullmatch(urlsplit(variables[name]).hostname), variables
    assert _OURS.fullmatch(variables["E2B_DOMAIN"].partition(":")[0]), variables
    return variables


def purge(data_dir):
    """Remove all that an installation holds, however its server ended."""
    release_host_resources(Layout(data_dir))
    files.remove_tree(data_dir)


class Server:
    def __init__(self, data_dir, program=HULLBOX):
        self.layout = Layout(data_dir)
        self.log_file = data_dir.with_name(data_dir.name + ".log")
        self.program = program
        self.port = 0
        self.process = None

    def launch(self, wrapper=(), variables=None, **settings):
        """Start without waiting. A restart keeps the port, so that clients find the server again."""
        self._log_start = self.log_file.stat().st_size if self.log_file.exists() else 0
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*wrapper, self.program, "serve", "--data-dir", self.layout.root],
                env=environment({"listen": f"localhost:{self.port}"} | settings) | (variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def serve(self, **settings):
        self.launch(**settings)
        wait_until(lambda: "is serving" in self.log or self.process.poll() is not None, "the server is up", 500)
        assert self.process.poll() is None, self.log

    def start(self, **settings):
        self.serve(**settings)
        exports = hullbox("env", "--data-dir", self.layout.root, program=self.program)
        self.env = parse_exports(exports.stdout)
        self.url, self.key = self.env["E2B_API_URL"], self.env["E2B_API_KEY"]
        self.port = self.port if "public_url" in settings else urlsplit(self.url).port
        return self

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status, once the supervisor and its children are gone."""
        if self.process is None:
            return None
        children = psutil.Process(self.process.pid).children() if self.process.poll() is None else []
        self.process.send_signal(number)
        status = self.process.wait(PATIENCE_SECONDS)
        wait_until(lambda: not any(map(is_alive, children)), "the server's children are gone")
        self.process = None
        return status

    def lose_host(self):
        """As a reboot leaves things, but for what had not reached the disk: no process, cgroup or mount."""
        self.stop(signal.SIGKILL)
        release_host_resources(self.layout)

    @property
    def log(self):
        """Since the last start."""
        return self.log_file.read_bytes()[self._log_start :].decode()

    def children(self, role):
        """The processes that have this role, in the order of their start."""
        found = []
        for process in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if process.cmdline()[-1:] == [role]:
                    found.append(process)
        return sorted(found, key=lambda process: (process.create_time(), process.pid))

    def child(self, role):
        return next(iter(self.children(role)), None)

    def vmm(self, sandbox_id):
        pids = Cgroups(self.layout.name).pids(sandbox_id)
        (process,) = [process for process in map(psutil.Process, pids) if process.uids().real != 0]
        return process

    def request(self, method, path, *, key=True, headers=None, **options):
        keyed = {"X-API-KEY": self.key if key is True else key} if key else {}
        with httpx.Client(timeout=PATIENCE_SECONDS, trust_env=False, verify=False) as client:
            return contract.check(client.request(method, self.url + path, headers=keyed | (headers or {}), **options))

    def api(self, route, expect=None, *, key=True, headers=None, params=None, **body):
        """Call the native API, as in `api("POST /sandboxes", template="base")`."""
        method, path = route.split(" ", 1)
        reply = self.request(method, f"/v1{path}", key=key, headers=headers, params=params, json=body or None)
        assert reply.status_code == expect if expect else reply.is_success, reply.text
        return reply.json() if reply.content else None

    def cli(self, *arguments, status=0, key=None, **options):
        """As from another machine: with only the URL and a key."""
        done = hullbox(*arguments, url=self.url, api_key=key or self.key, data_dir="/nonexistent", **options)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
        return done

    def is_healthy(self):
        try:
            return self.request("GET", "/health", key=False).status_code == 200
        except httpx.TransportError:
            return False

    def native(self, sandbox_id, action=None, *, expect=200, **body):
        """Get a sandbox through the native API, or change it."""
        path = f"/v1/sandboxes/{sandbox_id}"
        reply = self.request("POST", f"{path}/{action}", json=body) if action else self.request("GET", path)
        assert reply.status_code == expect, reply.text
        return reply.json()

    def record(self, sandbox_id):
        """Get a sandbox through the native API, without the field that counts down, for comparing it later."""
        return {name: value for name, value in self.native(sandbox_id).items() if name != "timeout_remaining_seconds"}

    def state(self, sandbox_id):
        return self.request("GET", f"/v1/sandboxes/{sandbox_id}").json().get("state", "deleted")

    def messages(self, sandbox_id):
        """The sandbox's log, without what its processes did."""
        entries = self.request("GET", f"/v2/sandboxes/{sandbox_id}/logs").json()["logs"]
        return [entry["message"] for entry in entries if not entry["message"].startswith("Process")]

    def sandbox_ids(self, headers=None):
        found, token = [], ""
        while token is not None:
            page = self.request("GET", "/v2/sandboxes", params={"nextToken": token}, headers=headers)
            found += [sandbox["sandboxID"] for sandbox in page.json()]
            token = page.headers.get("x-next-token")
        return found

    def snapshot_ids(self, headers=None):
        return [snapshot["snapshotID"] for snapshot in self.request("GET", "/snapshots", headers=headers).json()]

    def create(self, **fields):
        """A sandbox with options that the pinned SDK lacks."""
        reply = self.request(
            "POST", "/sandboxes", json={"templateID": "base", "timeout": 1200, "secure": True} | fields
        )
        assert reply.status_code == 201, reply.text
        with self.as_default():
            return Sandbox.connect(reply.json()["sandboxID"], timeout=1)

    def has_contents(self):
        """Whether the database has a sandbox, a template or a volume. The server need not run."""
        if not self.layout.database.exists():
            return False
        with closing(sqlite3.connect(self.layout.database)) as database:
            query = " UNION ".join(
                f"SELECT id FROM {t}" for t in ("sandboxes WHERE ended_at IS NULL", "templates", "volumes")
            )
            return bool(database.execute(query).fetchall())

    def kill_sandboxes(self, keep=(), team=None):
        """Delete the sandboxes, snapshots, templates and volumes of a team, or else of the key's own."""
        headers = {"Hullbox-Team": team} if team else None
        for sandbox_id in set(self.sandbox_ids(headers)) - set(keep):
            self.request("DELETE", f"/sandboxes/{sandbox_id}", headers=headers)
        for snapshot_id in self.snapshot_ids(headers):
            self.request("DELETE", f"/templates/{snapshot_id}", headers=headers)
        for kind, field in (("templates", "templateID"), ("volumes", "volumeID")):
            for row in self.request("GET", f"/{kind}", headers=headers).json():
                self.request("DELETE", f"/{kind}/{row[field]}", headers=headers)

    @contextmanager
    def as_default(self):
        """Point this process's E2B clients here."""
        with mock.patch.dict(os.environ, self.env):
            yield self


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
