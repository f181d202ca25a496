"""The routes that need no guest do what they say, in both APIs."""

import hashlib
import re

import pytest


async def test_a_sandbox_goes_through_its_lifecycle_in_the_native_api(admin, clock):
    sandbox = await admin.expect(201, "POST /v1/sandboxes", json={"timeout_seconds": 600, "private_ports": True})
    path = f"/v1/sandboxes/{sandbox['id']}"
    assert sandbox["timeout_at"].startswith("2100-01-01T00:10:00.")
    assert len(sandbox["ports_token"]) == 64

    changed = await admin.expect(200, f"PATCH {path}", json={"idle_suspend_seconds": 90})
    assert changed == sandbox | {"idle_suspend_seconds": 90}
    assert (await admin.expect(200, f"PATCH {path}", json={"timeout_seconds": None}))["timeout_at"] is None
    for action, state in (("pause", "paused"), ("suspend", "suspended"), ("wake", "running")):
        assert (await admin.expect(200, f"POST {path}/{action}"))["state"] == state
    assert (await admin.expect(409, f"POST {path}/wake"))["code"] == "conflict"
    forks = await admin.expect(201, f"POST {path}/fork", json={"count": 2})
    assert (len(forks["sandboxes"]), forks["errors"]) == (2, [])

    deleted = await admin.request(f"DELETE {path}")
    assert (deleted.status_code, deleted.headers.get("content-type")) == (204, None)
    await admin.expect(404, f"GET {path}")
    await clock.advance(1)
    assert (await admin.expect(200, f"GET {path}/logs"))["entries"][-1]["kind"] == "deleted"


async def test_a_sandbox_goes_through_its_lifecycle_in_e2bs_api(admin):
    sandbox = await admin.expect(201, "POST /v2/sandboxes", json={"templateID": "base"})
    path = f"/sandboxes/{sandbox['sandboxID']}"
    assert (await admin.expect(200, f"GET {path}"))["endAt"].startswith("2100-01-01T00:05:00.")
    await admin.expect(204, f"POST {path}/timeout", json={"timeout": 60})
    assert (await admin.expect(200, f"GET {path}"))["endAt"].startswith("2100-01-01T00:01:00.")

    await admin.expect(204, f"POST {path}/pause")
    assert "already paused" in (await admin.expect(409, f"POST {path}/pause"))["message"]
    assert await admin.expect(200, "GET /sandboxes") == []
    await admin.expect(404, f"POST {path}/snapshots")
    assert await admin.expect(201, f"POST /v2{path}/connect") == sandbox
    assert await admin.expect(200, f"POST /v2{path}/connect") == sandbox
    await admin.expect(409, f"POST {path}/resume")

    await admin.expect(204, f"DELETE {path}")
    await admin.expect(404, f"DELETE {path}")


async def test_an_idempotency_key_repeats_the_reply_only_for_the_same_body(admin):
    for route, body, status, field, code in (
        ("POST /v1/sandboxes", {}, 422, "code", "key_reused"),
        ("POST /sandboxes", {"templateID": "base"}, 409, "error_code", "idempotency_request_mismatch"),
        ("POST /v2/sandboxes", {"templateID": "base"}, 409, "error_code", "idempotency_request_mismatch"),
    ):
        headers = {"Idempotency-Key": route.replace(" ", "")}
        first = await admin.expect(201, route, json=body, headers=headers)
        assert await admin.expect(201, route, json=body, headers=headers) == first
        refusal = await admin.expect(status, route, json=body | {"metadata": {"a": "b"}}, headers=headers)
        assert refusal[field] == code


async def test_a_full_quota_is_429_and_has_e2bs_words_only_in_e2bs_api(admin, other_team):
    await admin.expect(200, "PATCH /v1/teams/other", json={"quota": {"sandboxes": 0}})
    native = await other_team.request("POST /v1/sandboxes")
    e2b = await other_team.request("POST /sandboxes", json={"templateID": "base"})
    assert [(reply.status_code, reply.headers["retry-after"]) for reply in (native, e2b)] == [(429, "1")] * 2
    assert native.json()["code"] == "over_quota"
    e2b_words = "You have reached the maximum number of concurrent sandboxes and template builds. "
    assert e2b.json()["message"] == e2b_words + native.json()["message"]


async def test_a_network_policy_is_the_same_in_both_apis(admin):
    sandbox_id = (await admin.expect(201, "POST /v1/sandboxes"))["id"]
    options = {"allowOut": ["a.test"], "denyOut": ["0.0.0.0/0"]}
    await admin.expect(204, f"PUT /sandboxes/{sandbox_id}/network", json=options)
    assert (await admin.expect(200, f"GET /sandboxes/{sandbox_id}"))["network"].items() >= options.items()

    path = f"/v1/sandboxes/{sandbox_id}/network"
    policy = await admin.expect(200, f"GET {path}")
    assert (policy["allow"], policy["deny"]) == (["a.test"], ["0.0.0.0/0"])
    assert await admin.expect(200, f"PUT {path}", json=policy) == policy | {"version": policy["version"] + 1}
    await admin.expect(409, f"PUT {path}", json=policy)


async def test_a_snapshot_is_a_template_in_both_apis(admin):
    sandbox = await admin.expect(201, "POST /v1/sandboxes")
    snapshot = await admin.expect(201, f"POST /v1/sandboxes/{sandbox['id']}/snapshots", json={"name": "saved"})
    assert (await admin.expect(201, "POST /v1/sandboxes", json=snapshot))["template_name"] == "saved"
    assert await admin.expect(200, "GET /snapshots") == [
        {"snapshotID": "default/saved:default", "names": ["default/saved"]}
    ]

    (template,) = (await admin.expect(200, "GET /v1/templates"))["templates"]
    (build,) = template["builds"]
    assert (await admin.expect(200, f"GET /v1/templates/saved/builds/{build['id']}"))["snapshot"] is True
    assert (await admin.expect(200, "GET /templates/default/saved"))["defaultBuild"]["buildID"] == build["id"]
    assert (await admin.expect(200, "GET /templates/aliases/saved"))["templateID"] == template["id"]
    await admin.expect(204, "DELETE /v1/templates/saved")
    await admin.expect(404, "GET /templates/aliases/saved")


async def test_a_credential_changes_only_in_what_is_sent_and_never_shows_its_value(admin):
    fields = {"name": "token", "hosts": ["a.test"], "username": "me", "rate_limit": None}
    created = await admin.expect(201, "POST /v1/credentials", json=fields | {"value": "a secret value"})
    assert created.items() >= (fields | {"format": "basic", "scope": "team"}).items()
    changed = await admin.expect(200, "PATCH /v1/credentials/token", json={"format": "bearer"})
    assert (changed["format"], changed["username"], changed["hosts"]) == ("bearer", None, ["a.test"])
    for route in ("GET /v1/credentials", "GET /v1/audit", "GET /secrets"):
        reply = await admin.request(route)
        assert "token" in reply.text
        assert "a secret value" not in reply.text


async def test_an_upload_is_kept_only_under_its_own_hash(admin, other_team):
    path = f"/v1/uploads/{hashlib.sha256(b'content').hexdigest()}"
    await admin.expect(400, f"PUT {path}", content=b"something else")
    await admin.expect(404, f"GET {path}")
    await admin.expect(204, f"PUT {path}", content=b"content")
    await admin.expect(204, f"GET {path}")
    await other_team.expect(404, f"GET {path}")


async def test_the_installations_replies_match_the_document(admin):
    for route in ("server", "pools", "workers", "storage", "teams", "teams/other", "keys", "keys?team=other"):
        await admin.expect(200, f"GET /v1/{route}")
    assert (await admin.expect(200, "PUT /v1/pools/base", json={"min_size": 1}))["min_size"] == 1
    await admin.expect(200, "POST /v1/storage/prune", json={"kinds": ["uploads"], "dry_run": True})
    sandbox = await admin.expect(201, "POST /v1/sandboxes")
    assert await admin.expect(200, "POST /v1/drain") == {"suspended": [sandbox["id"]], "failed": {}}


async def test_a_request_is_counted_by_its_route_and_never_by_its_path(admin, observed):
    for route in ("GET /v1/sandboxes/x", "HEAD /v1/teams/other", "GET /v1/openapi.json", "GET /sandboxes/x", "GET /x"):
        await admin.http.request(*route.split(), headers={"X-API-Key": admin.key})
    assert observed == [
        ("GET", "/v1/sandboxes/{id}", 404),
        ("HEAD", "/v1/teams/{team}", 200),
        ("GET", "/v1/openapi.json", 200),
        ("GET", "/sandboxes/{id}", 404),
        ("GET", "(unknown)", 404),
    ]


@pytest.mark.parametrize(("sent", "pattern"), [("mine-1", "mine-1"), ("not safe", "[0-9a-f]{16}")])
async def test_a_reply_carries_the_clients_request_id_if_that_is_safe_to_log(anonymous, sent, pattern):
    reply = await anonymous.request("GET /v1/me", headers={"X-Request-ID": sent})
    assert re.fullmatch(pattern, reply.headers["x-request-id"])
