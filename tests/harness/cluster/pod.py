"""Runs a pod's container as its spec says. This machine's files are the image, and its account hullbox the image's."""

import base64
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from hullbox.config.layout import Layout
from tests.harness.cluster.network import HUB
from tests.harness.cluster.services import DIES_WITH_US
from tests.harness.example import ROOT
from tests.harness.server import is_alive
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

CONTAINERFILE = (ROOT / "deploy/Containerfile").read_text()
_ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", CONTAINERFILE, re.MULTILINE)[1])
_ENTRYPOINT = [word.replace("/opt/hullbox/entrypoint", str(ROOT / "deploy/entrypoint")) for word in _ENTRYPOINT]
_OF_THE_IMAGE = (
    "PATH",
    "PYTHONPATH",
    "HULLBOX_CONFIG",
    "HULLBOX_CACHE_DIR",
    "HULLBOX_QEMU_PATH",
    "HULLBOX_FIRECRACKER_PATH",
    "HULLBOX_JAILER_PATH",
)
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Pod:
    def __init__(self, cluster, name, workload):
        """The name is also its node's. The workload is a function that returns its Deployment or the like."""
        self.name, self._cluster, self._workload = name, cluster, workload
        self.folder = cluster.folder / name
        self.folder.mkdir()
        self.data_dir = self.folder / "data"
        self.log_file = self.folder / "log"
        self.log_file.touch()
        self.namespace = self.process = None
        self.replace()

    def replace(self):
        """A new pod has a new address."""
        if self.namespace:
            self.namespace.close()
        self.namespace, self.address = self._cluster.network.attach()

    def launch(self, **overridden):
        # Nodes do not share their cgroups as these do, and those are named after the data directory.
        text = json.dumps(self._workload()["spec"]["template"]["spec"])
        spec = json.loads(text.replace('"/var/lib/hullbox"', json.dumps(str(self.data_dir))))
        (self._container,) = spec["containers"]
        assert (spec["enableServiceLinks"], spec.get("hostPID"), spec.get("hostNetwork")) == (False, None, None)
        security = self._container["securityContext"]
        orders = {
            "mounts": self._mounts(spec),
            "is_root": security["runAsUser"] == 0,
            "is_read_only": security.get("readOnlyRootFilesystem", False),
            "command": _ENTRYPOINT + self._container["args"],
            "checkout": str(ROOT),
        }
        isolated = [*DIES_WITH_US, "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with self.namespace.entered(), self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*isolated, sys.executable, "-P", Path(__file__).with_name("container.py"), json.dumps(orders)],
                env=self._variables() | {f"HULLBOX_{name.upper()}": value for name, value in overridden.items()},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def update_secrets(self):
        """Write the mounted secrets again, as a kubelet does when they change."""
        for volume in self._workload()["spec"]["template"]["spec"]["volumes"]:
            if secret := volume.get("secret"):
                self._files(volume["name"], self._secret(secret["secretName"]), secret["defaultMode"])

    def await_ready(self):
        wait_until(lambda: self.passes("readinessProbe") or not self.is_running, f"{self.name} is ready", 500)
        assert self.is_running, self.log[-4000:]
        assert self.passes("startupProbe")
        assert self.passes("livenessProbe")

    def passes(self, probe):
        asked = self._container[probe]["httpGet"]
        (port,) = (one["containerPort"] for one in self._container["ports"] if one["name"] == asked["port"])
        with suppress(httpx.TransportError), httpx.Client(trust_env=False, verify=False) as client:
            return client.get(f"http://{self.address}:{port}{asked['path']}").is_success
        return False

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return self.log_file.read_text()

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True) if self.is_running else []

    def child(self, role):
        for process in self.processes():
            with suppress(psutil.Error):
                if process.cmdline()[-2:] == ["hullbox.server.child", role]:
                    return process
        return None

    @property
    def storage(self):
        """A worker's, which is mounted only in its pod."""
        return Path(f"/proc/{self.child('worker').pid}/root{Layout(self.data_dir).storage}")

    def stored_in(self, name):
        return list((self.storage / name).iterdir())

    def stop(self, number=signal.SIGTERM):
        """Returns its exit status."""
        if processes := self.processes():
            processes[0].send_signal(number)
            self.process.wait(PATIENCE_SECONDS)
            wait_until(lambda: not any(map(is_alive, processes)), f"{self.name} is gone")
        return self.process and self.process.returncode

    def _secret(self, name):
        data = self._cluster.kubernetes.get("secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _variables(self):
        found = {name: os.environ[name] for name in _OF_THE_IMAGE if name in os.environ}
        # The default depends on the machine's cores. An earlier release refuses a setting that it does not know.
        if "gateway_processes" in self._cluster.release.setting_names:
            found["HULLBOX_GATEWAY_PROCESSES"] = os.environ["HULLBOX_GATEWAY_PROCESSES"]
        found["PATH"] = f"{self._cluster.release.program.parent}:{found['PATH']}"
        found |= {"KUBERNETES_SERVICE_HOST": HUB, "KUBERNETES_SERVICE_PORT": str(self._cluster.kubernetes.PORT)}
        for source in self._container.get("envFrom", ()):
            found |= self._secret(source["secretRef"]["name"])
        for variable in self._container["env"]:
            match variable.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "key": key}}:
                    value = self._secret(name)[key]
                case {"fieldRef": {"fieldPath": path}}:
                    value = {"spec.nodeName": self.name, "status.podIP": self.address}[path]
                case None:
                    value = variable.get("value", "").replace("$$", "$")
            found[variable["name"]] = value
        return found

    def _mounts(self, spec):
        sources = {}
        for volume in spec.get("volumes", ()):
            match volume:
                case {"secret": {"secretName": name, "defaultMode": mode}}:
                    source = self._files(volume["name"], self._secret(name), mode)
                case {"persistentVolumeClaim": {"claimName": name}}:
                    source = self._cluster.claim(self._cluster.kubernetes.get("pvc", name)["metadata"]["name"])
                case {"hostPath": {"path": path}}:
                    (source := Path(path)).mkdir(exist_ok=True)
            sources[volume["name"]] = source
        mounts = {mount["mountPath"]: sources[mount["name"]] for mount in self._container.get("volumeMounts", ())}
        if spec.get("automountServiceAccountToken", True):
            kubernetes = self._cluster.kubernetes
            token = kubernetes.run("kubectl", "create", "token", spec["serviceAccountName"], "--duration=6h").stdout
            mode = 0o640 if "fsGroup" in spec.get("securityContext", {}) else 0o600
            mounts[_ACCOUNT] = self._files("account", {"token": token, "ca.crt": kubernetes.roots}, mode)
        return {target: str(source) for target, source in (mounts | {"/etc/hosts": self._cluster.hosts}).items()}

    def _files(self, name, contents, mode):
        (folder := self.folder / name).mkdir(exist_ok=True)
        for file, content in contents.items():
            (folder / file).write_text(content)
            (folder / file).chmod(mode)
            os.chown(folder / file, 0, self._cluster.account.pw_gid)
        return folder
