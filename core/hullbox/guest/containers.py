"""Wraps `runc` under Docker, so that containers and image builds trust the gateway's certificate authority.

It adds certificate files under the container's /dev, which no image layer keeps, and the variables that name them. A
variable that the container has already is left alone. Then it runs the real `runc`.

A "bundle" in this module is runc's word for the directory that describes one container.
"""

import contextlib
import json
import os
import sys
from typing import Any

from hullbox.guest import trust
from hullbox.guest.protocol import DEFAULT_PATH

_MOUNT_POINT = "/dev/hullbox"
_ALL_ROOTS_FILE = "ca-certificates.crt"
_GATEWAY_CERTIFICATE_FILE = "gateway.crt"
_VARIABLES = {
    **dict.fromkeys(trust.CA_BUNDLE_VARIABLES, f"{_MOUNT_POINT}/{_ALL_ROOTS_FILE}"),
    "NODE_EXTRA_CA_CERTS": f"{_MOUNT_POINT}/{_GATEWAY_CERTIFICATE_FILE}",
}
# A container that has this in its environment is left as it is.
_OPT_OUT = "HULLBOX_TRUST=0"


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
    config_path = f"{bundle}/config.json"
    config = _read_json(config_path)
    mounts = config["mounts"]
    has_private_dev = any(mount["destination"] == "/dev" and mount.get("type") == "tmpfs" for mount in mounts)
    if not has_private_dev or _has_opted_out(config["process"]):
        return
    _add_variables(config["process"])
    directory = _write_certificates(bundle, image_root=os.path.join(bundle, config["root"]["path"]))
    mounts.append({"destination": _MOUNT_POINT, "type": "bind", "source": directory, "options": ["bind", "ro"]})
    _write_json(config_path, config)


def _prepare_exec(process_path: str) -> None:
    """Give `docker exec` the same variables, if the container has the certificates."""
    process = _read_json(process_path)
    # containerd runs runc with the container's bundle as its working directory.
    if os.path.isdir("hullbox") and not _has_opted_out(process):
        _add_variables(process)
        _write_json(process_path, process)


def _write_certificates(bundle: str, image_root: str) -> str:
    """Write the certificate files into the bundle, which is removed with its container. Return their directory."""
    image_certificates = b"".join(
        trust.read_or_empty(image_root + path) for path in trust.CA_BUNDLES if _is_file_of_image(image_root, path)
    )
    files = {
        _ALL_ROOTS_FILE: trust.read_or_empty(trust.MAIN_CA_BUNDLE) + b"\n" + image_certificates,
        _GATEWAY_CERTIFICATE_FILE: trust.read_or_empty(trust.GATEWAY_CERTIFICATE),
    }
    directory = os.path.abspath(f"{bundle}/hullbox")
    os.makedirs(directory, exist_ok=True)
    os.chmod(directory, 0o755)
    for name, content in files.items():
        with open(f"{directory}/{name}", "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), 0o644)
    return directory


def _has_opted_out(process: dict[str, Any]) -> bool:
    return _OPT_OUT in (process.get("env") or [])


def _add_variables(process: dict[str, Any]) -> None:
    env = process.get("env") or []
    names_in_use = {entry.partition("=")[0] for entry in env}
    process["env"] = env + [f"{name}={value}" for name, value in _VARIABLES.items() if name not in names_in_use]


def _is_file_of_image(image_root: str, path: str) -> bool:
    """Tell whether the image has this file. A link in the image must not lead to a file of the sandbox's."""
    is_inside = os.path.realpath(image_root + path).startswith(os.path.realpath(image_root) + "/")
    return is_inside and os.path.isfile(image_root + path)


def _read_json(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


def _write_json(path: str, content: object) -> None:
    with open(f"{path}.new", "w") as file:
        json.dump(content, file)
    os.rename(f"{path}.new", path)
