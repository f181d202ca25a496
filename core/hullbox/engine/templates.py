"""The templates that sandboxes start from."""

from dataclasses import dataclass

from hullbox.domain.errors import NotFoundError
from hullbox.domain.machine import BASE_DISK, Machine, Size
from hullbox.rpc.client import WorkerClient

_DEFAULT_TAG = "default"


@dataclass(frozen=True)
class Template:
    id: str
    name: str
    machine: Machine
    user: str
    workdir: str


BASE = Template("base", "base", Machine(BASE_DISK, Size(vcpus=2, memory_mib=512)), user="user", workdir="")


class Templates:
    def __init__(self, worker: WorkerClient) -> None:
        self._worker = worker
        self._disk_mib: dict[Machine, int] = {}

    def resolve(self, reference: str) -> Template:
        """`reference` is a name or an id, with an optional `:tag`."""
        if reference.strip().lower().removesuffix(f":{_DEFAULT_TAG}") != BASE.name:
            raise NotFoundError(f"Template {reference!r} was not found. This server has: {BASE.name}")
        return BASE

    async def prepare(self, template: Template) -> int:
        """Have the worker ready to start this template. Returns the size of its disk in MiB."""
        if template.machine not in self._disk_mib:
            self._disk_mib[template.machine] = await self._worker.prepare(template.machine)
        return self._disk_mib[template.machine]
