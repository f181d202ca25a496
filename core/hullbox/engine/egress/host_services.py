"""Defines named services, and grants them to teams."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from hullbox.domain.errors import ConflictError, InvalidError, NotFoundError
from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.network.host_service import HostService, ServiceTarget, virtual_address
from hullbox.domain.team import Team
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.egress.audit import change_record
from hullbox.engine.egress.service import EgressService
from hullbox.engine.teams import Caller
from hullbox.store.network.services import HostServiceStore

MAX_SERVICES = 200


class HostServiceRegistry:
    """Creates, changes, grants and deletes services. When a change returns, it is in force, on open connections too."""

    def __init__(self, dependencies: EngineDependencies, store: HostServiceStore, egress: EgressService) -> None:
        self._workers = dependencies.workers
        self._tasks = dependencies.tasks
        self._lock = partial(dependencies.coordinator.lock, "services")
        self._store = store
        self._egress = egress

    async def visible_to(self, caller: Caller, name: str | None = None) -> list[HostService]:
        """List all services for an admin, and for anyone else those that are granted to their team."""
        services = await self._store.find(name)
        return [service for service in services if caller.is_admin or caller.team_id in service.team_names_by_id]

    async def get(self, caller: Caller, name: str) -> HostService:
        return _only(await self.visible_to(caller, name), name)

    async def create(self, target: ServiceTarget, teams: Sequence[Team]) -> HostService:
        await self._require_allowed(target)
        names_by_id = {team.id: team.name for team in teams}

        async def create() -> HostService:
            async with self._lock():
                _require_room_for(target, [other.target for other in await self._store.find()])
                records = [_definition_record("create", target), *_grant_records("grant", target, names_by_id)]
                await self._store.put(HostService(target, names_by_id, datetime.now(UTC)), records)
                service = await self._stored(target.name)
            await self._enforce(names_by_id)
            return service

        return await self._tasks.finish(create())

    async def change(self, name: str, amend: Callable[[ServiceTarget], ServiceTarget]) -> HostService:
        """Make the service lead where `amend` says. Its open connections are closed if that is somewhere else."""

        async def change() -> HostService:
            async with self._lock():
                current = await self._stored(name)
                service = replace(current, target=amend(current.target))
                if service != current:
                    await self._require_allowed(service.target)
                    await self._store.put(service, [_definition_record("update", service.target)])
            await self._enforce(service.team_names_by_id)
            return service

        return await self._tasks.finish(change())

    async def set_granted(self, name: str, team: Team, *, is_granted: bool) -> HostService:
        """Grant the service to the team, or revoke that. Repeating either only puts it into force again."""

        async def set_granted() -> HostService:
            async with self._lock():
                service = await self._stored(name)
                if is_granted != (team.id in service.team_names_by_id):
                    teams = {**service.team_names_by_id, team.id: team.name}
                    if not is_granted:
                        del teams[team.id]
                    records = _grant_records("grant" if is_granted else "revoke", service.target, [team.id])
                    await self._store.put(replace(service, team_names_by_id=teams), records)
                    service = await self._stored(name)
            await self._enforce([team.id])
            return service

        return await self._tasks.finish(set_granted())

    async def delete(self, name: str) -> None:
        async def delete() -> None:
            async with self._lock():
                service = await self._stored(name)
                revocations = _grant_records("revoke", service.target, service.team_names_by_id)
                await self._store.remove(name, [*revocations, _definition_record("delete", service.target)])
            await self._enforce(service.team_names_by_id)

        await self._tasks.finish(delete())

    async def _stored(self, name: str) -> HostService:
        return _only(await self._store.find(name), name)

    async def _require_allowed(self, target: ServiceTarget) -> None:
        """A gateway decides, since it has the rules that will apply to each connection, and its host's addresses."""
        if self._egress.is_replica_port(target.port):
            refusal = "it is one of Hullbox's own ports"
        else:
            refusal = await (await self._workers.any()).gateway.check_service(target)
        if refusal:
            raise InvalidError(f"{target.address}:{target.port} cannot be a service, because {refusal}")

    async def _enforce(self, team_ids: Collection[str]) -> None:
        """Several teams are served in one pass, so that a worker that is down for one holds up no other."""
        if team_ids:
            await self._egress.enforce(next(iter(team_ids)) if len(team_ids) == 1 else None)


def _only(services: list[HostService], name: str) -> HostService:
    if not services:
        raise NotFoundError(f"Service {name[:100]!r} was not found")
    return services[0]


def _require_room_for(target: ServiceTarget, others: Sequence[ServiceTarget]) -> None:
    for other in others:
        if other.name == target.name:
            raise ConflictError(f"A service named {target.name} exists already")
        if virtual_address(other.host) == virtual_address(target.host):
            raise ConflictError(f"Sandboxes would get one address for it and for {other.name}. Choose another name.")
    if len(others) >= MAX_SERVICES:
        raise InvalidError(f"There may be {MAX_SERVICES} services. Delete one first.")


def _definition_record(action: str, target: ServiceTarget) -> AuditRecord:
    """This record belongs to no team, so only admins see the service's real address."""
    address = str(target.address)
    protocol = target.protocol.value
    return change_record(
        None, None, "service", action, service=target.name, address=address, port=target.port, protocol=protocol
    )


def _grant_records(action: str, target: ServiceTarget, team_ids: Collection[str]) -> list[AuditRecord]:
    return [change_record(team_id, None, "service", action, service=target.name) for team_id in team_ids]
