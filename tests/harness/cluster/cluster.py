"""Starts the whole cluster, and lets a test reach it as it would one server."""

import asyncio
import json
import os
import pwd
import signal
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import asyncpg
import yaml

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.worker.vm.cgroups import Cgroups
from tests.harness.cluster.network import HUB, Balancer, PodNetwork
from tests.harness.cluster.pod import Pod
from tests.harness.cluster.services import Kubernetes, S3Server
from tests.harness.example import ROOT
from tests.harness.postgres import PostgresServer
from tests.harness.sealed import world as places
from tests.harness.sealed.server import SealedServer
from tests.harness.server import HULLBOX, hullbox, parse_exports, purge
from tests.harness.waiting import wait_until

CHART = ROOT / "deploy/helm/hullbox"
PORT, LEASE_SECONDS = 4855, 24


@dataclass(frozen=True)
class Release:
    chart: Path
    program: Path
    setting_names: frozenset[str]


THIS_RELEASE = Release(CHART, HULLBOX, frozenset(Settings.model_fields))


class Cluster(SealedServer):
    """Use it from within `world.host`."""

    def __init__(self, folder, world):
        self.folder, self.world, self._undo = folder, world, ExitStack()
        self.account, self.hosts, self.port = pwd.getpwnam("hullbox"), folder / "hosts", PORT
        self.replicas, self.workers = [], []
        # `install` installs this release, and a pod runs it from its next launch.
        self.release = THIS_RELEASE

    def open(self):
        """Starts the services, and installs the chart."""
        self.network = PodNetwork(self.world)
        self.kubernetes = self._closed(Kubernetes(self.folder / "kubernetes", HUB))
        self.postgres = self._closed(PostgresServer(HUB))
        self.s3 = self._closed(S3Server(self.folder / "s3"))
        self._closed(Balancer(PORT, lambda: [pod.address for pod in self.replicas]))
        self.database_url = self.postgres.new_database()
        self.kubernetes.await_ready()
        secrets = {"database": {"url": self.database_url}, "s3": self.s3.credentials}
        self.kubernetes.create(*(_object("Secret", name, stringData=data) for name, data in secrets.items()))
        self.kubernetes.create(*(_object("Node", name) for name in ("node-a", "node-b")))
        (roots := self.claim("hullbox-volumes") / "test-roots.pem").write_text(self.world.roots.read_text())
        self.values = {
            "image": {"repository": "hullbox"},
            "publicUrl": f"http://hullbox.localhost:{PORT}",
            "database": {"secret": "database"},
            "s3": {
                "url": "s3://hullbox/a/prefix",
                "endpoint": f"http://{HUB}:{self.s3.PORT}",
                "credentialsSecret": "s3",
            },
            "settings": {
                "vmm": os.environ["HULLBOX_VMM"],
                "lease_seconds": LEASE_SECONDS,
                "pool_size": 1,
                "pool_max_size": 1,
                "preload_templates": ["base"],
                "snapshot_cache_mib": 600,
                "egress_allow_private": "198.51.100.8/29",
                "webhook_allow_private": places.A,
                "egress_resolvers": [places.DNS],
                "egress_extra_roots_path": f"/mnt/volumes/{roots.name}",
            },
        }
        self.install()
        for kind, role, pods, names in (
            ("deployment", "api", self.replicas, ("api-0", "api-1")),
            ("daemonset", "worker", self.workers, ("node-a", "node-b")),
        ):
            pods += [self.pod(name, partial(self.kubernetes.get, kind, f"hullbox-{role}")) for name in names]
        assert len(self.replicas) == self.kubernetes.get("deployment", "hullbox-api")["spec"]["replicas"]
        name = self.kubernetes.get("service", "hullbox-replicas")["metadata"]["name"]
        self.hosts.write_text("127.0.0.1 localhost\n" + "".join(f"{pod.address} {name}\n" for pod in self.replicas))
        self._migration = self.pod("migration", self._migration_job)
        self.migrate()

    def install(self, **settings):
        """Or upgrade. No Job would ever end here, so the hook is run apart."""
        usual = {name: value for name, value in self.values["settings"].items() if name in self.release.setting_names}
        values = self.values | {"settings": usual | settings}
        command = ("helm", "upgrade", "--install", "hullbox", self.release.chart, "--no-hooks", "--values=-")
        self.kubernetes.run(*command, given=json.dumps(values))

    def migrate(self):
        """Run the chart's hook that upgrades the database."""
        assert self._migration.launch().process.wait() == 0, self._migration.log

    def start(self):
        """Whatever is not running, as Kubernetes would."""
        for pod in (pods := [*self.replicas, *self.workers]):
            if not pod.is_running:
                pod.launch()
        for pod in pods:
            pod.await_ready()
        shared = self.claim("hullbox-shared")
        self.url, self.key = self.values["publicUrl"], Layout(shared).key_file.read_text().strip()
        self.env = parse_exports(hullbox("env", url=self.url, api_key=self.key).stdout)
        self.env["SSL_CERT_FILE"] = str(shared / "tls/bundle.pem")
        wait_until(lambda: [worker["state"] for worker in self.listed()] == ["ready"] * 2, "both workers are ready")
        return self

    def close(self):
        self._undo.close()

    def pod(self, name, workload):
        pod = Pod(self, name, workload)
        self._undo.callback(lambda: (pod.stop(signal.SIGKILL), pod.namespace.close(), purge(pod.data_dir)))
        return pod

    def claim(self, name):
        (folder := self.folder / name).mkdir(exist_ok=True)
        os.chown(folder, self.account.pw_uid, self.account.pw_gid)
        return folder

    def through(self, replica):
        """The same server, with every request sent to that replica."""
        pinned = copy(self)
        pinned.url = f"http://{replica.address}:{PORT}"
        pinned.env = self.env | {name: pinned.url for name, value in self.env.items() if value == self.url}
        return pinned

    def listed(self):
        return self.api("GET /workers")["workers"]

    def sql(self, statement, *values):
        async def run():
            connection = await asyncpg.connect(self.database_url)
            try:
                return [tuple(row) for row in await connection.fetch(statement, *values)]
            finally:
                await connection.close()

        return asyncio.run(run())

    def vms(self, sandbox_id):
        """The pids of its VMMs on each worker that has any, as the kernel tells."""
        found = {pod: Cgroups(Layout(pod.data_dir).name).pids(sandbox_id) for pod in self.workers}
        return {pod: pids for pod, pids in found.items() if pids}

    def host_of(self, sandbox_id):
        (pod,) = self.vms(sandbox_id)
        return pod

    def other_than(self, pod):
        (other,) = (one for one in (self.workers if pod in self.workers else self.replicas) if one is not pod)
        return other

    def create_on(self, pod, **fields):
        """Placement spreads them, so a few tries find that worker."""
        strays = []
        while self.host_of((sandbox := self.create(**fields)).sandbox_id) is not pod:
            strays.append(sandbox)
            assert len(strays) < 12
        for stray in strays:
            stray.kill()
        return sandbox

    @property
    def log(self):
        return "".join(pod.log for pod in (*self.replicas, *self.workers))

    def _migration_job(self):
        (job,) = filter(None, yaml.safe_load_all(self.kubernetes.run("helm", "get", "hooks", "hullbox").stdout))
        return job

    def _closed(self, thing):
        self._undo.callback(thing.close)
        return thing


def _object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
