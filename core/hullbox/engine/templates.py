"""The templates that sandboxes start from: the built-in one, and teams' snapshots."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from hullbox.domain.errors import InvalidError, NotFoundError
from hullbox.domain.machine import BASE_DISK, Machine, Size
from hullbox.domain.snapshot import DEFAULT_TAG, Reference, SnapshotQuery
from hullbox.rpc.client import WorkerClient
from hullbox.store.snapshots import SnapshotStore


@dataclass(frozen=True)
class Template:
    id: str
    name: str
    """Empty if it has none."""
    machine: Machine
    user: str
    workdir: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    snapshot_id: str | None = None
    disk_mib: int | None = None
    """Only the worker knows it for a built-in template."""
    source_id: str = ""


BASE = Template("base", "base", Machine(BASE_DISK, Size(vcpus=2, memory_mib=512)), user="user", workdir="")


class Templates:
    def __init__(self, worker: WorkerClient, snapshots: SnapshotStore) -> None:
        self._worker = worker
        self._snapshots = snapshots
        self._disk_mib: dict[Machine, int] = {}

    async def resolve(self, team_id: str, text: str) -> Template:
        """`text` is a name or an id, with an optional `team/` and `:tag`."""
        with suppress(InvalidError):
            given = Reference.parse(text)
            reference = Reference(given.team, given.name, given.tag or DEFAULT_TAG)
            if reference == Reference(None, BASE.name, DEFAULT_TAG):
                return BASE
            for found in await self._snapshots.find(team_id, SnapshotQuery(1, reference=reference)):
                name, size = found.name or "", found.disk_mib
                return Template(
                    found.template_id,
                    name,
                    found.machine,
                    found.user,
                    found.workdir,
                    found.env,
                    found.id,
                    size,
                    found.source_id,
                )
        raise NotFoundError(f"Template {text!r} was not found. This server has {BASE.name} and your team's snapshots.")

    async def prepare(self, template: Template) -> int:
        """Have the worker ready to start this template. Returns the size of its disk in MiB."""
        if template.disk_mib is not None:
            return template.disk_mib
        if template.machine not in self._disk_mib:
            self._disk_mib[template.machine] = await self._worker.prepare(template.machine)
        return self._disk_mib[template.machine]
