"""Serves the pools of warm VMs: listing them, and setting a pool's minimum size."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from hullbox.api.base_models import Reply, RequestBody
from hullbox.api.dependencies import CallerDep, EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.sandboxes.sizes import SizeRequest
from hullbox.engine.pools import service

router = APIRouter(tags=["Installation"], route_class=ApiRoute)


class Pool(Reply):
    """Describes a template's pool of warm VMs."""

    template_id: str
    template_name: str | None
    tag: str | None
    vcpus: int
    memory_mib: int
    ready: int
    target: int
    min_size: int

    @classmethod
    def from_engine(cls, pool: service.Pool) -> "Pool":
        source = pool.source
        return cls(
            template_id=source.template_id,
            template_name=source.name or None,
            tag=source.tagged.tag if source.tagged else None,
            vcpus=source.machine.size.vcpus,
            memory_mib=source.machine.size.memory_mib,
            ready=pool.ready,
            target=pool.sizer.target,
            min_size=pool.sizer.min_size,
        )


class Pools(Reply):
    """Lists pools of warm VMs."""

    pools: list[Pool]


@router.get("/v1/pools")
async def list_pools(engine: EngineDep, caller: CallerDep) -> Pools:
    """List the pools of the built-in templates and of the team's."""
    pools = []
    for pool in await engine.pools.all():
        tagged_build = pool.source.tagged  # A built-in template has none.
        if tagged_build is None or tagged_build.template.team_id == caller.team_id:
            pools.append(Pool.from_engine(pool))
    return Pools(pools=pools)


class PoolSize(RequestBody):
    """Sets the least number of warm VMs that a pool keeps."""

    min_size: Annotated[int | None, Field(ge=0, le=10_000)]
    """Null restores the default."""
    vcpus: int | None = None
    """This and `memory_mib` choose the pool of one size. Null means the template's own."""
    memory_mib: int | None = None


@router.put("/v1/pools/{template}")
async def resize_pool(template: str, body: PoolSize, engine: EngineDep, caller: CallerDep) -> Pool:
    """Set how many warm VMs a template keeps at least."""
    source = await engine.templates.resolve(caller.team_id, template)
    size = SizeRequest(body.vcpus, body.memory_mib).applied_to(source.machine.size)
    source.size_range.check(source.machine.size, size)
    return Pool.from_engine(await engine.pools.resize(source.at_size(size), body.min_size))
