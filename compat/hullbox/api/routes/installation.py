"""Serves what belongs to the whole installation: the server's version, its workers and its disk."""

from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from hullbox.api.base_models import Reply, RequestBody, Time
from hullbox.api.dependencies import DomainDep, EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.storage import Kind, WorkerStatus
from hullbox.engine.disk_usage import CACHES

router = APIRouter(tags=["Installation"], route_class=ApiRoute)


class Server(Reply):
    """Describes the server."""

    version: str
    vmm: str
    domain: str


@router.get("/v1/server")
async def get_server(engine: EngineDep, domain: DomainDep) -> Server:
    """Show the server's version, VMM and domain."""
    return Server(version=version("hullbox"), vmm=await engine.vmm(), domain=domain)


class Workers(Reply):
    """Lists the machines that run VMs."""

    workers: list[WorkerStatus]


@router.get("/v1/workers")
async def list_workers(engine: EngineDep) -> Workers:
    """List the machines that run VMs."""
    return Workers(workers=await engine.workers())


class Hold(RequestBody):
    """Says how long no VM may start after a drain has succeeded."""

    hold_seconds: Annotated[int, Field(ge=0, le=3600)] = 0


class Drained(Reply):
    """Reports which sandboxes a drain has suspended, and which it could not."""

    suspended: list[str]
    failed: dict[str, str]
    """This gives the reason for each failure, by sandbox id."""


@router.post("/v1/drain")
async def drain(body: Hold, engine: EngineDep) -> Drained:
    """Suspend every team's sandboxes. No VM starts meanwhile, nor for `hold_seconds` after a success."""
    result = await engine.drain(body.hold_seconds)
    return Drained(suspended=result.suspended, failed=result.failed)


class Share(Reply):
    """Says how much disk space one kind of item takes."""

    kind: Kind
    count: int
    size_bytes: int
    """The size leaves out blocks that are shared with anything else."""


class Storage(Reply):
    """Lists the use of disk space, by kind of item."""

    kinds: list[Share]


@router.get("/v1/storage")
async def get_storage(engine: EngineDep) -> Storage:
    """Show what takes up disk space, in all teams."""
    items = await engine.disk_usage.items()
    shares = []
    for kind in Kind:
        sizes = [item.size_bytes for item in items if item.kind == kind]
        shares.append(Share(kind=kind, count=len(sizes), size_bytes=sum(sizes)))
    return Storage(kinds=shares)


class Pruning(RequestBody):
    """Selects the items to delete, by their kind and by how long they have gone unused."""

    kinds: tuple[Kind, ...] = CACHES
    unused_seconds: Annotated[int, Field(ge=0, le=100 * 365 * 86400)] = 86400
    dry_run: bool = False


class PrunedItem(Reply):
    """Describes an item that was deleted, or that would be after a dry run."""

    kind: Kind
    name: str
    size_bytes: int
    used_at: Time


class Pruned(Reply):
    """Lists the items that were deleted, or that would be after a dry run."""

    items: list[PrunedItem]


@router.post("/v1/storage/prune")
async def prune(body: Pruning, engine: EngineDep) -> Pruned:
    """Delete what has gone unused, in all teams. Snapshots and imported images go only if `kinds` names them."""
    items = await engine.disk_usage.prune(body.kinds, body.unused_seconds, dry_run=body.dry_run)
    return Pruned(items=[PrunedItem(**vars(item)) for item in items])
