"""Every change through either API has one record, which names its actor and its target and holds no secret."""

import gzip
import hashlib
import re
from unittest import mock

import pytest

from hullbox.domain.keys import new_api_key
from hullbox.e2b.rest.router import rest_router
from hullbox.web.actions.routes import ACTIONS, EXEMPTIONS, RULES
from tests.harness import contract
from tests.harness.example import ROOT
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM

SECRET = "marker-of-a-secret"


def test_every_route_that_changes_something_has_an_action_or_a_stated_exemption():
    routes = {f"{method} {path}" for method, path, _ in contract.operations()}
    for route in rest_router(mock.Mock(), "", None).routes:
        routes |= {f"{method} {route.path_format}" for method in route.methods}
    changing = {route for route in routes if not route.startswith(("GET ", "HEAD "))}
    assert changing == RULES.keys() | EXEMPTIONS.keys()
    assert not RULES.keys() & EXEMPTIONS.keys()
    assert all(EXEMPTIONS.values())


def test_the_manual_lists_every_action():
    listed = set(re.findall(r"`([a-z_]+\.[a-z_]+)`", (ROOT / "docs/actions.md").read_text()))
    assert ACTIONS - listed == set()


class Walk:
    """Sends requests that succeed, and checks that each adds exactly one record."""

    def __init__(self, client, installation):
        self._client = client
        self._installation = installation
        self.records = []
        self.secrets = [SECRET, client.key[4:]]

    async def __call__(self, route, body=None, **options):
        """Return the reply's JSON. The record is then `self.last`."""
        reply = await self._client.request(route, **({"json": body} if body is not None else options))
        assert reply.status_code < 300, (route, reply.text)
        # This reads the table, since a search would first store what is still waiting.
        assert self._installation.query("SELECT count(*) FROM actions") == [(len(self.records) + 1,)], route
        page = await self._client.http.get("/v1/actions?limit=1", headers={"X-API-Key": self._client.key})
        (self.last,) = page.json()["actions"]
        assert (self.last["result"], self.last["status"]) == ("succeeded", reply.status_code)
        assert self.last["request_id"] == reply.headers["x-request-id"]
        self.records.append(self.last)
        return reply.json() if reply.content else None

    def check(self, action, target, name=None, details=None):
        assert (self.last["action"], self.last["target"], self.last["target_name"]) == (action, target, name)
        assert (details or {}).items() <= self.last["details"].items()


async def native_sandboxes(do):
    network = {"default": "deny", "allow": ["a.example"], "headers": {"a.example": {"X-Token": SECRET}}}
    body = {"name": "web", "env": {"A": SECRET}, "metadata": {"a": SECRET}, "network": network, "private_ports": True}
    sandbox = await do("POST /v1/sandboxes", body)
    do.secrets.append(sandbox["ports_token"])
    do.check("sandbox.create", sandbox["id"], "web", {"network.allow": ["a.example"], "private_ports": True})
    await do("PATCH /v1/sandboxes/web", {"timeout_seconds": 500})
    do.check("sandbox.update", sandbox["id"], "web", {"timeout_seconds": 500})
    await do("PUT /v1/sandboxes/web/network", network)
    do.check("sandbox.set_network", sandbox["id"], "web", {"default": "deny", "header_hosts": ["a.example"]})
    link = await do("POST /v1/sandboxes/web/ports/8000/link")
    do.secrets.append(link["url"].rpartition(".")[2])
    do.check("sandbox.link_port", sandbox["id"], "web", {"port": "8000"})
    checkpoint = await do("POST /v1/sandboxes/web/checkpoints", {"name": "one"})
    do.check("checkpoint.create", checkpoint["id"], "one", {"sandbox_id": sandbox["id"]})
    await do("PATCH /v1/sandboxes/web/checkpoints/one", {"name": "two"})
    do.check("checkpoint.update", checkpoint["id"], "two")
    await do("POST /v1/sandboxes/web/rollback", {"checkpoint": "two"})
    do.check("sandbox.roll_back", sandbox["id"], "web", {"checkpoint_id": checkpoint["id"]})
    await do("DELETE /v1/sandboxes/web/checkpoints/two")
    do.check("checkpoint.delete", checkpoint["id"], "two")
    forks = await do("POST /v1/sandboxes/web/fork", {"count": 2})
    do.check("sandbox.fork", sandbox["id"], "web", {"sandbox_ids": [fork["id"] for fork in forks["sandboxes"]]})
    await do("POST /v1/sandboxes/web/snapshots", {"name": "saved"})
    template_id = do.last["target"]
    do.check("snapshot.create", template_id, "saved", {"sandbox_id": sandbox["id"]})
    await do("PUT /v1/pools/base", {"min_size": 1})
    do.check("pool.resize", "base", details={"min_size": 1})
    await do("DELETE /v1/templates/saved")
    do.check("template.delete", template_id, "saved")
    for verb in ("pause", "suspend", "wake"):
        await do(f"POST /v1/sandboxes/web/{verb}")
        do.check(f"sandbox.{verb}", sandbox["id"], "web")
    await do("DELETE /v1/sandboxes/web")
    do.check("sandbox.delete", sandbox["id"], "web")


async def e2b_sandboxes(do):
    network = {"rules": {"a.example": [{"transform": {"headers": {"X-Token": SECRET}}}]}}
    network["egressProxy"] = {"address": "proxy.test:1080", "username": SECRET, "password": SECRET}
    body = {"templateID": "base", "timeout": 900, "envVars": {"A": SECRET}, "metadata": {"a": SECRET}}
    for route in ("POST /sandboxes", "POST /v2/sandboxes"):
        sandbox = await do(route, body | {"network": network, "secure": True})
        do.secrets.append(sandbox["envdAccessToken"])
        do.check("sandbox.create", sandbox["sandboxID"], details={"template_id": "base"})
    sandbox_id = sandbox["sandboxID"]
    path = f"/sandboxes/{sandbox_id}"
    for route, given, action, details in (
        (f"POST {path}/timeout", {"timeout": 800}, "sandbox.update", {"timeout_seconds": 800}),
        (f"POST {path}/refreshes", {"duration": 60}, "sandbox.update", {"timeout_seconds": 60}),
        (
            f"PUT {path}/paused-retention",
            {"pausedRetentionSeconds": 86400},
            "sandbox.update",
            {"retention_seconds": 86400},
        ),
        (f"POST {path}/pause", {}, "sandbox.suspend", {}),
        (f"POST {path}/resume", {"timeout": 900}, "sandbox.wake", {}),
        (f"POST {path}/connect", {"timeout": 900}, "sandbox.connect", {}),
        (f"POST /v2{path}/connect", {"timeout": 900}, "sandbox.connect", {}),
        (f"PUT {path}/network", network, "sandbox.set_network", {"proxy": True, "header_hosts": ["a.example"]}),
    ):
        await do(route, given)
        do.check(action, sandbox_id, details=details)
    (fork,) = await do(f"POST {path}/fork", {})
    do.check("sandbox.fork", sandbox_id, details={"sandbox_ids": [fork["sandbox"]["sandboxID"]]})
    await do(f"POST {path}/snapshots", {"name": "kept"})
    template_id = do.last["target"]
    await do("POST /templates/tags", {"target": "kept", "tags": ["v1"]})
    do.check("template.tag", template_id, "kept", {"tags": ["v1"]})
    await do("DELETE /templates/tags", {"name": "kept", "tags": ["v1"]})
    do.check("template.untag", template_id, "kept", {"tags": ["v1"]})
    for prefix in ("", "/v2"):
        await do(f"PATCH {prefix}/templates/kept", {"public": True})
        do.check("template.update", template_id, "kept", {"public": True})
    await do("DELETE /templates/default/kept")
    do.check("template.delete", template_id, "kept")
    await do(f"DELETE {path}")
    do.check("sandbox.delete", sandbox_id)


async def builds(do, admin):
    archive = gzip.compress(SECRET.encode())
    digest = hashlib.sha256(archive).hexdigest()
    await do(f"PUT /v1/uploads/{digest}", content=archive)
    do.check("upload.create", digest)
    steps = [{"type": "env", "variables": {"A": SECRET}}, {"type": "run", "command": SECRET}]
    build = await do("POST /v1/templates/app/builds", {"template": "base", "steps": steps, "start_command": SECRET})
    do.check("template.build", build["template_id"], "app", {"build_id": build["id"]})
    await do(
        "POST /v1/templates/app/builds", {"dockerfile": {"text": f"FROM a\nRUN {SECRET}", "arguments": {"A": SECRET}}}
    )
    for version in ("v2", "v3"):
        build = await do(f"POST /{version}/templates", {"name": "app"})
        do.check("template.request_build", build["templateID"], "app", {"build_id": build["buildID"]})
    link = await admin.expect(201, f"GET /templates/{build['templateID']}/files/{'a' * 64}")
    await do(f"PUT {link['url']}", content=archive)
    do.secrets.append(link["url"].partition("permit=")[2])
    do.check("upload.create", "a" * 64, details={"template_id": build["templateID"]})
    login = {"type": "registry", "username": SECRET, "password": SECRET}
    start = {"fromImage": "a", "fromImageRegistry": login, "steps": [{"type": "ENV", "args": ["A", SECRET]}]}
    await do(f"POST /v2/templates/{build['templateID']}/builds/{build['buildID']}", start)
    do.check("template.build", build["templateID"], "app", {"build_id": build["buildID"]})


async def credentials_and_webhooks(do):
    terms = {"value": SECRET, "hosts": ["a.example"], "metadata": {"a": SECRET}}
    credential = await do("POST /v1/credentials", {"name": "llm", "username": SECRET, **terms})
    do.check("credential.create", credential["id"], "llm", {"hosts": ["a.example"], "scope": "team"})
    await do("PATCH /v1/credentials/llm", {"value": SECRET, "template": f"{SECRET} {{value}}"})
    do.check("credential.update", credential["id"], "llm", {"fields": ["template", "value"]})
    await do("DELETE /v1/credentials/llm")
    do.check("credential.delete", credential["id"], "llm")
    secret = await do("POST /secrets", {"name": "llm", "value": SECRET, "metadata": {"a": SECRET}})
    do.check("credential.create", secret["secretID"], "llm")
    await do("POST /secrets/llm", {"value": SECRET})
    do.check("credential.update", secret["secretID"], "llm", {"fields": ["value"]})
    await do("DELETE /secrets/llm")
    do.check("credential.delete", secret["secretID"], "llm")
    given = {"url": f"https://hooks.example/{SECRET}?a={SECRET}", "signatureSecret": SECRET}
    webhook = await do("POST /events/webhooks", {"name": "hook", "events": ["sandbox.lifecycle.created"], **given})
    do.check("webhook.create", webhook["id"], "hook")
    await do(f"PATCH /events/webhooks/{webhook['id']}", given)
    do.check("webhook.update", webhook["id"], "hook", {"fields": ["secret", "url"]})
    await do(f"DELETE /events/webhooks/{webhook['id']}")
    volume = await do("POST /volumes", {"name": "data"})
    do.secrets.append(volume["token"])
    do.check("volume.create", volume["volumeID"], "data")
    await do(f"DELETE /volumes/{volume['volumeID']}")
    do.check("volume.delete", volume["volumeID"], "data")


async def administration(do):
    team = await do("POST /v1/teams", {"name": "red", "quota": {"vcpus": 4}})
    do.check("team.create", team["id"], "red", {"quota.vcpus": 4})
    await do("PATCH /v1/teams/red", {"quota": {"vcpus": None, "volumes": 2}, "timeline": {"level": "off"}})
    assert do.last["details"] == {"quota.vcpus": None, "quota.volumes": 2, "timeline.level": "off"}
    key = await do("POST /v1/keys", {"team": "red", "name": "ci", "admin": True})
    do.secrets.append(key["key"][4:])
    do.check("key.create", key["id"], "ci", {"team": "red", "admin": True})
    await do(f"PATCH /v1/keys/{key['id']}", {"expires_at": "2999-01-01T00:00:00Z"})
    do.check("key.update", key["id"], "ci", {"expires_at": "2999-01-01T00:00:00.000000Z"})
    await do(f"DELETE /v1/keys/{key['id']}")
    do.check("key.revoke", key["id"], "ci")
    await do("POST /v1/services", {"name": "db", "address": "10.1.2.3", "port": 5432})
    do.check("service.create", "db", details={"address": "10.1.2.3", "port": 5432})
    await do("PATCH /v1/services/db", {"port": 5433})
    for method, verb in (("PUT", "grant"), ("DELETE", "revoke")):
        await do(f"{method} /v1/services/db/teams/red")
        do.check(f"service.{verb}", "db", details={"team": "red"})
    await do("DELETE /v1/services/db")
    await do("DELETE /v1/teams/red")
    do.check("team.delete", team["id"], "red")
    await do("POST /v1/credentials/rotate-key")
    signing_key = await do("POST /v1/identity/rotate-key")
    do.check("signing_key.rotate", signing_key["key_id"])
    await do("POST /v1/storage/prune", {"dry_run": True})
    await do("POST /v1/drain")


async def test_each_route_adds_one_record_with_its_target_and_without_its_secrets(admin, installation):
    do = Walk(admin, installation)
    for part in (native_sandboxes, e2b_sandboxes, credentials_and_webhooks, administration):
        await part(do)
    await builds(do, admin)
    assert {record["route"] for record in do.records} == RULES.keys()
    table = repr(installation.query("SELECT * FROM actions"))
    assert [secret for secret in do.secrets if secret in table] == []


async def test_a_request_that_fails_keeps_no_text_from_its_body(admin, installation, actions):
    sandbox = await installation.create()
    proxy = {"address": f"user:{SECRET}@bad", "username": SECRET, "password": SECRET}
    await admin.expect(400, f"PUT /sandboxes/{sandbox.id}/network", json={"egressProxy": proxy})
    await admin.expect(400, "POST /v1/credentials", json={"name": "a", "value": "b", "hosts": [f"https://{SECRET}@a/"]})
    await admin.expect(400, "POST /v1/services", json={"name": "a", "address": SECRET, "port": 80})
    await admin.expect(400, f"POST /v1/sandboxes/{sandbox.id}/fork", json={"count": 10**4000})
    await admin.expect(400, "POST /v1/keys", json={SECRET: SECRET})
    records = await actions()
    assert [(record["result"], record["status"]) for record in records] == [("failed", 400)] * 5
    assert (records[2]["details"], records[3]["details"]) == ({"port": 80}, {})
    assert SECRET not in repr(records)


async def test_a_record_names_the_key_its_team_and_the_team_that_it_acted_as(admin, actions):
    me = (await admin.expect(200, "GET /v1/me"))["key"]
    await admin.expect(201, "POST /v1/sandboxes", headers={"Hullbox-Team": "other", "X-Request-Id": "mine"})
    await admin.expect(201, "POST /sandboxes", json={"templateID": "base"})
    as_other, as_own = await actions()
    actor = {"key_id": me["id"], "key_name": "test", "key_team": "default", "source_address": "127.0.0.1"}
    assert as_other.items() >= (actor | {"team": "other", "team_id": OTHER_TEAM, "request_id": "mine"}).items()
    assert as_own.items() >= (actor | {"team": "default", "team_id": TEAM, "via_mcp": False}).items()


async def test_a_repeated_create_names_the_sandbox_that_it_was_given(admin, actions):
    for _ in range(2):
        sandbox = await admin.expect(
            201, "POST /sandboxes", json={"templateID": "base"}, headers={"Idempotency-Key": "a"}
        )
    assert [record["target"] for record in await actions()] == [sandbox["sandboxID"]] * 2


async def test_records_outlive_their_key_and_their_team(admin, actions):
    await admin.expect(201, "POST /v1/teams", json={"name": "red"})
    key = await admin.expect(201, "POST /v1/keys", json={"team": "red", "name": "ci"})
    await admin.with_key(key["key"]).expect(201, "POST /secrets", json={"name": "a", "value": "b"})
    await admin.expect(204, "DELETE /v1/teams/red")
    (record,) = await actions(team="red")
    assert (record["key_id"], record["key_name"], record["key_team"]) == (key["id"], "ci", "red")


@pytest.mark.parametrize("length", [44, 20])
async def test_a_key_that_is_pasted_in_the_wrong_place_is_masked(admin, installation, actions, length):
    pasted = new_api_key()[:length]
    await admin.expect(404, f"DELETE /v1/keys/{pasted}", headers={"X-Request-Id": pasted})
    await admin.expect(404, f"DELETE /sandboxes/{'x' * 250}{pasted.upper()}%00{'y' * 5000}")
    await admin.expect(404, f"DELETE /volumes/a.{'0123456789abcdef' * 3}")
    await admin.expect(201, "POST /v1/keys", json={"name": pasted})
    by_key, long, by_token, named = await actions()
    assert (by_key["target"], by_key["request_id"], named["target_name"]) == ("[masked]",) * 3
    assert (len(long["target"]), by_token["target"]) == (256, "a.[masked]")
    assert pasted[4:12] not in repr(installation.query("SELECT * FROM actions")).lower()
