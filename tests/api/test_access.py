"""Keys, teams and quotas."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from openapi_spec_validator import validate

from hullbox.e2b.envd.app import EnvdApp
from hullbox.e2b.rest.router import rest_router
from tests.harness import contract
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh

# Each is valid, so that a refusal can only be for the key.
BODIES = {
    "commands": {"command": "touch /tmp/intruded"},
    "PUT /v1/sandboxes/{id}/network": {"default": "deny"},
    "{checkpoint}": {"name": "stolen"},
    "rollback": {"checkpoint": "mine"},
    "timeout": {"timeout": 1},
    "connect": {"timeout": 1},
    "paused-retention": {"pausedRetentionSeconds": 3600},
    "POST /secrets/{id}": {"value": "stolen"},
    "POST /v2/templates/{id}/builds/{build}": {"fromTemplate": "base"},
}
DISABLED_WEBHOOK = {
    "name": "mine",
    "url": "https://a.test/hook",
    "events": ["sandbox.lifecycle.killed"],
    "signatureSecret": "secret",
    "enabled": False,
}
MAKE_THEIR_OWN = [("PUT", "/v1/uploads/{sha256}"), ("POST", "/v1/templates/{template}/builds")]


def routes():
    """Of both APIs, from their own tables: method, path, and whether it is for admins."""
    e2b = [
        route for router in (rest_router(mock.Mock(), "", None), EnvdApp(mock.Mock()).router) for route in router.routes
    ]
    return [(method, path, one["x-admin"]) for method, path, one in contract.operations()] + [
        (method, route.path_format, False)
        for route in e2b
        for method in route.methods - {"HEAD"}
        if route.path != "/health"
    ]


def test_the_document_is_served_without_a_key_and_is_valid(server):
    validate(served := server.request("GET", "/v1/openapi.json", key=None).json())
    assert served == contract.document()


def test_every_route_refuses_no_key_a_revoked_key_and_another_teams_key(server, sandbox):
    revoked = server.api("POST /keys", admin=True)
    assert server.api("GET /me", key=revoked["key"])["key"]["status"] == "active"
    server.api(f"DELETE /keys/{revoked['id']}")
    other, sandbox_id = key_of_another_team(server), sandbox.sandbox_id
    build = server.request("POST", "/v3/templates", json={"name": "mine"}).json()
    volume = server.request("POST", "/volumes", json={"name": "mine"}).json()["volumeID"]
    secret = server.api("POST /credentials", name="mine", value="secret")["id"]
    webhook = server.request("POST", "/events/webhooks", json=DISABLED_WEBHOOK).json()["id"]
    command = server.api(f"POST /sandboxes/{sandbox_id}/commands", command="cat", stdin=True)["id"]
    server.request(
        "PUT", f"/v1/uploads/{(empty := 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855')}"
    )
    own = {
        "sandboxes": sandbox_id,
        "commands": command,
        "uploads": empty,
        "files": empty,
        "builds": build["buildID"],
        **dict.fromkeys(("templates", "aliases", "pools"), build["templateID"]),
        **dict.fromkeys(("volumes", "volumecontent"), volume),
        **dict.fromkeys(("secrets", "credentials"), secret),
        "teams": "default",
        "keys": "first",
        "webhooks": webhook,
        "tags": "default",
        "checkpoints": server.native(sandbox_id, "checkpoints", expect=201, name="mine")["id"],
        "ports": 8000,
        "services": "mine",
        "backups": "0" * 16,
    }
    given = {"path": "/etc/hostname", "sandbox_id": sandbox_id, "sandbox_ids": sandbox_id, "tag": "default"}
    before = server.record(sandbox_id), server.api("GET /me"), server.api("GET /credentials")

    assert len(routes()) > 110
    for method, template, is_admins in routes():
        path = re.sub(r"(\w+)/{\w+}", lambda match: f"{match[1]}/{own[match[1]]}", template)
        body = BODIES.get(f"{method} {template}", BODIES.get(template.rpartition("/")[2]))
        is_envd = template.startswith(("/process.", "/filesystem.", "/files", "/envs", "/metrics"))
        known = contract.document()["paths"].get(template, {}).get(method.lower(), {}).get("parameters")
        query = {name: given[name] for name in ([one["name"] for one in known] if known else given) if name in given}
        headers = {"E2b-Sandbox-Id": sandbox_id} if is_envd else {}
        # These take a token or a signed link, and no key.
        tokenless = 403 if (method, template) == ("PUT", "/templates/{id}/files/{hash}") else 401
        for key in (None, revoked["key"]):
            reply = server.request(method, path, key=key, params=query, json=body, headers=headers)
            assert reply.status_code == tokenless, (method, path, reply.text)
        if template == "/v1/events" or (method, template) == ("POST", "/v1/sandboxes"):
            continue
        reply = server.request(method, path, key=other, params=query, json=body, headers=headers)
        if is_admins or template.startswith("/teams/{team}/metrics"):
            assert reply.status_code == 403, (method, path, reply.text)
        elif is_envd or tokenless == 403 or template.startswith("/volumecontent"):
            assert reply.status_code == tokenless, (method, path, reply.text)
        elif (method, template) == ("POST", "/templates/{id}"):  # This first-generation build is refused to everyone.
            assert reply.status_code == 400, reply.text
        elif "{" in template and (method, template) not in MAKE_THEIR_OWN:
            assert reply.status_code == 404, (method, path, reply.text)
        elif reply.is_success:
            ids = (sandbox_id, volume, secret, webhook, build["templateID"])
            assert not [name for name in ids if name in reply.text], path

    assert server.api("GET /sandboxes", 403, key=other, headers={"Hullbox-Team": "default"})["code"] == "forbidden"
    assert (server.record(sandbox_id), server.api("GET /me"), server.api("GET /credentials")) == before
    assert sh(sandbox, "ls /tmp/intruded 2>/dev/null; pgrep -c cat") == "1"
    server.api(f"DELETE /credentials/{secret}")
    assert server.request("DELETE", f"/events/webhooks/{webhook}").is_success


def test_a_key_expires_and_a_revoked_ones_stream_ends(server):
    made = server.api("POST /keys", 201, name="ci", expires_at=(datetime.now(UTC) + timedelta(days=1)).isoformat())
    key, path = made.pop("key"), f"/keys/{made['id']}"
    assert (made["hint"], made["admin"], made in server.api("GET /keys")["keys"]) == (key[-4:], False, True)
    assert server.request("GET", "/v2/sandboxes", key=key).status_code == 200
    server.api(f"PATCH {path}", expires_at=(datetime.now(UTC) + timedelta(seconds=0.3)).isoformat())
    wait_until(lambda: "has expired" in server.request("GET", "/v2/sandboxes", key=key).text, "it has expired")
    assert server.api(f"PATCH {path}", expires_at=None)["status"] == "active"
    with contract.following(server, "/v1/events", key=key) as events:
        next(events)
        assert server.api(f"DELETE {path}")["status"] == "revoked"
        server.api("POST /sandboxes")
        assert [(name, data["code"]) for _, name, data in events] == [("interrupted", "unauthenticated")]
    assert "last admin key" in server.api("DELETE /keys/first", 409)["message"]
    assert "in the past" in server.api("POST /keys", 400, expires_at="2001-01-01T00:00:00Z")["message"]
    assert key not in server.api(f"DELETE /keys/{key}", 404)["message"] + server.log


def test_a_quota_holds_against_races_wakes_and_both_apis(server):
    key = key_of_another_team(server, "small")
    server.api("PATCH /teams/small", quota={"running_sandboxes": 1, "volumes": 0, "templates": 0})
    with ThreadPoolExecutor(4) as crowd:
        replies = list(crowd.map(lambda _: server.request("POST", "/v1/sandboxes", key=key), range(4)))
    assert sorted(reply.json().get("code", "") for reply in replies) == ["", *["over_quota"] * 3]
    (first,) = [one["id"] for one in server.api("GET /sandboxes", headers={"Hullbox-Team": "small"})["sandboxes"]]
    for path, body in (
        ("/sandboxes", {"templateID": "base"}),
        ("/volumes", {"name": "a"}),
        ("/v3/templates", {"name": "a"}),
    ):
        reply = server.request("POST", path, key=key, json=body)
        assert (reply.status_code, "quota" in reply.text) == (429, True)
        assert ("maximum number of concurrent" in reply.text) == (path != "/volumes")
    assert server.api("POST /templates/a/builds", 429, key=key, template="base")["code"] == "over_quota"
    assert server.api(f"POST /sandboxes/{first}/fork", 429, key=key)["code"] == "over_quota"

    server.api(f"POST /sandboxes/{first}/suspend", key=key)
    team = server.api("PATCH /teams/small", quota={"running_sandboxes": None, "memory_mib": 511})
    assert (team["quota"]["volumes"], team["usage"]["sandboxes"], team["usage"]["vcpus"]) == (0, 1, 0)
    assert "memory_mib is 511" in server.api(f"POST /sandboxes/{first}/wake", 429, key=key)["message"]
    server.api("PATCH /teams/small", quota={"memory_mib": 512})
    assert server.api(f"POST /sandboxes/{first}/wake", key=key)["state"] == "running"

    assert "1 sandboxes" in server.api("DELETE /teams/small", 409)["message"]
    server.api(f"DELETE /sandboxes/{first}", key=key)
    server.api("DELETE /teams/small", 204)
    server.api("GET /me", 401, key=key)
    server.api("DELETE /teams/default", 409)


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("POST /teams", {"name": "Two Words"}, "small letters"),
        ("POST /teams", {"name": "a", "quota": {"sandbox": 1}}, "quota.sandbox"),
        ("POST /keys", {"expires_at": "2099-01-01T00:00:00"}, "timezone"),
        ("POST /sandboxes", {"netwrok": {"default": "deny"}}, "netwrok"),
        ("POST /sandboxes", {"timeout_seconds": 0}, "timeout"),
        ("POST /templates/a/builds", {}, "from an image or from a template"),
        ("POST /templates/a/builds", {"template": "base", "template_id": "base"}, "16 to 32"),
        ("GET /sandboxes?stat=paused", {}, "stat"),
        ("GET /me?a=b", {}, "a: "),
        ("POST /storage/prune", {"kinds": ["volumes"]}, "volumes is not pruned"),
    ],
)
def test_bad_bodies_name_the_cause(server, route, body, cause):
    assert cause in server.api(route, 400, **body)["message"]
