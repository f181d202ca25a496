"""Makes loop devices usable in a container, whose /dev has only the devices that existed when it started."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

_LOOP_CTL_GET_FREE = 0x4C82


def make_missing_nodes() -> bool:
    """Have the kernel add a loop device if none is free, and give every loop device its file in /dev.

    Return whether any file was made. Failures are left for the mount that follows to report.
    """
    with suppress(OSError), open("/dev/loop-control", "rb", buffering=0) as control:
        fcntl.ioctl(control, _LOOP_CTL_GET_FREE)
    made_any = False
    # Those in use count too, because mount reuses the device of an image that is still attached.
    for device in Path("/sys/block").glob("loop*"):
        with suppress(OSError):
            major, minor = map(int, (device / "dev").read_text().split(":"))
            os.mknod(f"/dev/{device.name}", stat.S_IFBLK | 0o600, os.makedev(major, minor))
            made_any = True
    return made_any
