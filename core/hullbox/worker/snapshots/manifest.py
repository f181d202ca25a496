"""A saved VM: a folder with a manifest and a disk, and with all that its memory needs, if that was saved too."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from hullbox.domain.errors import UnusableSnapshotError
from hullbox.domain.machine import Size
from hullbox.guest import protocol
from hullbox.host import checksums
from hullbox.host.checksums import Checksum
from hullbox.host.kvm import cpu_info
from hullbox.worker.vmm.driver import DISK, MEMORY, Driver

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_MEASURED = "measured.json"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MEASUREMENTS = TypeAdapter(dict[str, tuple[str, Checksum]])

FileName = Annotated[str, Field(pattern=r"^[a-z]+$")]


class Platform(BaseModel):
    """What saved state depends on, outside its own folder."""

    model_config = ConfigDict(frozen=True)
    vmm: str
    vmm_version: str
    cpu: str
    cpu_flags: str
    host_kernel: str

    @classmethod
    def current(cls, driver: Driver) -> "Platform":
        info = cpu_info()
        cpu = " ".join(info.get(field, "?") for field in ("vendor_id", "cpu family", "model", "model name"))
        return cls(
            vmm=driver.name,
            vmm_version=driver.version,
            cpu=cpu,
            cpu_flags=info.get("flags", ""),
            host_kernel=os.uname().release,
        )

    @property
    def fit(self) -> str:
        """Memory that was saved here runs on hosts with the same. Firecracker's program travels with it."""
        release = "" if self.vmm == "firecracker" else ".".join(self.vmm_version.split(".")[:2])
        return " ".join(filter(None, (self.vmm, release, "on", self.cpu)))


class Run(BaseModel):
    """One life of a VMM process."""

    model_config = ConfigDict(frozen=True)
    id: str
    size: Size
    platform: Platform
    guest_kernel: str
    agent_version: int


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)
    format_version: int = FORMAT_VERSION
    run: Run | None
    """None if a crash of the host took its record."""
    checksums: dict[FileName, Checksum]
    """A disk that was taken from a dead VM has none."""
    loss: str = ""
    """What ended the VM, for such a disk."""

    @property
    def has_memory(self) -> bool:
        return MEMORY in self.checksums

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            raw = (folder / MANIFEST).read_bytes()
            if (version := json.loads(raw)["format_version"]) > FORMAT_VERSION:
                raise NewerFormatError(f"it has the format {version}, from a newer Hullbox")
            return cls.model_validate_json(raw)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise UnusableSnapshotError("its manifest is missing or damaged") from None

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json())

    def require_fit(self, driver: Driver, here: Platform) -> Run:
        """Raise unless the memory can run here. A new host kernel is let pass, since most reboots bring one."""
        if self.run is None:
            raise UnusableSnapshotError("its manifest does not say what made it")
        there = self.run.platform
        if there.vmm != here.vmm or not driver.can_restore(there.vmm_version):
            raise UnusableSnapshotError(
                f"it was saved by {there.vmm} {there.vmm_version}, and this host runs {here.vmm} {here.vmm_version}"
            )
        if there.cpu != here.cpu:
            raise UnusableSnapshotError(f"it was saved on the CPU {there.cpu!r}, and this host has {here.cpu!r}")
        if self.run.agent_version > protocol.VERSION:
            raise UnusableSnapshotError(f"its agent has the version {self.run.agent_version}, from a newer Hullbox")
        return self.run


class NewerFormatError(UnusableSnapshotError):
    pass


def verify(folder: Path, expected: dict[str, Checksum]) -> None:
    """Raise unless the files match. Blocks.

    A file is read only if it was changed or moved, or the host has restarted, since it was last measured.
    """
    measured = {}
    with suppress(OSError, ValueError):
        measured = _MEASUREMENTS.validate_json((folder / _MEASURED).read_bytes())
    # The disk comes last, since it takes longest.
    for name in sorted(expected, key=lambda name: name == DISK):
        path = folder / name
        try:
            if (length := path.stat().st_size) != expected[name].length:
                raise UnusableSnapshotError(f"its {name} file has {length} bytes instead of {expected[name].length}")
            if name not in measured or measured[name][0] != _stamp(path):
                measured[name] = (_stamp(path), checksums.of(path))
                with suppress(OSError):
                    (folder / _MEASURED).write_bytes(_MEASUREMENTS.dump_json(measured))
        except OSError as error:
            raise UnusableSnapshotError(f"its {name} file cannot be read: {error.strerror}") from None
        if measured[name][1] != expected[name]:
            raise UnusableSnapshotError(f"its {name} file does not match its checksum")


def note_measured(folder: Path, sums: dict[str, Checksum]) -> None:
    for path in (folder / name for name in sums):
        # File times tick coarsely. Set back, they show even a write in this very instant.
        if (status := path.stat()).st_nlink == 1:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 10**9))
    measured = {name: (_stamp(folder / name), checksum) for name, checksum in sums.items()}
    (folder / _MEASURED).write_bytes(_MEASUREMENTS.dump_json(measured))


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{_BOOT_ID.read_text().strip()} {os.statvfs(path).f_fsid} {status.st_ino} {status.st_mtime_ns}"
