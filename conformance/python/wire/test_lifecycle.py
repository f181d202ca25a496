import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from support.target import BRIEF_SECONDS, LIFETIME_SECONDS, UNKNOWN_SANDBOX, labelled, unique, wait_for
from support.wire import Box, api, body, refusal

both_generations = pytest.mark.parametrize("prefix", ["", "/v2"], ids=["v1", "v2"])


def detail(box):
    return body(api.get(f"/sandboxes/{box.id}"))


def end(box):
    return datetime.fromisoformat(detail(box)["endAt"])


@both_generations
def test_create_and_connect_agree(prefix):
    request = {"templateID": "base", "timeout": LIFETIME_SECONDS, "metadata": labelled(), "secure": True, "novel": 1}
    with Box(body(api.post(f"{prefix}/sandboxes", json=request), 201)) as box:
        assert re.fullmatch("[a-z0-9]+", box.id)
        assert re.match(r"\d+\.\d+\.\d+", box.created["envdVersion"])
        connected = body(api.post(f"{prefix}/sandboxes/{box.id}/connect", json={"timeout": 60}))
        for key in ("sandboxID", "templateID", "clientID", "envdVersion", "envdAccessToken"):
            assert connected[key] == box.created[key]
        assert box.sh("echo $E2B_TEMPLATE_ID") == box.created["templateID"] + "\n"


def test_the_second_generation_has_defaults():
    with Box(body(api.post("/v2/sandboxes", json={"templateID": "base", "metadata": labelled()}), 201)) as box:
        started = datetime.fromisoformat(detail(box)["startedAt"])
        assert round((end(box) - started).total_seconds() / 60) == 5
        assert body(api.post(f"/v2/sandboxes/{box.id}/connect", json={}))["envdAccessToken"] == box.token


def test_the_detail_has_what_old_and_new_clients_require(box):
    found = detail(box)
    assert found.keys() >= {"sandboxID", "templateID", "clientID", "envdVersion", "pausedRetentionSeconds", "expiresAt"}
    assert [type(found[key]) for key in ("cpuCount", "memoryMB", "diskSizeMB")] == [int] * 3
    assert all(datetime.fromisoformat(found[key]).tzinfo for key in ("startedAt", "endAt"))
    assert None not in [found.get(key, {}) for key in ("network", "lifecycle", "metadata")]


def test_one_idempotency_key_makes_one_sandbox():
    group = labelled({"group": unique()})
    request = {"templateID": "base", "timeout": LIFETIME_SECONDS, "metadata": group}

    def create(key):
        return Box(body(api.post("/v2/sandboxes", json=request, headers={"Idempotency-Key": key}), 201))

    key = str(uuid.uuid4())
    with ThreadPoolExecutor(3) as pool:
        racers = list(pool.map(create, [key] * 3))
    with racers[0] as first, create(key) as repeated, create(str(uuid.uuid4())) as other:
        assert {(box.id, box.token) for box in (*racers, repeated)} == {(first.id, first.token)}
        rows = body(api.get("/v2/sandboxes", params={"metadata": "&".join(map("=".join, group.items()))}))
        assert [row["sandboxID"] for row in rows] == [other.id, first.id]
        changed = api.post("/v2/sandboxes", json=request | {"timeout": 7}, headers={"Idempotency-Key": key})
        assert body(changed, 409)["error_code"] == "idempotency_request_mismatch"


def test_a_refresh_only_extends():
    with Box.create() as box:
        original = end(box)
        assert api.post(f"/sandboxes/{box.id}/refreshes", json={"duration": 60}).status_code == 204
        assert end(box) == original
        assert api.post(f"/sandboxes/{box.id}/refreshes", json={"duration": LIFETIME_SECONDS + 300}).status_code == 204
        assert end(box) > original


def test_expiry_takes_a_sandbox_and_spares_one_that_was_extended():
    timeout = 3 * BRIEF_SECONDS
    with Box.create(timeout=timeout) as extended:
        assert api.post(f"/sandboxes/{extended.id}/timeout", json={"timeout": LIFETIME_SECONDS}).status_code == 204
        # Made second, so its end comes after the first one's original end.
        with Box.create(timeout=timeout) as expiring:
            wait_for(lambda: api.get(f"/sandboxes/{expiring.id}").status_code == 404, "the sandbox to expire")
            assert expiring.request("GET", "/health").status_code == 502
        assert extended.sh("echo alive") == "alive\n"


@both_generations
@pytest.mark.parametrize("timeout", [-1, 2**31 - 1])
def test_a_lifetime_out_of_range_is_refused(prefix, timeout):
    request = {"templateID": "base", "timeout": timeout, "metadata": labelled()}
    assert refusal(api.post(f"{prefix}/sandboxes", json=request)) == 400


def test_every_route_says_404_for_an_unknown_sandbox():
    path = f"/sandboxes/{UNKNOWN_SANDBOX}"
    posts = (f"{path}/timeout", f"{path}/refreshes", f"{path}/connect", f"/v2{path}/connect")
    responses = [api.get(path), api.delete(path), *(api.post(each, json={"timeout": 60}) for each in posts)]
    assert [refusal(response) for response in responses] == [404] * 6
