"""Stores named services, and the teams that they are granted to."""

from collections import defaultdict
from collections.abc import Sequence
from ipaddress import IPv4Address

from sqlalchemy import delete, true
from sqlmodel import col, select

from hullbox.domain.errors import NotFoundError
from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.network.host_service import HostService, ServiceProtocol, ServiceTarget
from hullbox.store.database import Database
from hullbox.store.mapping.audit import audit_record_to_row
from hullbox.store.tables import ServiceGrantRow, ServiceRow, TeamRow


class HostServiceStore:
    """Reads and writes services. Lists are sorted by name, and every change commits with its audit records."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, name: str | None = None) -> list[HostService]:
        """List all services with their teams, or only the one of that name."""
        is_wanted = true() if name is None else col(ServiceRow.name) == name
        grants = select(ServiceRow.name, TeamRow.id, TeamRow.name).select_from(ServiceGrantRow)
        grants = grants.join(ServiceRow).join(TeamRow).where(is_wanted).order_by(col(TeamRow.name))
        teams: defaultdict[str, dict[str, str]] = defaultdict(dict)
        async with self._database.reading() as session:
            for service_name, team_id, team_name in await session.exec(grants):
                teams[service_name][team_id] = team_name
            rows = await session.exec(select(ServiceRow).where(is_wanted).order_by(col(ServiceRow.name)))
            return [HostService(_target_from(row), teams[row.name], row.created_at) for row in rows]

    async def granted_to(self, team_id: str) -> list[ServiceTarget]:
        statement = select(ServiceRow).join(ServiceGrantRow).where(ServiceGrantRow.team_id == team_id)
        async with self._database.reading() as session:
            return [_target_from(row) for row in await session.exec(statement.order_by(col(ServiceRow.name)))]

    async def put(self, service: HostService, records: Sequence[AuditRecord]) -> None:
        """Add a service, or replace the one of its name. Its grants become those that it lists."""
        target = service.target
        row = ServiceRow(
            name=target.name,
            address=str(target.address),
            port=target.port,
            protocol=target.protocol.value,
            created_at=service.created_at,
        )
        async with self._database.writing() as session:
            await session.merge(row)
            await session.flush()
            grants = await session.exec(select(ServiceGrantRow).where(ServiceGrantRow.service_name == target.name))
            stored = {grant.team_id: grant for grant in grants}
            for team_id in stored.keys() - service.team_names_by_id.keys():
                await session.delete(stored[team_id])
            for team_id in sorted(service.team_names_by_id.keys() - stored.keys()):
                if await session.get(TeamRow, team_id, with_for_update=True) is None:
                    raise NotFoundError(f"The team {service.team_names_by_id[team_id]} has just been deleted")
                session.add(ServiceGrantRow(team_id=team_id, service_name=target.name))
            session.add_all(map(audit_record_to_row, records))

    async def remove(self, name: str, records: Sequence[AuditRecord]) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(ServiceRow).where(col(ServiceRow.name) == name))
            session.add_all(map(audit_record_to_row, records))


def _target_from(row: ServiceRow) -> ServiceTarget:
    return ServiceTarget(row.name, IPv4Address(row.address), row.port, ServiceProtocol(row.protocol))
