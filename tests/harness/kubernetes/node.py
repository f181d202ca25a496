"""Runs a Kubernetes node: containerd, the kubelet, kube-proxy, the controllers, the scheduler and CoreDNS.

The node shares the network namespace of the thread that starts it. Its other namespaces are its own, so when its first
process is killed, all its processes, mounts and loop devices go with it.
"""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from hullbox.host import programs
from tests.harness.cluster.network import HUB
from tests.harness.cluster.services import DIES_WITH_US
from tests.harness.kubernetes import image, software
from tests.harness.kubernetes.cgroups import NodeCgroups
from tests.harness.sealed import world as places

# The API server reaches the kubelet by the node's name.
NAME = "localhost"
PODS, SERVICES = "10.244.0.0/24", "10.96.0.0/16"
_JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
_UNSHARE = "unshare --mount --pid --cgroup --ipc --uts --fork --kill-child --mount-proc --propagation=slave"


class Node:
    def __init__(self, folder):
        self.folder = folder
        self._cgroups = NodeCgroups(folder.parent.name)
        self._process = None

    def prepare_network(self, world):
        """Give the sealed host the node's address, and let it route between the pods and the test hosts."""
        programs.run("ip", "address", "add", f"{HUB}/32", "dev", "wire")
        # A packet for a Service needs some route, before kube-proxy's rules give it a pod's address.
        programs.run("ip", "route", "add", SERVICES, "dev", "wire", "src", HUB)
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        with world.outside.entered():
            programs.run("ip", "route", "add", PODS, "via", places.HOST)

    def start(self, kubeconfig, roots, program_directories, hullbox_archive):
        self.folder.mkdir()
        (self.folder / "cni").mkdir()
        (self.folder / "hullbox.tar").symlink_to(hullbox_archive)
        (self.folder / "pause.tar").write_bytes(image.pause_archive())
        for name, content in self._configuration(kubeconfig, roots).items():
            (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        self._cgroups.create()
        variables = {
            "PATH": os.pathsep.join([*map(str, program_directories), "/usr/sbin", "/usr/bin", "/sbin", "/bin"]),
            "KUBECONFIG": str(kubeconfig),
            "NODE_NAME": NAME,
            "NODE_ADDRESS": HUB,
            "PAUSE_IMAGE": image.PAUSE,
        }
        joined = ["sh", "-euc", _JOIN_CGROUPS, "sh", *self._cgroups.directories, "--"]
        command = [*DIES_WITH_US, *joined, *_UNSHARE.split(), "tini", "--", Path(__file__).with_name("node.sh")]
        with (self.folder / "node.log").open("w") as log:
            self._process = subprocess.Popen(
                command, cwd=self.folder, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def assert_is_running(self):
        if self._process.poll() is not None:
            logs = (f"{path.name}:\n{path.read_text(errors='replace')[-2000:]}" for path in self.folder.glob("*.log"))
            raise AssertionError("\n".join(["The node has stopped.", *logs]))

    def path(self, path):
        """Return the path at which this machine sees one of the node's files."""
        (first,) = psutil.Process(self._process.pid).children()
        return Path(f"/proc/{first.pid}/root{path}")

    def first_process_of(self, argument):
        """Return the first process of the container whose entry point has that one argument."""
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.cmdline() == ["tini", "--", "/opt/hullbox/entrypoint", argument]:
                    return process
        raise AssertionError(f"No container runs `{argument}`")

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._cgroups.remove()

    def _configuration(self, kubeconfig, roots):
        """Return the node's files, by name."""
        network = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
        return {
            "roots.pem": roots,
            "resolv.conf": "",
            "cgroup-mounts": "".join(f"{path} {' '.join(mount)}\n" for path, mount in self._cgroups.mounts.items()),
            "cni/pods.conflist": {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": network}]},
            "Corefile": f"""
                .:53 {{
                    bind {HUB}
                    errors
                    kubernetes cluster.local {{
                        kubeconfig {kubeconfig} test
                    }}
                    forward . {places.DNS}
                }}
            """,
            "containerd.toml": f"""
                version = 2
                disabled_plugins = ["io.containerd.internal.v1.opt"]
                [plugins."io.containerd.grpc.v1.cri"]
                sandbox_image = "{image.PAUSE}"
                disable_apparmor = true
                # Lowering the score takes CAP_SYS_RESOURCE, which a machine that is itself a container may lack.
                restrict_oom_score_adj = true
                cni = {{ bin_dir = "{software.CNI_PLUGINS}", conf_dir = "{self.folder}/cni" }}
            """,
            "kubelet.json": {
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
                "authorization": {"mode": "AlwaysAllow"},
                "address": "127.0.0.1",
                "clusterDNS": [HUB],
                "clusterDomain": "cluster.local",
                "resolvConf": str(self.folder / "resolv.conf"),
                "volumePluginDir": "/var/lib/flex-volumes",
                "failSwapOn": False,
                "failCgroupV1": False,
                "makeIPTablesUtilChains": False,
                "oomScoreAdj": 0,
                # The disk is this machine's, and an image that is deleted to make room could not be pulled again.
                "imageGCHighThresholdPercent": 100,
                "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            },
            "kube-proxy.json": {
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "clientConnection": {"kubeconfig": str(kubeconfig)},
                "hostnameOverride": NAME,
                "mode": "nftables",
                "clusterCIDR": PODS,
                "oomScoreAdj": 0,
                # The size of the connection table belongs to the whole machine.
                "conntrack": {"maxPerCore": 0},
            },
        }
