"""The gateway's grants follow VMs, policies and credentials, and its audit records reach the database."""

import asyncio
from dataclasses import replace

import pytest

from hullbox.domain.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, UnavailableError
from hullbox.domain.network.credential import Binding, CredentialTerms, Scope
from hullbox.domain.network.egress import AuditQuery, Grant, NetworkPolicy
from hullbox.engine.credentials.service import CredentialRequest
from hullbox.engine.teams import Caller
from tests.harness.in_memory.installation import OTHER_TEAM, RETRY_SECONDS, TEAM

ADMIN = Caller(TEAM, is_admin=True)
MEMBER = Caller(TEAM, is_admin=False)
CLOSED = NetworkPolicy(internet=False)
FOR_THE_API = CredentialTerms(Binding(("api.example.test",)))
RULES = {"api.example.test": {"X-Key": "${credentials.token}"}}


async def set_network(installation, sandbox, policy):
    return await installation.engine.sandboxes.set_network(sandbox.team_id, sandbox.id, lambda _: policy)


async def add_credential(installation, value, scope=Scope.TEAM, sandbox=None, terms=FOR_THE_API, caller=ADMIN):
    request = CredentialRequest("token", value, scope, sandbox.id if sandbox else None, terms)
    return await installation.engine.credentials.create(caller, request)


def injected(installation, *sandboxes):
    """Return the header values that the gateway would add to each sandbox's requests."""
    grants = [installation.gateway.grant_of(sandbox.id) for sandbox in sandboxes]
    return [", ".join(injection.value for injection in grant.credentials) for grant in grants]


async def test_each_vm_of_a_sandbox_has_its_grant_when_the_change_returns(installation, gateway):
    sandbox = await installation.create(network=CLOSED)
    grant = Grant(TEAM, CLOSED)
    assert gateway.grant_of(sandbox.id) == grant
    for stop in (installation.pause, installation.suspend):
        await stop(sandbox)
        await installation.wake(sandbox)
        assert gateway.grant_of(sandbox.id) == grant

    (fork,) = await installation.fork(sandbox)
    assert gateway.grant_of(fork.id) == grant
    await installation.suspend(fork)
    await installation.kill(sandbox)
    assert gateway.attachments == {}


async def test_a_new_policy_is_in_force_when_it_is_acknowledged_and_is_audited(installation, gateway):
    sandbox = await installation.create()
    changed = await set_network(installation, sandbox, CLOSED)
    assert gateway.grant_of(sandbox.id).policy == changed.network == replace(CLOSED, version=2)

    await installation.suspend(sandbox)
    await set_network(installation, sandbox, replace(CLOSED, allow=("example.test",)))
    await installation.wake(sandbox)
    assert gateway.grant_of(sandbox.id).policy == replace(CLOSED, allow=("example.test",), version=3)

    records = await installation.engine.audit.find(TEAM, AuditQuery(10, sandbox_id=sandbox.id, kind="policy"))
    assert [(record.details["policy_version"], record.details["allow"]) for _, record in records] == [
        (2, ""),
        (3, "example.test"),
    ]


async def test_an_older_grant_never_overtakes_a_newer_one(installation, clock, gateway):
    sandbox = await installation.create()
    fault = gateway.hang("Attach")
    adding = asyncio.create_task(add_credential(installation, "secret"))
    await fault.reached.wait()
    closing = asyncio.create_task(set_network(installation, sandbox, CLOSED))
    await clock.settle()
    assert not closing.done()

    fault.release()
    await asyncio.gather(adding, closing)
    assert not gateway.grant_of(sandbox.id).policy.internet
    assert injected(installation, sandbox) == ["Bearer secret"]


async def test_a_restarted_gateway_gets_every_grant_again(installation, clock, gateway):
    await add_credential(installation, "secret")
    running = await installation.create(network=CLOSED)
    paused = await installation.pause(await installation.create())
    await installation.suspend(await installation.create())
    grants = {sandbox.id: gateway.grant_of(sandbox.id) for sandbox in (running, paused)}

    gateway.kill()
    await clock.advance(1)
    assert installation.engine.why_unready == "The server's gateway is down"
    gateway.start()
    await clock.advance(1)
    assert installation.engine.why_unready is None
    assert {name: gateway.grant_of(name) for name in gateway.attachments} == grants


async def test_changes_outlast_a_gateway_that_is_down_and_come_into_force_later(installation, clock, gateway):
    earlier = await installation.create()
    gateway.kill()
    with pytest.raises(UnavailableError, match="The change is saved"):
        await set_network(installation, earlier, CLOSED)
    later = await installation.create(from_pool=False)

    gateway.start()
    await clock.advance(RETRY_SECONDS)
    assert [gateway.grant_of(sandbox.id).policy.internet for sandbox in (earlier, later)] == [False, True]


async def test_a_grant_that_was_not_delivered_is_sent_again(installation, clock, gateway):
    gateway.fail("Attach", UnavailableError("The worker is not answering"), times=2)
    sandbox = await installation.create()
    await clock.advance(RETRY_SECONDS)
    credential = await add_credential(installation, "secret")

    gateway.fail("Attach", UnavailableError("The worker is not answering"), times=2)
    with pytest.raises(UnavailableError, match="The change is saved"):
        await installation.engine.credentials.revoke(ADMIN, credential.id)
    await clock.advance(RETRY_SECONDS)
    assert injected(installation, sandbox) == [""]


async def test_the_narrowest_scopes_value_wins_and_each_change_is_in_force_at_once(installation):
    sandboxes = [
        await installation.create(),
        await installation.create(),
        await installation.create(team_id=OTHER_TEAM),
    ]
    credentials = installation.engine.credentials

    await add_credential(installation, "everyone's", Scope.INSTALLATION)
    assert injected(installation, *sandboxes) == ["Bearer everyone's"] * 3
    await add_credential(installation, "the team's")
    own = await add_credential(installation, "its own", Scope.SANDBOX, sandboxes[0])
    assert injected(installation, *sandboxes) == ["Bearer its own", "Bearer the team's", "Bearer everyone's"]

    assert (await credentials.update(MEMBER, "token", "rotated", lambda credential: credential)).version == 2
    await credentials.revoke(MEMBER, own.id)
    assert injected(installation, *sandboxes) == ["Bearer rotated", "Bearer rotated", "Bearer everyone's"]

    records = await installation.engine.audit.find(TEAM, AuditQuery(10, kind="credential"))
    assert [record.action for _, record in records] == ["create", "create", "rotate", "revoke"]
    assert "rotated" not in repr(installation.query("SELECT * FROM credentials")) + repr(records)


async def test_a_credential_cannot_reach_beyond_its_scope(installation):
    theirs = await installation.create(team_id=OTHER_TEAM)
    credentials = installation.engine.credentials
    with pytest.raises(ForbiddenError):
        await add_credential(installation, "secret", Scope.INSTALLATION, caller=MEMBER)
    with pytest.raises(InvalidError, match="need hosts"):
        await add_credential(installation, "secret", Scope.INSTALLATION, terms=CredentialTerms())
    with pytest.raises(NotFoundError):
        await add_credential(installation, "secret", Scope.SANDBOX, theirs)

    shared = await add_credential(installation, "secret", Scope.INSTALLATION)
    with pytest.raises(ForbiddenError):
        await credentials.revoke(MEMBER, shared.id)
    with pytest.raises(InvalidError, match="can only narrow"):
        await add_credential(installation, None, terms=CredentialTerms(Binding(("elsewhere.test",))))

    ours = await add_credential(installation, "ours")
    with pytest.raises(ConflictError, match="already"):
        await add_credential(installation, "again")
    with pytest.raises(NotFoundError):
        await credentials.revoke(Caller(OTHER_TEAM, is_admin=False), ours.id)


async def test_a_fork_keeps_its_sources_credential_until_the_last_user_has_ended(installation, clock):
    source = await installation.create()
    credential = await add_credential(installation, "secret", Scope.SANDBOX, source)
    (fork,) = await installation.fork(source)
    await installation.snapshot(source, "work")
    from_snapshot = await installation.create("work")
    await installation.kill(source)
    await clock.jump(3600)
    await installation.engine.credentials.update(ADMIN, credential.id, "rotated", lambda credential: credential)
    assert injected(installation, fork, from_snapshot) == ["Bearer rotated", ""]

    await installation.kill(fork)
    await clock.jump(3600)
    assert await installation.engine.credentials.visible_to(TEAM) == []


async def test_a_header_rule_needs_its_credential_and_stops_when_that_is_revoked(installation, gateway):
    with pytest.raises(InvalidError, match="does not exist"):
        await installation.create(network=NetworkPolicy(headers=RULES))
    sandbox = await installation.create()
    with pytest.raises(InvalidError, match="does not exist"):
        await set_network(installation, sandbox, NetworkPolicy(headers=RULES))

    await add_credential(installation, "secret", terms=CredentialTerms())
    await set_network(installation, sandbox, NetworkPolicy(headers=RULES))
    (injection,) = gateway.grant_of(sandbox.id).rules["api.example.test"]
    assert (injection.header, injection.value) == ("X-Key", "secret")

    await installation.engine.credentials.revoke(ADMIN, "token")
    (injection,) = gateway.grant_of(sandbox.id).rules["api.example.test"]
    assert (injection.value, injection.missing) == ("", "token")


async def test_a_crash_during_a_rotation_of_the_key_loses_no_value(installation, gateway):
    sandbox = await installation.create()
    await add_credential(installation, "secret")
    for step in (1, 2):
        with installation.crashing_before_step(step):
            await asyncio.gather(installation.engine.credentials.rotate_key(), return_exceptions=True)
        await installation.crash_engine()
        gateway.restart()
        await installation.start_engine()
        assert injected(installation, sandbox) == ["Bearer secret"]


async def test_audit_records_are_stored_once_even_if_their_confirmation_is_lost(installation, clock, gateway):
    sandbox = await installation.create()
    hosts = [f"{number}.example.test" for number in range(25)]
    with installation.crashing_before_step(2):
        for host in hosts:
            gateway.record(sandbox, "connection", "allow", host)
        await clock.settle()
    await installation.crash_engine()
    await installation.start_engine()
    assert gateway.unconfirmed_records == {}

    assert [record.host for _, record in await installation.engine.audit.find(TEAM, AuditQuery(100))] == hosts
    assert await installation.engine.audit.find(OTHER_TEAM, AuditQuery(100)) == []
    await clock.jump(30 * 86400 + 1)
    assert await installation.engine.audit.find(TEAM, AuditQuery(100)) == []


async def test_an_allowlist_is_suggested_from_the_traffic_and_a_hung_gateway_only_delays_it(installation, gateway):
    sandbox = await installation.create(network=CLOSED)
    gateway.record(sandbox, "dns", "deny", "looked-up.test", needs="looked-up.test")
    gateway.record(sandbox, "dns", "deny", "dialled.test", needs="dialled.test")
    gateway.record(sandbox, "connection", "deny", "dialled.test", needs="dialled.test:8443")
    expected = ["dialled.test:8443", "looked-up.test"]
    assert await installation.engine.audit.suggest(TEAM, sandbox.id) == expected
    gateway.hang("Collect", times=100)
    assert await installation.engine.audit.suggest(TEAM, sandbox.id) == expected
