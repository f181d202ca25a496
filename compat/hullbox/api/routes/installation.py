"""The server, its pools, its workers and its disk."""

from importlib.metadata import version
from typing import Annotated

from pydantic import Field

from hullbox.api.operations import Access, Body, Call, Operations, Reply, Time
from hullbox.domain.storage import Kind, WorkerStatus
from hullbox.engine.disk_usage import CACHES
from hullbox.engine.pools import service

api = Operations("Installation")


class Server(Reply):
    version: str
    vmm: str
    domain: str


@api("GET /v1/server")
async def get_server(call: Call) -> Server:
    """Show the server's version, VMM and domain."""
    return Server(version=version("hullbox"), vmm=await call.engine.vmm(), domain=call.domain)


class Pool(Reply):
    template_id: str
    template_name: str | None
    tag: str | None
    vcpus: int
    memory_mib: int
    ready: int
    target: int
    min_size: int

    @classmethod
    def of(cls, pool: service.Pool) -> "Pool":
        origin = pool.origin
        return cls(
            template_id=origin.template_id,
            template_name=origin.name or None,
            tag=origin.tagged.tag if origin.tagged else None,
            **vars(origin.machine.size),
            ready=pool.ready,
            target=pool.demand.target,
            min_size=pool.demand.floor,
        )


class Pools(Reply):
    pools: list[Pool]


@api("GET /v1/pools")
async def list_pools(call: Call) -> Pools:
    """List the pools of the built-in templates and of the team's."""
    found = await call.engine.pools.all()
    return Pools(
        pools=[Pool.of(p) for p in found if not p.origin.tagged or p.origin.tagged.template.team_id == call.team_id]
    )


class PoolSize(Body):
    min_size: Annotated[int | None, Field(ge=0, le=10_000)]
    """Null is the default."""


@api("PUT /v1/pools/{template}", access=Access.ADMIN)
async def resize_pool(call: Call, body: PoolSize) -> Pool:
    """Set how many spare VMs a template keeps at least."""
    origin = await call.engine.templates.resolve(call.team_id, call.path("template"))
    return Pool.of(await call.engine.pools.resize(origin, body.min_size))


class Workers(Reply):
    workers: list[WorkerStatus]


@api("GET /v1/workers", access=Access.ADMIN)
async def list_workers(call: Call) -> Workers:
    """List the machines that run VMs."""
    return Workers(workers=await call.engine.workers())


class Hold(Body):
    hold_seconds: Annotated[int, Field(ge=0, le=3600)] = 0


class Drained(Reply):
    suspended: list[str]
    failed: dict[str, str]
    """Why, by sandbox id."""


@api("POST /v1/drain", access=Access.ADMIN)
async def drain(call: Call, body: Hold) -> Drained:
    """Suspend every team's sandboxes. No VM starts meanwhile, nor for `hold_seconds` after a success."""
    return Drained(**vars(await call.engine.drain(body.hold_seconds)))


class Share(Reply):
    kind: Kind
    count: int
    size_bytes: int
    """Without the blocks that are shared with anything else."""


class Storage(Reply):
    kinds: list[Share]


@api("GET /v1/storage", access=Access.ADMIN)
async def get_storage(call: Call) -> Storage:
    """Show what takes up disk space, in all teams."""
    items = await call.engine.disk_usage.items()
    sizes = {kind: [item.size_bytes for item in items if item.kind == kind] for kind in Kind}
    return Storage(kinds=[Share(kind=kind, count=len(own), size_bytes=sum(own)) for kind, own in sizes.items()])


class Pruning(Body):
    kinds: tuple[Kind, ...] = CACHES
    unused_seconds: Annotated[int, Field(ge=0, le=100 * 365 * 86400)] = 86400
    dry_run: bool = False


class PrunedItem(Reply):
    kind: Kind
    name: str
    size_bytes: int
    used_at: Time


class Pruned(Reply):
    items: list[PrunedItem]


@api("POST /v1/storage/prune", access=Access.ADMIN)
async def prune(call: Call, body: Pruning) -> Pruned:
    """Delete what has gone unused, in all teams. Snapshots and imported images go only if `kinds` names them."""
    items = await call.engine.disk_usage.prune(body.kinds, body.unused_seconds, dry_run=body.dry_run)
    return Pruned(items=[PrunedItem(**vars(item)) for item in items])
