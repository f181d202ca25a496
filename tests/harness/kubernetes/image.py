"""Builds deploy/Containerfile with buildah, and the other images that a node needs. No registry is asked for any."""

import gzip
import ssl
import tempfile
from pathlib import Path

from hullbox.config.settings import load_settings
from hullbox.host import programs
from hullbox.images import debian, firecracker
from hullbox.images.cache import recipe_key
from tests.harness import buildah, images
from tests.harness.example import ROOT
from tests.lab.binaries import firecracker_and_jailer

CACHE = Path("/var/cache/hullbox-tests/images")
REPOSITORY, TAG = "localhost/hullbox", "test"
PAUSE = "localhost/pause:test"
_CONTAINERFILE = ROOT / "deploy/Containerfile"
_BUILD_OPTIONS = ("--build-arg=BUILDER=buildah", "--cap-add=all", "--security-opt=seccomp=unconfined")


def hullbox_archive():
    """Return the image as an OCI archive. It is built again only when a file that goes into it has changed."""
    return _cached("hullbox", recipe_key(Path(__file__).read_bytes(), *_context_contents()), _build)


def pause_archive():
    """Return an OCI archive of the image that holds a pod's namespaces open."""
    return images.oci_archive(images.tar_of(images.busybox_root()), Entrypoint=["/bin/sleep", "inf"])


def _cached(kind, key, make):
    """Return the file that `make` writes. Files of the same kind with other keys are deleted, since they are large."""
    path = CACHE / f"{kind}-{key}.tar"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            make(Path(scratch, "made.tar"))
            for outdated in CACHE.glob(f"{kind}-*.tar"):
                outdated.unlink()
            Path(scratch, "made.tar").rename(path)
    return path


def _context_contents():
    rules = _CONTAINERFILE.with_suffix(".dockerignore").read_text().split()
    tops = [_CONTAINERFILE, *(ROOT / rule[1:] for rule in rules if rule.startswith("!"))]
    for path in sorted(path for top in tops for path in (top, *top.rglob("*"))):
        if path.is_file() and "__pycache__" not in path.parts:
            yield str(path.relative_to(ROOT))
            yield path.read_bytes()


def _build(archive):
    scratch = archive.parent
    buildah.install()
    builder = buildah.Buildah(scratch / "buildah")
    base_layers = _cached("debian", debian.SUITE, _make_debian).read_bytes(), _firecracker_layer()
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    (scratch / "base.tar").write_bytes(images.oci_archive(*base_layers, env=[path]))
    builder.add_image("debian:13-slim", scratch / "base.tar")
    builder.build(ROOT, _CONTAINERFILE, *_BUILD_OPTIONS, "--build-arg=TEMPLATES=", *_mirror_options(scratch))
    builder.save(archive, f"{REPOSITORY}:{TAG}")


def _make_debian(archive):
    """Make the files of debian:13-slim as its makers do: the required packages and apt, without documentation."""
    excluded = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    starts_no_service = 'printf "#!/bin/sh\\nexit 101\\n" | install /dev/stdin "$1/usr/sbin/policy-rc.d"'
    options = ("--variant=minbase", *excluded, f"--customize-hook={starts_no_service}")
    command = (*debian.IN_NAMESPACES, "mmdebstrap", *options, debian.SUITE, archive)
    programs.run(*command, timeout_seconds=debian.STEP_TIMEOUT_SECONDS)


def _firecracker_layer():
    """Put the lab's Firecracker where set-up would download the pinned release to, so that it downloads nothing.

    The archive does not have the pinned hash, so a worker of this image can only use QEMU.
    """
    suffix = f"v{firecracker.PINNED.version}-x86_64"
    found = firecracker_and_jailer(load_settings())
    release = images.tar_of({f"release-{suffix}/{path.name}-{suffix}": path.read_bytes() for path in found})
    return images.tar_of({f"var/cache/hullbox/downloads/{firecracker.PINNED.archive_name}": gzip.compress(release)})


def _mirror_options(scratch):
    """Return the options that give pip this machine's root certificates, and apt its rules for dates, for the build."""
    (scratch / "apt.conf").write_text(
        programs.run("apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date")
    )
    (scratch / "pip.conf").write_text("[global]\ncert = /etc/pip-roots.pem\n")
    mounts = {
        scratch / "apt.conf": "/etc/apt/apt.conf.d/99mirror",
        scratch / "pip.conf": "/etc/pip.conf",
        ssl.get_default_verify_paths().cafile: "/etc/pip-roots.pem",
    }
    return [f"--volume={source}:{target}:ro" for source, target in mounts.items()]
