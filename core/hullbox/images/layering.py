"""Makes a disk by running a script inside a copy of another disk.

The copy is mounted. On a host without loop devices it is unpacked and packed again, which is slower. Only disks that
set-up itself has built come here. No guest has ever written to them.
"""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.host import files, loop_devices, programs
from hullbox.images import debian
from hullbox.images.cache import Report

INPUTS = "/run/inputs"
"""The script finds each of its input directories under this one, read-only."""

# The arguments are the disk to mount if there is one, the root directory, and a name and a directory for each input.
_RUN_IN_CHROOT = f"""
disk=$1 root=$2
shift 2
[ -z "$disk" ] || mount -t ext4 -o loop,noatime,noinit_itable "$disk" "$root"
mount -t proc proc "$root/proc"
for directory in dev run tmp; do mount -t tmpfs -o mode=755 tmpfs "$root/$directory"; done
chmod 1777 "$root/tmp"
cp -a /dev/null /dev/zero /dev/random /dev/urandom "$root/dev"
ln -s /proc/self/fd "$root/dev/fd"
mkdir "$root/dev/shm"
while [ $# -gt 0 ]; do
    mkdir -p "$root{INPUTS}/$1"
    mount --bind -o ro "$2" "$root{INPUTS}/$1"
    shift 2
done
umask 022
chroot "$root" /usr/bin/env -i HOME=/root LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin sh {INPUTS}/script/run
if [ -n "$disk" ]; then
    # Blocks of deleted files go back to the host, where its filesystem can take them.
    sync -f "$root"
    fstrim "$root" || true
    umount --recursive "$root"
fi
"""


def extend(parent: Path, disk: Path, script: str, inputs: Mapping[str, Path], scratch: Path, report: Report) -> None:
    """Make `disk` from `parent` by running the shell script there as root. A killed build leaves nothing mounted."""
    root = scratch / "root"
    can_mount = has_loop_devices()
    root.mkdir()
    report("Copying the disk that it is built on")
    if can_mount:
        files.clone(parent.resolve(), disk, mode=0o644)
    else:
        _unpack(parent, root)
    (scratch / "script").mkdir()
    (scratch / "script/run").write_text(script)
    arguments: list[str | Path] = [disk if can_mount else "", root]
    for name, directory in {**inputs, "script": scratch / "script"}.items():
        arguments += [name, directory]
    programs.run(
        *debian.IN_NAMESPACES,
        "sh",
        "-euc",
        _RUN_IN_CHROOT,
        "sh",
        *arguments,
        timeout_seconds=debian.STEP_TIMEOUT_SECONDS,
        on_line=report,
        label="Installing into the disk",
    )
    if not can_mount:
        report("Packing the disk")
        debian.make_disk(root, disk, parent.stat().st_size)


def has_loop_devices() -> bool:
    loop_devices.make_missing_nodes()
    try:
        return Path(programs.run("losetup", "--find").strip()).is_block_device()
    except HostError:
        return False


def _unpack(disk: Path, root: Path) -> None:
    """Copy a disk's files into a directory without mounting it."""
    programs.run("debugfs", "-R", "rdump / .", disk, cwd=root, timeout_seconds=debian.STEP_TIMEOUT_SECONDS)
    _restore_special_mode_bits(disk, root)


def _restore_special_mode_bits(disk: Path, root: Path) -> None:
    """Set the set-uid, set-gid and sticky bits from debugfs's listings, because it drops them as it unpacks."""
    commands = root.with_name("listings")
    commands.write_text("".join(f'ls -p "/{Path(path).relative_to(root)}"\n' for path, _, _ in os.walk(root)))
    directory = root

    def restore_mode(line: str) -> None:
        nonlocal directory
        if line.startswith("debugfs: ls -p "):
            directory = root / line.removeprefix('debugfs: ls -p "/').removesuffix('"')
        elif line.startswith("/"):  # An entry reads /inode/mode/uid/gid/name/size/.
            _, _, mode, _, _, name, *_ = line.split("/")
            if int(mode, 8) & (stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX):
                (directory / name).chmod(stat.S_IMODE(int(mode, 8)))

    programs.run("debugfs", "-f", commands, disk, on_line=restore_mode, timeout_seconds=debian.STEP_TIMEOUT_SECONDS)
