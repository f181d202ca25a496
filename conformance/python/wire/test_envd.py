import json

from support.wire import STREAM, Box, bash, body, frame, web

ORIGIN = {"Origin": "https://app.example.invalid"}


def test_health_needs_no_token(box):
    assert web.get("/health", headers=box.routing(49983)).status_code == 204


def test_envs_are_the_sandboxs_variables(box):
    found = body(box.request("GET", "/envs"))
    assert (found["FROM_CREATE"], found["E2B_SANDBOX"], found["E2B_SANDBOX_ID"]) == ("sandbox", "true", box.id)


def test_envs_can_be_read_from_inside_the_guest(box, sh):
    inside = sh('curl -sS -H "X-Access-Token: $TOKEN" localhost:49983/envs', envs={"TOKEN": box.token})
    assert json.loads(inside) == body(box.request("GET", "/envs"))


def test_a_browser_may_call_from_any_origin(box):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type,x-access-token"}
    preflight = web.options("/process.Process/List", headers={"Host": box.host(49983)} | ORIGIN | asked)
    assert preflight.status_code in (200, 204)
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    allowed = {name.strip().lower() for name in preflight.headers["Access-Control-Allow-Headers"].split(",")}
    assert allowed == {"*"} or allowed >= {"content-type", "x-access-token"}
    answers = [box.request("GET", "/files", params={"path": path}, headers=ORIGIN) for path in ("/etc/passwd", "/none")]
    for response in (preflight, *answers):
        assert response.headers["Access-Control-Allow-Origin"] in ("*", ORIGIN["Origin"])


def test_control_routes_are_hidden(box):
    headers = {"Host": box.host(49983), "X-Access-Token": box.token}
    assert [web.post(path, json={}, headers=headers).status_code for path in ("/init", "/freeze")] == [404, 404]


def test_a_dead_sandbox_is_502_on_every_route():
    with Box.create() as box:
        pass
    gone = {"sandboxId": box.id, "message": "The sandbox was not found", "code": 502}
    # A reconnected client of the older SDKs sends only the token.
    for headers in (box.headers, {"X-Access-Token": box.token}):
        responses = [
            web.get("/health", headers=headers),
            web.get("/files", params={"path": "/etc/passwd"}, headers=headers),
            web.post("/filesystem.Filesystem/Stat", json={"path": "/"}, headers=headers),
            web.post("/process.Process/Start", content=frame({"process": bash("true")}), headers=headers | STREAM),
        ]
        assert [body(response, 502) for response in responses] == [gone] * 4
