"""Serves named services, through which an admin opens one port of the host, or of a private address, to some teams."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path
from pydantic import Field

from hullbox.api.base_models import Reply, RequestBody, Time
from hullbox.api.dependencies import CallerDep, EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.network.host_service import HostService, ServiceProtocol, ServiceTarget, parse_target
from hullbox.engine.teams import Caller

router = APIRouter(tags=["Services"], route_class=ApiRoute)

Protocol = Literal["http", "https", "tcp"]
Port = Annotated[int, Field(ge=1, le=65535)]
TeamNameOrId = Annotated[str, Path(alias="team")]


class NewService(RequestBody):
    """Describes a service to define."""

    name: str
    address: str
    """This is an IPv4 address. A loopback address means the host on which the sandbox runs."""
    port: Port
    protocol: Protocol = "http"
    """This is what the service speaks. With `tcp`, the bytes pass untouched and get no credential."""
    teams: Annotated[list[str], Field(default_factory=list, max_length=1000)]
    """The service is granted to the teams with these names or ids."""


class ServiceChanges(RequestBody):
    """Holds the settings of a service that can be changed. One that is null or left out keeps its value."""

    address: str | None = None
    port: Port | None = None
    protocol: Protocol | None = None

    def apply_to(self, current: ServiceTarget) -> ServiceTarget:
        address = str(current.address) if self.address is None else self.address
        protocol = ServiceProtocol(self.protocol or current.protocol)
        return parse_target(current.name, address, self.port or current.port, protocol)


class Service(Reply):
    """Describes a service."""

    name: str
    host: str
    """Sandboxes, their allowlists and credentials know the service by this host name."""
    address: str | None
    """This is null unless the caller is an admin."""
    port: int
    protocol: Protocol
    teams: list[str]
    """These are the names of the teams that it is granted to. Only an admin sees other teams than their own."""
    created_at: Time

    @classmethod
    def from_domain(cls, service: HostService, caller: Caller) -> "Service":
        target = service.target
        teams = service.team_names_by_id
        return cls(
            name=target.name,
            host=target.host,
            address=str(target.address) if caller.is_admin else None,
            port=target.port,
            protocol=target.protocol.value,
            teams=list(teams.values()) if caller.is_admin else [teams[caller.team_id]],
            created_at=service.created_at,
        )


class Services(Reply):
    """Lists services."""

    services: list[Service]


@router.post("/v1/services", status_code=201)
async def create_service(body: NewService, engine: EngineDep, caller: CallerDep) -> Service:
    """Define a service."""
    target = parse_target(body.name, body.address, body.port, ServiceProtocol(body.protocol))
    teams = [await engine.teams.get(name_or_id) for name_or_id in dict.fromkeys(body.teams)]
    return Service.from_domain(await engine.host_services.create(target, teams), caller)


@router.get("/v1/services")
async def list_services(engine: EngineDep, caller: CallerDep) -> Services:
    """List the services that are granted to the caller's team. An admin sees all services."""
    services = await engine.host_services.visible_to(caller)
    return Services(services=[Service.from_domain(service, caller) for service in services])


@router.get("/v1/services/{name}")
async def get_service(name: str, engine: EngineDep, caller: CallerDep) -> Service:
    """Show a service."""
    return Service.from_domain(await engine.host_services.get(caller, name), caller)


@router.patch("/v1/services/{name}")
async def change_service(name: str, body: ServiceChanges, engine: EngineDep, caller: CallerDep) -> Service:
    """Change where a service leads. Its open connections are closed when this answers."""
    return Service.from_domain(await engine.host_services.change(name, body.apply_to), caller)


@router.delete("/v1/services/{name}", status_code=204)
async def delete_service(name: str, engine: EngineDep) -> None:
    """Delete a service with its grants. Its open connections are closed when this answers."""
    await engine.host_services.delete(name)


@router.put("/v1/services/{name}/teams/{team}")
async def grant_service(name: str, name_or_id: TeamNameOrId, engine: EngineDep, caller: CallerDep) -> Service:
    """Grant a service to a team, whose sandboxes reach it if their allowlists name it."""
    team = await engine.teams.get(name_or_id)
    return Service.from_domain(await engine.host_services.set_granted(name, team, is_granted=True), caller)


@router.delete("/v1/services/{name}/teams/{team}")
async def revoke_service(name: str, name_or_id: TeamNameOrId, engine: EngineDep, caller: CallerDep) -> Service:
    """Take a service away from a team. That team's connections to it are closed when this answers."""
    team = await engine.teams.get(name_or_id)
    return Service.from_domain(await engine.host_services.set_granted(name, team, is_granted=False), caller)
