"""Bad requests get E2B's error shape, with the cause."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import AuthenticationException, Sandbox

from hullbox.web.bodies import MAX_JSON_BYTES
from tests.harness.teams import key_of_another_team

ROUTES = [
    ("GET", "/sandboxes/{}"),
    ("POST", "/sandboxes/{}/timeout"),
    ("POST", "/sandboxes/{}/connect"),
    ("POST", "/v2/sandboxes/{}/connect"),
    ("POST", "/sandboxes/{}/refreshes"),
    ("GET", "/sandboxes/{}/metrics"),
    ("GET", "/sandboxes/{}/logs"),
    ("GET", "/v2/sandboxes/{}/logs"),
    ("DELETE", "/sandboxes/{}"),
]


def assert_error(response, status, words):
    assert (response.status_code, response.json()["code"]) == (status, status), response.text
    assert words in response.json()["message"]


@pytest.mark.parametrize(("key", "words"), [(None, "No API key"), ("e2b_" + "0" * 40, "not valid"), ("x", "not valid")])
def test_a_missing_or_wrong_key_is_401(server, key, words):
    collections = [(method, path) for method in ("GET", "POST") for path in ("/sandboxes", "/v2/sandboxes")]
    for method, path in [*collections, ("GET", "/sandboxes/metrics"), *ROUTES]:
        assert_error(server.request(method, path.format("iabc"), key=key), 401, words)


def test_the_sdk_reports_a_wrong_key(server):
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)


def test_keys_are_stored_only_as_hashes(server):
    assert not any(server.key[4:].encode() in file.read_bytes() for file in server.layout.state.iterdir())
    assert server.key not in server.log


def test_another_teams_sandbox_does_not_exist(server, shared_sandbox):
    key = key_of_another_team(server)
    for path in ("/sandboxes", "/v2/sandboxes"):
        assert server.request("GET", path, key=key).json() == []
    metrics = server.request("GET", f"/sandboxes/metrics?sandbox_ids={shared_sandbox.sandbox_id}", key=key)
    assert metrics.json() == {"sandboxes": {}}
    for method, path in ROUTES:
        response = server.request(method, path.format(shared_sandbox.sandbox_id), key=key, json={"timeout": 0})
        assert_error(response, 404, "was not found")
    assert shared_sandbox.is_running()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"templateID": "nope"}, 404, "Template 'nope' was not found"),
        ({"templateID": None}, 400, "templateID"),
        ({"timeout": "soon"}, 400, "timeout"),
        ({"timeout": 0}, 400, "timeout must be from 1"),
        ({"timeout": 10**15}, 400, "HULLBOX_MAX_LIFETIME_SECONDS"),
        ({"metadata": {"a": 1}}, 400, "metadata.a"),
        ({"metadata": {"a": "\0"}}, 400, "NUL"),
        ({"envVars": {"A=B": "c"}}, 400, "'A=B'"),
        ({"envVars": {"BIG": "x" * 200_000}}, 400, "'BIG' is over"),
        ({"mcp": {"time": True}}, 400, "mcp.time"),
        ({"network": {"egressProxy": {"address": "a.test"}}}, 400, "network.egressProxy.address"),
        ({"network": {"maskRequestHost": "a\r\nX: y"}}, 400, "maskRequestHost"),
        ({"cpuCount": 33}, 400, "cpuCount: the template allows from 1 to 32"),
        ({"metadata": {"a": "x" * MAX_JSON_BYTES}}, 413, "body is over"),
    ],
)
def test_a_bad_create_is_refused_and_makes_nothing(server, body, status, words):
    before = server.sandbox_ids()
    assert_error(server.request("POST", "/sandboxes", json={"templateID": "base"} | body), status, words)
    assert server.sandbox_ids() == before


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff\xfe", b"[" * 100_000, b'{"templateID": "\\ud800"}'], ids=range(5))
def test_a_malformed_body_is_400(server, body):
    assert_error(server.request("POST", "/sandboxes", content=body), 400, "The request body")


def test_an_idempotency_key_is_one_teams_and_makes_one_sandbox(server):
    def create(key=True, **body):
        headers = {"Idempotency-Key": "only-once"}
        return server.request("POST", "/v2/sandboxes", key=key, headers=headers, json={"templateID": "base"} | body)

    with ThreadPoolExecutor(4) as pool:
        (sandbox_id,) = {reply.json()["sandboxID"] for reply in pool.map(lambda _: create(), range(4))}
    other_key = key_of_another_team(server)
    others = create(other_key).json()["sandboxID"]
    assert others != sandbox_id
    assert server.request("DELETE", f"/sandboxes/{others}", key=other_key).status_code == 204
    assert_error(create(timeout=7), 409, "a different request")
    server.request("DELETE", f"/sandboxes/{sandbox_id}")
    assert_error(create(), 409, "has ended")


def test_unknown_fields_are_ignored(server):
    assert (
        server.request("POST", "/sandboxes", json={"templateID": "base", "timeout": 60.0, "novelty": 1}).status_code
        == 201
    )


def test_unknown_routes_and_methods_are_json_too(server):
    assert_error(server.request("GET", "/nothing"), 404, "no route GET /nothing")
    assert_error(server.request("GET", "/teams"), 400, "does not support GET /teams")
    assert_error(server.request("PUT", "/sandboxes"), 405, "Method Not Allowed")


@pytest.mark.parametrize("token", [None, "wrong", "{id}.wrong"])
def test_envd_needs_the_sandboxes_token(server, shared_sandbox, token):
    headers = {"X-Access-Token": token.format(id=shared_sandbox.sandbox_id)} if token else {}
    for routing in ({}, {"E2b-Sandbox-Id": shared_sandbox.sandbox_id}):
        assert_error(server.request("GET", "/files?path=/etc/passwd", headers=headers | routing), 401, "X-Access-Token")


def test_an_early_refusal_reaches_a_client_that_is_still_sending(server):
    assert_error(server.request("POST", "/files?path=x", content=bytes(32 << 20)), 401, "X-Access-Token")


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /health HTTP/1.1\r\nHost: x\r\nConnection: Upgrade, HTTP2-Settings\r\n"
        b"Upgrade: h2c\r\nHTTP2-Settings: \r\n\r\n",
    ],
)
def test_there_is_no_way_into_http2(server, request_bytes):
    with socket.create_connection(("localhost", server.port), timeout=60) as connection:
        connection.sendall(request_bytes)
        assert connection.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 404")


@pytest.mark.parametrize(
    ("route", "status"), [("POST /", 405), ("PUT /readyz", 405), ("GET /livez/a", 404), ("GET /console/a", 404)]
)
def test_what_shares_the_port_refuses_cleanly_too(server, route, status):
    assert server.request(*route.split(), key=None).status_code == status
