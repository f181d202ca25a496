"""Downloads the npm packages of a lock file, which has their hashes.

The host need not have npm. The guest's own is unpacked from Debian's packages, and runs in a chroot.
"""

import json
import os
import shutil
import ssl
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import files, programs
from hullbox.images import debian
from hullbox.images.cache import Report

_PACKAGES = ("base-files", "coreutils", "nodejs", "npm")
_NAME_SERVICE_FILES = ("/etc/resolv.conf", "/etc/hosts")
_DEBIAN_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# npm reads its registry and its proxy from the variables that this process has.
_INSTALL_IN_CHROOT = """
mount -t proc proc "$1/proc"
mount -t tmpfs tmpfs "$1/dev"
cp -a /dev/null /dev/urandom "$1/dev"
umask 022
exec chroot "$1" npm ci --prefix /project --cache /tmp/npm --ignore-scripts --no-audit --no-fund --no-update-notifier
"""


def download(lock: Path, repository: Path, directory: Path, report: Report) -> None:
    """Make `directory`, with the packages in its `node_modules`. `repository` has base's Debian packages."""
    tree = directory.with_name(directory.name + ".incomplete")
    files.remove_tree(tree)
    try:
        debian.bootstrap(repository, tree, "extract", _PACKAGES, report)
        _copy_network_settings(tree)
        project = tree / "project"
        project.mkdir()
        shutil.copyfile(lock, project / "package-lock.json")
        (project / "package.json").write_text(json.dumps(json.loads(lock.read_bytes())["packages"][""]))
        _install(tree, report)
        files.publish(project, directory)
    finally:
        files.remove_tree(tree)


def _copy_network_settings(tree: Path) -> None:
    """Let programs in the tree resolve names as the host does, and trust what it trusts."""
    for path in filter(os.path.exists, _NAME_SERVICE_FILES):
        shutil.copyfile(path, tree / path.lstrip("/"))
    bundles = (_DEBIAN_BUNDLE, ssl.get_default_verify_paths().cafile, os.environ.get("NODE_EXTRA_CA_CERTS"))
    roots = [Path(bundle).read_bytes() for bundle in bundles if bundle and os.path.isfile(bundle)]
    (tree / "roots.pem").write_bytes(b"\n".join(roots))


def _install(tree: Path, report: Report) -> None:
    try:
        programs.run(
            *debian.IN_NAMESPACES,
            "sh",
            "-euc",
            _INSTALL_IN_CHROOT,
            "sh",
            tree,
            env={"HOME": "/root", "TMPDIR": "/tmp", "NODE_EXTRA_CA_CERTS": "/roots.pem"},
            timeout_seconds=debian.STEP_TIMEOUT_SECONDS,
            on_line=report,
            label="Downloading packages with npm",
        )
    except HostError as error:
        raise HostError(
            f"{error}\nBehind a proxy, set https_proxy. NPM_CONFIG_REGISTRY names another registry, and "
            "HULLBOX_DOWNLOADS_DIR a directory filled by `hullbox setup --download-only` elsewhere."
        ) from None
