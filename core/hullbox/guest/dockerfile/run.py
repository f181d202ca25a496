"""Does a Dockerfile's RUN, as Docker does it.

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
from hullbox.guest.builds.errors import StepError
from hullbox.guest.builds.paths import remove
from hullbox.guest.dockerfile import stage_files, users
from hullbox.guest.dockerfile.sources import SourceTree
from hullbox.guest.dockerfile.stage_files import INCOMING, MODULES, ROOT_OWNER, SCRATCH, make_directories
from hullbox.guest.protocol import TOOLS

_Json = dict[str, Any]
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1
_SCRIPT = f"{SCRATCH}/script"
# The command inherits this process's other variables, which name the gateway's certificate and the team's credentials.
_NOT_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "PS1", "LC_CTYPE")


def run() -> None:
    """Run the command that standard input describes, as JSON with the fields of the server's `RunCommand`."""
    os.dup2(1, 2)  # One pipe keeps all lines in order, so the cause of a failure comes last.
    command = json.load(sys.stdin)
    unix_user = users.resolve_user(command["user"])
    os.makedirs(SCRATCH, exist_ok=True)
    make_directories(os.path.realpath(command["workdir"]), ROOT_OWNER)  # An earlier command may have removed it.
    mount_sources = [_prepare_mount_source(mount, slot) for slot, mount in enumerate(command["mounts"])]
    created_paths = []
    for mount, source in zip(command["mounts"], mount_sources, strict=True):
        created_paths += _make_mount_point(mount["target"], source)

    libc.call("unshare", libc.CLONE_NEWPID)
    pid = os.fork()
    if pid == 0:
        _exec_command(command, unix_user, mount_sources)
    _, wait_status = os.waitpid(pid, 0)
    code = os.waitstatus_to_exitcode(wait_status)

    _remove_mount_points(created_paths)
    remove(INCOMING)
    # Each message starts a new line, because the command's own last line may be unfinished.
    if code > 0:
        raise StepError(f"\nexit status {code}")
    if code < 0:
        raise StepError(f"\nsignal {-code}, as when memory runs out")


def _prepare_mount_source(mount: _Json, slot: int) -> str | None:
    """Return the file or directory that is mounted. A cache's is created at its first use, and a tmpfs has none."""
    if mount["kind"] == "bind":
        tree = SourceTree(stage_files.slot_directory(slot))
        (pattern,) = mount["source"]["patterns"]
        matches = stage_files.find(tree, pattern)
        if len(matches) != 1:
            raise StepError(f"The source of a mount must be one path, and {pattern!r} is not")
        return tree.path(matches[0].real)
    if mount["kind"] == "cache":
        cache_key = hashlib.sha256(json.dumps(mount["cache_id"]).encode()).hexdigest()
        path = f"{SCRATCH}/caches/{cache_key}"
        created = make_directories(path, (mount["uid"], mount["gid"]))
        if created:
            os.chmod(path, mount["mode"])
        return path
    return None


def _make_mount_point(target: str, source: str | None) -> list[str]:
    """Create a directory or an empty file on which the source can be mounted. Return the paths that were missing."""
    target = os.path.realpath(target)
    if source is None or os.path.isdir(source):
        return make_directories(target, ROOT_OWNER)
    if os.path.exists(target):
        return []
    created = make_directories(os.path.dirname(target), ROOT_OWNER)
    os.mknod(target)
    return [*created, target]


def _remove_mount_points(created_paths: list[str]) -> None:
    for path in reversed(created_paths):
        with contextlib.suppress(OSError):  # A directory stays if the command has put something beside the mount.
            if os.path.isdir(path):
                os.rmdir(path)
            else:
                os.unlink(path)


def _exec_command(command: _Json, unix_user: users.UnixUser, mount_sources: list[str | None]) -> NoReturn:
    """Turn the forked child into the command."""
    argv = [*command["argv"], _SCRIPT] if command["script"] else command["argv"]
    inherited_env = {
        name: value for name, value in os.environ.items() if name not in _NOT_INHERITED and not name.startswith("E2B_")
    }
    env = inherited_env | {"HOME": unix_user.home} | command["env"]
    try:
        _isolate(command, mount_sources)
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        for output in (1, 2):
            os.fchown(output, unix_user.uid, unix_user.gid)  # A shell opens /dev/stdout anew.
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(command["workdir"])
        os.setgroups(unix_user.groups)
        os.setgid(unix_user.gid)
        os.setuid(unix_user.uid)
        os.execve(shutil.which(argv[0], path=env["PATH"]) or argv[0], argv, env)
    except (OSError, ValueError, OverflowError) as error:
        print(f"Cannot start {argv[0]!r}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _isolate(command: _Json, mount_sources: list[str | None]) -> None:
    """Enter the command's own namespaces, and set up the filesystems that it sees."""
    if command["has_network"]:
        libc.call("unshare", libc.CLONE_NEWNS)
    else:
        libc.call("unshare", libc.CLONE_NEWNS | libc.CLONE_NEWNET)
        _bring_up_loopback()
    _mount("none", "/", flags=libc.MS_REC | libc.MS_PRIVATE)
    _mount("proc", "/proc", "proc")
    if os.path.isdir("/run/systemd/system"):
        _mount("tmpfs", "/run/systemd", "tmpfs", options="mode=755")
    _apply_mounts(command["mounts"], mount_sources)
    _mount("tmpfs", SCRATCH, "tmpfs", options="mode=755")
    if command["script"]:
        descriptor = os.open(_SCRIPT, os.O_WRONLY | os.O_CREAT, 0o755)
        with open(descriptor, "w") as script:
            script.write(command["script"])
    # Commands such as `find / -name '*.pyc' -delete` would fail on these read-only files.
    stage_files.unmount(MODULES)
    stage_files.unmount(TOOLS)


def _bring_up_loopback() -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _apply_mounts(mounts: list[_Json], sources: list[str | None]) -> None:
    """Make the mounts of `RUN --mount`, outermost first. They become read-only last, since one may hold another."""
    for mount, source in sorted(zip(mounts, sources, strict=True), key=lambda pair: pair[0]["target"]):
        _make_mount_point(mount["target"], source)  # It may lie inside an earlier mount.
        if source is None:
            _mount("tmpfs", mount["target"], "tmpfs", options=f"size={mount['size']}" if mount["size"] else "")
        else:
            _mount(source, mount["target"], flags=libc.MS_BIND)
    for mount in mounts:
        if mount["read_only"]:
            _mount("none", mount["target"], flags=libc.MS_REMOUNT | libc.MS_BIND | libc.MS_RDONLY)


def _mount(source: str, target: str, filesystem_type: str = "", *, flags: int = 0, options: str = "") -> None:
    try:
        libc.call("mount", os.fsencode(source), os.fsencode(target), filesystem_type.encode(), flags, options.encode())
    except OSError as error:
        raise OSError(error.errno, f"cannot mount {target!r}: {error.strerror}") from None
