"""The program that does a template's steps inside its VM: `step NAME ARGUMENTS-AS-JSON`.

It runs as root, apart from the agent. When it fails, its last line is the cause.
"""

import fcntl
import importlib
import itertools
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable

from hullbox.guest import accounts
from hullbox.guest.accounts import Account, find_account
from hullbox.guest.builds import provisioning
from hullbox.guest.builds.unpacking import StepError, remove, unpack
from hullbox.guest.files.transfer import make_directories
from hullbox.guest.protocol import RefusedError

_COPIED = "/.hullbox-copy"
_PATH_FILE = "/etc/profile.d/00-template-path.sh"


def _unpack_input(folder: str, max_bytes: int, source: str | None) -> None:
    fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, 1024 * 1024)
    unpack(sys.stdin.buffer, folder, max_bytes, source=source)


def _layer(max_bytes: int) -> None:
    _unpack_input(provisioning.IMAGE, max_bytes, None)


def _user(name: str) -> None:
    """Prints the account's name, since a number may stand for it."""
    name = name.partition(":")[0]
    if name.isdecimal():
        name = accounts.user_names().get(int(name)) or accounts.add_account(f"user{name}", int(name)).name
    print(accounts.add_account(name).name)


def _workdir(path: str, user: str) -> None:
    make_directories(path, find_account(user))


def _path(value: str) -> None:
    """Most systems' /etc/profile replaces the PATH of a login shell, and every command is one."""
    os.makedirs(os.path.dirname(_PATH_FILE), exist_ok=True)
    with open(_PATH_FILE, "w") as file:
        file.write(f"export PATH={shlex.quote(value)}\n")
    with open("/etc/profile", "a+b") as profile:
        profile.seek(0)
        if b"profile.d" not in profile.read():
            profile.write(f"\n. {_PATH_FILE}\n".encode())


def _copy(source: str, target: str, owner: str, mode: int | None, user: str, workdir: str, max_bytes: int) -> None:
    _unpack_input(_COPIED, max_bytes, source)
    parts = os.path.normpath(source).split("/")
    found = os.path.normpath(os.path.join(_COPIED, *itertools.takewhile(lambda part: not _is_glob(part), parts)))
    if os.path.lexists(literal := os.path.normpath(os.path.join(_COPIED, *parts))):
        found = literal
    if not f"{found}/".startswith(f"{_COPIED}/") or not os.path.lexists(found):
        raise StepError(f"The upload does not hold {source!r}")
    account, is_folder = _owner(owner or user), os.path.isdir(found) and not os.path.islink(found)
    below = os.walk(found) if is_folder else ()
    for path in (found, *(os.path.join(top, name) for top, folders, names in below for name in folders + names)):
        os.lchown(path, account.uid, account.gid)
        if mode is not None and not os.path.islink(path):
            os.chmod(path, mode)
    place = find_account(user).resolve(target if target.startswith("~") else os.path.join(workdir, target))
    if not is_folder and (target.endswith("/") or os.path.isdir(place)):
        place = os.path.join(place, os.path.basename(found))
    # With a glob, the directory only holds what is copied.
    make_directories(place if is_folder and (found != literal or found == _COPIED) else os.path.dirname(place), account)
    _merge(found, place)
    remove(_COPIED)


def _is_glob(part: str) -> bool:
    return bool(set(part) & set("*?[{"))


def _owner(text: str) -> Account:
    user, _, group = text.partition(":")
    account = Account(user, int(user), int(user), "/") if user.isdecimal() else find_account(user)
    groups = {name: gid for gid, name in accounts.group_names().items()}
    if group and not group.isdecimal() and group not in groups:
        raise StepError(f"There is no group {group!r}")
    return account._replace(gid=int(group) if group.isdecimal() else groups.get(group or user, account.gid))


def _merge(source: str, target: str) -> None:
    if os.path.isdir(source) and not os.path.islink(source) and os.path.isdir(target):
        for name in os.listdir(source):
            _merge(os.path.join(source, name), os.path.join(target, name))
    elif os.path.isdir(target) and not os.path.islink(target):
        raise StepError(f"A file cannot replace the directory {target!r}")
    else:
        remove(target)
        shutil.move(source, target)


_STEPS: dict[str, Callable[..., None]] = {
    "layer": _layer,
    "adopt": provisioning.adopt_image,
    "provision": provisioning.provision,
    "finalize": provisioning.finalize,
    "user": _user,
    "workdir": _workdir,
    "path": _path,
    "copy": _copy,
}
# The steps of a Dockerfile with Docker's meaning. Each module is imported only by the step that needs it.
_DOCKER_STEPS = {
    "docker-run": ("run", "run"),
    "docker-copy": ("copy", "copy"),
    "docker-download": ("copy", "download"),
    "docker-workdir": ("copy", "workdir"),
    "docker-receive": ("stage_files", "receive"),
    "docker-export": ("stage_files", "export"),
    "docker-finish": ("preparation", "finish"),
    "docker-unprepare": ("preparation", "unprepare"),
}


def _find_step(name: str) -> Callable[..., None]:
    if name not in _DOCKER_STEPS:
        return _STEPS[name]
    module, function = _DOCKER_STEPS[name]
    step: Callable[..., None] = getattr(importlib.import_module(f"hullbox.guest.dockerfile.{module}"), function)
    return step


def main() -> None:
    try:
        _find_step(sys.argv[1])(**json.loads(sys.argv[2]))
    except (StepError, RefusedError, OSError, ValueError, OverflowError) as error:
        sys.exit(str(error))
