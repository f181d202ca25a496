"""Is the program that grows a guest's root filesystem while it is mounted. It runs in the guest, never on the host.

`hullbox.agent_client.disk` sends this text to the Python on the guest's tools drive, with the new size in bytes as the
argument. So it needs nothing from the template's image, and it also runs in a guest that an earlier release started.
Use only the standard library here. When the program fails, its last line of output is the cause.
"""

import ctypes
import fcntl
import os
import struct
import sys
import time

_EXT4_IOC_RESIZE_FS = 0x40086610
_MS_REMOUNT = 32
# statvfs reports these flags with the same values that mount takes.
_MOUNT_FLAGS = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_SYNCHRONOUS
_DEVICE = "/dev/vda"
_DEVICE_TIMEOUT_SECONDS = 30
# ext4 keeps the low half of its number of blocks here. That is all of it, for a filesystem of under 16 TiB.
_BLOCK_COUNT_OFFSET = 1024 + 4


def _wait_for_device(device: int, size_bytes: int) -> None:
    """Wait until the kernel has taken the VMM's word that the disk is larger."""
    deadline = time.monotonic() + _DEVICE_TIMEOUT_SECONDS
    while os.lseek(device, 0, os.SEEK_END) < size_bytes:
        if time.monotonic() > deadline:
            sys.exit("The guest's kernel did not notice that its disk is larger")
        time.sleep(0.01)


def _remount(option: bytes) -> None:
    """Change one option of the root filesystem. A failure is passed over, since it only makes the growth slower."""
    flags = _MS_REMOUNT | (os.statvfs("/").f_flag & _MOUNT_FLAGS)
    ctypes.CDLL(None).mount(None, b"/", None, ctypes.c_ulong(flags), option)


def _grow(size_bytes: int) -> None:
    device = os.open(_DEVICE, os.O_RDONLY)
    _wait_for_device(device, size_bytes)
    blocks = size_bytes // os.statvfs("/").f_bsize
    (current_blocks,) = struct.unpack("<I", os.pread(device, 4, _BLOCK_COUNT_OFFSET))
    if current_blocks >= blocks:
        return
    # Under `noinit_itable` the kernel would fill the new inode tables with zeros, 16 MiB for each GiB of the sparse
    # disk. Under `init_itable` it leaves that to a background thread, which the large number slows to a halt.
    _remount(b"init_itable=1000000")
    try:
        fcntl.ioctl(os.open("/", os.O_RDONLY), _EXT4_IOC_RESIZE_FS, struct.pack("Q", blocks))
    finally:
        _remount(b"noinit_itable")


if __name__ == "__main__":
    try:
        _grow(int(sys.argv[1]))
    except OSError as error:
        sys.exit(f"The guest could not resize its filesystem: {error}")
