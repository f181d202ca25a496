"""The tutorial's allowlist and injected key work, with test hosts in place of the public sites that it names."""

import json

from tests.harness.example import follow_tutorial, tutorial_step
from tests.harness.sealed import web
from tests.harness.sealed.world import B

TEST_HOSTS = {"httpbin.org": "a.test", "example.com": "b.test"}


def echo_bearer_token(request):
    """Stand in for httpbin's /bearer page, which answers with the token that it was sent."""
    token = "".join(request["authorization"]).removeprefix("Bearer ")
    body = json.dumps({"authenticated": bool(token), "token": token})
    return web.Reply(headers={"content-type": "application/json"}, body=body.encode())


def test_the_key_reaches_the_allowed_host_and_another_host_is_refused(server, world):
    world.pages["/bearer"] = echo_bearer_token
    step = tutorial_step(3)
    for public_host, test_host in TEST_HOSTS.items():
        assert public_host in step
        step = step.replace(public_host, test_host)

    _, sandbox_output, audit_output = follow_tutorial(step, server)

    (request,) = [request for request in world.requests if request.target == "/bearer"]
    assert request["authorization"] == ["Bearer made-up-secret"]
    assert "made-up-secret" not in sandbox_output + audit_output
    assert B not in world.reached()

    # The server is shared, so its audit log also has the records of other tests.
    (injection,) = [line for line in audit_output.splitlines() if " inject " in line and "path=/bearer" in line]
    sandbox_id = injection.split()[1]
    assert f"{sandbox_id} inject request a.test" in injection
    assert f"{sandbox_id} deny dns b.test" in audit_output
    assert server.request("GET", "/v1/credentials/demo").status_code == 404
