"""Makes a disk by running a script inside a copy of another disk.

Only disks that set-up itself has built are mounted here. No guest has ever written to them.
"""

from collections.abc import Mapping
from pathlib import Path

from hullbox.host import files, programs
from hullbox.images import debian
from hullbox.images.cache import Report

INPUTS = "/run/inputs"
"""The script finds each of its input folders under this one, read-only."""

# The arguments are the disk, the mount point, and a name and a folder for each input.
_ENTER = f"""
disk=$1 root=$2
shift 2
mount -t ext4 -o loop,noatime,noinit_itable "$disk" "$root"
mount -t proc proc "$root/proc"
for folder in dev run tmp; do mount -t tmpfs -o mode=755 tmpfs "$root/$folder"; done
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
# Blocks of deleted files go back to the host, where its filesystem can take them.
sync -f "$root"
fstrim "$root" || true
umount --recursive "$root"
"""


def extend(parent: Path, disk: Path, script: str, inputs: Mapping[str, Path], scratch: Path, report: Report) -> None:
    """Copy `parent` to `disk`, and run the shell script there as root. A killed build leaves nothing mounted."""
    report("Copying the disk that it is built on")
    files.clone(parent.resolve(), disk, mode=0o644)
    (scratch / "root").mkdir()
    (scratch / "script").mkdir()
    (scratch / "script/run").write_text(script)
    folders = {**inputs, "script": scratch / "script"}
    programs.run(
        *debian.CONTAINED,
        *("sh", "-euc", _ENTER, "sh", disk, scratch / "root"),
        *(part for name, folder in folders.items() for part in (name, folder)),
        timeout_seconds=debian.STEP_TIMEOUT_SECONDS,
        on_line=report,
        label="Installing into the disk",
    )
