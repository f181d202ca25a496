import hashlib

import pytest

from support.wire import body, encode, refusal, web

PATH = "/etc/passwd"
FUTURE, PAST = 4_000_000_000, 1_000_000_000


def signed(token, *, path=PATH, operation="read", user="user", expiry=FUTURE):
    digest = hashlib.sha256(f"{path}:{operation}:{user}:{token}:{expiry}".encode()).digest()
    signature = "v1_" + encode(digest).rstrip("=")
    return {"path": path, "username": user, "signature": signature, "signature_expiration": expiry}


@pytest.fixture(params=["alone", "routed"])
def fetch(request, box):
    """Gets a file by its signature, with and without headers that name the sandbox."""
    headers = box.routing(49983) if request.param == "routed" else {}
    return lambda query: web.get("/files", params=query, headers=headers)


def test_a_valid_signature_reads(box, sh, fetch):
    assert fetch(signed(box.token)).text == sh(f"cat {PATH}")


def test_no_signed_part_can_be_changed(box, fetch):
    genuine = signed(box.token)
    forgeries = [
        genuine | {"path": "/etc/shadow"},
        genuine | {"username": "root"},
        genuine | {"signature_expiration": FUTURE + 1},
        genuine | {"signature": "v1_é"},
        {key: value for key, value in genuine.items() if key != "signature_expiration"},
        signed(box.token, operation="write"),
        signed("guessed"),
        signed(""),
    ]
    assert [refusal(fetch(query)) for query in forgeries] == [401] * len(forgeries)


def test_only_a_genuine_signature_is_told_that_it_expired(box, fetch):
    expired = {"code": 401, "message": "signature is already expired"}
    assert body(fetch(signed(box.token, expiry=PAST)), 401) == expired
    assert body(fetch(signed("guessed", expiry=PAST)), 401) != expired


def test_a_signature_does_not_rescue_a_wrong_token(box):
    assert refusal(box.request("GET", "/files", params=signed(box.token), headers={"X-Access-Token": "wrong"})) == 401


def test_a_signature_opens_only_the_file_route(box):
    assert web.get("/envs", params=signed(box.token), headers=box.routing(49983)).status_code == 401


def test_a_page_from_a_sandbox_cannot_run_script_on_the_apis_origin(box, sh, folder):
    sh(f"echo '<html><script>alert(1)</script>' >{folder}/page.html")
    response = web.get("/files", params=signed(box.token, path=f"{folder}/page.html"))
    assert response.status_code == 200
    policy = [directive.split() for directive in response.headers.get("Content-Security-Policy", "").split(";")]
    confined = any(words[:1] == ["sandbox"] and "allow-scripts" not in words for words in policy)
    inert = response.headers["Content-Type"].partition(";")[0] in ("text/plain", "application/octet-stream")
    assert confined or (inert and response.headers.get("X-Content-Type-Options") == "nosniff")
