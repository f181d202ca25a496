"""A bad request gets its API's error shape, with the cause, and changes nothing."""

import gzip

from hullbox.web.bodies import MAX_JSON_BYTES

# The cases share a test, because each test starts an installation.
BAD_NATIVE_REQUESTS = [
    ("POST /v1/sandboxes", b"{", "The request body: Invalid JSON"),
    ("POST /v1/sandboxes", b"[]", "The request body: Input should be an object"),
    ("POST /v1/sandboxes", b"null", "The request body: Input should be an object"),
    ("POST /v1/sandboxes", b'{"netwrok": {"default": "deny"}}', "netwrok: Extra inputs are not permitted"),
    ("POST /v1/sandboxes", b'{"network": {}}', "network.default: Field required"),
    ("POST /v1/sandboxes", b'{"timeout_seconds": "60"}', "timeout_seconds: Input should be a valid integer"),
    ("POST /v1/sandboxes", b'{"timeout_seconds": 0}', "timeout must be from 1"),
    ("POST /v1/sandboxes", b'{"memory": 1}', "memory: Input should be a valid boolean"),
    ("POST /v1/sandboxes?template=base", b"", "template: not a query parameter here. There are: none."),
    ("POST /v1/teams", b"", "name: Field required"),
    ("POST /v1/keys", b'{"expires_at": "2199-01-01T00:00:00"}', "expires_at: Input should have timezone info"),
    ("GET /v1/sandboxes?stat=paused", b"", "stat: not a query parameter here. There are: limit, after, state,"),
    ("GET /v1/sandboxes?limit=0", b"", "limit: Input should be greater than or equal to 1"),
    ("GET /v1/sandboxes?limit=1&limit=2", b"", "limit: Input should be a valid integer"),
    ("GET /v1/sandboxes?after=x", b"", "after: not a token that this server gave out"),
    ("GET /v1/sandboxes/x/files", b"", "path: Field required"),
    ("GET /v1/sandboxes/x/files?path=", b"", "path: Field required"),
]
BAD_E2B_REQUESTS = [
    ("POST /sandboxes", b"{", "The request body: Invalid JSON"),
    ("POST /sandboxes", b"", "templateID: Field required"),
    ("POST /sandboxes", b'{"templateID": "base", "timeout": "60"}', "timeout: Input should be a valid integer"),
    ("POST /sandboxes", b'{"templateID": "base", "metadata": {"a": 1}}', "metadata.a: Input should be a valid string"),
    ("POST /sandboxes", b'{"templateID": "base", "mcp": {"github/a/b": {}}}', "mcp.github/a/b.runCmd: a custom"),
    ("POST /sandboxes", b'{"templateID": "base", "network": {"allowOut": ["a.test"]}}', "must hold 0.0.0.0/0"),
    ("GET /v2/sandboxes?state=asleep", b"", "state.0: Input should be 'running' or 'paused'"),
    ("GET /v2/sandboxes?nextToken=x", b"", "nextToken: not a token that this server gave out"),
    ("GET /teams", b"", "does not support GET /teams"),
]


async def test_a_bad_request_is_400_and_names_its_cause(admin, installation):
    for cases, code in ((BAD_NATIVE_REQUESTS, "invalid"), (BAD_E2B_REQUESTS, 400)):
        for route, body, cause in cases:
            error = await admin.expect(400, route, content=body)
            assert error == {"code": code, "message": error["message"]}
            assert cause in error["message"], (route, body)
    assert await installation.sandboxes() == []


async def test_a_json_body_has_a_size_limit_even_when_it_is_compressed(admin):
    largest = b'{"templateID": "base"}'.ljust(MAX_JSON_BYTES)
    await admin.expect(201, "POST /sandboxes", content=largest)
    for route, code in (("POST /v1/sandboxes", "too_large"), ("POST /sandboxes", 413)):
        assert (await admin.expect(413, route, content=largest + b" "))["code"] == code
        await admin.expect(413, route, content=gzip.compress(largest + b" "), headers={"Content-Encoding": "gzip"})


async def test_a_body_is_json_whatever_its_content_type_says(admin):
    for content_type in ("text/plain", "application/x-www-form-urlencoded"):
        body = b'{"on_timeout": "suspend"}'
        sandbox = await admin.expect(201, "POST /v1/sandboxes", content=body, headers={"Content-Type": content_type})
        assert sandbox["on_timeout"] == "suspend"


async def test_e2bs_routes_ignore_unknown_fields_and_take_whole_floats(admin):
    await admin.expect(201, "POST /sandboxes?novelty=1", json={"templateID": "base", "timeout": 60.0, "novelty": 1})


async def test_unknown_paths_and_methods_get_json_errors(admin):
    for path in ("/v1/nothing", "/v1/sandboxes/", "/v1/docs"):
        assert await admin.expect(404, f"GET {path}") == {"code": "not_found", "message": "Not Found"}
    assert await admin.expect(404, "GET /nothing") == {"code": 404, "message": "This server has no route GET /nothing"}
    assert await admin.expect(405, "PUT /sandboxes") == {"code": 405, "message": "Method Not Allowed"}
    for path, methods in (("/v1/sandboxes/x", "DELETE, GET, HEAD, PATCH"), ("/v1/openapi.json", "GET, HEAD")):
        reply = await admin.request(f"PUT {path}")
        assert (reply.status_code, reply.json()["code"], reply.headers["allow"]) == (405, "invalid", methods)


async def test_a_bug_is_logged_and_the_client_learns_nothing_of_it(admin, installation, monkeypatch, caplog):
    async def fail(*arguments):
        raise RuntimeError("a private detail")

    monkeypatch.setattr(installation.engine.sandboxes, "get", fail)
    for route, code in (("GET /v1/sandboxes/x", "failed"), ("GET /sandboxes/x", 500)):
        error = await admin.expect(500, route)
        assert error == {"code": code, "message": "Internal error. The server's log has the cause."}
        assert caplog.text.count("RuntimeError: a private detail") == 1
        caplog.clear()
