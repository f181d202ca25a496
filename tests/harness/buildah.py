"""Runs conda-forge's buildah, as an independent judge of what a Dockerfile means."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

_PREFIX = Path(sys.prefix, "buildah")
_HELPERS = _PREFIX / "lib/podman"


def install():
    """Install buildah into the tests' environment, unless it is there. It refuses to start without netavark."""
    if not (_HELPERS / "netavark").exists():
        assert shutil.which("micromamba"), "This test needs micromamba, to install buildah"
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", _PREFIX, "--channel", "conda-forge"]
        subprocess.run([*command, "buildah", "netavark"], check=True, stdout=subprocess.DEVNULL)


class Buildah:
    """Keeps its images in one folder. Commands run in a chroot, in this thread's network namespace."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        # Its own default limits are higher than a container that runs the tests may allow.
        limits = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
        (folder / "containers.conf").write_text(f'{limits}[engine]\nhelper_binaries_dir = ["{_HELPERS}"]\n')
        self._policy = f"--signature-policy={_PREFIX}/etc/containers/policy.json"

    def add_image(self, name, archive):
        image_id = self._call("pull", "--quiet", self._policy, f"oci-archive:{archive}").strip()
        self._call("tag", image_id, f"docker.io/library/{name}")

    def build(self, context, dockerfile, *options):
        """Return the image's variables."""
        common = (self._policy, "--pull=never", "--format=docker", "--tag=built")
        self._call("build", *common, "--file", dockerfile, *options, context)
        config = json.loads(self._call("inspect", "--type=image", "built"))["OCIv1"]["config"]
        return dict(pair.split("=", 1) for pair in config["Env"])

    def save(self, archive, name):
        """Write the image that was built last to an OCI archive, under that name."""
        self._call("push", "--quiet", self._policy, "--disable-compression", "built", f"oci-archive:{archive}:{name}")

    def run(self, script):
        """Return what a script prints as root in the image that was built last."""
        container = self._call("from", "--pull=never", self._policy, "built").strip()
        return self._call("run", "--user=0", "--workingdir=/", container, "/bin/sh", "-c", script).strip()

    def _call(self, *arguments):
        storage = ("--root", self._folder / "root", "--runroot", self._folder / "run", "--storage-driver=vfs")
        env = {
            "PATH": f"{_PREFIX}/bin:/usr/sbin:/usr/bin",
            "HOME": self._folder,
            "TMPDIR": self._folder,
            "BUILDAH_ISOLATION": "chroot",
            "CONTAINERS_CONF": self._folder / "containers.conf",
        }
        done = subprocess.run([_PREFIX / "bin/buildah", *storage, *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
