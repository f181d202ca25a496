"""An admin defines named services and grants them, and each change reaches the gateway before it is answered."""

import pytest

from hullbox.domain.network.host_service import virtual_address
from hullbox.engine.egress import host_services
from hullbox.gateway.policy.rules import OperatorRules
from hullbox.rpc import grants
from tests.harness.in_memory.installation import MOMENT_SECONDS

LLM = {"name": "llm", "address": "127.0.0.1", "port": 11434}
HOST = "llm.hullbox.internal"


async def sandbox_allowing(client, *allow):
    sandbox = await client.expect(201, "POST /v1/sandboxes", json={"network": {"default": "deny", "allow": allow}})
    return sandbox["id"]


def ports_of(gateway, sandbox_id):
    return [service.port for service in gateway.grant_of(sandbox_id).services]


async def test_a_sandbox_has_the_services_that_its_team_is_granted_and_its_allowlist_names(
    admin, other_team, gateway, clock
):
    sandboxes = [
        await sandbox_allowing(admin, HOST),
        await sandbox_allowing(other_team, "*.hullbox.internal"),
        await sandbox_allowing(other_team, "*", "db.hullbox.internal"),
    ]
    await clock.advance(MOMENT_SECONDS)

    def ports():
        return [ports_of(gateway, sandbox_id) for sandbox_id in sandboxes]

    created = await admin.expect(201, "POST /v1/services", json=LLM | {"teams": ["other"]})
    assert created == LLM | {"host": HOST, "protocol": "http", "teams": ["other"], "created_at": created["created_at"]}
    assert ports() == [[], [11434], []]
    for _ in range(2):
        assert (await admin.expect(200, "PUT /v1/services/llm/teams/default"))["teams"] == ["default", "other"]
    await admin.expect(200, "PATCH /v1/services/llm", json={"port": 8000})
    assert ports() == [[8000], [8000], []]
    for _ in range(2):
        assert (await admin.expect(200, "DELETE /v1/services/llm/teams/other"))["teams"] == ["default"]
    assert ports() == [[8000], [], []]
    await admin.expect(204, "DELETE /v1/services/llm")
    assert ports() == [[], [], []]
    assert (await admin.expect(201, "POST /v1/services", json=LLM))["teams"] == []

    async def actions(client):
        return [record["action"] for record in (await client.expect(200, "GET /v1/audit?kind=service"))["records"]]

    assert await actions(admin) == ["create", "grant", "update", "revoke", "delete", "create"]
    assert await actions(other_team) == ["grant", "revoke"]


async def test_a_team_sees_only_its_own_services_and_not_their_addresses(admin, other_team):
    await admin.expect(201, "POST /v1/services", json=LLM | {"teams": ["default", "other"]})
    await admin.expect(201, "POST /v1/services", json=LLM | {"name": "db", "protocol": "tcp"})
    (seen,) = (await other_team.expect(200, "GET /v1/services"))["services"]
    assert (seen["host"], seen["address"], seen["teams"]) == (HOST, None, ["other"])
    assert await other_team.expect(200, "GET /v1/services/llm") == seen
    await other_team.expect(404, "GET /v1/services/db")
    await other_team.expect(403, "PUT /v1/services/db/teams/other")
    assert "127.0.0.1" not in (await other_team.request("GET /v1/audit")).text
    assert [one["name"] for one in (await admin.expect(200, "GET /v1/services"))["services"]] == ["db", "llm"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "api.example.com"}, "NAME.hullbox.internal"),
        ({"name": "*"}, "name: '*'"),
        ({"name": "a" * 64}, "up to 63"),
        ({"address": "example.com"}, "not an IPv4 address"),
        ({"address": "::1"}, "not an IPv4 address"),
        ({"address": "0177.0.0.1"}, "not an IPv4 address"),
        ({"address": ""}, "not an IPv4 address"),
        ({"address": "169.254.169.254"}, "cloud metadata address"),
        ({"address": "0.0.0.0"}, "unspecified"),
        ({"address": "10.1.2.3"}, "operator has denied it"),
        ({"port": 4855}, "Hullbox's own ports"),
        ({"port": 0}, "port"),
        ({"port": 53, "protocol": "tcp"}, "port 53"),
        ({"protocol": "udp"}, "protocol"),
    ],
)
async def test_a_bad_service_is_refused_when_it_is_defined_or_changed(admin, gateway, fields, cause):
    gateway.operator = OperatorRules(deny=["10.0.0.0/8"], own_port=4855)
    assert cause in (await admin.expect(400, "POST /v1/services", json=LLM | fields))["message"]
    service = await admin.expect(201, "POST /v1/services", json=LLM)
    if "name" not in fields:
        assert cause in (await admin.expect(400, "PATCH /v1/services/llm", json=fields))["message"]
    assert (await admin.expect(200, "GET /v1/services"))["services"] == [service]


async def test_names_are_unique_and_services_are_limited(admin, monkeypatch):
    await admin.expect(404, "POST /v1/services", json=LLM | {"teams": ["nobody"]})
    await admin.expect(201, "POST /v1/services", json=LLM)
    await admin.expect(409, "POST /v1/services", json=LLM)
    for route in ("DELETE /v1/services/db", "PUT /v1/services/db/teams/other", "PUT /v1/services/llm/teams/nobody"):
        await admin.expect(404, route)
    one, other = "s4907", "s6250"
    assert virtual_address(f"{one}.hullbox.internal") == virtual_address(f"{other}.hullbox.internal")
    await admin.expect(201, "POST /v1/services", json=LLM | {"name": one})
    assert "another name" in (await admin.expect(409, "POST /v1/services", json=LLM | {"name": other}))["message"]
    monkeypatch.setattr(host_services, "MAX_SERVICES", 2)
    assert "There may be 2" in (await admin.expect(400, "POST /v1/services", json=LLM | {"name": "db"}))["message"]


async def test_a_grant_goes_with_its_team(admin):
    await admin.expect(201, "POST /v1/teams", json={"name": "brief"})
    await admin.expect(201, "POST /v1/services", json=LLM | {"teams": ["brief"]})
    await admin.expect(204, "DELETE /v1/teams/brief")
    await admin.expect(201, "POST /v1/teams", json={"name": "brief"})
    assert (await admin.expect(200, "GET /v1/services/llm"))["teams"] == []


async def test_e2bs_allow_out_takes_a_service_beside_the_whole_internet(admin, gateway, clock):
    await admin.expect(201, "POST /v1/services", json=LLM | {"teams": ["default"]})
    sandbox = await admin.expect(201, "POST /sandboxes", json={"templateID": "base", "network": {"allowOut": [HOST]}})
    await clock.advance(MOMENT_SECONDS)
    assert ports_of(gateway, sandbox["sandboxID"]) == [11434]
    assert gateway.grant_of(sandbox["sandboxID"]).policy.internet
    await admin.expect(400, "POST /sandboxes", json={"templateID": "base", "network": {"allowOut": [HOST, "a.test"]}})


async def test_an_older_gateway_serves_the_rest_of_the_policy_and_the_sandboxs_log_says_so(admin, gateway, clock):
    await admin.expect(201, "POST /v1/services", json=LLM | {"teams": ["default"]})
    gateway.features = grants.FEATURES - {grants.SERVICES}
    for allow, is_told in ((["a.test", HOST], True), (["a.test"], False)):
        sandbox_id = await sandbox_allowing(admin, *allow)
        await clock.advance(MOMENT_SECONDS)
        assert "a.test" in gateway.grant_of(sandbox_id).policy.allow
        log = await admin.request(f"GET /v1/sandboxes/{sandbox_id}/logs")
        assert ("cannot reach its services" in log.text) == is_told


async def test_a_suggestion_marks_what_was_denied_only_on_request(admin, installation, gateway):
    sandbox = await installation.create()
    gateway.record(sandbox, "request", "allow", "fine.test", needs="fine.test")
    gateway.record(sandbox, "outcome", "fail", "fine.test")
    gateway.record(sandbox, "connection", "deny", "fine.test", needs="fine.test:22")
    gateway.record(sandbox, "dns", "deny", "later.test", needs="later.test")
    gateway.record(sandbox, "connection", "allow", "later.test", needs="later.test:5432")
    route = f"GET /v1/audit/suggestion?sandbox_id={sandbox.id}"
    policy = await admin.expect(200, route)
    assert policy == {"default": "deny", "allow": ["fine.test", "fine.test:22", "later.test:5432"]}
    assert await admin.expect(200, f"{route}&mark_denied=true") == policy | {"denied": policy["allow"][1:]}
    await admin.expect(200, f"PUT /v1/sandboxes/{sandbox.id}/network", json=policy)
