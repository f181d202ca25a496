"""A Dockerfile's RUN, as Docker does it.

The command has PID and mount namespaces of its own. So whatever it leaves running ends with it, its mounts are gone
afterwards, and it sees neither the tools drive nor a running systemd.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import signal
import socket
import struct
import sys
from typing import Any, NoReturn

from hullbox.guest import libc
from hullbox.guest.builds.unpacking import StepError, remove
from hullbox.guest.dockerfile import stage_files, users
from hullbox.guest.dockerfile.sources import SourceTree
from hullbox.guest.dockerfile.stage_files import INCOMING, MODULES, WORK, make_directories
from hullbox.guest.protocol import TOOLS

Json = dict[str, Any]
_NEW_MOUNTS, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x20000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SCRIPT = f"{WORK}/script"
# The rest of this process's variables stay. They name the gateway's CA and the team's credentials.
_NOT_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "PS1", "LC_CTYPE")


def run() -> None:
    """Run the command that standard input describes, as JSON with the fields of a `RunCommand`."""
    os.dup2(1, 2)  # One pipe keeps all lines in order, so the cause of a failure comes last.
    command = json.load(sys.stdin)
    account = users.credentials(command["user"])
    os.makedirs(WORK, exist_ok=True)
    make_directories(os.path.realpath(command["workdir"]), (0, 0))  # An earlier command may have removed it.
    sources = [_source_of(mount, slot) for slot, mount in enumerate(command["mounts"])]
    mount_points = []
    for mount, source in zip(command["mounts"], sources, strict=True):
        mount_points += _make_mount_point(mount["target"], source)
    libc.call("unshare", _NEW_PIDS)
    if (pid := os.fork()) == 0:
        _become(command, account, sources)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    for path in reversed(mount_points):
        with contextlib.suppress(OSError):  # The command has put something beside the mount.
            os.rmdir(path) if os.path.isdir(path) else os.unlink(path)
    remove(INCOMING)
    if code:
        # The command's own last line may be unfinished.
        raise StepError(f"\nexit status {code}" if code > 0 else f"\nsignal {-code}, as when memory runs out")


def _source_of(mount: Json, slot: int) -> str | None:
    """Return the file or directory that is mounted. A tmpfs has none."""
    if mount["kind"] == "bind":
        tree, (pattern,) = SourceTree(f"{INCOMING}/{slot}"), mount["source"]["patterns"]
        if len(matches := stage_files.find(tree, pattern)) != 1:
            raise StepError(f"The source of a mount must be one path, and {pattern!r} is not")
        return tree.path(matches[0].real)
    if mount["kind"] == "cache":
        path = f"{WORK}/caches/{hashlib.sha256(json.dumps(mount['cache_id']).encode()).hexdigest()}"
        if make_directories(path, (mount["uid"], mount["gid"])):
            os.chmod(path, mount["mode"])
        return path
    return None


def _make_mount_point(target: str, source: str | None) -> list[str]:
    """Return the paths that had to be created."""
    target = os.path.realpath(target)
    if source is None or os.path.isdir(source):
        return make_directories(target, (0, 0))
    if os.path.exists(target):
        return []
    made = make_directories(os.path.dirname(target), (0, 0))
    os.mknod(target)
    return [*made, target]


def _become(command: Json, account: users.Credentials, sources: list[str | None]) -> NoReturn:
    """Turn the forked child into the command."""
    argv = [*command["argv"], _SCRIPT] if command["script"] else command["argv"]
    inherited = {n: v for n, v in os.environ.items() if n not in _NOT_INHERITED and not n.startswith("E2B_")}
    env = inherited | {"HOME": account.home} | command["env"]
    try:
        _isolate(command, sources)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        for output in (1, 2):
            os.fchown(output, account.uid, account.gid)  # A shell opens /dev/stdout anew.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(command["workdir"])
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
        os.execve(shutil.which(argv[0], path=env["PATH"]) or argv[0], argv, env)
    except (OSError, ValueError, OverflowError) as error:
        print(f"Cannot start {argv[0]!r}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _isolate(command: Json, sources: list[str | None]) -> None:
    libc.call("unshare", _NEW_MOUNTS | (0 if command["has_network"] else _NEW_NETWORK))
    if not command["has_network"]:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    _mount("proc", "/proc", "proc")
    if os.path.isdir("/run/systemd/system"):
        _mount("tmpfs", "/run/systemd", "tmpfs", options="mode=755")
    for mount, source in sorted(zip(command["mounts"], sources, strict=True), key=lambda pair: pair[0]["target"]):
        _make_mount_point(mount["target"], source)  # It may lie inside an earlier mount.
        if source is None:
            _mount("tmpfs", mount["target"], "tmpfs", options=f"size={mount['size']}" if mount["size"] else "")
        else:
            _mount(source, mount["target"], flags=_BIND)
    for mount in command["mounts"]:
        if mount["read_only"]:
            _mount("none", mount["target"], flags=_REMOUNT | _BIND | _READ_ONLY)
    _mount("tmpfs", WORK, "tmpfs", options="mode=755")
    if command["script"]:
        with open(os.open(_SCRIPT, os.O_WRONLY | os.O_CREAT, 0o755), "w") as script:
            script.write(command["script"])
    # Commands such as `find / -name '*.pyc' -delete` would fail on these read-only files.
    stage_files.unmount(MODULES)
    stage_files.unmount(TOOLS)


def _mount(source: str, target: str, kind: str = "", *, flags: int = 0, options: str = "") -> None:
    try:
        libc.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())
    except OSError as error:
        raise OSError(error.errno, f"cannot mount {target!r}: {error.strerror}") from None
