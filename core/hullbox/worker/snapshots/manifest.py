"""Defines a snapshot's `manifest.json`, which says what made the snapshot and what its files should hold."""

import json
import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from hullbox.domain.cluster import HostFeatures
from hullbox.domain.errors import UnusableSnapshotError
from hullbox.domain.sandboxes.machine import Size
from hullbox.guest import protocol
from hullbox.host import cpu_features
from hullbox.host.checksums import Checksum
from hullbox.host.kvm import cpu_info
from hullbox.worker.vmm.driver import MEMORY, Driver

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

FileName = Annotated[str, Field(pattern=r"^[a-z]+$")]


class NewerFormatError(UnusableSnapshotError):
    """A newer release of Hullbox wrote the snapshot, so not even its disk may be used."""


class Platform(BaseModel):
    """Describes the VMM and the host, on which saved memory depends.

    Its `repr`, with the names of the class and of its fields, is hashed into the key of the templates' snapshots.
    """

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
        """Return a label such that memory which was saved here runs on every host with the same label.

        Firecracker's version is no part of it, since a snapshot includes Firecracker's programs.
        """
        release = "" if self.vmm == "firecracker" else ".".join(self.vmm_version.split(".")[:2])
        return " ".join(word for word in (self.vmm, release, "on", self.cpu) if word)

    def features(self, agent_version: int = protocol.VERSION) -> HostFeatures:
        """Return what a guest depends on here, beyond the `fit`. An emulated CPU takes nothing from its host."""
        if self.vmm != "firecracker":
            return HostFeatures(agent_version=agent_version)
        release = re.match(r"(\d+)\.(\d+)", self.host_kernel)
        kernel = int(release[1]) * 1000 + int(release[2]) if release else 0
        return HostFeatures(kernel, cpu_features.visible_to_guests(self.cpu_flags), agent_version)


class VmRun(BaseModel):
    """Identifies one life of a VMM process, and describes the machine that it ran."""

    model_config = ConfigDict(frozen=True)
    id: str
    size: Size
    platform: Platform
    guest_kernel: str
    agent_version: int
    has_balloon: bool = False


class Manifest(BaseModel):
    """Describes one snapshot."""

    model_config = ConfigDict(frozen=True)
    format_version: int = FORMAT_VERSION
    run: VmRun | None
    """This is the run that was saved. It is None if a crash of the host destroyed the VM's record."""
    checksums: dict[FileName, Checksum]
    """Each file has a checksum, except for a disk that was recovered from a dead VM."""
    loss: str = ""
    """For a disk that was recovered from a dead VM, this says what ended the VM."""

    @property
    def has_memory(self) -> bool:
        return MEMORY in self.checksums

    @classmethod
    def read(cls, directory: Path) -> "Manifest":
        """Read the manifest of the snapshot in a directory, or raise `UnusableSnapshotError`."""
        try:
            content = (directory / MANIFEST).read_bytes()
            version = json.loads(content)["format_version"]
            if version > FORMAT_VERSION:
                raise NewerFormatError(f"it has the format {version}, from a newer Hullbox")
            return cls.model_validate_json(content)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise UnusableSnapshotError("its manifest is missing or damaged") from None

    def write(self, directory: Path) -> None:
        (directory / MANIFEST).write_text(self.model_dump_json())

    def require_fit(self, driver: Driver, host: Platform) -> VmRun:
        """Return the saved run, or raise `UnusableSnapshotError` if its memory cannot run on this host.

        A different host kernel is accepted, since most reboots bring one.
        """
        if self.run is None:
            raise UnusableSnapshotError("its manifest does not say what made it")
        origin = self.run.platform
        if origin.vmm != host.vmm or not driver.can_restore(origin.vmm_version):
            raise UnusableSnapshotError(
                f"it was saved by {origin.vmm} {origin.vmm_version}, and this host runs {host.vmm} {host.vmm_version}"
            )
        if origin.cpu != host.cpu:
            raise UnusableSnapshotError(f"it was saved on the CPU {origin.cpu!r}, and this host has {host.cpu!r}")
        if missing := sorted(set(origin.features().cpu_flags) - set(host.features().cpu_flags)):
            raise UnusableSnapshotError(f"it was saved on a CPU with {', '.join(missing)}, which this host lacks")
        if self.run.agent_version > protocol.VERSION:
            raise UnusableSnapshotError(f"its agent has the version {self.run.agent_version}, from a newer Hullbox")
        return self.run
