"""Gives systemd a /run in memory, and still keeps what an image or a build step has put there."""

import contextlib
import os
import stat

from hullbox.guest import libc
from hullbox.guest.boot import kernel

_RUN = "/run"
# These describe one boot, and would mislead the next.
_TRANSIENT_NAMES = {
    "systemd",
    "log",
    "udev",
    "credentials",
    "mount",
    "user",
    "utmp",
    "nologin",
    "dbus",
    "blkid",
    "netns",
    "e2b",
    "docker",
    "containerd",
    "containers",
    "libpod",
    "runc",
    "crun",
    "buildkit",
    "k3s",
}
_COPY_BYTES = 1024 * 1024


class RunDirectory:
    """Mounts a tmpfs on /run, filled from the disk's own /run, which it hides."""

    def __init__(self) -> None:
        os.makedirs(_RUN, exist_ok=True)
        # The descriptor still reaches the disk's /run after the mount. The agent's working directory is its /proc.
        descriptor = os.open(_RUN, os.O_PATH)
        self._on_disk = f"self/fd/{descriptor}"
        kernel.mount("tmpfs", _RUN, libc.MS_NOSUID | libc.MS_NODEV, "mode=755,size=20%")
        _mirror(self._on_disk, _RUN, _TRANSIENT_NAMES)

    def save(self) -> None:
        """Copy /run to the disk, without sockets, pid files and the state of this boot."""
        _mirror(_RUN, self._on_disk, _TRANSIENT_NAMES)


def _mirror(source: str, target: str, skipped_names: set[str]) -> None:
    """Make one directory hold what another does. Mount points and files that cannot be copied are left out."""
    device = os.stat(source).st_dev
    source_names = {name for name in os.listdir(source) if name not in skipped_names and not name.endswith(".pid")}
    for name in set(os.listdir(target)) - source_names:
        with contextlib.suppress(OSError):
            _remove(f"{target}/{name}")
    for name in source_names:
        with contextlib.suppress(OSError):
            status = os.lstat(f"{source}/{name}")
            if status.st_dev == device:
                _copy(f"{source}/{name}", f"{target}/{name}", status)


def _copy(source: str, target: str, status: os.stat_result) -> None:
    if not (stat.S_ISDIR(status.st_mode) and _is_directory(target)):
        with contextlib.suppress(FileNotFoundError):
            _remove(target)
    if stat.S_ISDIR(status.st_mode):
        os.makedirs(target, exist_ok=True)
        _mirror(source, target, set())
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    elif stat.S_ISREG(status.st_mode):
        with open(source, "rb") as original, open(target, "xb") as copy:
            while piece := original.read(_COPY_BYTES):
                copy.write(piece)
    else:
        return
    os.lchown(target, status.st_uid, status.st_gid)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))


def _remove(path: str) -> None:
    # shutil would do this too, but its imports would take the guest's memory for good.
    if _is_directory(path):
        for name in os.listdir(path):
            _remove(f"{path}/{name}")
        os.rmdir(path)
    else:
        os.unlink(path)


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
