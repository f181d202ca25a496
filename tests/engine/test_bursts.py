"""Sends a real server far more creates at once than it has room for."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import httpx

from tests.harness.leftovers import assert_returns_to, assert_settles, holdings

CREATES = 500
CAPACITY = 3


def test_each_of_500_creates_gets_a_sandbox_or_a_429_and_nothing_leaks(own_server):
    own_server.start(pool_size=0, max_sandboxes=CAPACITY).create().kill()
    assert_settles(own_server)
    before = holdings(own_server)
    all_ready = Barrier(CREATES)

    def create(client):
        all_ready.wait()
        return client.post("/sandboxes", json={"templateID": "base", "timeout": 1200})

    options = {"headers": {"X-API-Key": own_server.key}, "limits": httpx.Limits(max_connections=CREATES)}
    with (
        httpx.Client(base_url=own_server.url, timeout=300, trust_env=False, **options) as client,
        ThreadPoolExecutor(CREATES) as crowd,
    ):
        replies = list(crowd.map(create, [client] * CREATES))
    outcomes = Counter((reply.status_code, "retry-after" in reply.headers) for reply in replies)
    assert outcomes == {(201, False): CAPACITY, (429, True): CREATES - CAPACITY}

    created_ids = {reply.json()["sandboxID"] for reply in replies if reply.is_success}
    assert set(own_server.sandbox_ids()) == created_ids
    assert_settles(own_server)
    for sandbox_id in created_ids:
        assert own_server.request("DELETE", f"/sandboxes/{sandbox_id}").status_code == 204
    assert_returns_to(own_server, before)
