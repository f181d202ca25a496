"""Installs the chart on the node, and lets a test reach it through its Service as it would one server."""

import json
import os
import time
from contextlib import ExitStack

from tests.harness.cluster.cluster import CHART, PORT
from tests.harness.cluster.network import HUB, Balancer
from tests.harness.cluster.services import Kubernetes, S3Server
from tests.harness.kubernetes import image, node
from tests.harness.kubernetes.pod_logs import PodLogs
from tests.harness.postgres import PostgresServer
from tests.harness.sealed import world as places
from tests.harness.sealed.server import SealedServer
from tests.harness.server import hullbox, parse_exports
from tests.harness.waiting import wait_until

_UID = 10001
_START_SECONDS = 900
_SETTINGS = {"vmm": "qemu", "pool_size": 1, "pool_max_size": 1, "egress_allow_private": [places.A]}


class KubernetesCluster(SealedServer):
    """Use it from within `world.host`. A pod's `component` is `api` or `worker`."""

    def __init__(self, folder, world):
        self.folder, self.world, self.port, self._undo = folder, world, PORT, ExitStack()
        self.url = f"http://hullbox.localhost:{PORT}"
        self.node = node.Node(folder / "node")

    def open(self, program_directories, hullbox_archive):
        """Start Kubernetes and the services, install the chart, and return once it can run sandboxes."""
        self.node.prepare_network(self.world)
        self.pod_logs = self._closed(PodLogs(self.node.folder))
        self.kubernetes = self._closed(Kubernetes(self.folder / "kubernetes", HUB))
        postgres = self._closed(PostgresServer(HUB))
        self.s3 = self._closed(S3Server(self.folder / "s3"))
        self.kubernetes.await_ready()
        kubeconfig = self.folder / "kubernetes/config"
        self._closed(self.node).start(kubeconfig, self.kubernetes.roots, program_directories, hullbox_archive)
        self._wait_until(lambda: any(map(_is_ready, self._list("nodes"))), "the node is ready")
        self.kubectl("label", "node", node.NAME, "hullbox/worker=true")
        secrets = {"database": {"url": postgres.new_database()}, "s3": self.s3.credentials}
        self.kubernetes.create(*(_object("Secret", name, stringData=data) for name, data in secrets.items()))
        self.kubernetes.create(self._volume("shared"), self._volume("volumes"))
        self.install()
        self.await_ready()

        # The suite needs a name with subdomains, so this stands in for an ingress. It knows only the Service's address.
        self.service_address = self.kubernetes.get("service", "hullbox-api")["spec"]["clusterIP"]
        self._closed(Balancer(PORT, lambda: [self.service_address]))
        self.key = self.run_in("deploy/hullbox-api", "cat", "/mnt/shared/api-key").strip()
        self._wait_until(self.is_healthy, "the Service leads to a replica")
        self.env = parse_exports(hullbox("env", url=self.url, api_key=self.key).stdout)
        self.env["SSL_CERT_FILE"] = str(self.folder / "node/var/lib/claims/shared/tls/bundle.pem")

    def close(self):
        self._undo.close()

    def install(self, **settings):
        """Install or upgrade the chart, which includes running its Job."""
        small = {"resources": {"requests": {"cpu": "100m"}}}
        values = {
            "image": {"repository": image.REPOSITORY, "tag": image.TAG, "pullPolicy": "Never"},
            "publicUrl": self.url,
            "database": {"secret": "database"},
            "s3": {"url": "s3://hullbox/prefix", "endpoint": f"http://{HUB}:{self.s3.PORT}", "credentialsSecret": "s3"},
            "api": small,
            "worker": small,
            "settings": _SETTINGS | settings,
        }
        self.kubernetes.run("helm", "upgrade", "--install", "hullbox", CHART, "--values=-", given=json.dumps(values))

    def await_ready(self):
        """Wait until there are two replicas and a worker, all of the chart's latest revision and ready."""

        def is_rolled_out(workload):
            return "successfully rolled out" in self.kubectl("rollout", "status", "--watch=false", workload)

        def is_whole():
            states = [_is_ready(pod) for component in ("api", "worker") for pod in self.pods(component)]
            return states == [True] * 3 and all(map(is_rolled_out, ["deploy/hullbox-api", "daemonset/hullbox-worker"]))

        self._wait_until(is_whole, "all pods are ready")

    def kubectl(self, *arguments):
        return self.kubernetes.run("kubectl", *arguments).stdout

    def run_in(self, pod, *command):
        return self.kubectl("exec", pod, "--", *command)

    def pods(self, component):
        return self._list("pods", f"--selector=app.kubernetes.io/component={component}")

    def pod_names(self, component):
        return {pod["metadata"]["name"] for pod in self.pods(component)}

    def _list(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))["items"]

    def _wait_until(self, condition, what):
        def holds():
            self.node.assert_is_running()
            time.sleep(1)  # Each look starts kubectl, which takes CPU time from the node.
            return condition()

        wait_until(holds, what, _START_SECONDS)

    def _volume(self, name):
        """Return a PersistentVolume on the node's disk, for one of the chart's claims."""
        (directory := self.node.folder / "var/lib/claims" / name).mkdir(parents=True)
        os.chown(directory, _UID, _UID)
        spec = {
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "200Gi"},
            "claimRef": {"namespace": "default", "name": f"hullbox-{name}"},
            "hostPath": {"path": f"/var/lib/claims/{name}"},
        }
        return _object("PersistentVolume", name, spec=spec)

    def _closed(self, thing):
        self._undo.callback(thing.close)
        return thing


def _object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def _is_ready(thing):
    conditions = {one["type"]: one["status"] for one in thing["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in thing["metadata"]
