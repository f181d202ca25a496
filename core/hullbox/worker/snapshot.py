"""A saved VM: a folder with its state, memory, disk and tools drive, and a manifest."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from hullbox.domain.machine import Size
from hullbox.host.kvm import cpu_info
from hullbox.worker.vmm.driver import Driver

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"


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


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)
    format_version: int = FORMAT_VERSION
    platform: Platform
    size: Size

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        return cls.model_validate_json((folder / _MANIFEST).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / _MANIFEST).write_text(self.model_dump_json())
