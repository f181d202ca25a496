"""The folder of disks and snapshots, on a filesystem with reflinks wherever one can be had."""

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
from hullbox.host import files, programs

log = logging.getLogger(__name__)
_MIN_IMAGE_BYTES = 4 * files.GIB
RESERVE_BYTES = 128 * files.MIB
_BTRFS_SYNC, _FITRIM = 0x9408, 0xC0185879


class Storage:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.root = layout.storage
        self.artifacts = self.root / "artifacts"
        """Copies of the images and programs that VMs use, here so that they can be linked and reflinked."""
        self.templates = self.root / "templates"
        """Memory snapshots of templates. All can be made again."""
        self.vms = self.root / "vms"
        self.suspended = self.root / "suspended"
        self.snapshots = self.root / "snapshots"

    def attach(self, image_size_gib: int | None) -> None:
        """Use the data directory if it has reflinks, or else a btrfs image in it, or else plain copies."""
        self.root.mkdir(mode=0o700, exist_ok=True)
        if os.path.ismount(self.root):
            pass
        elif self._layout.storage_image.exists():
            self._mount(self._layout.storage_image)
        elif not files.has_reflinks(self.root) and not any(self.root.iterdir()):
            self._try_image(image_size_gib)
        self.root.chmod(0o700)
        for folder in (self.artifacts, self.templates, self.vms, self.suspended, self.snapshots):
            folder.mkdir(exist_ok=True)
        if not self.has_reflinks:
            log.warning(
                "%s has no reflinks, so every sandbox copies its whole disk and starts slowly. "
                "Put the data directory on btrfs or XFS.",
                self.root,
            )

    @cached_property
    def has_reflinks(self) -> bool:
        """Ask only once it is attached."""
        return files.has_reflinks(self.root)

    def _try_image(self, size_gib: int | None) -> None:
        image = self._layout.storage_image
        partial = image.with_name(image.name + ".partial")
        size = size_gib * files.GIB if size_gib else shutil.disk_usage(self._layout.root).total
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.truncate(max(size, _MIN_IMAGE_BYTES))
            programs.run("mkfs.btrfs", "--quiet", "--metadata", "single", partial)
            files.publish(partial, image)
            self._mount(image)
        except (HostError, OSError) as error:
            partial.unlink(missing_ok=True)
            image.unlink(missing_ok=True)
            log.warning("Cannot use a btrfs image on a loop device: %s", error)

    def _mount(self, image: Path) -> None:
        # mount reuses the loop device of an image that is still attached, and frees it at unmount.
        programs.run("mount", "-t", "btrfs", "-o", "loop,noatime,nosuid,discard=async", image, self.root)

    @property
    def _is_mounted_image(self) -> bool:
        return self._layout.storage_image.exists() and os.path.ismount(self.root)

    def detach(self) -> None:
        if self._is_mounted_image:
            programs.run("umount", self.root, timeout_seconds=600)
            # This also detaches the copies of the mount that other mount namespaces have taken.
            with suppress(OSError):
                self.root.rmdir()

    @property
    def has_failed(self) -> bool:
        """btrfs turns read-only when a write to its image fails, and stays so until it is mounted again."""
        return self._is_mounted_image and bool(os.statvfs(self.root).f_flag & os.ST_RDONLY)

    def free_bytes(self) -> int:
        """An image is sparse, so the disk under it may run out first."""
        return min(files.free_bytes(self.root), files.free_bytes(self._layout.root))

    def tend_reserve(self) -> None:
        """Deleting has to write too, in the database and in an image, so a full disk could never be emptied."""
        reserve, free = self._layout.reserve, files.free_bytes(self._layout.root)
        if free < RESERVE_BYTES // 2:
            reserve.unlink(missing_ok=True)
        elif free > 4 * RESERVE_BYTES and not (reserve.exists() and reserve.stat().st_size):
            with reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def give_back(self) -> None:
        """Return an image's free blocks to the disk under it. btrfs would take minutes, and pass over small ones."""
        if self._is_mounted_image:
            descriptor = os.open(self.root, os.O_RDONLY)
            try:
                fcntl.ioctl(descriptor, _BTRFS_SYNC)
                fcntl.ioctl(descriptor, _FITRIM, struct.pack("QQQ", 0, 2**64 - 1, 0))
            finally:
                os.close(descriptor)

    def artifact(self, source: Path, name: str) -> Path:
        """The place for a copy, in a folder whose name changes whenever the source does."""
        status = source.stat()
        key = hashlib.sha256(f"{name} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()[:16]
        return self.artifacts / key / name

    def import_artifact(self, source: Path, name: str) -> Path:
        """Return a read-only copy."""
        folder, status = self.artifact(source, name).parent, source.stat()
        if not folder.exists():
            for place in (self.root, self._layout.root):
                files.require_space(place, status.st_blocks * 512, f"a copy of the {name}", "HULLBOX_DATA_DIR")
            partial = folder.with_suffix(".partial")
            files.remove_tree(partial)
            partial.mkdir()
            files.clone(source.resolve(), partial / name, mode=0o555)
            files.publish(partial, folder)
        return folder / name

    def drop_artifacts_except(self, kept: list[Path]) -> None:
        """VMs and snapshots hold hard links to what they use, so this harms none of them."""
        for folder in set(self.artifacts.iterdir()) - {artifact.parent for artifact in kept}:
            files.remove_tree(folder)
