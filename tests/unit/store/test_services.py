"""Tests the store of named services on both SQLite and PostgreSQL."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from hullbox.domain.errors import NotFoundError
from hullbox.domain.network.host_service import HostService, ServiceProtocol, ServiceTarget
from hullbox.domain.team import Team
from hullbox.store.network.services import HostServiceStore
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW

TARGET = ServiceTarget("db", IPv4Address("127.0.0.1"), 5432, ServiceProtocol.TCP)


def test_a_grant_is_deleted_with_its_service_or_its_team(on_database):
    async def scenario(database, other_database, *_):
        store, other_store = HostServiceStore(database), HostServiceStore(other_database)
        await TeamStore(database).add(Team("u", "unit", {}, NOW))
        service = HostService(TARGET, {"t": "team", "u": "unit"}, NOW)
        await store.put(service, [])
        assert await other_store.find() == await other_store.find("db") == [service]

        await TeamStore(database).remove("u")
        with pytest.raises(NotFoundError, match="unit has just been deleted"):
            await store.put(replace(service, target=replace(TARGET, port=1)), [])
        assert (await other_store.granted_to("t"), await other_store.granted_to("u")) == ([TARGET], [])

        await store.remove("db", [])
        await store.put(replace(service, team_names_by_id={}), [])
        assert await other_store.granted_to("t") == []

    on_database(scenario)
