"""Makes container images for the tests, and runs Debian's registry to hold them."""

import base64
import gzip
import hashlib
import io
import json
import socket
import subprocess
import tarfile
from contextlib import contextmanager, suppress

from hullbox.config.settings import load_settings
from hullbox.host import programs
from hullbox.images.catalog import Catalog
from tests.harness.waiting import wait_until

USER, PASSWORD = "builder", "pass word:ü"
_PASSWORD_IN_BCRYPT = "$2y$04$umXepAEQuPr6r0vlKiPEH.Yh07gZXN2l0vHafY8FlT49Q/.0UATQC"
_OCI = "application/vnd.oci.image"


class Link(str):
    """A symbolic link's target."""


def tar_of(files):
    """By name: bytes, a Link, None for a folder, or a pair of one of those and the member's attributes."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, given in files.items():
            content, attributes = given if isinstance(given, tuple) else (given, {})
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                member.type, member.linkname = tarfile.SYMTYPE if content else tarfile.DIRTYPE, content or ""
            for attribute, value in attributes.items():
                setattr(member, attribute, value)
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return packed.getvalue()


def busybox_root():
    """Laid out as Alpine is: no Python, no glibc, no bash, and a profile that replaces PATH."""
    busybox = (Catalog(load_settings()).runtime.path / "usr/bin/busybox").read_bytes()
    applets = "sh cat id ls sleep stat wget grep sync"
    return {
        "bin/busybox": busybox,
        **{f"bin/{name}": Link("/bin/busybox") for name in applets.split()},
        "etc/passwd": b"root:x:0:0:root:/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh",
        "etc/group": b"root:x:0:\nnode:x:1000:\n",
        "etc/profile": b'export PATH=/usr/bin:/sbin:/bin\nfor f in /etc/profile.d/*.sh; do . "$f"; done\n',
    }


def root_like(user, *, folders=()):
    """Return the files of an image that has every BusyBox program, and whose account `user` has uid 1000.

    As in Debian and Ubuntu, /bin and /lib are links into /usr.
    """
    busybox = Catalog(load_settings()).runtime.path / "usr/bin/busybox"
    applets = set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox", "dpkg", "rpm"}
    accounts = [("root", 0, "/root"), ("daemon", 1, "/usr/sbin"), *([(user, 1000, f"/home/{user}")] if user else [])]
    return {
        **dict.fromkeys(["etc", "home", "root", "usr", "usr/bin", "usr/lib", "usr/local", "usr/local/bin", *folders]),
        **({f"home/{user}": (None, {"uid": 1000, "gid": 1000})} if user else {}),
        "tmp": (None, {"mode": 0o1777}),
        "bin": Link("usr/bin"),
        "lib": Link("usr/lib"),
        "usr/bin/busybox": busybox.read_bytes(),
        **{f"usr/bin/{name}": Link("busybox") for name in sorted(applets)},
        "etc/passwd": "".join(f"{name}:x:{uid}:{uid}::{home}:/bin/sh\n" for name, uid, home in accounts).encode(),
        "etc/group": "".join(f"{name}:x:{uid}:\n" for name, uid, _ in accounts).encode()
        + f"staff:x:50:{user or ''}\n".encode(),
        "etc/profile": b'export PATH=/usr/bin:/bin\nfor f in /etc/profile.d/*.sh; do . "$f"; done\n',
    }


def oci_archive(*layers, env=(), architecture="amd64", **settings):
    """Takes each layer as a tar file, and further settings of the image such as `User`."""
    files = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}

    def blob(kind, content):
        files[f"blobs/sha256/{(digest := hashlib.sha256(content).hexdigest())}"] = content
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]}
    configuration = {"architecture": architecture, "os": "linux", "config": {"Env": env, **settings}, "rootfs": rootfs}
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(configuration).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}
    return tar_of(files | {"index.json": json.dumps(index).encode()})


class Registry:
    def __init__(self, folder, port):
        self.folder, self.host = folder, f"localhost:{port}"

    def push(self, name, archive, *options):
        """Returns the image's reference."""
        (self.folder / "pushed.tar").write_bytes(archive)
        login = ("--dest-tls-verify=false", f"--dest-creds={USER}:{PASSWORD}")
        source, target = f"oci-archive:{self.folder}/pushed.tar", f"docker://{self.host}/{name}"
        programs.run("skopeo", "--insecure-policy", "copy", *login, *options, source, target)
        return f"{self.host}/{name}"

    def docker_config(self):
        auths = {self.host: {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}}
        (self.folder / "config.json").write_text(json.dumps({"auths": auths}))
        return self.folder / "config.json"


@contextmanager
def registry(folder, port):
    """On the loopback of this thread's network namespace. It asks for USER and PASSWORD."""

    def is_up():
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    (folder / "htpasswd").write_text(f"{USER}:{_PASSWORD_IN_BCRYPT}\n")
    settings = {
        "version": 0.1,
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    with subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", "docker-registry", "serve", folder / "registry.yml"],
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            wait_until(is_up, "the registry listens")
            yield Registry(folder, port)
        finally:
            server.kill()
