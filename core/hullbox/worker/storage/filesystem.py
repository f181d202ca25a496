"""Provides the directory of disks and snapshots, on a filesystem with reflinks wherever one can be had."""

import fcntl
import hashlib
import logging
import os
import shutil
import struct
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError
from hullbox.host import files, loop_devices, programs

log = logging.getLogger(__name__)
RESERVE_BYTES = 128 * files.MIB
_MIN_IMAGE_BYTES = 4 * files.GIB
_MOUNT_ATTEMPTS = 10
_BTRFS_IOC_SYNC = 0x9408
_FITRIM = 0xC0185879
# A `struct fstrim_range` has a start, a length and a smallest extent. This one covers every free block.
_WHOLE_FILESYSTEM = struct.pack("QQQ", 0, 2**64 - 1, 0)


def allocated_bytes(status: os.stat_result) -> int:
    """Return the space that a file takes on disk, which for a sparse file is less than its length."""
    return status.st_blocks * 512


class Storage:
    """Names the storage's directories, mounts it, and accounts for its free space. All methods block.

    The storage is either a plain part of the data directory, or a sparse btrfs image in it on a loop device.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.root = layout.storage
        self.artifacts = self.root / "artifacts"
        """This has copies of the images and programs that VMs use, so that they can be linked and reflinked."""
        self.templates = self.root / "templates"
        """This has the memory snapshots of the built-in templates. All can be made again."""
        self.vms = self.root / "vms"
        self.suspended = self.root / "suspended"
        self.snapshots = self.root / "snapshots"

    def attach(self, image_size_gib: int | None) -> None:
        """Make the storage ready for use.

        It uses the data directory if that has reflinks, or else a btrfs image in it, or else makes do with plain
        copies. Without a size, a new image may grow as large as the disk under it.
        """
        self.root.mkdir(mode=0o700, exist_ok=True)
        if not os.path.ismount(self.root):
            if self._layout.storage_image.exists():
                self._mount(self._layout.storage_image)
            elif not files.has_reflinks(self.root) and not any(self.root.iterdir()):
                self._try_to_create_image(image_size_gib)
        self.root.chmod(0o700)
        for directory in (self.artifacts, self.templates, self.vms, self.suspended, self.snapshots):
            directory.mkdir(exist_ok=True)
        if not self.has_reflinks:
            log.warning(
                "%s has no reflinks, so every sandbox copies its whole disk and starts slowly. "
                "Put the data directory on btrfs or XFS.",
                self.root,
            )

    def detach(self) -> None:
        """Unmount the image, if there is one."""
        if self._is_mounted_image:
            programs.run("umount", self.root, timeout_seconds=600)
            # This also detaches the copies of the mount that other mount namespaces have taken.
            with suppress(OSError):
                self.root.rmdir()

    @cached_property
    def has_reflinks(self) -> bool:
        """Tell whether copies can share blocks. The answer is cached, so ask only once the storage is attached."""
        return files.has_reflinks(self.root)

    @property
    def has_failed(self) -> bool:
        """Tell whether a failed write to the image has turned btrfs read-only, which lasts until the next mount."""
        return self._is_mounted_image and bool(os.statvfs(self.root).f_flag & os.ST_RDONLY)

    def free_bytes(self) -> int:
        """Return how much can still be written. An image is sparse, so the disk under it may run out first."""
        return min(files.free_bytes(self.root), files.free_bytes(self._layout.root))

    def adjust_reserve(self) -> None:
        """Keep a reserve file while there is plenty of space, and delete it when the disk is nearly full.

        Deleting has to write too, in the database and in an image. Without this, a full disk could never be emptied.
        """
        reserve = self._layout.reserve
        free_bytes = files.free_bytes(self._layout.root)
        if free_bytes < RESERVE_BYTES // 2:
            reserve.unlink(missing_ok=True)
        elif free_bytes > 4 * RESERVE_BYTES and not (reserve.exists() and reserve.stat().st_size):
            with reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def trim(self) -> None:
        """Return an image's free blocks to the disk under it. btrfs would take minutes, and pass over small ones."""
        if self._is_mounted_image:
            descriptor = os.open(self.root, os.O_RDONLY)
            try:
                fcntl.ioctl(descriptor, _BTRFS_IOC_SYNC)
                fcntl.ioctl(descriptor, _FITRIM, _WHOLE_FILESYSTEM)
            finally:
                os.close(descriptor)

    def artifact_path(self, source: Path, name: str) -> Path:
        """Return the path for a copy of the source, in a directory whose name changes whenever the source does."""
        status = source.stat()
        version = hashlib.sha256(f"{name} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()[:16]
        return self.artifacts / version / name

    def import_artifact(self, source: Path, name: str) -> Path:
        """Return a read-only copy of the source, after making it if there is none."""
        copy = self.artifact_path(source, name)
        if not copy.parent.exists():
            needed_bytes = allocated_bytes(source.stat())
            for directory in (self.root, self._layout.root):
                files.require_space(directory, needed_bytes, f"a copy of the {name}", "HULLBOX_DATA_DIR")
            partial = copy.parent.with_suffix(".partial")
            files.remove_tree(partial)
            partial.mkdir()
            files.clone(source.resolve(), partial / name, mode=0o555)
            files.publish(partial, copy.parent)
        return copy

    def remove_artifacts_except(self, current_artifacts: list[Path]) -> None:
        """Delete all other artifacts. VMs and snapshots hold hard links to what they use, so this harms none."""
        current_directories = {artifact.parent for artifact in current_artifacts}
        for directory in set(self.artifacts.iterdir()) - current_directories:
            files.remove_tree(directory)

    @property
    def _is_mounted_image(self) -> bool:
        return self._layout.storage_image.exists() and os.path.ismount(self.root)

    def _try_to_create_image(self, size_gib: int | None) -> None:
        image = self._layout.storage_image
        partial = image.with_name(image.name + ".partial")
        size_bytes = size_gib * files.GIB if size_gib else shutil.disk_usage(self._layout.root).total
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.truncate(max(size_bytes, _MIN_IMAGE_BYTES))
            programs.run("mkfs.btrfs", "--quiet", "--metadata", "single", partial)
            files.publish(partial, image)
            self._mount(image)
        except (HostError, OSError) as error:
            partial.unlink(missing_ok=True)
            image.unlink(missing_ok=True)
            log.warning("Cannot use a btrfs image on a loop device: %s", error)

    def _mount(self, image: Path) -> None:
        loop_devices.make_missing_nodes()
        for attempt in range(1, _MOUNT_ATTEMPTS + 1):
            try:
                # mount reuses the loop device of an image that is still attached, and frees it at unmount.
                programs.run("mount", "-t", "btrfs", "-o", "loop,noatime,nosuid,discard=async", image, self.root)
                return
            except HostError:
                # Another container may have taken the free device, so that mount was given one that is newer still.
                if attempt == _MOUNT_ATTEMPTS or not loop_devices.make_missing_nodes():
                    raise
