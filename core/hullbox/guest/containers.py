"""Stands in for `runc` under Docker, so that containers and image builds trust the gateway's certificate authority.

It adds certificate files under /dev, which no image layer keeps, and the variables that name them. A variable that
the container has already is left alone. Then it runs the real `runc`.
"""

import contextlib
import json
import os
import sys
from typing import Any

from hullbox.guest import trust
from hullbox.guest.protocol import DEFAULT_PATH

_INSIDE = "/dev/hullbox"
_BUNDLE, _AUTHORITY = "ca-certificates.crt", "gateway.crt"
_VARIABLES = {
    **dict.fromkeys(trust.BUNDLE_VARIABLES, f"{_INSIDE}/{_BUNDLE}"),
    "NODE_EXTRA_CA_CERTS": f"{_INSIDE}/{_AUTHORITY}",
}
# A container that sets this to 0 is left as it is.
_SWITCH = "HULLBOX_TRUST"


def main() -> None:
    arguments = sys.argv[1:]
    # If the files cannot be read or written, the container must still start.
    with contextlib.suppress(OSError, ValueError, LookupError):
        if "--bundle" in arguments:
            _prepare_container(arguments[arguments.index("--bundle") + 1])
        elif "--process" in arguments:
            _prepare_exec(arguments[arguments.index("--process") + 1])
    os.execvpe("runc", ["runc", *arguments], os.environ | {"PATH": DEFAULT_PATH})


def _prepare_container(bundle: str) -> None:
    config = _load(f"{bundle}/config.json")
    mounts = config["mounts"]
    has_own_dev = any(mount["destination"] == "/dev" and mount.get("type") == "tmpfs" for mount in mounts)
    if not has_own_dev or not _add_variables(config["process"]):
        return
    root = os.path.join(bundle, config["root"]["path"])
    image_roots = b"".join(trust.read(root + path) for path in trust.BUNDLES if _is_inside(root, path))
    files = {_BUNDLE: trust.read(trust.BUNDLES[0]) + b"\n" + image_roots, _AUTHORITY: trust.read(trust.OWN_FILE)}
    # The bundle is removed with its container.
    folder = os.path.abspath(f"{bundle}/hullbox")
    os.makedirs(folder, exist_ok=True)
    os.chmod(folder, 0o755)
    for name, content in files.items():
        with open(f"{folder}/{name}", "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), 0o644)
    mounts.append({"destination": _INSIDE, "type": "bind", "source": folder, "options": ["bind", "ro"]})
    _save(f"{bundle}/config.json", config)


def _prepare_exec(path: str) -> None:
    """Give `docker exec` the same variables. containerd runs runc in the container's bundle."""
    process = _load(path)
    if os.path.isdir("hullbox") and _add_variables(process):
        _save(path, process)


def _add_variables(process: dict[str, Any]) -> bool:
    """Returns False if the container has turned this off."""
    env = process.get("env") or []
    if f"{_SWITCH}=0" in env:
        return False
    present = {entry.partition("=")[0] for entry in env}
    process["env"] = env + [f"{name}={value}" for name, value in _VARIABLES.items() if name not in present]
    return True


def _is_inside(root: str, path: str) -> bool:
    """An image's link must not lead to a file of the sandbox's."""
    return os.path.realpath(root + path).startswith(os.path.realpath(root) + "/") and os.path.isfile(root + path)


def _load(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _save(path: str, content: object) -> None:
    with open(f"{path}.new", "w") as file:
        json.dump(content, file)
    os.rename(f"{path}.new", path)
