"""Both databases keep a key's role and limits, and narrow their lists to its scope."""

from dataclasses import replace

from hullbox.domain.access.rights import KeyLimits, Role
from hullbox.domain.events.lifecycle import EventQuery
from hullbox.domain.network.egress import AuditQuery
from hullbox.domain.sandboxes.sandbox import Event, SandboxQuery
from hullbox.domain.team import ApiKey
from hullbox.engine.egress.audit import change_record
from hullbox.store.events.history import LifecycleEventStore
from hullbox.store.network.audit import AuditStore
from hullbox.store.sandbox_listing import SandboxListing
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW, a_sandbox


def test_a_changed_key_is_found_by_its_hash_and_its_scope_narrows_every_list(on_database):
    async def scenario(database, *_):
        teams, sandboxes, audit = TeamStore(database), SandboxStore(database), AuditStore(database)
        key = ApiKey("key_1", "t", "team", "ci", "0000", Role.ADMIN, NOW)
        await teams.add_key(key, "hash")
        changes = {"role": Role.VIEWER, "limits": KeyLimits(("base",), own_sandboxes=True)}
        await teams.change_key(key.id, **changes)
        key = replace(key, **changes)
        assert await teams.key_with_hash("hash") == key

        own = a_sandbox(template_id="base", key_id=key.id)
        for sandbox in (own, a_sandbox(template_id="base"), a_sandbox(template_id="app", key_id=key.id)):
            await sandboxes.add(sandbox, Event(NOW, "info", "Created"))
            await audit.add([change_record("t", sandbox.id, "policy", "update")])
        await audit.add([change_record("t", None, "credential", "create")])
        assert [
            sandbox.id for sandbox in await SandboxListing(database).find("t", SandboxQuery(9, scope=key.scope))
        ] == [own.id]
        for found in (
            await sandboxes.team_events("t", 0, 9, key.scope),
            await LifecycleEventStore(database).find("t", EventQuery(9, scope=key.scope)),
            [record for _, record in await audit.find("t", AuditQuery(9, scope=key.scope))],
        ):
            assert [each.sandbox_id for each in found] == [own.id]

    on_database(scenario)
