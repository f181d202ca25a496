"""Defines a VM that has come up, and the record from which a later worker can adopt it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer
from hullbox.worker.snapshots.manifest import VmRun
from hullbox.worker.vm.resources import VmResources

RECORD = "vm.json"


@dataclass(frozen=True)
class Vm:
    """Represents a VM that has started, and whose agent has answered."""

    resources: VmResources
    run: VmRun
    volumes: dict[str, str]
    """This has the id of each of its volumes, by the path at which that is mounted."""
    vmm_seconds: float = 0
    """This is how long the VMM itself took to start it. It is 0 for an adopted VM."""

    @property
    def agent(self) -> Agent:
        return Agent(Dialer(self.resources.tcp_socket))


class VmRecord(BaseModel):
    """Describes a VM in its directory's `vm.json`, which is written once it is up. Without one, it is not adopted."""

    format_version: Literal[1] = 1
    run: VmRun
    volumes: dict[str, str] = {}


def read_record(vm_directory: Path) -> VmRecord | None:
    """Return the VM's record, or None if it is missing, damaged or of another format."""
    try:
        return VmRecord.model_validate_json((vm_directory / RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def read_run(vm_directory: Path) -> VmRun | None:
    """Return the run of the VM in that directory, if the VM ever came up."""
    record = read_record(vm_directory)
    return record.run if record else None
