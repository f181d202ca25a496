"""Implements the program that does one step of a build: `step NAME ARGUMENTS-AS-JSON`.

It runs as root, in a process apart from the agent. When it fails, its last line of output is the cause.
"""

import importlib
import json
import shlex
import sys
from collections.abc import Callable

from hullbox.guest import accounts
from hullbox.guest.boot import system_files
from hullbox.guest.builds import copy, provisioning
from hullbox.guest.builds.errors import StepError
from hullbox.guest.builds.unpacking import unpack_stdin
from hullbox.guest.files.filesystem import ensure_directory
from hullbox.guest.protocol import RefusedError

_PATH_SCRIPT = "/etc/profile.d/00-template-path.sh"


def _unpack_layer(max_bytes: int) -> None:
    """Unpack the image layer on standard input over the layers before it."""
    unpack_stdin(provisioning.IMAGE_DIRECTORY, max_bytes, source=None)


def _add_user(name: str) -> None:
    """Create the account of `user[:group]` unless it exists. Print its name, since a number may stand for it."""
    name = name.partition(":")[0]
    if name.isdecimal():
        uid = int(name)
        name = accounts.user_names().get(uid) or accounts.add_account(f"user{name}", uid).name
    print(accounts.add_account(name).name)


def _make_workdir(path: str, user: str) -> None:
    ensure_directory(path, accounts.find_account(user))


def _set_path(value: str) -> None:
    """Give login shells the template's PATH. Every command is a login shell, and /etc/profile usually resets that."""
    system_files.add_profile_script(_PATH_SCRIPT, f"export PATH={shlex.quote(value)}\n", hook=f". {_PATH_SCRIPT}")


_STEPS: dict[str, Callable[..., None]] = {
    "layer": _unpack_layer,
    "adopt": provisioning.adopt_image,
    "provision": provisioning.provision,
    "finalize": provisioning.finalize,
    "user": _add_user,
    "workdir": _make_workdir,
    "path": _set_path,
    "copy": copy.copy,
}
# Each of these names a module of `hullbox.guest.dockerfile` and a function in it. Only its own step imports a module.
_DOCKERFILE_STEPS = {
    "docker-run": ("run", "run"),
    "docker-copy": ("copy", "copy"),
    "docker-download": ("copy", "download"),
    "docker-workdir": ("copy", "make_workdir"),
    "docker-receive": ("stage_files", "receive"),
    "docker-export": ("stage_files", "export"),
    "docker-finish": ("preparation", "finish"),
    "docker-unprepare": ("preparation", "imitate_container_image"),
}


def find_step(name: str) -> Callable[..., None]:
    """Return the function that does the step with this name."""
    if name not in _DOCKERFILE_STEPS:
        return _STEPS[name]
    module, function = _DOCKERFILE_STEPS[name]
    step: Callable[..., None] = getattr(importlib.import_module(f"hullbox.guest.dockerfile.{module}"), function)
    return step


def main() -> None:
    try:
        step = find_step(sys.argv[1])
        step(**json.loads(sys.argv[2]))
    except (StepError, RefusedError, OSError, ValueError, OverflowError) as error:
        sys.exit(str(error))
